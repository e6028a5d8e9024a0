"""Behavioral cloning beside any learner: extra gradient steps that pull its actor to the expert."""

import torch
from torch import Tensor, nn

from bridge.steps import Array
from trainers.config import BehaviorSettings
from trainers.learner import Context
from trainers.networks import Actor, as_tensor
from trainers.optim import Adam
from trainers.policy import ActorPolicy
from trainers.rewards.demonstrations import Demonstrations


class Cloning(nn.Module):
    """It owns only its optimizer: the actor stays the learner's."""

    def __init__(self, actor: Actor, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        assert settings.behavioral_cloning
        self.settings, hyper = settings.behavioral_cloning, dict(settings.hyperparameters)
        length = actor.settings.memory.sequence_length if actor.settings.memory else 1
        self.expert = Demonstrations(self.settings.demo_path, actor.spec, context, length)
        self.rate = hyper.get("learning_rate", 3e-4) * self.settings.strength
        self.batch_size: int = self.settings.batch_size or hyper.get("batch_size", 128)
        self.on_policy = settings.trainer.traits.on_policy
        self.optimizer = Adam(actor.parameters(), self.rate)

    def follow(self, policy: ActorPolicy, gradient_steps: int, step: int) -> dict[str, float]:
        """Clones once after an on-policy update, or once for each off-policy gradient step."""
        settings = self.settings
        if not self.rate or 0 < settings.steps <= step:
            return {}
        left = 1 - step / settings.steps if settings.steps else 1
        self.optimizer.learning_rate = self.rate * left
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
        expert, device = self.expert.transitions.at(sequences.ravel()), actor.device
        blank = torch.zeros(len(sequences), actor.memory_size, device=device)
        policy, _ = actor(
            expert.observations,
            None,  # recordings' masks are sometimes stale, and would forbid what the expert did
            blank if actor.memory_size else None,
        )
        loss = torch.zeros(sequences.size, device=device)
        if actor.spec.continuous_size:
            wanted = expert.continuous
            if actor.kind == "clipped":  # before the clip, which would hide the way back
                drawn = policy.mean + policy.log_std.exp() * torch.randn_like(wanted)
                loss = loss + (drawn - policy.to_raw(wanted)).square().mean(dim=1)
            else:
                drawn = policy.rsample()[0] if actor.kind == "squashed" else policy.mode()
                loss = loss + (drawn - wanted).square().mean(dim=1)
        if actor.spec.discrete_branches:
            loss = loss - policy.log_prob(None, expert.discrete).mean(dim=1)
        weight = as_tensor(real.ravel(), device)
        return (loss * weight).sum() / weight.sum()
