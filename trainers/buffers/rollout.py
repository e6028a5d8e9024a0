"""An on-policy learner's buffer: whole segments in, shuffled minibatches out."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridge.experience.table import Ending, Experience
from bridge.steps import Array
from trainers.config import MemorySettings
from trainers.networks.actor import Actor
from trainers.networks.tensors import as_floats, as_tensor, as_tensors
from trainers.rewards.signals import RewardSignals, Transitions


def padded_sequences(experience: Experience, length: int) -> tuple[Array, Array]:
    """Rows [S, length], and which are real: a segment's last transition pads its last sequence."""
    bounds, rows = experience.segment_bounds(), experience.transitions
    segment = np.searchsorted(bounds, rows, side="right") - 1
    begins = (rows - bounds[segment]) % length == 0
    wanted = rows[begins, None] + np.arange(length)
    last = bounds[segment[begins] + 1, None] - 2
    return np.minimum(wanted, last), (wanted <= last).astype(np.float32)


class Buffer:
    """Gathers experience until there is more than `size` of it.

    With memory, it counts the padding that fills a segment's last sequence, as ML-Agents does.
    """

    def __init__(self, size: int, memory: MemorySettings | None) -> None:
        self._size = size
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

    def take_if_full(self, device: torch.device) -> Rollout | None:
        if self._count <= self._size:
            return None
        parts, self._parts, self._count = self._parts, [], 0
        return Rollout(Experience.concatenate(parts), self._length, device)


class Pick(NamedTuple):
    """Which rows make a minibatch."""

    rows: Tensor
    real: Tensor | None  # see `Minibatch`

    def played(self) -> Array:
        """The rows that are not padding."""
        rows = self.rows if self.real is None else self.rows[self.real[:, 0] > 0]
        return rows.numpy(force=True)


class Minibatch(NamedTuple):
    """B rows, which are sequences one after another if there is memory."""

    rows: Tensor
    observations: list[Tensor]
    action_mask: Tensor | None
    memory: Tensor | None  # at the start of each sequence
    real: Tensor | None  # [B, 1]: 0 for padding, and with a mean of 1

    def of(self, column: Tensor) -> Tensor:
        return column.index_select(0, self.rows)

    def memory_of(self, actor: Actor) -> Tensor | None:
        return None if self.memory is None else self.memory[:, : actor.memory_size]

    def memory_after(self, actor: Actor) -> Tensor | None:
        """The critic's, which follows the actor's."""
        return None if self.memory is None else self.memory[:, actor.memory_size :]

    def mean(self, terms: Tensor) -> Tensor:
        """Of [B] or [B, K], over the rows that are not padding."""
        return (terms if self.real is None else terms.reshape(len(terms), -1) * self.real).mean()


class Rollout:
    """A full buffer, with its columns as tensors."""

    def __init__(self, experience: Experience, sequence_length: int, device: torch.device) -> None:
        self.experience = experience
        self.device = device
        self.observations = as_tensors(experience.observations, device)
        self.discrete = self.tensor(experience.discrete.astype(np.int64))
        self.raw_action = self.tensor(experience.extras["raw_action"])
        self.log_prob = self.tensor(experience.extras["log_prob"])
        self.drift: Tensor | None = None  # the ratios as an update begins, if they aren't all 1
        self.terminal: Array = experience.ending == Ending.TERMINAL
        self._mask = None if experience.action_mask.all() else self.tensor(experience.action_mask)
        self._memory = self.tensor(experience.memory) if experience.memory.shape[1] else None
        self._length = sequence_length

    def tensor(self, column: Array) -> Tensor:
        return as_tensor(column, self.device)

    def shuffled(self, batch_size: int, epochs: int) -> list[Pick]:
        """Passes over the transitions. A partial last batch is skipped."""
        sequences, real = as_tensors(padded_sequences(self.experience, self._length), self.device)
        size = min(max(batch_size // self._length, 1), len(sequences))
        picks: list[Pick] = []
        for _ in range(epochs):
            order = torch.randperm(len(sequences), device="cpu")[: len(sequences) // size * size]
            order = order.to(self.device)
            batches = sequences[order].view(-1, size * self._length)
            weights = real[order].view(len(batches), -1, 1)
            weights = weights / weights.mean(dim=1, keepdim=True)
            picks += map(Pick, batches, weights if self._length > 1 else [None] * len(batches))
        return picks

    def minibatch(self, pick: Pick) -> Minibatch:
        return self._select(pick.rows, self._length, pick.real)

    def evaluate(self, function: Callable[[Minibatch], Tensor], batch_size: int) -> Array:
        """`function` of every row, each from the memory that it had when it was played."""
        every_row = torch.arange(len(self.experience), device=self.device)
        chunks = torch.split(every_row, max(batch_size, 256))
        with torch.no_grad():
            results = [function(self._select(rows, 1, None)) for rows in chunks]
        return torch.cat(results).numpy(force=True)

    def rewards(self, signals: RewardSignals, extrinsic: Array, batch_size: int) -> Array:
        """[N, S]: what each row's action earned, where `extrinsic` came with each row."""
        rows = self.experience.transitions
        rewards = np.zeros((len(self.experience), len(signals.names)), np.float32)
        size = max(batch_size, 256) if signals.learns else len(rows)
        for chunk in np.split(rows, range(size, len(rows), size)):
            batch = self.transitions(chunk, extrinsic, observed=signals.learns)
            rewards[chunk] = signals.rewards(batch).numpy(force=True)
        return rewards

    def transitions(self, rows: Array, extrinsic: Array, observed: bool = True) -> Transitions:
        table, sensors = self.experience, self.observations if observed else []
        at, following = self.tensor(rows), table.next[rows]
        return Transitions(
            observations=as_floats(sensor[at] for sensor in sensors),
            next_observations=as_floats(sensor[at + 1] for sensor in sensors),
            continuous=self.tensor(table.continuous[rows]),
            discrete=self.discrete[at],
            reward=self.tensor(extrinsic[following]),
            done=self.tensor(self.terminal[following]),
        )

    def _select(self, rows: Tensor, length: int, real: Tensor | None) -> Minibatch:
        return Minibatch(
            rows,
            as_floats(sensor.index_select(0, rows) for sensor in self.observations),
            None if self._mask is None else self._mask.index_select(0, rows),
            None if self._memory is None else self._memory.index_select(0, rows[::length]),
            real,
        )
