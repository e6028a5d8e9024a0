"""What PPO and POCA share: the buffer, the clipped objective, its schedules, and metrics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import torch
from torch import Tensor, nn

from bridge.experience.table import Experience
from bridge.steps import Array
from trainers.algorithms.descent import Background, Losses, descend, may_tape
from trainers.buffers.rollout import Buffer, Minibatch, Pick, Rollout
from trainers.config import BehaviorSettings, PPOSettings
from trainers.learner import Context
from trainers.learning.anchor import Anchor
from trainers.learning.schedules import scheduled
from trainers.networks.actor import Actor
from trainers.networks.body import Body, update_normalizers
from trainers.networks.distributions import ActionDistribution
from trainers.networks.tensors import torch_threads
from trainers.optim import Adam
from trainers.policy.actor_policy import ActorPolicy
from trainers.rewards.signal_metrics import SignalMetrics
from trainers.rewards.signals import RewardSignals

POLICY_LOSS, VALUE_LOSS, ENTROPY = "Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy"

Step: TypeAlias = Callable[[Minibatch], Losses]


class OnPolicy(nn.Module, ABC):
    """Fills a buffer, and gives it to `update`. An algorithm builds its networks, then `equip`s.

    A critic with its own weights isn't needed until the next buffer is full. So it is fitted in the
    background, beside the actor's steps or while the game plays on. No weight changes by that.
    """

    actor: Actor

    def __init__(self, settings: BehaviorSettings) -> None:
        super().__init__()
        self.settings = settings
        self.hyper = cast(PPOSettings, settings.hyperparameters)
        self.updates = 0
        self.lingering: Background | None = None  # the critic's fit, if it outlasts the update
        self._before_fit: dict[str, Tensor] = {}  # the state that it is changing
        self.register_state_dict_post_hook(_hide_fit)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_give_up_critic)  # type: ignore[no-untyped-call]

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
        self._lags = context.lags
        # What only an update uses, and so may be busy between updates.
        self._off_stage = [critic] if critic and not network.memory else []

    def demand(self) -> int:
        return self.buffer.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        for network in self.children():
            if network not in self._off_stage:
                update_normalizers(network, experience.observations, experience.transitions)
        if self.settings.network_settings.normalize:
            self.policy.version += 1
        self.buffer.add(experience)
        if not (rollout := self.buffer.take_if_full(self.actor.device)):
            return {}
        metrics, table = self.settle(), rollout.experience
        for network in self._off_stage:
            update_normalizers(network, table.observations, table.transitions)
        if self._lags:
            rollout.drift = self._drift(rollout)
        return metrics | self.update(rollout, step)

    def settle(self) -> dict[str, float]:
        """Waits for a lingering fit, and gives its metrics. Undoes a broken one."""
        try:
            metrics = _means(self.lingering.result()) if self.lingering else {}
        except BaseException:
            self.load_state_dict(self._before_fit, strict=False)
            raise
        self.lingering, self._before_fit = None, {}
        return metrics

    def __getstate__(self) -> dict[str, Any]:
        if self.lingering:
            self.lingering.result()
        return {**self.__dict__, "lingering": None}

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
        self, rollout: Rollout, actor: Step, critic: Step | None, now: Schedule, extrinsic: Array
    ) -> dict[str, float]:
        """Takes both steps, and the reward signals', on each minibatch of every epoch."""
        for optimizer in self.children():
            if isinstance(optimizer, Adam):
                optimizer.learning_rate = now.learning_rate

        def on_picks(step: Step) -> Callable[[Pick], Losses]:
            return lambda pick: step(rollout.minibatch(pick))

        picks = rollout.shuffled(self.hyper.batch_size, self.hyper.num_epoch)
        metrics = now.metrics()
        for pick in picks if self.signals.learns else ():
            metrics |= self.signals.update(rollout.transitions(pick.played(), extrinsic))
        losses = self._descend(on_picks(actor), critic and on_picks(critic), picks)
        losses[POLICY_LOSS] = losses[POLICY_LOSS].abs()  # it hovers around 0
        self.updates += len(picks)
        self.policy.version += 1
        return metrics | _means(losses)

    def _critic_state(self) -> dict[str, Tensor]:
        busy = *self._off_stage, self.critic_optimizer
        names = tuple(f"{name}." for name, child in self.named_children() if child in busy)
        return {k: v.clone() for k, v in self.state_dict().items() if k.startswith(names)}

    def _descend(
        self,
        actor: Callable[[Pick], Losses],
        critic: Callable[[Pick], Losses] | None,
        picks: list[Pick],
    ) -> Losses:
        threads, traceable = torch.get_num_threads(), may_tape(self, self.actor)
        in_turn = partial(descend, batches=picks, traceable=traceable)
        if critic is None:
            return in_turn(actor)
        if threads == 1 or not traceable:
            return in_turn(actor) | in_turn(critic)
        if self.actor.is_large(self.hyper.batch_size) and self._off_stage and not self._lags:
            # The actor takes every thread. Then the game goes on, and the critic leaves it one.
            losses = in_turn(actor)
            self._before_fit = self._critic_state()
            self.lingering = Background(critic, picks, threads - 1)
            return losses
        with torch_threads(threads // 2):  # side by side
            fit = Background(critic, picks, threads // 2)
            try:
                return in_turn(actor) | fit.result()
            finally:
                fit.give_up()


def _hide_fit(learner: OnPolicy, state: dict[str, Any], prefix: str, _: object) -> None:
    """Until a fit is settled, the learner's state has the critic as it was before."""
    if learner.lingering:
        state.update({prefix + name: value for name, value in learner._before_fit.items()})


def _give_up_critic(learner: OnPolicy, *_: object) -> None:
    """Before the state is replaced, as by a rollback."""
    if learner.lingering:
        learner.lingering.give_up()
        learner.lingering, learner._before_fit = None, {}


def _means(losses: Losses) -> dict[str, float]:
    return {tag: float(loss.mean()) for tag, loss in losses.items()}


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
