"""Proximal policy optimization (Schulman et al. 2017), with ML-Agents' meaning for each setting."""

from __future__ import annotations

from torch import Tensor

from bridge.experience.intake import Intake
from bridge.specs import BehaviorSpec
from trainers.algorithms.on_policy import (
    OnPolicy,
    Schedule,
    clipped_surrogate_loss,
    loss_metrics,
    standardized,
)
from trainers.algorithms.returns import gae
from trainers.algorithms.rollout import Minibatch, Rollout
from trainers.config import BehaviorSettings
from trainers.learner import Context
from trainers.networks.actor import Actor
from trainers.networks.critic import Critic
from trainers.networks.distributions import ActionDistribution
from trainers.networks.layers import value_head

_LOSSES = "Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy"


class PPO(OnPolicy):
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(settings)
        network, heads = settings.network_settings, len(settings.reward_signals)
        self.actor = Actor(spec, network, "clipped")
        self.critic = None if self.hyper.shared_critic else Critic(spec, network, heads)
        if self.hyper.shared_critic:
            self.value_head = value_head(self.actor.body.output_size, heads)
        self.intake = Intake(settings.time_horizon)
        self.equip(context, None if self.critic is None else self.critic.body)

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
        memory = batch.memory_of(self.actor)
        features, _ = self.actor.body.forward(batch.observations, memory)
        value = self.value_head(features) if self.critic is None else self.value(batch)
        return self.actor.distribution(features, batch.action_mask), value

    def value(self, batch: Minibatch) -> Tensor:
        if self.critic is None:
            return self.forward(batch)[1]
        memory = batch.memory_after(self.actor)
        return self.critic.forward(batch.observations, memory)
