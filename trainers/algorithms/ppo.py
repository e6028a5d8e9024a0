"""Proximal policy optimization (Schulman et al. 2017), with ML-Agents' meaning for each setting."""

from __future__ import annotations

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from bridge.steps import Array
from trainers.algorithms.returns import gae
from trainers.algorithms.rollout import Buffer, Minibatch, Rollout
from trainers.algorithms.schedules import scheduled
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


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """[B, K] for K action dimensions and branches, whose ratios are clipped one by one."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


def standardized(advantage: Array, rows: Array) -> Array:
    """[N, S] to [N, 1]: the mean over signals, with mean 0 and deviation 1 over `rows`."""
    mean = advantage.mean(axis=1, keepdims=True)
    scaled: Array = (mean - mean[rows].mean()) / (mean[rows].std() + 1e-10)
    return scaled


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
        self.updates = 0

    def demand(self) -> int:
        return self.buffer.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        if self.settings.network_settings.normalize:
            update_normalizers(self, experience.observations)
            self.policy.version += 1
        self.buffer.add(experience)
        rollout = self.buffer.take_if_full(self.actor.device)
        return self.update(rollout, step) if rollout else {}

    def update(self, rollout: Rollout, step: int) -> dict[str, float]:
        hyper, signals, table = self.hyper, self.signals, rollout.experience
        progress = step, self.settings.max_steps
        learning_rate = scheduled(hyper.learning_rate, hyper.learning_rate_schedule, *progress)
        epsilon = scheduled(hyper.epsilon, hyper.epsilon_schedule, *progress, end=0.1)
        beta = scheduled(hyper.beta, hyper.beta_schedule, *progress, end=1e-5)
        self.optimizer.learning_rate = learning_rate

        extrinsic = table.reward + table.group_reward
        reward = rollout.rewards(signals, extrinsic, hyper.batch_size)
        value = rollout.evaluate(self.value, hyper.batch_size)
        dead_end = rollout.terminal[:, None] & ~signals.endless
        advantage = gae(reward, value, dead_end, table.next, signals.gammas, hyper.lambd)
        returns = rollout.tensor(advantage + value)
        advantages = rollout.tensor(standardized(advantage, table.transitions))

        losses, metrics = [], {}
        for batch in rollout.minibatches(hyper.batch_size, hyper.num_epoch):
            rows = batch.rows
            policy, estimate = self.forward(batch)
            log_prob = policy.log_prob(rollout.raw_action[rows], rollout.discrete[rows])
            log_ratio = log_prob - rollout.log_prob[rows]
            policy_loss = -batch.mean(clipped_surrogate(log_ratio, advantages[rows], epsilon))
            value_loss = batch.mean((estimate - returns[rows]).square())
            entropy = batch.mean(policy.entropy())
            self.optimizer.minimize(policy_loss + 0.5 * value_loss - beta * entropy)
            losses += [policy_loss.detach().abs(), value_loss.detach(), entropy.detach()]
            if signals.learns:
                metrics = signals.update(rollout.transitions(rows.numpy(force=True), extrinsic))
        self.updates += len(losses) // 3
        self.policy.version += 1

        means = torch.stack(losses).view(-1, 3).mean(dim=0).tolist()
        tags = "Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy"
        metrics |= dict(zip(tags, means, strict=True))
        for column, name in enumerate(signals.names):
            metrics[f"Policy/{name.title()} Value Estimate"] = float(value[:, column].mean())
            if episodes := np.count_nonzero(table.done):
                metrics[f"Policy/{name.title()} Reward"] = float(reward[:, column].sum() / episodes)
        schedule = {"Learning Rate": learning_rate, "Epsilon": epsilon, "Beta": beta}
        return metrics | {f"Policy/{name}": setting for name, setting in schedule.items()}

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
