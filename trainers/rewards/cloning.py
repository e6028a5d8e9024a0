"""Behavioral cloning beside any learner: extra gradient steps that pull its actor to the expert."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from bridge.steps import Array
from trainers.config import BehaviorSettings, PPOSettings
from trainers.learner import Context
from trainers.learning.schedules import scheduled
from trainers.networks.actor import Actor
from trainers.networks.tensors import as_tensor
from trainers.optim import Adam
from trainers.rewards.demonstrations import Demonstrations

if TYPE_CHECKING:
    from trainers.policy.actor_policy import ActorPolicy


class Cloning(nn.Module):
    """It owns only its optimizer: the actor stays the learner's."""

    def __init__(self, actor: Actor, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        assert settings.behavioral_cloning
        self.settings, hyper = settings.behavioral_cloning, settings.hyperparameters
        length = actor.settings.memory.sequence_length if actor.settings.memory else 1
        self.expert = Demonstrations(self.settings.demo_path, actor.spec, context, length)
        self.rate = getattr(hyper, "learning_rate", 3e-4) * self.settings.strength
        self.batch_size: int = self.settings.batch_size or getattr(hyper, "batch_size", 128)
        self.on_policy = isinstance(hyper, PPOSettings)
        self.optimizer = Adam(actor.parameters(), self.rate)

    def follow(self, policy: ActorPolicy, gradient_steps: int, step: int) -> dict[str, float]:
        """Clones once after an on-policy update, or once for each off-policy gradient step."""
        settings = self.settings
        if not self.rate or 0 < settings.steps <= step:
            return {}
        schedule = "linear" if settings.steps else "constant"
        self.optimizer.learning_rate = scheduled(self.rate, schedule, step, settings.steps, end=0)
        losses = []
        for _ in range(settings.num_epoch * (1 if self.on_policy else gradient_steps)):
            for sequences, real in self.expert.epoch(self.batch_size, settings.samples_per_update):
                loss = self.loss(policy.actor, sequences, real)
                self.optimizer.minimize(loss)
                losses.append(loss.detach())
        policy.version += 1
        return {"Losses/Pretraining Loss": float(torch.stack(losses).mean())}

    def loss(self, actor: Actor, sequences: Array, real: Array) -> Tensor:
        """Cross-entropy for choices, and the squared error of a drawn continuous action."""
        table, rows, device = self.expert.table, sequences.ravel(), actor.device
        blank = torch.zeros(len(sequences), actor.memory_size, device=device)
        policy, _ = actor.forward(
            self.expert.observations(rows),
            None,  # recordings' masks are sometimes stale, and would forbid what the expert did
            blank if actor.memory_size else None,
        )
        loss = torch.zeros(len(rows), device=device)
        if actor.spec.continuous_size:
            wanted = as_tensor(table.continuous[rows], device)
            if actor.kind == "clipped":  # before the clip, which would hide the way back
                drawn = policy.mean + policy.log_std.exp() * torch.randn_like(wanted)
                loss = loss + (drawn - policy.to_raw(wanted)).square().mean(dim=1)
            else:
                drawn = policy.rsample()[0] if actor.kind == "squashed" else policy.mode()
                loss = loss + (drawn - wanted).square().mean(dim=1)
        if actor.spec.discrete_branches:
            loss = loss - policy.log_prob(None, as_tensor(table.discrete[rows], device)).mean(dim=1)
        weight = as_tensor(real.ravel(), device)
        return (loss * weight).sum() / weight.sum()
