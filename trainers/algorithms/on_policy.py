"""What PPO and POCA share: the buffer, the clipped objective, its schedules, and metrics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from torch import Tensor, nn

from bridge.experience.table import Ending, Experience
from bridge.steps import Array
from trainers.algorithms.anchor import Anchor
from trainers.algorithms.descent import Losses, descend
from trainers.algorithms.rollout import Buffer, Minibatch, Pick, Rollout
from trainers.algorithms.schedules import scheduled
from trainers.config import BehaviorSettings, PPOSettings
from trainers.learner import Context
from trainers.networks.actor import Actor
from trainers.networks.body import Body, update_normalizers
from trainers.networks.distributions import ActionDistribution
from trainers.networks.optimizer import Adam
from trainers.networks.policy import ActorPolicy
from trainers.rewards.signals import RewardSignals

POLICY_LOSS, VALUE_LOSS, ENTROPY = "Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy"

Step: TypeAlias = Callable[[Minibatch], Losses]


class OnPolicy(nn.Module, ABC):
    """Fills a buffer, and gives it to `update`. An algorithm builds its networks, then `equip`s."""

    actor: Actor

    def __init__(self, settings: BehaviorSettings) -> None:
        super().__init__()
        self.settings = settings
        self.hyper = cast(PPOSettings, settings.hyperparameters)
        self.updates = 0

    def equip(self, context: Context, critic: nn.Module | None, recall: Body | None) -> None:
        """A `critic` has an optimizer to itself. If `recall` is recurrent, acting advances it."""
        settings, network = self.settings, self.settings.network_settings
        self.to(context.device)
        rate, apart = self.hyper.learning_rate, set(critic.parameters() if critic else ())
        self.optimizer = Adam([each for each in self.parameters() if each not in apart], rate)
        if critic:
            self.critic_optimizer = Adam(critic.parameters(), rate)
        self.signals = RewardSignals(self.actor.spec, settings, context)
        self.signal_metrics = SignalMetrics(self.signals.names, settings.summary_freq // 4)
        self.policy = ActorPolicy(self.actor, context.seed, network.deterministic, recall)
        self.buffer = Buffer(self.hyper.buffer_size, network.memory)
        self.anchor = Anchor(self.actor, self.hyper)

    def demand(self) -> int:
        return self.buffer.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        update_normalizers(self, experience.observations, experience.transitions)
        if self.settings.network_settings.normalize:
            self.policy.version += 1
        self.buffer.add(experience)
        rollout = self.buffer.take_if_full(self.actor.device)
        if rollout and self.settings.threaded:
            rollout.drift = self._drift(rollout)
        return self.update(rollout, step) if rollout else {}

    def _drift(self, rollout: Rollout) -> Tensor:
        """How far the policy has already moved from the older one that played."""

        def ratio(batch: Minibatch) -> Tensor:
            memory = batch.memory_of(self.actor)
            policy, _ = self.actor.forward(batch.observations, batch.action_mask, memory)
            return _ratio(policy, rollout, batch)

        return rollout.tensor(rollout.evaluate(ratio, self.hyper.batch_size))

    @abstractmethod
    def update(self, rollout: Rollout, step: int) -> dict[str, float]:
        """Learns from a full buffer, and returns metrics."""

    def train_on(
        self, rollout: Rollout, steps: Sequence[Step], now: Schedule, extrinsic: Array
    ) -> dict[str, float]:
        """Takes each step, and one for the reward signals, on each minibatch of every epoch."""
        for optimizer in self.children():
            if isinstance(optimizer, Adam):
                optimizer.learning_rate = now.learning_rate

        def take(step: Step, pick: Pick) -> Losses:
            return step(rollout.minibatch(pick))

        picks = rollout.shuffled(self.hyper.batch_size, self.hyper.num_epoch)
        plain = not self.actor.is_traceable
        losses = descend([partial(take, step) for step in steps], picks, plain=plain)
        losses[POLICY_LOSS] = losses[POLICY_LOSS].abs()  # it hovers around 0
        metrics = now.metrics() | {tag: float(loss.mean()) for tag, loss in losses.items()}
        for pick in picks if self.signals.learns else ():
            metrics |= self.signals.update(rollout.transitions(pick.played(), extrinsic))
        self.updates += len(picks)
        self.policy.version += 1
        return metrics


class Schedule(NamedTuple):
    """The settings that decay, at one step."""

    learning_rate: float
    epsilon: float
    beta: float

    @classmethod
    def at(cls, step: int, max_steps: int, hyper: PPOSettings) -> Schedule:
        return cls(
            scheduled(hyper.learning_rate, hyper.learning_rate_schedule, step, max_steps),
            scheduled(hyper.epsilon, hyper.epsilon_schedule, step, max_steps, end=0.1),
            scheduled(hyper.beta, hyper.beta_schedule, step, max_steps, end=1e-5),
        )

    def metrics(self) -> dict[str, float]:
        tags = "Policy/Learning Rate", "Policy/Epsilon", "Policy/Beta"
        return dict(zip(tags, self, strict=True))


def clipped_surrogate_loss(
    policy: ActionDistribution,
    rollout: Rollout,
    batch: Minibatch,
    advantage: Tensor,
    epsilon: float,
) -> Tensor:
    """-E[min(r A, clip(r, 1 - ε, 1 + ε) A)], with a ratio r per action dimension and branch.

    Whatever the sign of A, the clipped term matters only where it equals A + ε |A|. If an older
    policy played, the clip is around the one that the update began with (Hilton et al. 2022):
    the last update has used up the room around the older one.
    """
    ceiling = advantage.add(advantage.abs(), alpha=epsilon)
    if rollout.drift is not None:
        ceiling = ceiling * batch.of(rollout.drift)
    return -batch.mean((_ratio(policy, rollout, batch) * advantage).clamp_max(ceiling))


def _ratio(policy: ActionDistribution, rollout: Rollout, batch: Minibatch) -> Tensor:
    log_prob = policy.log_prob(batch.of(rollout.raw_action), batch.of(rollout.discrete))
    return (log_prob - batch.of(rollout.log_prob)).exp()


def standardized(advantage: Array, rows: Array) -> Array:
    """[N, S] to [N, 1]: the mean over signals, with mean 0 and deviation 1 over `rows`."""
    mean = advantage.mean(axis=1, keepdims=True)
    scaled: Array = (mean - mean[rows].mean()) / (mean[rows].std() + 1e-10)
    return scaled


class SignalMetrics:
    """Each signal's reward per episode, and its mean estimates.

    An episode can span many buffers, so rewards add up until `period` steps hold an ending.
    """

    def __init__(self, names: Sequence[str], period: int) -> None:
        self._names, self._period = [name.title() for name in names], period
        self._earned = np.zeros(len(names))
        self._episodes = self._steps = 0

    def of(
        self, table: Experience, reward: Array, estimates: Mapping[str, Array]
    ) -> dict[str, float]:
        """`reward` and the `estimates` are [N, S]."""
        rows = table.transitions
        metrics = {
            f"Policy/{name} {kind} Estimate": float(estimate[rows, column].mean())
            for column, name in enumerate(self._names)
            for kind, estimate in estimates.items()
        }
        self._earned += np.nan_to_num(reward, posinf=0, neginf=0).sum(axis=0, dtype=np.float64)
        self._episodes += int(np.count_nonzero(table.ending != Ending.OPEN))
        self._steps += len(rows)
        if self._episodes and self._steps >= self._period:
            for name, earned in zip(self._names, self._earned.tolist(), strict=True):
                metrics[f"Policy/{name} Reward"] = earned / self._episodes
            self._earned[:], self._episodes, self._steps = 0, 0, 0
        return metrics
