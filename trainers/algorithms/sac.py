"""Soft actor-critic (Haarnoja et al. 2018), with discrete actions as in Christodoulou (2019)."""

from __future__ import annotations

import math
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from trainers.buffers.replay.batches import Batch, Rows
from trainers.buffers.replay.practice import Practice, Update
from trainers.config import BehaviorSettings
from trainers.config.off_policy import SACSettings
from trainers.learner import Context
from trainers.networks.actor import Actor
from trainers.networks.encoders import join
from trainers.networks.q_networks import Critics, Target, show_normalizers
from trainers.optim import Adam
from trainers.policy.actor_policy import ActorPolicy
from trainers.rewards.signals import RewardSignals

DISCRETE_ENTROPY_SHARE = 0.2  # of a branch's greatest entropy, as in ML-Agents


class SAC(nn.Module):
    """The action comes in *parts*, each with a temperature: the continuous one, then each branch.

    Critics take the continuous action and give a value for each discrete choice. Q is the mean
    over branches of the chosen values, so its expectation over choices needs no sampling.
    """

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.hyper = hyper = cast(SACSettings, settings.hyperparameters)
        self.spec, network, device = spec, settings.network_settings, context.device
        n, branches = spec.continuous_size, spec.discrete_branches
        self.practice = Practice(spec, settings, context)
        self.signals = RewardSignals(spec, settings, context)

        outputs = len(self.signals.names) * max(spec.mask_size, 1)
        self.actor = Actor(spec, network, "squashed").to(device)
        self.critics = Critics(spec, network, count=2, extra_size=n, outputs=outputs).to(device)
        self.target = Target(self.critics)

        shares = [1.0] * bool(n) + [1 / len(branches) for _ in branches]
        self.shares = torch.tensor(shares, device=device)[:, None]  # branches are averaged, as in Q
        self.log_alpha = nn.Parameter(torch.full_like(self.shares, math.log(hyper.init_entcoef)))

        weights = [*self.actor.parameters(), *self.critics.parameters(), self.log_alpha]
        self.optimizer = Adam(weights, hyper.learning_rate)
        self.policy = ActorPolicy(
            self.actor, context.seed, network.deterministic, self.critics.body
        )
        self.intake = Intake(horizon=1)
        self.updates = 0

    def future(self, rows: Rows, alive: Tensor) -> Tensor:
        """The soft value, V = E[min Q + alpha H]."""
        critics = self.target.network
        action, choices, entropy = self.explore(rows)
        values = critics.forward(critics.encode(rows.observations, rows.memory), action)
        return alive * (self.expect(values.amin(dim=0), choices) + entropy @ self.alpha())

    def update(self, batch: Batch) -> Update:
        rows, target, weight = batch
        features = self.critics.encode(rows.observations, rows.memory)
        error = self.expect(self.critics.forward(features, rows.continuous), rows.choices) - target
        critic_loss = (weight * error * error).sum()

        # As in ML-Agents, the actor follows the first critic, averaged over reward signals.
        action, choices, entropy = self.explore(rows)
        q = self.expect(self.critics.judge(features, action), choices).mean(dim=1, keepdim=True)
        policy_loss = -(q + entropy @ self.alpha())
        # A temperature falls while its part has more entropy than it should.
        alpha_loss = (entropy.detach() - self.target_entropy(rows)) @ self.log_alpha

        # No weight gets a gradient from two of the losses, so one step serves them all.
        self.optimizer.minimize(critic_loss + (weight * (policy_loss + alpha_loss)).sum())
        self.target.blend(self.hyper.tau)
        noted = {"Losses/Policy Loss": policy_loss, "Policy/Entropy": entropy}
        return Update(error, noted)

    def explore(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """A differentiable continuous draw, each choice's probability, and entropy [B, parts]."""
        memory = None if rows.memory is None else rows.memory[:, : self.actor.memory_size]
        policy, _ = self.actor.forward(rows.observations, rows.action_mask, memory)
        action, surprises = policy.mean, []
        if self.spec.continuous_size:
            action, log_prob = policy.rsample()
            surprises.append(log_prob)
        probabilities = [each.exp() for each in policy.log_probs]
        surprises += [p * log_p for p, log_p in zip(probabilities, policy.log_probs, strict=True)]
        entropy = -join([each.sum(dim=1, keepdim=True) for each in surprises])
        return action, join(probabilities) if probabilities else rows.choices, entropy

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

    def routine(self) -> int:
        """One tape serves every update."""
        return 0

    def set_learning_rate(self, rate: float) -> None:
        self.optimizer.learning_rate = rate

    def demand(self) -> int:
        return self.practice.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        networks = self.actor, self.critics, self.signals
        show_normalizers(networks, experience.observations, experience.transitions)
        self.practice.replay.add(experience)
        metrics = self.practice.run(self, experience, step)
        if "Policy/Entropy" in metrics:
            alphas = self.log_alpha.detach().exp().ravel().tolist()
            metrics["Policy/Entropy"] *= len(alphas)  # the sum over parts
            if self.spec.continuous_size:
                metrics["Policy/Continuous Entropy Coeff"] = alphas.pop(0)
            if alphas:
                metrics["Policy/Discrete Entropy Coeff"] = sum(alphas) / len(alphas)
        return metrics

    def save_files(self, folder: Path) -> None:
        self.practice.save(folder)

    def load_files(self, folder: Path) -> None:
        self.practice.load(folder)
