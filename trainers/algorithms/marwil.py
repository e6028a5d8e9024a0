"""Monotonic advantage re-weighted imitation learning (Wang et al. 2018). With beta 0, cloning.

    A = R - V(s)
    loss = -exp(beta · A / c) · log π(a | s) + ½ · A²,  where c² is a running mean of A²

The actor and the critic are PPO's, so that PPO can go on from a checkpoint. That is why cloning
fits the critic too.
"""

from __future__ import annotations

import logging
import math
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from bridge.steps import Array
from bridge.text import format_bytes
from trainers.buffers.shuffle_buffer import Sequences, ShuffleBuffer
from trainers.config import BehaviorSettings
from trainers.config.offline import MARWILSettings
from trainers.learner import Context
from trainers.learning.schedules import scheduled
from trainers.networks.actor import Actor
from trainers.networks.critic import Critic
from trainers.networks.distributions import CLIP, one_hot
from trainers.networks.normalizer import Normalizer
from trainers.networks.tensors import as_floats, as_tensor
from trainers.optim import Adam
from trainers.policy.actor_policy import ActorPolicy

logger = logging.getLogger(__name__)

_BUFFER_SHARE = 0.75  # of the memory budget; the rest is for reading files, and for a batch
_AVERAGING = 0.02  # how far a running mean moves at each update
_EXTREME = 2.0  # deviations from the mean, at most, of any observation in the data
_NEGLIGIBLE = 1e-3  # a discount under which a value isn't worth computing


class MARWIL(nn.Module):
    """Draws one sample from its shuffle buffer for each transition that comes in."""

    mean_square_advantage: Tensor

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        self.hyper = hyper = cast(MARWILSettings, settings.hyperparameters)
        network, self.signal = settings.network_settings, settings.reward_signals["extrinsic"]
        self.actor = Actor(spec, network, "clipped")
        # The best mean doesn't depend on the deviation. A fitted one would shrink to nothing on a
        # script, leaving PPO no noise to explore with, and would copy the noise of poor play.
        self.actor.log_std.requires_grad_(False).fill_(math.log(CLIP * hyper.action_std))
        self.critic = Critic(spec, network, 1)
        self.register_buffer("mean_square_advantage", torch.zeros(()))
        self.to(context.device)
        self.optimizer = Adam(self.parameters(), hyper.learning_rate)

        window = network.memory.sequence_length if network.memory else 1
        capacity = _capacity(spec, hyper, context.memory_budget)
        self.buffer = ShuffleBuffer(spec, capacity, self.signal.gamma, window)
        self.policy = ActorPolicy(self.actor, context.seed, network.deterministic)
        self.intake = Intake(settings.time_horizon)
        self.updates = 0
        self._rng = np.random.default_rng(context.seed)
        self._owed = 0  # samples
        self._warned_of_range = False
        self._least_deviations: dict[Normalizer, Array] = {}

    def demand(self) -> int:
        return min(8 * self.hyper.batch_size, self.buffer.capacity // 2)

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        hyper = self.hyper
        if not self._warned_of_range and (np.abs(experience.continuous) > 1.001).any():
            self._warned_of_range = True
            logger.warning(
                "The data of %r has continuous actions beyond -1 to 1, which no model can give. "
                "They are clipped. To keep them, scale them up in the game instead.",
                self.spec.name,
            )
        self._normalize(experience.observations)
        reward = self.signal.strength * (experience.reward + experience.group_reward)
        self.buffer.add(experience, reward)
        self._owed += len(experience.transitions)
        self.optimizer.learning_rate = rate = scheduled(
            hyper.learning_rate, hyper.learning_rate_schedule, step, self.settings.max_steps
        )
        results = []
        while self._owed >= hyper.batch_size and len(self.buffer):
            results.append(self.update(self.buffer.sample(hyper.batch_size, self._rng)))
            self._owed -= hyper.batch_size
        self.updates += len(results)
        self.policy.version += 1
        if not results:
            return {}
        tags = (
            "Losses/Policy Loss",
            "Losses/Value Loss",
            "Policy/Extrinsic Value Estimate",
            "Policy/Entropy",
        )
        means = torch.stack(results).mean(dim=0).tolist()
        return {**dict(zip(tags, means, strict=True)), "Policy/Learning Rate": rate}

    def update(self, batch: Sequences) -> Tensor:
        """One gradient step. Gives both losses, the mean value and the entropy."""
        slots = batch.slots[batch.counted]
        continuous, discrete, mask = (
            self._tensor(self.buffer.columns[name][slots])
            for name in ("continuous", "discrete", "action_mask")
        )
        mask |= one_hot(discrete, self.spec.discrete_branches) > 0  # a person may ignore the mask
        observations, memory, counted = self._inputs(batch)
        features, _ = self.actor.body.forward(observations, memory)
        policy = self.actor.distribution(features[counted], mask)
        value = self.critic.forward(observations, memory)[counted, 0]

        advantage = self.returns(slots) - value
        weight = self.weigh(advantage.detach())
        raw_action = policy.to_raw(continuous.clamp(-1, 1))
        policy_loss = -(weight * policy.log_prob(raw_action, discrete).sum(dim=1)).mean()
        value_loss = advantage.square().mean()
        self.optimizer.minimize(policy_loss + 0.5 * value_loss)
        return torch.stack(
            [policy_loss, value_loss, value.mean(), policy.entropy().mean()]
        ).detach()

    @torch.no_grad()
    def returns(self, slots: Array) -> Tensor:
        """Discounted rewards to the episode's end, or else as far as they go, then the critic."""
        gain, discount, reach = self.buffer.returns(slots)
        if (goes_on := discount > _NEGLIGIBLE).any():
            ends, which = np.unique(reach[goes_on], return_inverse=True)
            observations, memory, counted = self._inputs(self.buffer.trace(ends, 1))
            value = self.critic.forward(observations, memory)[counted, 0].numpy(force=True)
            gain[goes_on] += discount[goes_on] * value[which]
        return self._tensor(gain.astype(np.float32))

    def weigh(self, advantage: Tensor) -> Tensor:
        """[B], with a mean of 1, so that an error which all values share changes nothing."""
        rate = max(_AVERAGING, 1 / (int(self.optimizer.step) + 1))
        scale = self.mean_square_advantage.lerp_(advantage.square().mean(), rate).sqrt() + 1e-8
        limit = math.log(self.hyper.max_weight)
        exponent = (self.hyper.beta * advantage / scale).clamp(max=limit)
        return exponent.softmax(dim=0) * len(advantage)

    def _normalize(self, observations: list[Array]) -> None:
        """Updates the normalizers, and widens them until the data's extremes fit.

        Good play spends nearly all its time close to the goal. By its deviation alone, the states
        that matter most, where an episode begins or goes wrong, would be clipped.
        """
        for each in self.modules():
            if isinstance(each, Normalizer):
                mean, squares = each.moments
                restored = np.sqrt(squares / each.count) * (each.count > 1)
                least = self._least_deviations.setdefault(each, restored)
                rows = observations[each.sensor]
                each.update(rows)
                values = rows / 255 if rows.dtype == np.uint8 else rows
                np.maximum(least, np.abs(values - mean).max(axis=0) / _EXTREME, out=least)
                np.maximum(squares, each.count * least**2, out=squares)
                each.scale.copy_(torch.from_numpy(np.sqrt(each.count / squares)))

    def _inputs(self, batch: Sequences) -> tuple[list[Tensor], Tensor | None, Tensor]:
        """Observations [S·L, ...], blank memory [S, M], and which rows count [S·L]."""
        columns, slots = self.buffer.columns, batch.slots.ravel()
        sensors = range(len(self.spec.sensors))
        observations = as_floats(self._tensor(columns[f"obs_{i}"][slots]) for i in sensors)
        shape = len(batch.slots), self.actor.memory_size
        memory = torch.zeros(shape, device=self.actor.device) if shape[1] else None
        return observations, memory, self._tensor(batch.counted.ravel())

    def _tensor(self, array: Array) -> Tensor:
        return as_tensor(array, self.actor.device)


def _capacity(spec: BehaviorSpec, hyper: MARWILSettings, budget: int) -> int:
    least = 2 * hyper.batch_size  # a transition may take two rows
    row_bytes = ShuffleBuffer.row_bytes(spec) / _BUFFER_SHARE
    if budget < least * row_bytes:
        raise InputError(
            f"A memory budget of {format_bytes(budget)} is too small to train {spec.name!r}. "
            f"Raise --memory-budget above {format_bytes(least * row_bytes)}, or lower batch_size."
        )
    return max(least, min(hyper.buffer_size, int(budget / row_bytes)))
