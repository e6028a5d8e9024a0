"""Two rewards for surprise: curiosity, and random network distillation."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridge.specs import BehaviorSpec
from trainers.buffers import Transitions
from trainers.config.reward_signals import IntrinsicSettings, RewardSignalSettings, RNDSettings
from trainers.learner import Context
from trainers.networks import Body, linear, mlp, one_hot
from trainers.optim import Adam

_WIDTH = 256


class Curiosity(nn.Module):
    """Pays for not foreseeing what an action leads to (Pathak et al. 2017). The state is encoded
    so as to tell which action was taken, which leaves out what the agent can't affect."""

    def __init__(self, spec: BehaviorSpec, settings: IntrinsicSettings, context: Context) -> None:
        super().__init__()
        self.spec = spec
        self.ceiling = 1 / abs(settings.strength) if settings.strength else float("inf")
        self.body = signal_body(spec, settings)
        size, actions = self.body.output_size, spec.continuous_size + spec.mask_size
        self.inverse_model = nn.Sequential(mlp(2 * size, _WIDTH, 1), linear(_WIDTH, actions))
        self.forward_model = nn.Sequential(mlp(size + actions, _WIDTH, 1), linear(_WIDTH, size))
        self.to(context.device)
        self.optimizer = Adam(self.parameters(), settings.learning_rate)

    def forward(self, batch: Transitions) -> Tensor:
        """The reward [B]. An untrained model is surprised by everything, and pays nothing."""
        if not self.optimizer.step:
            return torch.zeros_like(batch.reward)
        return self.surprise(batch, *self.encode(batch)).clamp(max=self.ceiling)

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        state, next_state = self.encode(batch)
        forward_loss = self.surprise(batch, state, next_state).mean()
        guess = self.inverse_model(torch.cat([state, next_state], dim=1))
        mean, *logits = guess.split([self.spec.continuous_size, *self.spec.discrete_branches], 1)
        inverse_loss = (mean - batch.continuous).square().sum(dim=1).mean()
        for branch, choices in zip(logits, batch.discrete.long().T, strict=True):
            inverse_loss = inverse_loss + F.cross_entropy(branch, choices)
        self.optimizer.minimize(10 * (0.2 * forward_loss + 0.8 * inverse_loss))
        return {
            "Losses/Curiosity Forward Loss": forward_loss,
            "Losses/Curiosity Inverse Loss": inverse_loss,
        }

    def encode(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        return self.body(batch.observations)[0], self.body(batch.next_observations)[0]

    def surprise(self, batch: Transitions, state: Tensor, next_state: Tensor) -> Tensor:
        foreseen: Tensor = self.forward_model(torch.cat([state, flat_actions(self.spec, batch)], 1))
        return 0.5 * (foreseen - next_state).square().sum(dim=1)


class RND(nn.Module):
    """Pays for reaching an unfamiliar state (Burda et al. 2018)."""

    def __init__(self, spec: BehaviorSpec, settings: RNDSettings, context: Context) -> None:
        super().__init__()
        self.target = signal_body(spec, settings).requires_grad_(False)
        self.predictor = signal_body(spec, settings)
        self.to(context.device)
        self.optimizer = Adam(self.predictor.parameters(), settings.learning_rate)

    def forward(self, batch: Transitions) -> Tensor:
        """The reward [B]."""
        seen = batch.next_observations
        error: Tensor = self.predictor(seen)[0] - self.target(seen)[0]
        return error.square().sum(dim=1)

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        loss = self(batch).mean()
        self.optimizer.minimize(loss)
        return {"Losses/RND Loss": loss}


def signal_body(spec: BehaviorSpec, settings: RewardSignalSettings, extra_size: int = 0) -> Body:
    """A signal's own network, which never has memory."""
    network = settings.network_settings.model_copy(update={"memory": None})
    return Body(spec.sensors, network, extra_size)


def flat_actions(spec: BehaviorSpec, batch: Transitions) -> Tensor:
    """[B, continuous size + sum of branches]"""
    return torch.cat([batch.continuous, one_hot(batch.discrete, spec.discrete_branches)], dim=1)
