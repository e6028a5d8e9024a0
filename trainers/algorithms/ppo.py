"""Proximal policy optimization (Schulman et al. 2017), with ML-Agents' meaning for each setting."""

from __future__ import annotations

from torch import Tensor

from bridge.experience.intake import Intake
from bridge.specs import BehaviorSpec
from trainers.algorithms.descent import Losses
from trainers.algorithms.on_policy import (
    ENTROPY,
    POLICY_LOSS,
    VALUE_LOSS,
    OnPolicy,
    Schedule,
    clipped_surrogate_loss,
    standardized,
)
from trainers.buffers.rollout import Minibatch, Rollout
from trainers.config import BehaviorSettings
from trainers.learner import Context
from trainers.learning.returns import gae
from trainers.networks.actor import Actor
from trainers.networks.critic import Critic
from trainers.networks.layers import value_head


class PPO(OnPolicy):
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(settings)
        network, heads = settings.network_settings, len(settings.reward_signals)
        self.actor = Actor(spec, network, "clipped")
        self.critic = None if self.hyper.shared_critic else Critic(spec, network, heads)
        if self.hyper.shared_critic:
            self.value_head = value_head(self.actor.body.output_size, heads)
        self.intake = Intake(settings.time_horizon)
        self.equip(context, self.critic, None if self.critic is None else self.critic.body)

    def update(self, rollout: Rollout, step: int) -> dict[str, float]:
        hyper, signals, table = self.hyper, self.signals, rollout.experience
        now = Schedule.at(step, self.settings.max_steps, hyper)

        extrinsic = table.reward + table.group_reward
        reward = rollout.rewards(signals, extrinsic, hyper.batch_size)
        value = rollout.evaluate(self.value, hyper.batch_size)
        dead_end = rollout.terminal[:, None] & ~signals.endless
        advantage = gae(reward, value, dead_end, table.next, signals.gammas, hyper.lambd)
        returns = rollout.tensor(advantage + value)
        advantages = rollout.tensor(standardized(advantage, table.transitions))

        def improve_policy(batch: Minibatch) -> Losses:
            features = self.features(batch)
            policy = self.actor.distribution(features, batch.action_mask)
            policy_loss = clipped_surrogate_loss(
                policy, rollout, batch, batch.of(advantages), now.epsilon
            )
            entropy = batch.mean(policy.entropy())
            loss = self.anchor.add_penalty(policy_loss - now.beta * entropy, policy, batch, step)
            losses = {POLICY_LOSS: policy_loss, ENTROPY: entropy}
            if hyper.shared_critic:
                losses[VALUE_LOSS] = squared_error(self.value_head(features), batch)
                loss = loss + 0.5 * losses[VALUE_LOSS]
            self.optimizer.minimize(loss)
            return losses

        def fit_value(batch: Minibatch) -> Losses:
            value_loss = squared_error(self.value(batch), batch)
            self.critic_optimizer.minimize(0.5 * value_loss)
            return {VALUE_LOSS: value_loss}

        def squared_error(estimate: Tensor, batch: Minibatch) -> Tensor:
            return batch.mean((estimate - batch.of(returns)).square())

        critic_step = None if hyper.shared_critic else fit_value
        metrics = self.train_on(rollout, improve_policy, critic_step, now, extrinsic)
        return metrics | self.signal_metrics.of(table, reward, {"Value": value})

    def features(self, batch: Minibatch) -> Tensor:
        return self.actor.body.forward(batch.observations, batch.memory_of(self.actor))[0]

    def value(self, batch: Minibatch) -> Tensor:
        """[B, signals]."""
        if self.critic is None:
            return self.value_head.forward(self.features(batch))
        return self.critic.forward(batch.observations, batch.memory_after(self.actor))
