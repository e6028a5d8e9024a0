"""Soft actor-critic (Haarnoja et al. 2018), with discrete actions as in Christodoulou (2019).

For every `steps_per_update` steps, on a batch from replay:
    lower (Q(s, a) - y)²,  where y = r + gamma E[min Q_target(s', a') + alpha H(π(s'))]
    raise E[Q(s, a ~ π)] + alpha H(π(s))
    move alpha so that H meets its target, and Q_target towards Q
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridge import BehaviorSpec, Experience, Intake
from trainers.accel import taped
from trainers.buffers import Batch, ReplayBuffer, Rows, Sample, replay_need
from trainers.config import BehaviorSettings, SACSettings, Traits
from trainers.learner import Context
from trainers.learning import (
    Losses,
    ReplaySignals,
    Target,
    UpdateSchedule,
    mean_losses,
    n_step_rewards,
    q_metrics,
    scheduled,
)
from trainers.networks import Actor, QNetworks, join, update_normalizers
from trainers.optim import Adam
from trainers.policy import ActorPolicy

DISCRETE_ENTROPY_SHARE = 0.2  # of a branch's greatest entropy, as in ML-Agents


class SAC(nn.Module):
    """The action comes in *parts*, each with a temperature: the continuous one, then each branch.

    Critics take the continuous action and give a value for each discrete choice. Q is the mean
    over branches of the chosen values, so its expectation over choices needs no sampling.
    """

    Settings = SACSettings
    traits = Traits()
    memory_need = staticmethod(replay_need)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.hyper = hyper = cast(SACSettings, settings.hyperparameters)
        self.spec, self.progress = spec, context.progress
        network, device = settings.network_settings, context.device
        n, branches = spec.continuous_size, spec.discrete_branches
        self.replay = ReplayBuffer(spec, settings, context)
        self.schedule = UpdateSchedule(self.replay, hyper.steps_per_update)
        self.signals = ReplaySignals(spec, settings, context, self.replay)

        outputs = len(self.signals.names) * max(spec.mask_size, 1)
        self.actor = Actor(spec, network, "squashed").to(device)
        self.critics = QNetworks(spec, network, count=2, extra_size=n, outputs=outputs).to(device)
        self.target = Target(self.critics)

        shares = ([1.0] if n else []) + [1 / len(branches) for _ in branches]
        self.shares = torch.tensor(shares, device=device)[:, None]  # branches are averaged, as in Q
        self.log_alpha = nn.Parameter(torch.full_like(self.shares, math.log(hyper.init_entcoef)))

        weights = [*self.actor.parameters(), *self.critics.parameters(), self.log_alpha]
        self.optimizer = Adam(weights, hyper.learning_rate)
        self.gradient_step = taped(self.update)
        self.policy = ActorPolicy(
            self.actor, context.seed, network.deterministic, self.critics.body
        )
        self.intake = Intake(horizon=1)
        self.updates = 0

    def demand(self) -> int:
        return self.schedule.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        networks = self.actor, self.critics, self.signals
        update_normalizers(networks, experience.observations, experience.transitions)
        self.replay.add(experience)
        metrics = self.signals.count(experience)
        for count in self.schedule.rounds():
            if sample := self.replay.sample(count, step):
                metrics |= self.train_on(sample, step)
        return metrics | self.signals.fit()

    def train_on(self, sample: Sample, step: int) -> dict[str, float]:
        """A gradient step on each of its batches. The metrics are those of the last."""
        hyper, errors = self.hyper, []
        rate = scheduled(hyper.learning_rate, hyper.learning_rate_schedule, self.progress.at(step))
        self.optimizer.learning_rate = rate
        for batch in sample.batches(self.bellman_target(sample)):
            self.updates += 1
            error, losses = self.gradient_step(batch)
            errors.append(error)
        sample.reprioritize(errors)
        self.policy.version += 1
        metrics = mean_losses([losses]) | q_metrics(batch, error, self.signals)
        return metrics | self.temperatures() | {"Policy/Learning Rate": rate}

    @torch.no_grad()
    def bellman_target(self, sample: Sample) -> Tensor:
        """y [N, signals], with `n_step` rewards before the soft value."""
        rows, critics = sample.next_rows(), self.target.network
        action, choices, entropy = self.explore(rows)
        q = critics(critics.encode(rows.observations, rows.memory), action).amin(dim=0)
        next_value = sample.at_horizon(self.expect(q, choices) + entropy @ self.alpha())
        reward, discount, alive = n_step_rewards(sample, self.signals)
        return reward + discount * alive * next_value

    def update(self, batch: Batch) -> tuple[Tensor, Losses]:
        """One gradient step. Gives Q less its target, [critics, B, signals]."""
        rows, target, weight = batch
        features = self.critics.encode(rows.observations, rows.memory)
        error = self.expect(self.critics(features, rows.continuous), rows.choices) - target
        critic_loss = (weight * error * error).sum()

        # As in ML-Agents, the actor follows the first critic, averaged over reward signals.
        action, choices, entropy = self.explore(rows)
        q = self.expect(self.critics(features, action, frozen=True), choices)
        policy_loss = -(q.mean(dim=1, keepdim=True) + entropy @ self.alpha())
        # A temperature falls while its part has more entropy than it should.
        alpha_loss = (entropy.detach() - self.target_entropy(rows)) @ self.log_alpha

        # No weight gets a gradient from two of the losses, so one step serves them all.
        self.optimizer.minimize(critic_loss + (weight * (policy_loss + alpha_loss)).sum())
        self.target.blend(self.hyper.tau)
        return error, {"Losses/Policy Loss": policy_loss, "Policy/Entropy": entropy.sum(dim=1)}

    def explore(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """A differentiable continuous draw, each choice's probability, and entropy [B, parts]."""
        memory = None if rows.memory is None else rows.memory[:, : self.actor.memory_size]
        policy, _ = self.actor(rows.observations, rows.action_mask, memory)
        action, surprises = policy.mean, []
        if self.spec.continuous_size:
            action, log_prob = policy.rsample()
            surprises.append(log_prob)
        probabilities = [each.exp() for each in policy.log_probs]
        surprises += [p * log_p for p, log_p in zip(probabilities, policy.log_probs, strict=True)]
        entropy = -join([each.sum(dim=1, keepdim=True) for each in surprises])
        return action, join(probabilities) if probabilities else rows.choices, entropy

    def episode_values(self, rows: Rows) -> Tensor:
        features = self.critics.encode(rows.observations, rows.memory)
        return self.expect(self.critics(features, rows.continuous), rows.choices).mean(dim=0)

    def expect(self, values: Tensor, choices: Tensor) -> Tensor:
        """A critic's outputs [..., B, signals * choices] to Q [..., B, signals]."""
        if not (branches := self.spec.discrete_branches):
            return values
        by_choice = torch.unflatten(values, -1, (-1, choices.shape[1]))
        return (by_choice * choices[:, None]).sum(dim=-1) / len(branches)

    def target_entropy(self, rows: Rows) -> Tensor | float:
        """[B, parts]. A branch counts only its allowed choices: were a mask to put the target out
        of reach, the temperature would grow without end."""
        n = self.spec.continuous_size
        if rows.action_mask is None:
            return -n
        masks = torch.split(rows.action_mask, list(self.spec.discrete_branches), dim=1)
        allowed = torch.stack([mask.sum(dim=1) for mask in masks], dim=1).clamp(min=1)
        return F.pad(DISCRETE_ENTROPY_SHARE * allowed.log(), (int(n > 0), 0), value=-n)

    def alpha(self) -> Tensor:
        """[parts, 1]: what each part's entropy is worth."""
        return self.log_alpha.detach().exp() * self.shares

    def temperatures(self) -> dict[str, float]:
        alphas, metrics = self.log_alpha.detach().exp().ravel().tolist(), {}
        if self.spec.continuous_size:
            metrics["Policy/Continuous Entropy Coeff"] = alphas.pop(0)
        if alphas:
            metrics["Policy/Discrete Entropy Coeff"] = sum(alphas) / len(alphas)
        return metrics
