"""From replay's rows to the tensors that an update takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridge.steps import Array
from trainers.buffers.replay.storage import Sequences, Storage
from trainers.buffers.transitions import Transitions, observations_in
from trainers.networks import as_tensor, one_hot


class Rows(NamedTuple):
    """B rows. With memory they are S sequences of equal length, one after another."""

    observations: list[Tensor]
    action_mask: Tensor | None  # None if there is no branch
    continuous: Tensor  # [B, n]
    choices: Tensor  # [B, sum of branches], one-hot
    memory: Tensor | None  # [S, M]: the actor's, then the critic's, as each sequence began
    mates: Tensor | None  # int64 [B, G], on the CPU: links to group mates' rows, if those are kept

    def chunk(self, count: int) -> Iterator[Rows]:
        """So many equal parts, as views."""

        def parts(whole: Tensor | None) -> Sequence[Any]:
            return [None] * count if whole is None else whole.chunk(count)

        observations = map(list, zip(*map(parts, self.observations), strict=True))
        return map(Rows._make, zip(observations, *map(parts, self[1:]), strict=True))


class Batch(NamedTuple):
    rows: Rows
    target: Tensor  # [B, ...]: whatever the algorithm gave `Sample.batches`
    weight: Tensor  # [B, 1], summing to 1: 0 for padding, and less for oversampled rows


def gather(storage: Storage, slots: Array, device: torch.device) -> Rows:
    """The rows in `slots` [S, T], or [B] where there is no memory."""
    columns, flat, branches = storage.ring.columns, slots.ravel(), storage.spec.discrete_branches
    continuous = as_tensor(columns["continuous"][flat], device)
    mask, choices, memory, mates = None, continuous[:, :0], None, columns["mates"][flat]
    if branches:
        mask = as_tensor(columns["action_mask"][flat], device)
        choices = one_hot(as_tensor(columns["discrete"][flat], device), branches)
    if storage.memory_size:
        memory = as_tensor(columns["memory"][slots[:, 0]], device)
    links = torch.from_numpy(mates) if mates.shape[1] else None
    return Rows(observations_in(columns, flat, device), mask, continuous, choices, memory, links)


class Sample:
    """N rows to learn from, which are enough for `count` updates, and what followed each.

    An algorithm computes all their targets together, which at small sizes takes no longer than
    one batch's.
    """

    def __init__(
        self, storage: Storage, sequences: Sequences, count: int, n_step: int, device: torch.device
    ) -> None:
        self._storage, self._sequences, self.count, self.device = storage, sequences, count, device
        slots = sequences.slots
        self._length = length = slots.shape[1] - n_step
        horizon = (sequences.steps[:, None] - np.arange(length)).clip(0, n_step)
        self._real = horizon > 0
        self._ends = np.arange(len(slots))[:, None] * slots.shape[1] + np.arange(length) + horizon
        # [N, 1]: how many rewards each row sums before it bootstraps. Padding has none.
        self.horizon: Array = horizon.reshape(-1, 1)
        # [N, 1]: whether the row that it bootstraps from ended its episode
        self.terminated = storage.ring.columns["terminal"][slots.take(self._ends.reshape(-1, 1))]

    def transitions(self, k: int) -> Transitions:
        """The one that lies `k` steps after each row."""
        slots, length = self._sequences.slots, self._length
        here, later = (slots[:, at : at + length].ravel() for at in (k, k + 1))
        return Transitions(self._storage.ring.columns, here, later, self.device)

    @cached_property
    def rows(self) -> Rows:
        """All N."""
        return gather(self._storage, self._sequences.slots[:, : self._length], self.device)

    def next_rows(self) -> Rows:
        """Those to bootstrap from. With memory, also all that a network must see on the way."""
        slots = self._sequences.slots
        seen = slots if self._storage.memory_size else slots.take(self._ends)
        return gather(self._storage, seen, self.device)

    def at_horizon(self, values: Tensor) -> Tensor:
        """Of a value for each of `next_rows`, the N that are bootstrapped from."""
        if not self._storage.memory_size:
            return values
        return values[as_tensor(self._ends.ravel(), self.device)]

    def batches(self, targets: Tensor) -> list[Batch]:
        """One for each update, with its part of `targets` [N, ...]."""
        weights = (self._real * self._sequences.weights[:, None]).reshape(self.count, -1, 1)
        weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
        by_batch = as_tensor(weights.astype(np.float32), self.device)
        return list(map(Batch, self.rows.chunk(self.count), targets.chunk(self.count), by_batch))

    def reprioritize(self, errors: Sequence[Tensor]) -> None:
        """Takes each batch's errors [critics, B, signals]. A sequence counts by its mean."""
        if priorities := self._storage.priorities:
            error = torch.cat(list(errors), dim=1).abs().mean(dim=(0, 2)).numpy(force=True)
            real = self._real
            mean = (error.reshape(real.shape) * real).sum(axis=1) / real.sum(axis=1).clip(1)
            priorities.update(self._sequences.slots[:, 0], mean)
