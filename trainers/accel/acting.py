"""An actor's forward pass for acting: arrays in, arrays out."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn

from bridge.steps import Array, Steps, scaled
from trainers.networks.actor import Actor
from trainers.networks.body import Body
from trainers.networks.distributions import LOG_STD_RANGE
from trainers.networks.normalizer import LIMIT
from trainers.networks.tensors import as_floats, as_tensor, as_tensors

logger = logging.getLogger(__name__)

# Multiplications in one layer. Past this, numpy's BLAS may start threads that fight with torch's.
_SMALL_PRODUCT = 2**18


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
        distribution, own = actor.forward(observations, None, own)
        memories = [own]
        if critic is not None and critic.memory_size:
            memories.append(critic.forward(observations, other)[1])
        kept = [each for each in memories if each is not None]
        logits = distribution.logits or [distribution.mean[:, :0]]
        return Heads(
            distribution.mean.numpy(force=True),
            distribution.log_std.numpy(force=True),
            torch.cat(logits, dim=1).numpy(force=True),
            torch.cat(kept, dim=1).numpy(force=True) if kept else None,
        )


class LiveActor(ABC):
    """A quicker way to run an actor without memory. It reads the weights through views, so it
    follows gradient steps and loads."""

    def __init__(self, actor: Actor) -> None:
        self.fixed_log_std = actor.log_std.detach().numpy()
        self._addresses = [(each, each.data_ptr()) for each in actor.parameters()]

    @classmethod
    def of(cls, actor: Actor) -> Self | None:
        """None for an actor that only torch can run."""
        if type(actor) is not Actor or not actor.is_traceable or actor.memory_size:
            return None
        try:
            return cls(actor)
        except Exception as error:  # a user's learner may have put any layer into its actor
            logger.debug("%r acts in torch: %s", actor.spec.name, error)
            return None

    def is_stale(self) -> bool:
        """Whether the weights have moved from under the views, as with `actor.to(device)`."""
        return any(weight.data_ptr() != address for weight, address in self._addresses)

    @abstractmethod
    def heads(self, observations: list[Array]) -> Heads: ...


class NumpyActor(LiveActor):
    """For a plain network on a few rows of vectors."""

    def __init__(self, actor: Actor) -> None:
        super().__init__(actor)
        body = actor.body
        self._normalizers = {
            index: (stage.get_buffer("mean").numpy(), stage.get_buffer("scale").numpy())
            for index, stage in body.encoder.stages.items()
        }
        self._hidden = [_views(layer) for layer in body.hidden.linears]
        self._mean, self._log_std, self._logits = (
            None if head is None else _views(head)
            for head in (actor.mean_head, actor.log_std_head, actor.logits_head)
        )

    @staticmethod
    def most_rows(actor: Actor) -> int:
        """0 for an actor that it can't run."""
        if type(actor) is not Actor or actor.body.goal_layer is not None:
            return 0
        if any(len(each.shape) != 1 for each in actor.spec.sensors):
            return 0
        return _SMALL_PRODUCT // max(each.weight.numel() for each in actor.body.hidden.linears)

    def heads(self, observations: list[Array]) -> Heads:
        parts = list(map(scaled, observations))
        for index, (mean, scale) in self._normalizers.items():
            parts[index] = np.minimum(np.maximum((parts[index] - mean) * scale, -LIMIT), LIMIT)
        x = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        for layer in self._hidden:
            # Swish as h + h tanh(h) with h = x / 2: unlike exp, tanh can't overflow.
            half = _affine(x, layer)
            half *= 0.5
            x = np.tanh(half)
            x *= half
            x += half
        log_std = self.fixed_log_std
        if self._log_std is not None:
            log_std = _affine(x, self._log_std).clip(*LOG_STD_RANGE)
        return Heads(_affine(x, self._mean), log_std, _affine(x, self._logits))


def _views(layer: nn.Linear) -> tuple[Array, Array]:
    return layer.weight.detach().numpy().T, layer.bias.detach().numpy()


def _affine(x: Array, layer: tuple[Array, Array] | None) -> Array:
    if layer is None:
        return x[:, :0]
    y: Array = x.dot(layer[0])
    y += layer[1]
    return y
