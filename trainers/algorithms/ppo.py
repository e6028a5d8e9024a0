"""Proximal policy optimization (Schulman et al. 2017), with ML-Agents' meaning for each setting."""

from __future__ import annotations

from typing import cast

from torch import Tensor, nn

from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from trainers.algorithms.anchor import Anchor
from trainers.algorithms.on_policy import (
    Schedule,
    SignalMetrics,
    clipped_surrogate_loss,
    loss_metrics,
    standardized,
)
from trainers.algorithms.returns import gae
from trainers.algorithms.rollout import Buffer, Minibatch, Rollout
from trainers.config import BehaviorSettings, PPOSettings
from trainers.learner import Context
from trainers.networks.actor import Actor
from trainers.networks.body import update_normalizers
from trainers.networks.critic import Critic
from trainers.networks.distributions import ActionDistribution
from trainers.networks.layers import value_head
from trainers.networks.optimizer import Adam
from trainers.networks.policy import ActorPolicy
from trainers.rewards.signals import RewardSignals

_LOSSES = "Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy"


class PPO(nn.Module):
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.settings = settings
        self.hyper = hyper = cast(PPOSettings, settings.hyperparameters)
        network, heads = settings.network_settings, len(settings.reward_signals)
        self.actor = Actor(spec, network, "clipped")
        self.critic = None if hyper.shared_critic else Critic(spec, network, heads)
        if hyper.shared_critic:
            self.value_head = value_head(self.actor.body.output_size, heads)
        self.to(context.device)
        self.optimizer = Adam(self.parameters(), hyper.learning_rate)
        self.signals = RewardSignals(spec, settings, context)

        critic_body = None if self.critic is None else self.critic.body
        self.policy = ActorPolicy(self.actor, context.seed, network.deterministic, critic_body)
        self.intake = Intake(settings.time_horizon)
        self.buffer = Buffer(hyper.buffer_size, network.memory)
        self.anchor = Anchor(self.actor, hyper)
        self.signal_metrics = SignalMetrics(self.signals.names, settings.summary_freq // 4)
        self.updates = 0

    def demand(self) -> int:
        return self.buffer.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        update_normalizers(self, experience.observations, experience.transitions)
        if self.settings.network_settings.normalize:
            self.policy.version += 1
        self.buffer.add(experience)
        rollout = self.buffer.take_if_full(self.actor.device)
        return self.update(rollout, step) if rollout else {}

    def update(self, rollout: Rollout, step: int) -> dict[str, float]:
        hyper, signals, table = self.hyper, self.signals, rollout.experience
        now = Schedule.at(step, self.settings.max_steps, hyper)
        self.optimizer.learning_rate = now.learning_rate

        extrinsic = table.reward + table.group_reward
        reward = rollout.rewards(signals, extrinsic, hyper.batch_size)
        value = rollout.evaluate(self.value, hyper.batch_size)
        dead_end = rollout.terminal[:, None] & ~signals.endless
        advantage = gae(reward, value, dead_end, table.next, signals.gammas, hyper.lambd)
        returns = rollout.tensor(advantage + value)
        advantages = rollout.tensor(standardized(advantage, table.transitions))

        losses, metrics = [], {}
        for batch in rollout.minibatches(hyper.batch_size, hyper.num_epoch):
            policy, estimate = self.forward(batch)
            policy_loss = clipped_surrogate_loss(
                policy, rollout, batch, batch.of(advantages), now.epsilon
            )
            value_loss = batch.mean((estimate - batch.of(returns)).square())
            entropy = batch.mean(policy.entropy())
            loss = policy_loss + 0.5 * value_loss - now.beta * entropy
            self.optimizer.minimize(self.anchor.add_penalty(loss, policy, batch, step))
            losses += [policy_loss.detach(), value_loss.detach(), entropy.detach()]
            if signals.learns:
                metrics = signals.update(rollout.transitions(batch.played(), extrinsic))
        self.updates += len(losses) // len(_LOSSES)
        self.policy.version += 1

        metrics |= now.metrics() | loss_metrics(_LOSSES, losses)
        return metrics | self.signal_metrics.of(table, reward, {"Value": value})

    def forward(self, batch: Minibatch) -> tuple[ActionDistribution, Tensor]:
        """The policy, and the value [B, signals]."""
        memory = None if batch.memory is None else batch.memory[:, : self.actor.memory_size]
        features, _ = self.actor.body.forward(batch.observations, memory)
        value = self.value_head(features) if self.critic is None else self.value(batch)
        return self.actor.distribution(features, batch.action_mask), value

    def value(self, batch: Minibatch) -> Tensor:
        if self.critic is None:
            return self.forward(batch)[1]
        memory = None if batch.memory is None else batch.memory[:, self.actor.memory_size :]
        return self.critic.forward(batch.observations, memory)
