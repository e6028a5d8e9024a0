"""What an actor says about its actions: a Gaussian, and a categorical for each branch.

A continuous action has two scales. It is drawn on the *raw* one, and the actor's kind says how
it gets to the *engine's*, -1 to 1:

    clipped        clip(raw, -3, 3) / 3, with one learned deviation for all states
    squashed       tanh(raw), with a deviation that depends on the state
    deterministic  tanh(mean)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

from trainers.networks.tensors import join

Kind: TypeAlias = Literal["clipped", "squashed", "deterministic"]

CLIP = 3.0
MASKED = -1e8  # finite, so that a branch with nothing allowed is uniform rather than NaN
LOG_STD_RANGE = -20.0, 2.0
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def one_hot(discrete: Tensor, branches: Sequence[int]) -> Tensor:
    """Choices [..., branches] to float32 [..., sum of branches]."""
    parts = [
        discrete[..., index, None] == torch.arange(size, device=discrete.device)
        for index, size in enumerate(branches)
    ]
    return (torch.cat(parts, dim=-1) if parts else discrete[..., :0]).float()


def greedy(scores: Tensor) -> Tensor:
    """A one-hot of each row's highest score."""
    return torch.zeros_like(scores).scatter(1, scores.argmax(dim=1, keepdim=True), 1.0)


@dataclass(eq=False)
class ActionDistribution:
    """A batch of B distributions. A kind of action that the behavior lacks has width 0."""

    kind: Kind
    mean: Tensor  # [B, n], raw
    log_std: Tensor  # [B, n] if squashed, else [n]
    logits: list[Tensor]  # per branch [B, size], masked
    features: Tensor | None = None  # what the heads read, for a critic that shares it

    def __post_init__(self) -> None:
        self.log_probs = [branch.log_softmax(dim=1) for branch in self.logits]

    def log_prob(self, raw_action: Tensor | None, discrete: Tensor | None) -> Tensor:
        """Of each dimension, then each branch: [B, n + branches]. A kind given as None is left out.

        If squashed, the density is that of the action on the engine's scale.
        """
        parts = []
        if raw_action is not None and self.mean.shape[1]:
            noise = (raw_action - self.mean) / self.log_std.exp()
            parts.append(self._log_density(raw_action, noise))
        if discrete is not None and self.logits:
            choices = discrete.long().chunk(len(self.logits), dim=1)
            parts += [p.gather(1, c) for p, c in zip(self.log_probs, choices, strict=True)]
        return join(parts) if parts else self.mean[:, :0]

    def entropy(self) -> Tensor:
        """[B]: the Gaussian's mean over dimensions plus the sum over branches, as in ML-Agents."""
        parts = [-(p.exp() * p).sum(dim=1) for p in self.log_probs]
        if self.mean.shape[1]:
            parts.append(self.log_std.mean(dim=-1) + (0.5 + HALF_LOG_2PI))
        return sum(parts[1:], parts[0]).expand(self.mean.shape[0])

    def rsample(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """A differentiable draw on the engine's scale, and its log-probability, both [B, n]."""
        noise = torch.empty_like(self.mean).normal_(generator=generator)
        raw_action = torch.addcmul(self.mean, noise, self.log_std.exp())
        return self.to_engine(raw_action), self._log_density(raw_action, noise)

    def draw(self) -> tuple[Tensor, Tensor, Tensor]:
        """`rsample`'s two, and one-hot choices [B, sum of branches] by the Gumbel-max trick."""
        action, log_prob = self.rsample() if self.mean.shape[1] else (self.mean, self.mean)
        noisy = (it.detach() - torch.empty_like(it).exponential_().log() for it in self.log_probs)
        return action, log_prob, join([action.detach()[:, :0], *map(greedy, noisy)])

    def mode(self) -> Tensor:
        """The continuous action without noise, on the engine's scale: [B, n]."""
        return self.to_engine(self.mean)

    def to_engine(self, raw_action: Tensor) -> Tensor:
        return raw_action.clamp(-CLIP, CLIP) / CLIP if self.kind == "clipped" else raw_action.tanh()

    def to_raw(self, action: Tensor) -> Tensor:
        """The inverse of `to_engine`. It stays finite at -1 and 1."""
        return action * CLIP if self.kind == "clipped" else action.clamp(-0.999, 0.999).atanh()

    def _log_density(self, raw_action: Tensor, noise: Tensor) -> Tensor:
        density = torch.addcmul(-HALF_LOG_2PI - self.log_std, noise, noise, value=-0.5)
        if self.kind == "clipped":
            return density
        # log(1 - tanh²x), in a form that stays exact where tanh saturates.
        return density - 2 * (math.log(2) - raw_action - F.softplus(-2 * raw_action))
