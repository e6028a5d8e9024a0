"""The latest rows of a stream, to draw from at random, with their discounted returns."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridge import Array, BehaviorSpec, Ending, Experience, InputError
from bridge.text import format_bytes
from trainers.buffers.transitions import observations_in

_BUDGET_SHARE = 0.75  # the rest is for reading files, and for a batch
_LINK_BYTES = 64  # what the buffer keeps of a row besides the columns of `_layout`


class Windows(NamedTuple):
    """S runs of one agent's consecutive rows, padded on the right to L."""

    slots: Array  # [S, L]
    counted: Array  # bool [S, L]; the others only lead up to these, or pad


class ShuffleBuffer:
    """A ring that joins each trajectory's segments as they come.

    A row's return is `gain + discount * V(row at reach)`. `reach` is as far along the trajectory as
    is known yet, and `discount` is 0 if a terminal ends it there. A later row is always the newer,
    so it is still in the ring. For a recurrent network, what is drawn is a window of up to `window`
    transitions, and windows start every `window` steps of an episode.
    """

    def __init__(self, spec: BehaviorSpec, capacity: int, gamma: float, window: int = 1) -> None:
        self.capacity, self._gamma, self._window = capacity, gamma, window
        self.columns: dict[str, Array] = {
            name: np.zeros((capacity, *shape), dtype)
            for name, (dtype, shape) in _layout(spec).items()
        }
        self._gain, self._discount = np.zeros((2, capacity))
        self._reach, self._next, self._previous, self._serial = np.zeros((4, capacity), np.int64)
        self._is_start = np.zeros(capacity, bool)
        self._starts = np.zeros(capacity, np.int64)  # a ring of the slots that begin windows
        self._starts_dropped = self._starts_added = 0
        self._rows_added = self._transitions_added = 0
        self._tails: dict[int, int] = {}  # the slots of open tails, by serial

    @staticmethod
    def row_bytes(spec: BehaviorSpec) -> int:
        sizes = (np.dtype(kind).itemsize * math.prod(it) for kind, it in _layout(spec).values())
        return _LINK_BYTES + sum(sizes)

    @classmethod
    def bytes_for(cls, spec: BehaviorSpec, rows: int) -> int:
        """The memory budget that has room for so many rows."""
        return math.ceil(rows * cls.row_bytes(spec) / _BUDGET_SHARE) + 1

    @classmethod
    def capacity_for(cls, spec: BehaviorSpec, wanted: int, batch_size: int, budget: int) -> int:
        """As many of the rows as a memory budget has room for."""
        least = 2 * batch_size  # a transition may take two rows
        row_bytes = cls.row_bytes(spec) / _BUDGET_SHARE
        if budget < least * row_bytes:
            raise InputError(
                f"A memory budget of {format_bytes(budget)} is too small to train {spec.name!r}. "
                f"Raise --memory-budget above {format_bytes(least * row_bytes)}, "
                "or lower batch_size."
            )
        return max(least, min(wanted, int(budget / row_bytes)))

    def observations(self, slots: Array, device: torch.device) -> list[Tensor]:
        return observations_in(self.columns, slots, device)

    def __len__(self) -> int:
        """How many windows there are to draw."""
        return self._starts_added - self._starts_dropped

    def add(self, experience: Experience, reward: Array) -> None:
        """`reward` [N] came with each row, for the action before it."""
        linked = experience.next >= 0
        follows = np.append(False, linked[:-1])
        rows = np.flatnonzero(linked | follows)[-self.capacity :]  # a lone row tells us nothing
        if not len(rows):
            return
        linked, follows = linked[rows], follows[rows] & (rows > rows[0])
        slots = (self._rows_added + np.arange(len(rows))) % self.capacity
        self._evict(slots[max(0, self.capacity - self._rows_added) :])
        self._rows_added += len(rows)
        self._transitions_added += int(linked.sum())

        source = experience.columns()
        for name, column in self.columns.items():
            column[slots] = source[name][rows]
        after = experience.next[rows]
        self._gain[slots] = reward[after] * linked
        goes_on = experience.ending[after] != Ending.TERMINAL
        self._discount[slots] = np.where(linked, self._gamma * goes_on, 1)
        self._next[slots] = np.where(linked, np.roll(slots, -1), -1)
        self._previous[slots] = np.where(follows, np.roll(slots, 1), -1)
        self._reach[slots] = np.where(linked, self._next[slots], slots)
        self._serial[slots] = experience.serial[rows]
        for _ in range(len(rows).bit_length()):
            self._jump(slots)

        self._join(slots[~follows], slots[~linked & (experience.ending[rows] == Ending.OPEN)])
        self._is_start[slots] = linked & (experience.step[rows] % self._window == 0)
        starts = slots[self._is_start[slots]]
        self._starts[(self._starts_added + np.arange(len(starts))) % self.capacity] = starts
        self._starts_added += len(starts)

    def sample(self, transitions: int, rng: np.random.Generator) -> Windows:
        """Windows that hold about this many transitions, each behind the window before it."""
        count = max(1, round(transitions * self._starts_added / self._transitions_added))
        drawn = rng.integers(self._starts_dropped, self._starts_added, count)
        windows = self.trace(self._starts[drawn % self.capacity], self._window)
        return Windows(windows.slots, windows.counted & (self._next[windows.slots] >= 0))

    def trace(self, slots: Array, length: int) -> Windows:
        """Up to `length` rows from each slot on, behind what a recurrent network must see first."""
        first, lead = slots, np.zeros(len(slots), np.int64)
        for _ in range(self._window if self._window > 1 else 0):
            known = self._previous[first] >= 0
            first, lead = np.where(known, self._previous[first], first), lead + known
        steps = [first]
        while len(steps) < lead.max() + length:
            following = np.where(steps[-1] >= 0, self._next[steps[-1]], -1)
            if (following < 0).all():
                break
            steps.append(following)
        table = np.stack(steps, axis=1)
        position = np.arange(len(steps)) - lead[:, None]
        counted = (table >= 0) & (position >= 0) & (position < length)
        return Windows(np.where(table >= 0, table, first[:, None]), counted)

    def returns(self, slots: Array) -> tuple[Array, Array, Array]:
        """`gain`, `discount` and `reach` for these rows, as far as the ring goes."""
        while (self._reach[ahead := self._reach[slots]] != ahead).any():
            self._jump(ahead)  # which shortens the way for other rows too
            self._jump(slots)
        return self._gain[slots], self._discount[slots], ahead

    def _jump(self, slots: Array) -> None:
        """Pointer doubling. The last known row reaches itself, with no gain and no discount."""
        ahead = self._reach[slots]
        self._gain[slots] += self._discount[slots] * self._gain[ahead]
        self._discount[slots] *= self._discount[ahead]
        self._reach[slots] = self._reach[ahead]

    def _join(self, heads: Array, tails: Array) -> None:
        """An open tail comes again as a head, which takes its place in the trajectory."""
        self._tails.update(zip(self._serial[tails].tolist(), tails.tolist(), strict=True))
        found = [self._tails.pop(serial, -1) for serial in self._serial[heads].tolist()]
        tails = np.array(found, np.int64)
        heads, tails = heads[tails >= 0], tails[tails >= 0]
        self._reach[tails] = heads
        self._previous[heads] = before = self._previous[tails]
        self._next[before[before >= 0]] = heads[before >= 0]

    def _evict(self, slots: Array) -> None:
        self._starts_dropped += int(self._is_start[slots].sum())
        following = self._next[slots]
        self._previous[following[following >= 0]] = -1
        for serial in self._serial[slots[self._reach[slots] == slots]].tolist():
            self._tails.pop(serial, None)


def _layout(spec: BehaviorSpec) -> dict[str, tuple[type, tuple[int, ...]]]:
    kept = ("obs_", "action_mask", "continuous", "discrete")
    return {name: kind for name, kind in Experience.layout(spec).items() if name.startswith(kept)}
