"""The value of a state, to each reward signal."""

from collections.abc import Sequence

from torch import Tensor, nn

from bridge.specs import BehaviorSpec
from trainers.config import NetworkSettings
from trainers.networks.body import Body
from trainers.networks.layers import value_head


class Critic(nn.Module):
    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, signals: int = 1) -> None:
        super().__init__()
        self.body = Body(spec.sensors, settings)
        self.head = value_head(self.body.output_size, signals)

    def forward(self, observations: Sequence[Tensor], memory: Tensor | None = None) -> Tensor:
        """[B, signals]. See `Body.forward`."""
        features, _ = self.body(observations, memory)
        value: Tensor = self.head(features)
        return value
