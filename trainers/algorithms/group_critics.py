"""Critics that see a whole group, whatever its size and whoever is in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bridge.specs import BehaviorSpec
from trainers.algorithms.q_networks import Critics
from trainers.config import NetworkSettings
from trainers.networks.encoders import Encoder, join
from trainers.networks.layers import mlp


class MateRows(NamedTuple):
    """M mates, all of one behavior, of the rows in a batch."""

    kind: int  # the behavior's place in `GroupCritics.specs`
    owner: Tensor  # int64 [M]: whose mate each is
    observations: list[Tensor]
    action: Tensor  # [M, continuous size + sum of branches]


class GroupCritics(Critics):
    """Embeds each mate's observations and action, and adds the mean and count to the features.

    The paper joins a fixed list of agents end to end. A mean needs no fixed places, so mates can
    die and join.
    """

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, *, count: int, outputs: int
    ) -> None:
        extra_size = settings.hidden_units + 1 + spec.continuous_size + spec.mask_size
        super().__init__(spec, settings, count=count, extra_size=extra_size, outputs=outputs)
        self.specs = [spec]
        self.encoders = nn.ModuleList()  # for the other behaviors; its own mates share the trunk
        self.embeddings = nn.ModuleList()
        self._settings = settings
        self._add_embedding(spec, self.trunk.output_size)

    def add_behavior(self, spec: BehaviorSpec, settings: NetworkSettings) -> None:
        """Makes room for mates of another behavior, which are encoded as its `settings` say."""
        encoder = Encoder(spec.sensors, settings)
        self.specs.append(spec)
        self.encoders.append(encoder)
        self._add_embedding(spec, encoder.output_size)

    def encode_group(self, observations: Sequence[Tensor], mates: Sequence[MateRows]) -> Tensor:
        own = self.encode(observations)
        total = own.new_zeros(len(own), self._settings.hidden_units)
        count = own.new_zeros(len(own), 1)
        for kind, owner, seen, action in mates:
            encoded = self.encoders[kind - 1](seen) if kind else self.encode(seen)
            total = total.index_add(0, owner, self.embeddings[kind](join([encoded, action])))
            count += torch.bincount(owner, minlength=len(own))[:, None]
        return join([own, total / count.clamp(min=1), count.log1p()])

    def _add_embedding(self, spec: BehaviorSpec, encoded_size: int) -> None:
        n_in = encoded_size + spec.continuous_size + spec.mask_size
        self.embeddings.append(mlp(n_in, self._settings.hidden_units, num_layers=1))
