"""MA-POCA (Cohen et al. 2022): PPO for groups whose members join and die in mid-episode.

A critic attends over the group. V sees everybody's observations; the counterfactual baseline Q also
sees what everybody *else* did. Both fit the λ-return G, and G - Q is what the agent's own
action added.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridge.experience.intake import Intake
from bridge.experience.table import Ending, Experience, Mates
from bridge.specs import BehaviorSpec
from bridge.steps import Array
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
from trainers.config import BehaviorSettings, NetworkSettings
from trainers.learner import Context
from trainers.learning.returns import gae
from trainers.networks.actor import Actor
from trainers.networks.attention import SelfAttention, embedding
from trainers.networks.body import Body
from trainers.networks.distributions import one_hot
from trainers.networks.encoders import Encoder
from trainers.networks.layers import mlp, value_head
from trainers.networks.tensors import as_tensors


class Group:
    """Each row's mates of the same behavior, as tensors."""

    def __init__(self, rollout: Rollout) -> None:
        table, spec = rollout.experience, rollout.experience.spec
        nobody = Mates(table.take(np.arange(1)), np.full((len(table), 0), -1))
        mates, at = table.mates.get(spec.name, nobody)
        # A decision names the mates that have just ended only to share their last reward.
        named = (at >= 0) & (table.done[:, None] | ~mates.done[at])
        # The dead have no future, so a dead member is worth what its survivors are.
        alive = np.column_stack([~rollout.terminal, named & _alive(mates)[at]])
        self.over: Array = np.count_nonzero(alive, axis=1) == 0
        # Curiosity and RND count on past the end, from how the whole group stood then.
        present = np.column_stack([np.ones(len(table), bool), named])
        self.counted = rollout.tensor(np.where(self.over[:, None], present, alive))
        self.at = rollout.tensor(np.maximum(at, 0))
        self.observations = as_tensors(mates.observations, rollout.device)
        choices = one_hot(rollout.tensor(mates.discrete), spec.discrete_branches)
        self.actions = torch.cat([rollout.tensor(mates.continuous), choices], dim=1)


class GroupCritic(nn.Module):
    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, signals: int) -> None:
        super().__init__()
        width = settings.hidden_units
        self.encoder = Encoder(spec.sensors, settings)
        self.seeing = embedding(self.encoder.output_size, width)
        self.acting = embedding(
            self.encoder.output_size + spec.continuous_size + spec.mask_size, width
        )
        self.attention = SelfAttention(width)
        # What the agent itself remembers. It runs as the agent acts, so its state is the agent's.
        self.recall = Body(spec.sensors, settings) if settings.memory else None
        recalled = 0 if self.recall is None else self.recall.output_size
        self.hidden = mlp(width + recalled, width, max(settings.num_layers, 1))
        self.head = value_head(width + 1, signals)

    def forward(self, batch: Minibatch, group: Group, memory: Tensor | None) -> Tensor:
        """V and Q, as [B, 2, signals]."""
        at, counted = group.at[batch.rows], group.counted[batch.rows]
        own = self.seeing(self.encoder(batch.observations)).unsqueeze(1)
        for_value = for_baseline = own
        if at.shape[1]:
            mates = self.encoder([sensor[at.flatten()] for sensor in group.observations])
            mates = mates.unflatten(0, at.shape)
            deeds = torch.cat([mates, group.actions[at]], dim=2)
            for_value = torch.cat([own, self.seeing(mates)], dim=1)
            for_baseline = torch.cat([own, self.acting(deeds)], dim=1)
        counted = counted.repeat(2, 1)
        pooled = self.attention(F.silu(torch.cat([for_value, for_baseline])), counted)
        if self.recall is not None:
            recalled, _ = self.recall(batch.observations, memory)
            pooled = torch.cat([pooled, recalled.repeat(2, 1)], dim=1)
        size = counted.sum(dim=1, keepdim=True).log()  # which a mean would hide
        estimates: Tensor = self.head(torch.cat([self.hidden(pooled), size], dim=1))
        return torch.stack(estimates.chunk(2), dim=1)


class POCA(OnPolicy):
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(settings)
        network = settings.network_settings
        self.actor = Actor(spec, network, "clipped")
        self.group_critic = GroupCritic(spec, network, len(settings.reward_signals))
        self.intake = Intake(settings.time_horizon, mates=True, departed=True)
        self.equip(context, self.group_critic, self.group_critic.recall)

    def update(self, rollout: Rollout, step: int) -> dict[str, float]:
        hyper, signals, table, group = self.hyper, self.signals, rollout.experience, Group(rollout)
        now = Schedule.at(step, self.settings.max_steps, hyper)

        def criticize(batch: Minibatch) -> Tensor:
            memory = batch.memory_after(self.actor)
            return self.group_critic.forward(batch, group, memory)

        extrinsic = shared_reward(table)
        reward = rollout.rewards(signals, extrinsic, hyper.batch_size)
        value, baseline = rollout.evaluate(criticize, hyper.batch_size).transpose(1, 0, 2)
        dead_end = group.over[:, None] & ~signals.endless
        target = value + gae(reward, value, dead_end, table.next, signals.gammas, hyper.lambd)
        returns, old_baselines = rollout.tensor(target), rollout.tensor(baseline)
        advantages = rollout.tensor(standardized(target - baseline, table.transitions))

        def improve_policy(batch: Minibatch) -> Losses:
            memory = batch.memory_of(self.actor)
            policy, _ = self.actor.forward(batch.observations, batch.action_mask, memory)
            policy_loss = clipped_surrogate_loss(
                policy, rollout, batch, batch.of(advantages), now.epsilon
            )
            entropy = batch.mean(policy.entropy())
            loss = self.anchor.add_penalty(policy_loss - now.beta * entropy, policy, batch, step)
            self.optimizer.minimize(loss)
            return {POLICY_LOSS: policy_loss, ENTROPY: entropy}

        def fit_critic(batch: Minibatch) -> Losses:
            (v, q), g, old = criticize(batch).unbind(1), batch.of(returns), batch.of(old_baselines)
            value_loss = batch.mean((v - g).square())
            held = q.clamp(old - now.epsilon, old + now.epsilon)
            baseline_loss = batch.mean(torch.maximum((q - g).square(), (held - g).square()))
            self.critic_optimizer.minimize(0.5 * (value_loss + 0.5 * baseline_loss))
            return {VALUE_LOSS: value_loss, "Losses/Baseline Loss": baseline_loss}

        metrics = self.train_on(rollout, improve_policy, fit_critic, now, extrinsic)
        estimates = {"Value": value, "Baseline": baseline}
        return metrics | self.signal_metrics.of(table, reward, estimates)


def shared_reward(table: Experience) -> Array:
    """With each row: its own and its group's reward, and what its mates earned meanwhile."""
    reward: Array = table.reward + table.group_reward
    if table.spec.name in table.mates:
        mates, at = table.mates[table.spec.name]
        since = np.roll(table.tick, 1)[:, None]  # a segment's first reward is never read
        earned = (at >= 0) & (mates.tick[at] > since) & (mates.step[at] > 0)
        reward += (mates.reward[at] * earned).sum(axis=1)
    return reward


def _alive(rows: Experience) -> Array:
    alive: Array = rows.ending != Ending.TERMINAL
    return alive
