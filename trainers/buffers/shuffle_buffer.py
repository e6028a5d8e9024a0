"""The latest rows of a stream, to draw from at random, with their discounted returns."""

import math
from typing import NamedTuple

import numpy as np

from bridge import Array, BehaviorSpec, Experience, InputError
from bridge.text import format_bytes
from trainers.buffers.replay.sampler import RowSampler
from trainers.buffers.replay.table import Layout, Table, step_bytes
from trainers.learner import Context

_BUDGET_SHARE = 0.75  # the rest is for reading files, and for a batch
_COLUMNS: Layout = {"gain": (np.float64, ()), "discount": (np.float64, ()), "reach": (np.int64, ())}


class Windows(NamedTuple):
    """S runs of one agent's consecutive rows, padded on the right to L."""

    slots: Array  # [S, L]
    counted: Array  # bool [S, L]; the others only lead up to these, or pad


def shuffle_need(spec: BehaviorSpec, rows: int) -> int:
    """The memory budget that has room for so many rows."""
    return math.ceil(rows * step_bytes(spec, _COLUMNS) / _BUDGET_SHARE) + 1


class ShuffleBuffer:
    """A `Table` in which a row's return is `gain + discount * V(row in the slot reach)`.

    `reach` is as far along the trajectory as is known yet, and `discount` is 0 if a terminal ends
    it there. A later row is always the newer, so the table still holds it. A recurrent network
    gets windows of up to `window` transitions.
    """

    def __init__(
        self, spec: BehaviorSpec, rows: int, least: int, gamma: float, window: int, context: Context
    ) -> None:
        budget = context.memory_budget
        capacity = min(max(rows, least), int(budget * _BUDGET_SHARE / step_bytes(spec, _COLUMNS)))
        if capacity < least:
            raise InputError(
                f"A memory budget of {format_bytes(budget)} is too small to train {spec.name!r}. "
                f"Raise --memory-budget above {format_bytes(shuffle_need(spec, least))}, "
                "or lower batch_size."
            )
        if capacity < rows:
            what = f"{spec.name}: buffer_size is cut to {capacity:,} rows, to fit in memory."
            context.findings.warn("buffer-cut", what, "To shuffle more, raise --memory-budget.")
        self.table, self._gamma, self._window = Table(spec, capacity, _COLUMNS), gamma, window
        self._gain, self._discount, self._reach = (
            np.asarray(self.table.columns[name]) for name in _COLUMNS
        )
        self._sampler, self._windows = RowSampler(self.table, window, context.seed), 0

    def add(self, experience: Experience) -> None:
        table, columns = self.table, self.table.columns
        links = table.add(experience)
        slots = table.slots(links[table.holds(links)])
        paths, steps = table.walk(slots, 1)
        self._gain[slots], self._reach[slots] = columns["reward"][slots], paths[:, 1]
        self._discount[slots] = np.where(steps, self._gamma * ~columns["terminal"][paths[:, 1]], 1)
        for _ in range(len(slots).bit_length()):
            self._jump(slots)
        steps = experience.step[experience.transitions]
        self._windows += int(np.count_nonzero(steps % self._window == 0))

    def sample(self, transitions: int) -> Windows | None:
        """Windows that hold about this many transitions, if there are any."""
        count = round(transitions * self._windows / max(self.table.transitions, 1))
        if not len(starts := self._sampler.by_age(max(count, 1))):
            return None
        slots, counted = self.trace(starts, self._window)
        return Windows(slots, counted & self.table.holds(self.table.columns["next"][slots]))

    def trace(self, starts: Array, length: int) -> Windows:
        """Up to `length` rows from each slot on, behind what a recurrent network must see first."""
        before, lead = self.table.walk(starts, self._window if self._window > 1 else 0, back=True)
        slots, steps = self.table.walk(before[:, -1], lead.max() + length - 1)
        time, lead = np.arange(steps.max() + 1), lead[:, None]
        counted = (time >= lead) & (time < lead + length) & (time <= steps[:, None])
        return Windows(slots[:, time], counted)

    def returns(self, slots: Array) -> tuple[Array, Array, Array]:
        """`gain`, `discount` and `reach` for these rows, as far as the table goes."""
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
