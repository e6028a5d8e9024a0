"""TD3 (Fujimoto et al. 2018), and DDPG (Lillicrap et al. 2016), which is TD3 with other settings.

Discrete actions reach the critic as one-hots, through a straight-through Gumbel-softmax
(Jang et al. 2017).
"""

from __future__ import annotations

from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from trainers.buffers.replay.batches import Batch, Rows
from trainers.buffers.replay.practice import Practice, Update
from trainers.config import BehaviorSettings
from trainers.config.off_policy import TD3Settings
from trainers.learner import Context
from trainers.networks.actor import Actor
from trainers.networks.encoders import join
from trainers.networks.q_networks import Critics, Target, show_normalizers
from trainers.optim import Adam
from trainers.policy.exploration import NoisyPolicy
from trainers.rewards.signals import RewardSignals


def greedy(scores: Tensor) -> Tensor:
    """A one-hot of each row's highest score."""
    return torch.zeros_like(scores).scatter_(1, scores.argmax(dim=1, keepdim=True), 1.0)


def gumbel_softmax(logits: Tensor) -> Tensor:
    """A one-hot draw from softmax(logits), with the gradient of its relaxation."""
    noise = torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()
    relaxed = (logits - noise).softmax(dim=1)
    return relaxed + (greedy(relaxed) - relaxed).detach()


class TD3(nn.Module):
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.hyper = hyper = cast(TD3Settings, settings.hyperparameters)
        self.spec = spec
        self.network = network = settings.network_settings
        self.practice = Practice(spec, settings, context, max_mates=getattr(hyper, "max_mates", 0))
        self.signals = RewardSignals(spec, settings, context)

        self.actor = Actor(spec, network, "deterministic").to(context.device)
        self.critics = self.build_critics().to(context.device)
        self.target_actor, self.target_critics = Target(self.actor), Target(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), hyper.learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), hyper.learning_rate)

        self.policy = NoisyPolicy(self.actor, hyper, context.seed, network.deterministic)
        self.register_load_state_dict_post_hook(_end_random_start)  # type: ignore[no-untyped-call]
        self.intake = Intake(horizon=1)
        self.updates = 0

    def build_critics(self) -> Critics:
        return Critics(
            self.spec,
            self.network,
            count=2 if self.hyper.twin_critics else 1,
            extra_size=self.spec.continuous_size + self.spec.mask_size,
            outputs=len(self.signals.names),
        )

    def encode(self, rows: Rows, *, target: bool = False) -> Tensor:
        """All that the critics see but the agent's own action."""
        return (self.target_critics.network if target else self.critics).encode(rows.observations)

    def target_action(self, rows: Rows) -> Tensor:
        """The target actor's, blurred so that a narrow peak in Q can't be exploited."""
        policy, _ = self.target_actor.network.forward(rows.observations, rows.action_mask)
        action, clip = policy.mode(), self.hyper.target_noise_clip
        if sigma := self.hyper.target_noise:
            noise = torch.empty_like(action).normal_(std=sigma)
            action = (action + noise.clamp(-clip, clip)).clamp(-1, 1)
        return join([action, *map(greedy, policy.logits)])

    def future(self, rows: Rows, alive: Tensor) -> Tensor:
        features, action = self.encode(rows, target=True), self.target_action(rows)
        return alive * self.target_critics.network.forward(features, action).amin(dim=0)

    def update(self, batch: Batch) -> Update:
        rows, target, weight = batch
        features = self.encode(rows)
        error = self.critics.forward(features, rows.continuous, rows.choices) - target
        self.critic_optimizer.minimize((weight * error * error).sum())
        if self.updates % self.hyper.policy_delay:
            return Update(error, {})

        policy, _ = self.actor.forward(rows.observations, rows.action_mask)
        choices = [gumbel_softmax(logits) for logits in policy.logits]
        policy_loss = -(weight * self.critics.judge(features, policy.mode(), *choices)).sum()
        # Without a pull toward zero, tanh and softmax saturate early and never recover.
        outputs = policy.mean
        if rows.action_mask is not None:
            outputs = join([outputs, join(policy.logits) * rows.action_mask])
        penalty = self.hyper.action_penalty * outputs.square().mean()
        self.actor_optimizer.minimize(policy_loss + penalty)

        self.target_actor.blend(self.hyper.tau)
        self.target_critics.blend(self.hyper.tau)
        return Update(error, {"Losses/Policy Loss": policy_loss})

    def routine(self) -> int | None:
        """A tape with the actor's step, and one without."""
        return min(self.updates % self.hyper.policy_delay, 1)

    def set_learning_rate(self, rate: float) -> None:
        self.actor_optimizer.learning_rate = self.critic_optimizer.learning_rate = rate

    def demand(self) -> int:
        return self.practice.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        networks = self.actor, self.critics.trunk, self.signals
        show_normalizers(networks, experience.observations, experience.transitions)
        self.remember(experience)
        return self.practice.run(self, experience, step)

    def remember(self, experience: Experience) -> None:
        self.practice.replay.add(experience)

    def save_files(self, folder: Path) -> None:
        self.practice.save(folder)

    def load_files(self, folder: Path) -> None:
        self.practice.load(folder)


def _end_random_start(learner: TD3, _: object) -> None:
    learner.policy.untrained = False
