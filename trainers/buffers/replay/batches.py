"""From replay's rows to the tensors that an update takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridge.experience.table import Ending, Experience
from bridge.steps import Array
from trainers.buffers.replay.buffer import Replay, Stretches
from trainers.networks.distributions import one_hot
from trainers.networks.tensors import as_floats, as_tensor
from trainers.rewards.signals import RewardSignals, Transitions


class Rows(NamedTuple):
    """B rows. With memory they are S sequences of equal length, one after another."""

    observations: list[Tensor]
    action_mask: Tensor | None  # None if there is no branch
    continuous: Tensor  # [B, n]
    choices: Tensor  # [B, sum of branches], one-hot
    memory: Tensor | None  # [S, M]: the actor's, then the critic's, as each sequence began
    mates: Array  # [B, G] links

    def chunk(self, count: int) -> Iterator[Rows]:
        """So many equal parts, as views."""

        def parts(whole: Tensor | None) -> Sequence[Any]:
            return [None] * count if whole is None else whole.chunk(count)

        observations = map(list, zip(*map(parts, self.observations), strict=True))
        tensors = map(parts, (self.action_mask, self.continuous, self.choices, self.memory))
        mates = self.mates.reshape(count, len(self.mates) // count, self.mates.shape[1])
        return map(Rows._make, zip(observations, *tensors, mates, strict=True))


class Batch(NamedTuple):
    rows: Rows
    target: Tensor  # [B, signals]: what Q should be
    weight: Tensor  # [B, 1], summing to 1: 0 for padding, and less for oversampled rows


# Gives each row's value [B, signals] under the target networks. The second argument, of the same
# shape, is 0 where the episode has ended for that signal and 1 elsewhere.
Future = Callable[[Rows, Tensor], Tensor]


def gather(replay: Replay, slots: Array, device: torch.device) -> Rows:
    """The rows in `slots` [S, T], or [B] where there is no memory."""
    columns, flat, branches = replay.ring.columns, slots.ravel(), replay.spec.discrete_branches
    continuous = as_tensor(columns["continuous"][flat], device)
    mask, choices, memory = None, continuous[:, :0], None
    if branches:
        mask = as_tensor(columns["action_mask"][flat], device)
        choices = one_hot(as_tensor(columns["discrete"][flat], device), branches)
    if replay.memory_size:
        memory = as_tensor(columns["memory"][slots[:, 0]], device)
    observations = _observations(replay, flat, device)
    return Rows(observations, mask, continuous, choices, memory, columns["mates"][flat])


def transitions(
    replay: Replay, slots: Array, later: Array, device: torch.device, *, observed: bool = True
) -> Transitions:
    """From `slots` to the rows after them, as reward signals want it."""
    columns = replay.ring.columns
    return Transitions(
        _observations(replay, slots, device) if observed else [],
        _observations(replay, later, device) if observed else [],
        as_tensor(columns["continuous"][slots], device),
        as_tensor(columns["discrete"][slots], device),
        as_tensor(columns["reward"][slots], device),
        as_tensor(columns["terminal"][later], device),
    )


def arrived(table: Experience, rows: Array, device: torch.device, *, observed: bool) -> Transitions:
    """The same for transitions that have just come."""
    later = table.next[rows]
    sensors = table.observations if observed else []
    return Transitions(
        as_floats(as_tensor(sensor[rows], device) for sensor in sensors),
        as_floats(as_tensor(sensor[later], device) for sensor in sensors),
        as_tensor(table.continuous[rows], device),
        as_tensor(table.discrete[rows], device),
        as_tensor(table.reward[later] + table.group_reward[later], device),
        as_tensor(table.ending[later] == Ending.TERMINAL, device),
    )


def _observations(replay: Replay, slots: Array, device: torch.device) -> list[Tensor]:
    return as_floats(as_tensor(replay.ring.columns[name][slots], device) for name in replay.sensors)


class Draw:
    """Enough of replay for several updates: K stretches, each of T rows to learn from.

    Their targets are computed together, which at small sizes takes no longer than one batch's.
    """

    def __init__(
        self, replay: Replay, stretches: Stretches, n_step: int, device: torch.device
    ) -> None:
        self._replay, self._stretches, self._device = replay, stretches, device
        self._length = stretches.slots.shape[1] - n_step
        # [K, T]: how many rewards each row sums. Padding has none.
        self._horizon = (stretches.steps[:, None] - np.arange(self._length)).clip(0, n_step)

    @torch.no_grad()
    def targets(self, signals: RewardSignals, future: Future) -> Tensor:
        """n-step returns [K * T, signals]: r + gamma r' + ... + gamma^n V, cut at an ending."""
        replay, device, slots = self._replay, self._device, self._stretches.slots
        length, horizon = self._length, self._horizon.reshape(-1, 1)
        last = np.arange(len(slots))[:, None] * slots.shape[1] + np.arange(length) + self._horizon
        # A recurrent network has to see all rows on the way to those that it bootstraps from.
        seen = slots if replay.memory_size else slots.ravel()[last]
        alive = ~replay.ring.columns["terminal"][seen.ravel()][:, None] | signals.endless
        value = future(gather(replay, seen, device), self._floats(alive))
        if replay.memory_size:
            value = value[as_tensor(last.ravel(), device)]

        target = value * self._floats(signals.gammas**horizon)
        for k in range(horizon.max()):
            here, later = (slots[:, at : at + length].ravel() for at in (k, k + 1))
            reward = signals.rewards(
                transitions(replay, here, later, device, observed=signals.learns)
            )
            target += reward * self._floats(signals.gammas**k * (k < horizon))
        return target

    def batches(self, targets: Tensor, count: int) -> Iterator[Batch]:
        rows = gather(self._replay, self._stretches.slots[:, : self._length], self._device)
        weights = ((self._horizon > 0) * self._stretches.weights[:, None]).reshape(count, -1, 1)
        weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
        return map(Batch, rows.chunk(count), targets.chunk(count), self._floats(weights))

    def reprioritize(self, errors: list[Tensor]) -> None:
        """Takes each batch's errors [critics, B, signals]. A sequence counts by its mean."""
        if priorities := self._replay.priorities:
            error = torch.cat(errors, dim=1).abs().mean(dim=(0, 2)).numpy(force=True)
            real = self._horizon > 0
            mean = (error.reshape(real.shape) * real).sum(axis=1) / real.sum(axis=1).clip(1)
            priorities.update(self._stretches.slots[:, 0], mean)

    def _floats(self, array: Array) -> Tensor:
        return as_tensor(array.astype(np.float32), self._device)
