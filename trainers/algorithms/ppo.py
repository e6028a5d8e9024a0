"""Proximal policy optimization (Schulman et al. 2017), with ML-Agents' meaning for each setting.

Play `buffer_size` steps, and estimate each action's advantage A by GAE.
For `num_epoch` passes over minibatches, with r = π(a | s) / π_old(a | s):
    raise E[min(r A, clip(r, 1 - ε, 1 + ε) A)] + β H(π)
    lower E[(V(s) - return)²]
The passes end early if π runs away from π_old, which the clip alone doesn't prevent.
"""

import math
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from bridge import Array, BehaviorSpec, Experience, Intake
from trainers.accel import taped
from trainers.buffers import Indices, Minibatch, Rollout, RolloutBuffer, Rows, Transitions
from trainers.config import BehaviorSettings, PPOSettings, Traits
from trainers.learner import Context
from trainers.learning import Anchor, Losses, gae, mean_losses, scheduled, standardized
from trainers.networks import ActionDistribution, Actor, Critic, update_normalizers, value_head
from trainers.optim import Adam
from trainers.policy import ActorPolicy
from trainers.rewards import RewardSignals

KL = "Policy/Approx KL"
MOST_KL = 0.2  # ten times that of a policy whose every r is at a clip of 0.2


class PPO(nn.Module):
    Settings = PPOSettings
    traits = Traits(on_policy=True)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.settings, self.defer, self.lags = settings, context.defer, context.lags
        self.progress = context.progress
        self.hyper = hyper = cast(PPOSettings, settings.hyperparameters)
        network = settings.network_settings

        self.actor = Actor(spec, network, "clipped")
        self.build_critic(spec)
        self.to(context.device)
        # A critic with weights of its own has its own optimizer, and so can be fitted apart.
        apart = dict.fromkeys(self.critic.parameters() if self.critic else ())
        rest = [each for each in self.parameters() if each not in apart]
        self.optimizer = Adam(rest, hyper.learning_rate)
        if apart:
            self.critic_optimizer = Adam(apart, hyper.learning_rate)

        self.signals = RewardSignals(spec, settings, context)
        anchor_steps = hyper.anchor_updates * hyper.buffer_size
        self.teacher = Anchor(self.actor, hyper.anchor_strength, anchor_steps)
        self.buffer = RolloutBuffer(hyper.buffer_size, network.memory, context.device)
        critic_body = self.critic.body if self.critic else None  # acting advances its memory
        self.policy = ActorPolicy(self.actor, context.seed, network.deterministic, critic_body)
        self.intake = Intake(settings.time_horizon)
        self.updates = 0
        self.kl_limit = torch.tensor(math.inf)  # a tensor, so that a taped step follows it

    def build_critic(self, spec: BehaviorSpec) -> None:
        network, heads = self.settings.network_settings, len(self.settings.reward_signals)
        self.critic = None if self.hyper.shared_critic else Critic(spec, network, heads)
        if self.hyper.shared_critic:
            self.value_head = value_head(self.actor.body.output_size, heads)

    def demand(self) -> int:
        return self.buffer.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        update_normalizers(self.children(), experience.observations, experience.transitions)
        self.policy.version += self.settings.network_settings.normalize
        self.buffer.add(experience)
        if not (rollout := self.buffer.take_if_full()):
            return {}
        return self.update(rollout, step)

    def update(self, rollout: Rollout, step: int) -> dict[str, float]:
        """Learns from a full buffer, and returns metrics."""
        hyper, table = self.hyper, rollout.experience
        metrics = self.follow_schedules(step)

        transitions = Transitions.of(table, rollout.device, self.extrinsic_reward(table))
        reward = self.signals.by_row(transitions, max(hyper.batch_size, 256))
        metrics |= self.signals.episode_metrics(table, reward) | self.estimate(rollout, reward)
        if self.lags:
            rollout.add(drift=rollout.evaluate(self.drift, hyper.batch_size))

        batches = rollout.shuffled(hyper.batch_size, hyper.num_epoch)
        if self.signals.learns:
            for indices in batches:
                metrics |= self.signals.update(transitions.at(indices.played()))
        if self.critic:  # it may be fitted in another thread, so the actor's step can't use it
            fit_value = taped(partial(self.fit_value, rollout), len(batches))
            metrics |= self.defer(lambda: mean_losses(map(fit_value, batches)))
        steps = self.improve_until_far(rollout, batches)

        self.updates += len(steps)
        self.policy.version += 1
        return metrics | mean_losses(steps) | {"Policy/Stopped Early": len(steps) < len(batches)}

    def improve_until_far(self, rollout: Rollout, batches: list[Indices]) -> list[Losses]:
        """The clip stops pushing a row, but doesn't hold it, and r A has no bound where A < 0. So a
        sharp policy can run away within one update, and lose what it had learnt."""
        improve_policy = taped(partial(self.improve_policy, rollout), len(batches))
        steps: list[Losses] = []
        self.kl_limit.fill_(math.inf)
        for indices in batches:
            steps.append(improve_policy(indices))
            kl = float(steps[-1].get(KL, 0))
            if len(steps) == 1:  # not 0 if an older policy played, or the normalizer has moved
                self.kl_limit.fill_(MOST_KL * max(self.epsilon / 0.2, 1) ** 2 + 3 * kl)
            elif kl > float(self.kl_limit):
                break
        return steps

    def follow_schedules(self, step: int) -> dict[str, float]:
        hyper, progress = self.hyper, self.progress.at(step)
        self.epsilon = scheduled(hyper.epsilon, hyper.epsilon_schedule, progress, end=0.1)
        self.beta = scheduled(hyper.beta, hyper.beta_schedule, progress, end=1e-5)
        rate = scheduled(hyper.learning_rate, hyper.learning_rate_schedule, progress)
        self.optimizer.learning_rate = rate
        if self.critic:
            self.critic_optimizer.learning_rate = rate
        self.teacher.fade(step)
        return {
            "Policy/Learning Rate": rate,
            "Policy/Epsilon": self.epsilon,
            "Policy/Beta": self.beta,
        }

    def extrinsic_reward(self, table: Experience) -> Array:
        """What came with each row."""
        return table.reward + table.group_reward

    def estimate(self, rollout: Rollout, reward: Array) -> dict[str, float]:
        """Adds each row's `advantage` [N, 1] and `returns` [N, signals] to the rollout."""
        table, signals = rollout.experience, self.signals
        value = rollout.evaluate(self.value, self.hyper.batch_size)
        ended, lambd = rollout.terminal[:, None], self.hyper.lambd
        advantage = gae(reward, value, ended, table.next, signals.gammas, lambd, signals.endless)
        rollout.add(advantage=standardized(advantage, table.transitions), returns=advantage + value)
        return signals.tagged("Value Estimate", value[table.transitions].mean(axis=0))

    def improve_policy(self, rollout: Rollout, indices: Indices) -> Losses:
        """One gradient step for the actor."""
        batch = rollout.minibatch(indices)
        policy, _ = self.actor(batch.observations, batch.action_mask, batch.actor_memory)

        # Whatever the sign of A, the clipped term matters only where it equals A + ε |A|.
        advantage = batch["advantage"]
        clipped = advantage.add(advantage.abs(), alpha=self.epsilon)
        if self.lags:
            clipped = clipped * batch["drift"]
        ratio = self.ratio(policy, batch)
        policy_loss = -batch.mean((ratio * advantage).clamp_max(clipped))
        entropy = batch.mean(policy.entropy())
        r = ratio.detach().clamp_min(1e-30)
        kl = batch.mean(r - r.log()) - 1

        loss = policy_loss - self.beta * entropy
        losses = {"Losses/Policy Loss": policy_loss.abs(), "Policy/Entropy": entropy, KL: kl}
        if self.teacher.strength:
            loss = loss + self.teacher.strength * self.teacher.divergence(policy, batch)
        if self.hyper.shared_critic:
            error = self.value_head(policy.features) - batch["returns"]
            losses["Losses/Value Loss"] = value_loss = batch.mean(error.square())
            loss = loss + 0.5 * value_loss
        self.optimizer.minimize(loss * (kl <= self.kl_limit))  # or Adam would remember the spike
        return losses

    def fit_value(self, rollout: Rollout, indices: Indices) -> Losses:
        """One gradient step for a critic that has weights of its own."""
        batch = rollout.minibatch(indices)
        value_loss = batch.mean((self.value(batch) - batch["returns"]).square())
        self.critic_optimizer.minimize(0.5 * value_loss)
        return {"Losses/Value Loss": value_loss}

    def value(self, batch: Minibatch) -> Tensor:
        """[B, signals]."""
        if self.critic:
            return cast(Tensor, self.critic(batch.observations, batch.critic_memory))
        features, _ = self.actor.body(batch.observations, batch.actor_memory)
        return cast(Tensor, self.value_head(features))

    def episode_values(self, rows: Rows) -> Tensor:
        body = self.critic.body if self.critic else self.actor.body
        features, _ = body(rows.observations, rows.continuous.new_zeros(1, body.memory_size))
        return cast(Tensor, (self.critic.head if self.critic else self.value_head)(features))

    def ratio(self, policy: ActionDistribution, batch: Minibatch) -> Tensor:
        """r, for each action dimension and branch."""
        log_prob = policy.log_prob(batch["raw_action"], batch["discrete"])
        return torch.exp(log_prob - batch["log_prob"])

    def drift(self, batch: Minibatch) -> Tensor:
        """r as an update begins. If an older policy played, the clip is around this (Hilton et al.
        2022), since the last update has used up the room around 1."""
        policy, _ = self.actor(batch.observations, batch.action_mask, batch.actor_memory)
        return self.ratio(policy, batch)
