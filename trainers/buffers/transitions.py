"""Transitions as reward signals see them, whichever buffer they come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bridge import Array, Ending, Experience
from trainers.networks.tensors import as_floats, as_tensor


@dataclass
class Transitions:
    """From each of B `rows` to the `later` one. Only what is read gets gathered."""

    # `obs_0` and on, `continuous`, `discrete`, the `reward` for a row's action, and `terminal`
    columns: Mapping[str, Any]
    rows: Array
    later: Array
    device: torch.device

    @classmethod
    def of(
        cls, table: Experience, device: torch.device, reward: Array | None = None
    ) -> "Transitions":
        """All of a table's. `reward` came with each row: by default the agent's and its group's."""
        reward = table.reward + table.group_reward if reward is None else reward
        outcomes = {"reward": reward[table.next], "terminal": table.ending == Ending.TERMINAL}
        rows = table.transitions
        return cls(table.columns() | outcomes, rows, rows + 1, device)

    def at(self, rows: Array) -> "Transitions":
        """Those that begin in these rows of the same table."""
        return Transitions(self.columns, rows, rows + 1, self.device)

    @cached_property
    def observations(self) -> list[Tensor]:
        return observations_in(self.columns, self.rows, self.device)

    @cached_property
    def next_observations(self) -> list[Tensor]:
        return observations_in(self.columns, self.later, self.device)

    @property
    def continuous(self) -> Tensor:
        """[B, n], on the engine's scale."""
        return as_tensor(self.columns["continuous"][self.rows], self.device)

    @property
    def discrete(self) -> Tensor:
        """[B, branches]."""
        return as_tensor(self.columns["discrete"][self.rows], self.device)

    @property
    def reward(self) -> Tensor:
        """[B]: the game's."""
        return as_tensor(self.columns["reward"][self.rows], self.device)

    @property
    def done(self) -> Tensor:
        """bool [B]: a terminal follows."""
        return as_tensor(self.columns["terminal"][self.later], self.device)


def observations_in(columns: Mapping[str, Any], rows: Array, device: torch.device) -> list[Tensor]:
    sensors = (column for name, column in columns.items() if name.startswith("obs_"))
    return as_floats(as_tensor(sensor[rows], device) for sensor in sensors)
