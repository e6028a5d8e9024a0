"""An actor's forward pass for acting: arrays in, arrays out."""

from typing import NamedTuple

import torch
from torch import Tensor

from bridge.steps import Array, Steps
from trainers.networks.actor import Actor
from trainers.networks.body import Body
from trainers.networks.tensors import as_floats, as_tensor, as_tensors, join


class Heads(NamedTuple):
    """What an actor says about N decisions. A kind of action that it lacks has width 0."""

    mean: Array  # [N, n], raw
    log_std: Array  # [N, n] or [n]
    logits: Array  # [N, sum of branches], not yet masked
    memory: Array | None = None  # [N, memory size]


def forward_heads(
    actor: Actor, critic: Body | None, observations: list[Tensor], memory: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """`Heads` as tensors. The memory of a recurrent `critic` is advanced after the actor's own."""
    split = actor.memory_size
    own, other = (None, None) if memory is None else (memory[:, :split], memory[:, split:])
    policy, memory = actor(observations, None, own)
    if critic is not None and critic.memory_size:
        _, other = critic(observations, other)
        memory = other if memory is None else torch.cat([memory, other], dim=1)
    logits = policy.logits or [policy.mean.new_empty(len(policy.mean), 0)]
    return policy.mean, policy.log_std, join(logits), memory


def torch_heads(actor: Actor, critic: Body | None, steps: Steps) -> Heads:
    """Runs any actor."""
    with torch.inference_mode():
        observations = as_floats(as_tensors(steps.observations, actor.device))
        memory = None if steps.memory is None else as_tensor(steps.memory, actor.device)
        *heads, memory = forward_heads(actor, critic, observations, memory)
        mean, log_std, logits = (each.numpy(force=True) for each in heads)
        return Heads(mean, log_std, logits, None if memory is None else memory.numpy(force=True))
