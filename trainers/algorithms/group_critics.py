"""Critics that see a whole group, whatever its size and whoever is in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from bridge.specs import BehaviorSpec
from trainers.config import NetworkSettings
from trainers.networks.encoders import Encoder, join
from trainers.networks.layers import mlp
from trainers.networks.q_networks import Critics

# The other behaviors that mates can have, by name. Each is encoded as its own settings say.
Others: TypeAlias = Mapping[str, tuple[BehaviorSpec, NetworkSettings]]


class MateRows(NamedTuple):
    """M mates, all of one behavior, of the rows in a batch."""

    behavior: str
    owner: Tensor  # int64 [M]: whose mate each is
    observations: list[Tensor]
    action: Tensor  # [M, continuous size + sum of branches]


class GroupCritics(Critics):
    """Embeds each mate's observations and action, and adds their mean and count to the features.

    The paper joins a fixed list of agents end to end. A mean needs no fixed places, so mates can
    die and join.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        others: Others,
        *,
        count: int,
        outputs: int,
    ) -> None:
        self._width = width = settings.hidden_units
        extra_size = width + 1 + spec.continuous_size + spec.mask_size
        super().__init__(spec, settings, count=count, extra_size=extra_size, outputs=outputs)
        self.others = others
        encoders = [Encoder(other.sensors, its) for other, its in others.values()]
        self.encoders = nn.ModuleList(encoders)  # mates of its own behavior share the trunk
        specs = [spec, *(other for other, _ in others.values())]
        self.embeddings = nn.ModuleList(
            mlp(encoder.output_size + each.continuous_size + each.mask_size, width, num_layers=1)
            for each, encoder in zip(specs, [self.trunk, *encoders], strict=True)
        )
        self._places = {each.name: place for place, each in enumerate(specs)}

    def encoder(self, behavior: str) -> nn.Module:
        """Of one of the `others`."""
        return self.encoders[self._places[behavior] - 1]

    def encode_group(self, observations: Sequence[Tensor], mates: Sequence[MateRows]) -> Tensor:
        own = self.encode(observations)
        total, count = own.new_zeros(len(own), self._width), own.new_zeros(len(own), 1)
        for behavior, owner, seen, action in mates:
            encoded = self.encoder(behavior)(seen) if behavior in self.others else self.encode(seen)
            embedded = self.embeddings[self._places[behavior]](join([encoded, action]))
            total = total.index_add(0, owner, embedded)
            count += torch.bincount(owner, minlength=len(own))[:, None]
        return join([own, total / count.clamp(min=1), count.log1p()])
