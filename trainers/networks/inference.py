"""An actor's forward pass for acting: arrays in, arrays out."""

from typing import NamedTuple

import torch

from bridge.steps import Array, Steps
from trainers.networks.actor import Actor
from trainers.networks.body import Body
from trainers.networks.tensors import as_floats, as_tensor, as_tensors


class Heads(NamedTuple):
    """What an actor says about N decisions. A kind of action that it lacks has width 0."""

    mean: Array  # [N, n], raw
    log_std: Array  # [N, n] or [n]
    logits: Array  # [N, sum of branches], not yet masked
    memory: Array | None = None  # [N, memory size]


def torch_heads(actor: Actor, critic: Body | None, steps: Steps) -> Heads:
    """Runs any actor, and advances the memory of a recurrent `critic` after the actor's own."""
    device, split = actor.device, actor.memory_size
    with torch.inference_mode():
        observations = as_floats(as_tensors(steps.observations, device))
        memory = None if steps.memory is None else as_tensor(steps.memory, device)
        own, other = (None, None) if memory is None else (memory[:, :split], memory[:, split:])
        distribution, own = actor(observations, None, own)
        memories = [own]
        if critic is not None and critic.memory_size:
            memories.append(critic(observations, other)[1])
        kept = [each for each in memories if each is not None]
        logits = distribution.logits or [distribution.mean[:, :0]]
        return Heads(
            distribution.mean.numpy(force=True),
            distribution.log_std.numpy(force=True),
            torch.cat(logits, dim=1).numpy(force=True),
            torch.cat(kept, dim=1).numpy(force=True) if kept else None,
        )
