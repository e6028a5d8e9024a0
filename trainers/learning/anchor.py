"""Holds a policy near the clone that it started from, while its critic learns what failure is.

A clone of good play has seen no mistakes, and nor has its critic. So the first advantages are
mostly noise, which standardizing makes as loud as any signal, and PPO follows it until the policy
breaks. Training the critic alone for a while doesn't help, since the clone still makes no mistakes.
A fading KL penalty does, as in VPT (Baker et al. 2022).
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from trainers.buffers.rollout import Minibatch
from trainers.config import PPOSettings
from trainers.config.trainer_types import TRAINER_TYPES
from trainers.networks.actor import Actor
from trainers.networks.distributions import ActionDistribution

if TYPE_CHECKING:
    from trainers.results.checkpoints import Checkpoint

_PART = "Anchor"


class Anchor:
    """No torch module, so that the clone stays out of its learner's weights and normalizers."""

    def __init__(self, actor: Actor, hyper: PPOSettings) -> None:
        self._actor = actor
        self._strength = hyper.anchor_strength
        self._steps = hyper.anchor_updates * hyper.buffer_size
        self._clone: Actor | None = None

    def start(self, earlier: Checkpoint) -> None:
        """Holds to the actor that a run is initialized from, if that learnt offline."""
        trainer = TRAINER_TYPES.get(earlier.trainer_type)
        if trainer and trainer.offline:
            saved = earlier.learner.items()
            self._hold({k.removeprefix("actor."): v for k, v in saved if k.startswith("actor.")})

    def parts(self) -> dict[str, Any]:
        """For a checkpoint: nothing, once the penalty has faded."""
        return {_PART: dict(self._clone.state_dict())} if self._clone else {}

    def resume(self, saved: Checkpoint) -> None:
        self._hold(saved.parts.get(_PART, {}))

    def add_penalty(
        self, loss: Tensor, policy: ActionDistribution, batch: Minibatch, step: int
    ) -> Tensor:
        """Adds KL(clone ‖ policy), averaged over action dimensions and branches as PPO's loss is.

        Only the Gaussian's mean is held. How much to explore is for PPO to say.
        """
        if step >= self._steps or not self._strength:
            self._clone = None
        if self._clone is None:
            return loss
        memory = batch.memory_of(self._clone)
        with torch.no_grad():
            clone, _ = self._clone.forward(batch.observations, batch.action_mask, memory)
        parts = [0.5 * ((policy.mean - clone.mean) / clone.log_std.exp()).square()]
        for theirs, ours in zip(clone.log_probs, policy.log_probs, strict=True):
            parts.append((theirs.exp() * (theirs - ours)).sum(dim=1, keepdim=True))
        strength = self._strength * (1 - step / self._steps)
        return loss + strength * batch.mean(torch.cat(parts, dim=1))

    def _hold(self, weights: Mapping[str, Any]) -> None:
        """An actor of another shape is no clone of this one, and is ignored."""
        if _shapes(weights) == _shapes(self._actor.state_dict()):
            self._clone = copy.deepcopy(self._actor).requires_grad_(False).eval()
            self._clone.load_state_dict(weights)


def _shapes(state: Mapping[str, Any]) -> dict[str, object]:
    return {name: getattr(value, "shape", None) for name, value in state.items()}
