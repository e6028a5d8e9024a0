"""MA-POCA (Cohen et al. 2022): PPO for groups whose members join and die in mid-episode.

A critic attends over the group. V sees everybody's observations; the counterfactual baseline Q also
sees what everybody *else* did. Both fit the λ-return G, and G - Q is what the agent's own
action added.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridge import Array, BehaviorSpec, Ending, Experience, Intake
from trainers.algorithms.ppo import PPO
from trainers.buffers import Indices, Minibatch, Rollout
from trainers.config import BehaviorSettings, NetworkSettings, POCASettings, Traits
from trainers.learner import Context
from trainers.learning import Losses, gae, standardized
from trainers.networks import Body, Encoder, SelfAttention, embedding, mlp, value_head


class GroupCritic(nn.Module):
    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, signals: int) -> None:
        super().__init__()
        width, actions = settings.hidden_units, spec.continuous_size + spec.mask_size
        self.encoder = Encoder(spec.sensors, settings)
        self.seeing = embedding(self.encoder.output_size, width)
        self.acting = embedding(self.encoder.output_size + actions, width)
        self.attention = SelfAttention(width)
        # What the agent itself remembers. It runs as the agent acts, so its state is the agent's.
        self.recall = Body(spec.sensors, settings) if settings.memory else None
        recalled = 0 if self.recall is None else self.recall.output_size
        self.hidden = mlp(width + recalled, width, max(settings.num_layers, 1))
        self.head = value_head(width + 1, signals)

    @property
    def body(self) -> Body | None:
        """What acting has to advance."""
        return self.recall

    def forward(self, batch: Minibatch) -> Tensor:
        """V and Q, as [B, 2, signals]."""
        own = self.seeing(self.encoder(batch.observations)).unsqueeze(1)
        for_value = for_baseline = own
        if (at := batch["mates"]).shape[1]:
            observations, actions = batch.rollout.mates
            mates = self.encoder([sensor[at.flatten()] for sensor in observations])
            mates = mates.unflatten(0, at.shape)
            for_value = torch.cat([own, self.seeing(mates)], dim=1)
            with_actions = torch.cat([mates, actions[at]], dim=2)
            for_baseline = torch.cat([own, self.acting(with_actions)], dim=1)
        counted = batch["counted"].repeat(2, 1)
        pooled = self.attention(F.silu(torch.cat([for_value, for_baseline])), counted)
        if self.recall is not None:
            recalled, _ = self.recall(batch.observations, batch.critic_memory)
            pooled = torch.cat([pooled, recalled.repeat(2, 1)], dim=1)
        size = counted.sum(dim=1, keepdim=True).log()  # which a mean would hide
        estimates: Tensor = self.head(torch.cat([self.hidden(pooled), size], dim=1))
        return torch.stack(estimates.chunk(2), dim=1)


class POCA(PPO):
    """The actor and its loss are PPO's. The reward, the critic and the advantage differ."""

    Settings = POCASettings
    traits = Traits(on_policy=True, groups=True)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        self.intake = Intake(settings.time_horizon, mates=True, departed=True)

    def build_critic(self, spec: BehaviorSpec) -> None:
        network, heads = self.settings.network_settings, len(self.settings.reward_signals)
        self.group_critic = GroupCritic(spec, network, heads)

    @property
    def critic(self) -> GroupCritic:  # type: ignore[override]
        return self.group_critic

    def extrinsic_reward(self, table: Experience) -> Array:
        """With each row: its own and its group's reward, and what its mates earned meanwhile."""
        reward: Array = table.reward + table.group_reward
        if table.spec.name in table.mates:
            mates, at = table.mates[table.spec.name]
            since = np.roll(table.tick, 1)[:, None]  # a segment's first reward is never read
            earned = (at >= 0) & (mates.tick[at] > since) & (mates.step[at] > 0)
            reward += (mates.reward[at] * earned).sum(axis=1)
        return reward

    def estimate(self, rollout: Rollout, reward: Array) -> dict[str, float]:
        table, signals, rows = rollout.experience, self.signals, rollout.experience.transitions
        terminated = add_groups(rollout)[:, None]
        value, baseline = rollout.evaluate(self.critic, self.hyper.batch_size).transpose(1, 0, 2)
        returns = value + gae(
            reward, value, terminated, table.next, signals.gammas, self.hyper.lambd, signals.endless
        )
        rollout.add(
            advantage=standardized(returns - baseline, rows), returns=returns, baseline=baseline
        )
        metrics = signals.tagged("Value Estimate", value[rows].mean(axis=0))
        return metrics | signals.tagged("Baseline Estimate", baseline[rows].mean(axis=0))

    def fit_value(self, rollout: Rollout, indices: Indices) -> Losses:
        batch = rollout.minibatch(indices)
        (v, q), g, old = self.critic(batch).unbind(1), batch["returns"], batch["baseline"]
        value_loss = batch.mean((v - g).square())
        clipped = q.clamp(old - self.epsilon, old + self.epsilon)
        baseline_loss = batch.mean(torch.maximum((q - g).square(), (clipped - g).square()))
        self.critic_optimizer.minimize(0.5 * (value_loss + 0.5 * baseline_loss))
        return {"Losses/Value Loss": value_loss, "Losses/Baseline Loss": baseline_loss}


def add_groups(rollout: Rollout) -> Array:
    """Adds each row's `mates` [N, G], and who of the agent and those is `counted` [N, 1 + G].

    Returns where the whole group has ended.
    """
    table = rollout.experience
    mates, at = table.mates.get(table.spec.name, (table, np.full((len(table), 0), -1)))
    # A decision names the mates that have just ended only to share their last reward.
    named = (at >= 0) & (table.done[:, None] | ~mates.done[at])
    # The dead have no future, so a dead member is worth what its survivors are.
    alive = np.column_stack([~rollout.terminal, named & (mates.ending != Ending.TERMINAL)[at]])
    over: Array = np.count_nonzero(alive, axis=1) == 0
    # The critic needs somebody to attend to even once all are dead, though that value goes unused.
    present = np.column_stack([np.ones(len(table), bool), named])
    rollout.add(mates=np.maximum(at, 0), counted=np.where(over[:, None], present, alive))
    return over
