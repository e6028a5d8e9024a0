"""The value of a state, to each reward signal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch.nn import functional as F

from bridge.specs import BehaviorSpec
from trainers.networks.body import Body
from trainers.networks.layers import value_head

if TYPE_CHECKING:
    from trainers.config import NetworkSettings


class Critic(nn.Module):
    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, signals: int = 1) -> None:
        super().__init__()
        self.body = Body(spec.sensors, settings)
        self.head = value_head(self.body.output_size, signals)

    def forward(self, observations: Sequence[Tensor], memory: Tensor | None = None) -> Tensor:
        """[B, signals]. See `Body.forward`."""
        features, _ = self.body.forward(observations, memory)
        return F.linear(features, self.head.weight, self.head.bias)
