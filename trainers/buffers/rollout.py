"""An on-policy learner's buffer: whole segments in, shuffled minibatches out."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridge import Array, BehaviorSpec, Ending, Experience
from trainers.buffers.replay.budget import flight_bytes
from trainers.buffers.replay.table import core_layout, row_bytes
from trainers.config.network import MemorySettings
from trainers.networks import one_hot
from trainers.networks.tensors import as_floats, as_tensor, as_tensors, equal_chunks


def padded_sequences(experience: Experience, length: int) -> tuple[Array, Array]:
    """Rows [S, length], and which are real: a segment's last transition pads its last sequence."""
    bounds, rows = experience.segment_bounds(), experience.transitions
    segment = np.searchsorted(bounds, rows, side="right") - 1
    begins = (rows - bounds[segment]) % length == 0
    wanted = rows[begins, None] + np.arange(length)
    last = bounds[segment[begins] + 1, None] - 2
    return np.minimum(wanted, last), (wanted <= last).astype(np.float32)


def rollout_need(spec: BehaviorSpec, buffer_size: int, batch_size: int) -> int:
    """Bytes at the peak. A buffer's worth of rows is there four times: in the queues, as they hand
    it over, and before and after its parts are joined."""
    return 4 * buffer_size * row_bytes(core_layout(spec)) + batch_size * flight_bytes(spec)


class RolloutBuffer:
    """Gathers experience until there is more than `size` of it.

    With memory, it counts the padding that fills a segment's last sequence, as ML-Agents does.
    """

    def __init__(self, size: int, memory: MemorySettings | None, device: torch.device) -> None:
        self._size, self._memory, self._device = size, memory, device
        self._length = memory.sequence_length if memory else 1
        self._parts: list[Experience] = []
        self._count = 0

    def demand(self) -> int:
        return (self._size - self._count) // self._length + 1

    def add(self, experience: Experience) -> None:
        lengths = np.diff(experience.segment_bounds()) - 1
        if not lengths.all():  # rows that only tell of an ending would pile up uncounted
            experience = experience.take(np.flatnonzero(np.repeat(lengths > 0, lengths + 1)))
        if len(experience):
            self._parts.append(experience)
            self._count += int(np.ceil(lengths / self._length).sum()) * self._length

    def take_if_full(self) -> "Rollout | None":
        if self._count <= self._size:
            return None
        parts, self._parts, self._count = self._parts, [], 0
        return Rollout(Experience.concatenate(parts), self._memory, self._device)


class Indices(NamedTuple):
    """Which rows make a minibatch."""

    rows: Tensor
    real: Tensor | None  # [B, 1]: 0 for padding, and with a mean of 1

    def played(self) -> Array:
        """The rows that are not padding."""
        rows = self.rows if self.real is None else self.rows[self.real[:, 0] > 0]
        return rows.numpy(force=True)


class Rollout:
    """A full buffer, as tensors. An algorithm adds its own `columns`, such as advantages."""

    def __init__(
        self, table: Experience, memory: MemorySettings | None, device: torch.device
    ) -> None:
        self.experience, self.device = table, device
        self.length = memory.sequence_length if memory else 1
        self.memory_size = memory.memory_size if memory else 0
        self.terminal: Array = table.ending == Ending.TERMINAL
        self.observations = as_tensors(table.observations, device)
        self.action_mask = None if table.action_mask.all() else as_tensor(table.action_mask, device)
        self.columns: dict[str, Tensor] = {}
        self.add(discrete=table.discrete.astype(np.int64), memory=table.memory, **table.extras)

    def add(self, **columns: Array) -> None:
        self.columns |= {name: as_tensor(column, self.device) for name, column in columns.items()}

    @cached_property
    def mates(self) -> tuple[list[Tensor], Tensor]:
        """The observations and the actions, with choices one-hot, of `experience.mates`' rows."""
        spec = self.experience.spec
        mates = self.experience.mates[spec.name].rows
        continuous, discrete = as_tensors([mates.continuous, mates.discrete], self.device)
        actions = torch.cat([continuous, one_hot(discrete, spec.discrete_branches)], dim=1)
        return as_tensors(mates.observations, self.device), actions

    def shuffled(self, batch_size: int, epochs: int) -> list[Indices]:
        """Passes over the transitions. A partial last batch is skipped."""
        sequences, real = as_tensors(padded_sequences(self.experience, self.length), self.device)
        size = min(max(batch_size // self.length, 1), len(sequences))
        indices: list[Indices] = []
        for _ in range(epochs):
            order = torch.randperm(len(sequences), device="cpu")[: len(sequences) // size * size]
            order = order.to(self.device)
            batches = sequences[order].view(-1, size * self.length)
            weights = real[order].view(len(batches), -1, 1)
            weights = weights / weights.mean(dim=1, keepdim=True)
            indices += map(Indices, batches, weights if self.length > 1 else [None] * len(batches))
        return indices

    def minibatch(self, indices: Indices) -> "Minibatch":
        return Minibatch(self, indices, self.length)

    def evaluate(self, function: "Callable[[Minibatch], Tensor]", batch_size: int) -> Array:
        """`function` of every row, each from the memory that it had when it was played."""
        count = len(self.experience)
        chunks = as_tensor(equal_chunks(np.arange(count), max(batch_size, 256)), self.device)
        with torch.no_grad():
            results = [function(Minibatch(self, Indices(rows, None), 1)) for rows in chunks]
        return torch.cat(results)[:count].numpy(force=True)


class Minibatch:
    """B rows, which are sequences one after another if there is memory.

    `batch[name]` is their part of a rollout's column: `raw_action`, `discrete`, the `log_prob`
    with which they were played, or one that the algorithm added.
    """

    def __init__(self, rollout: Rollout, indices: Indices, length: int) -> None:
        self.rollout, (self.rows, self._real) = rollout, indices
        rows, mask, split = self.rows, rollout.action_mask, rollout.memory_size
        self.observations = as_floats(each.index_select(0, rows) for each in rollout.observations)
        self.action_mask = None if mask is None else mask.index_select(0, rows)
        self.actor_memory = self.critic_memory = None  # at the start of each sequence
        if split:
            memory = rollout.columns["memory"].index_select(0, rows[::length])
            # The queues' column stays as wide as the largest memory that has played.
            self.actor_memory, self.critic_memory = memory[:, :split], memory[:, split : 2 * split]

    def __getitem__(self, name: str) -> Tensor:
        return self.rollout.columns[name].index_select(0, self.rows)

    def mean(self, terms: Tensor) -> Tensor:
        """Of [B] or [B, K], over the rows that are not padding."""
        return (terms if self._real is None else terms.reshape(len(terms), -1) * self._real).mean()
