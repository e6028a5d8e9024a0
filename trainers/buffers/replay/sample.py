"""From replay's sequences to the tensors that an update takes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridge.steps import Array
from trainers.buffers.replay.table import Table
from trainers.buffers.transitions import Transitions, observations_in
from trainers.networks import as_tensor, one_hot

_LEAST_ERROR = 1e-6  # keeps every transition within reach of prioritized replay


class Rows(NamedTuple):
    """B sequences of T rows, one after another, as networks take them: N = B · T."""

    observations: list[Tensor]
    action_mask: Tensor | None  # None if there is no branch
    continuous: Tensor  # [N, n]
    choices: Tensor  # [N, sum of branches], one-hot
    memory: Tensor | None  # [B, M]: the actor's, then the critic's, as each sequence began
    mates: Tensor | None  # int64 [N, G], on the CPU: links to group mates' rows, if those are kept
    columns: dict[str, Tensor]  # [N, ...]: the learner's other declared columns

    def chunk(self, count: int) -> "Iterator[Rows]":
        """So many equal parts, as views."""

        def parts(whole: Tensor | None) -> Sequence[Any]:
            return [None] * count if whole is None else whole.chunk(count)

        observations = map(list, zip(*map(parts, self.observations), strict=True))
        tensors = self.action_mask, self.continuous, self.choices, self.memory, self.mates
        by_name = {name: parts(whole) for name, whole in self.columns.items()}
        columns = [{name: each[k] for name, each in by_name.items()} for k in range(count)]
        return map(Rows._make, zip(observations, *map(parts, tensors), columns, strict=True))


class Batch(NamedTuple):
    rows: Rows
    target: Tensor  # [N, ...]: whatever the algorithm gave `Sample.batches`
    weight: Tensor  # [N, 1], summing to 1: 0 where the mask is, and less for prioritized rows


def gather(table: Table, slots: Array, device: torch.device) -> Rows:
    """The rows in `slots` [B, T]."""
    flat, columns, branches = slots.ravel(), table.columns, table.spec.discrete_branches
    continuous = as_tensor(columns["continuous"][flat], device)
    mask, choices, memory, mates, others = None, continuous[:, :0], None, None, {}
    if branches:
        mask = as_tensor(columns["action_mask"][flat], device)
        choices = one_hot(as_tensor(columns["discrete"][flat], device), branches)
    for name in table.declared:
        if name == "memory":
            memory = as_tensor(columns[name][slots[:, 0]], device)
        elif name == "mates":
            mates = torch.from_numpy(columns[name][flat])
        else:
            others[name] = as_tensor(columns[name][flat], device)
    observations = observations_in(columns, flat, device)
    return Rows(observations, mask, continuous, choices, memory, mates, others)


class Sample:
    """B sequences of T rows, which are enough for `count` updates, and what followed each row.

    `starts` are their first slots, and T is their `length`: 1 without an LSTM. An algorithm
    computes all N = B · T targets together, which at small sizes takes no longer than one batch's.
    """

    def __init__(
        self,
        table: Table,
        starts: Array,
        weights: Array,
        length: int,
        count: int,
        n_step: int,
        device: torch.device,
    ) -> None:
        self._table, self._weights, self.count, self.device = table, weights, count, device
        self._length, self._recurrent = length, "memory" in table.declared
        self._slots, steps = table.walk(starts, length - 1 + n_step)
        horizon = (steps[:, None] - np.arange(length)).clip(0, n_step)
        self.mask: Array = horizon > 0  # [B, T]: the rows that aren't padding
        self.horizon: Array = horizon.reshape(-1, 1)  # the rewards that each row sums
        # Into the flattened slots: where each sequence begins, and the row at each horizon [B, T].
        self._begins = np.arange(len(starts))[:, None] * self._slots.shape[1]
        self._ends = self._begins + np.arange(length) + horizon
        self.terminated = self.at_end("terminal").reshape(-1, 1)  # by that horizon

    @cached_property
    def rows(self) -> Rows:
        """All N."""
        return gather(self._table, self._slots[:, : self._length], self.device)

    def transitions(self, k: int) -> Transitions:
        """The one that lies `k` steps after each row."""
        here, later = (self._slots[:, at : at + self._length].ravel() for at in (k, k + 1))
        return Transitions(self._table.columns, here, later, self.device)

    def at_end(self, name: str) -> Array:
        """[N, ...]: a column's value at each row's horizon."""
        return self._table.columns[name][self._slots.take(self._ends.ravel())]

    def next_rows(self) -> Rows:
        """Those to bootstrap from. With memory, also all that a network must see on the way."""
        slots = self._slots if self._recurrent else self._slots.take(self._bootstraps())
        return gather(self._table, slots, self.device)

    def at_horizon(self, values: Tensor) -> Tensor:
        """Of a value for each of `next_rows`, the N that are bootstrapped from."""
        if not self._recurrent:
            return values
        return values[as_tensor(self._bootstraps().ravel(), self.device)]

    def batches(self, targets: Tensor) -> list[Batch]:
        """One for each update, with its part of `targets` [N, ...]."""
        weights = (self.mask * self._weights[:, None]).reshape(self.count, -1, 1)
        weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
        by_batch = as_tensor(weights.astype(np.float32), self.device)
        return list(map(Batch, self.rows.chunk(self.count), targets.chunk(self.count), by_batch))

    def reprioritize(self, errors: Sequence[Tensor]) -> None:
        """Takes each batch's errors [critics, rows, signals]. A sequence counts by its mean."""
        if "last_error" in self._table.declared:
            error = torch.cat(list(errors), dim=1).abs().mean(dim=(0, 2)).nan_to_num(1, 1)
            total = (error.numpy(force=True).reshape(self.mask.shape) * self.mask).sum(axis=1)
            mean = total / self.mask.sum(axis=1).clip(1)
            self._table.columns["last_error"][self._slots[:, 0]] = mean + _LEAST_ERROR

    def _bootstraps(self) -> Array:
        """The row at each horizon; but in place of a terminal one, a row of another sequence.

        Only a signal that outlasts episodes, such as curiosity, reads that value. No critic is ever
        fitted to a terminal observation, so bootstrapping from there can grow without bound.
        """
        elsewhere = np.roll(self._begins, 1, axis=0)
        rows: Array = np.where(self.terminated.reshape(self._ends.shape), elsewhere, self._ends)
        return rows
