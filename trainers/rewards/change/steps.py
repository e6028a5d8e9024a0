"""A small sample of what a game has paid for, with rare rewards as well kept as common ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridge import Array, Ending, Experience
from trainers.buffers.replay.table import PIECE_BYTES, REPLAYED, Table, row_bytes

MOST_STEPS = 2048
AGE = 0  # the feature that counts an episode's steps: many games pay by a clock that no sensor sees
_MOST_FLOATS = 128  # of a step's observations; more are averaged with their neighbours
_STRETCH = 64  # decisions of one agent, which are too alike to count as separate evidence
_OCTAVES = 24  # of a reward's size, on either side of 1
_SIZES = 4 * _OCTAVES + 3  # of either sign, and 0
_KINDS = 3 * _SIZES


class PaidSteps(NamedTuple):
    features: Array  # float16 [N, F]: the episode's age, the action, the next state, its change
    reward: Array  # float32 [N]: the agent's own plus its group's
    kind: Array  # int64 [N]: the step's ending, and its reward within a factor of 2
    stretch: Array  # int64 [N]: equal for steps that lie close together in one episode
    number: Array  # int64 [N]: counts all steps that its sample has seen
    priority: Array  # float64 [N]: a sample keeps the highest of each kind

    @property
    def ending(self) -> Array:
        """0 where the episode went on, 1 at a terminal, and 2 at a time limit."""
        ending: Array = self.kind // _SIZES
        return ending

    @staticmethod
    def concatenate(parts: Sequence[PaidSteps]) -> PaidSteps:
        return PaidSteps(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> PaidSteps:
        return PaidSteps(*(column[rows] for column in self))


class StepSample:
    """Up to `MOST_STEPS` steps, shared evenly among the kinds. Within a kind, the `n`th step is
    kept with a weight of `n ** recency`."""

    def __init__(self, recency: float = 2, steps: PaidSteps | None = None, seen: int = 0) -> None:
        self.seen, self._recency, self._rng = seen, recency, np.random.default_rng(seen)
        self._parts = [steps] if steps else []
        self.counts = np.zeros(_KINDS, np.int64)  # of each kind, among the steps given to `add`
        self._bar = np.full(_KINDS, -np.inf)  # the priority that a step of each kind must exceed

    def add(self, table: Experience, rows: Array | None = None) -> None:
        """All of its transitions, or those in `rows`."""
        rows = table.transitions if rows is None else rows
        reward = table.reward[rows + 1] + table.group_reward[rows + 1]
        kind = _kinds(reward, table.ending[rows + 1])
        self.counts += np.bincount(kind, minlength=_KINDS)
        number: Array = self.seen + 1 + np.arange(len(rows))
        self.seen += len(rows)
        priority: Array = self._recency * np.log(number) + self._rng.gumbel(size=len(rows))
        wanted = np.flatnonzero((priority > self._bar[kind]) & np.isfinite(reward))
        if not len(wanted):
            return
        wanted = wanted[_fairest(kind[wanted], priority[wanted])]
        rows = rows[wanted]
        stretch = table.episode[rows] + (table.step[rows] // _STRETCH).astype(np.int64) * 2**28
        reward, kind, number, priority = (each[wanted] for each in (reward, kind, number, priority))
        self._parts.append(
            PaidSteps(_features(table, rows), reward, kind, stretch, number, priority)
        )
        if len(self._parts) > 64 or sum(len(part.kind) for part in self._parts) > 2 * MOST_STEPS:
            self._parts = [self._thinned()]
            self._raise_bar(self._parts[0])

    @property
    def steps(self) -> PaidSteps | None:
        return self._thinned() if self._parts else None

    def weights(self, steps: PaidSteps) -> Array:
        """How many steps of the game each of its `steps` stands for, by its chance to be kept."""
        least = np.full(_KINDS, np.inf)
        np.minimum.at(least, steps.kind, steps.priority)
        lead = self._recency * np.log(steps.number) - least[steps.kind]
        weights: Array = 1 / -np.expm1(-np.exp(lead.clip(-30, 30)))
        return weights

    def _thinned(self) -> PaidSteps:
        steps = PaidSteps.concatenate(self._parts)
        return steps.take(_fairest(steps.kind, steps.priority))

    def _raise_bar(self, steps: PaidSteps) -> None:
        """For the kinds that have their full share."""
        if len(steps.kind) == MOST_STEPS:
            counts = np.bincount(steps.kind)
            for kind in np.flatnonzero(counts >= counts.max() - 1):
                self._bar[kind] = steps.priority[steps.kind == kind].min()


def _fairest(kind: Array, priority: Array) -> Array:
    """Up to `MOST_STEPS` rows: each kind's first by priority, then its second, and so on."""
    order = np.lexsort([-priority, kind])
    rank = np.arange(len(order)) - np.searchsorted(kind[order], kind[order])
    rows: Array = order[np.argsort(rank, kind="stable")[:MOST_STEPS]]
    return rows


def _kinds(reward: Array, ending: Array) -> Array:
    octave = np.frexp(reward)[1].clip(-_OCTAVES, _OCTAVES) + _OCTAVES + 1
    size = _SIZES // 2 + octave * (reward > 0) - octave * (reward < 0)
    ended = np.where(ending <= Ending.INTERRUPTED, ending, Ending.OPEN).astype(np.int64)
    kinds: Array = ended * _SIZES + size
    return kinds


def _features(table: Experience, rows: Array) -> Array:
    most = max(_MOST_FLOATS // max(len(table.observations), 1), 8)
    columns = [table.step[rows, None], table.continuous[rows], table.discrete[rows]]
    with np.errstate(over="ignore", invalid="ignore"):
        for sensor in table.observations:
            before, after = _pooled(sensor[rows], most), _pooled(sensor[rows + 1], most)
            columns += [after, after - before]
    # Trees go by order alone, which arcsinh keeps while it makes any float32 fit a float16.
    features: Array = np.arcsinh(np.nan_to_num(np.concatenate(columns, axis=1))).astype(np.float16)
    return features


def _pooled(observations: Array, most: int) -> Array:
    """[N, ...] to [N, at most `most`], on the same scale whether a camera sends bytes or floats."""
    flat = observations.reshape(len(observations), -1)
    size = max(math.ceil(flat.shape[1] / most), 1)
    if size > 1:
        flat = np.add.reduceat(flat, np.arange(0, flat.shape[1], size), axis=1, dtype=np.float32)
    pooled: Array = flat / np.float32(size * 255 if observations.dtype == np.uint8 else size)
    return pooled


def sample_of_replay(table: Table) -> StepSample:
    """For a checkpoint that has no sample, from the replay that was saved with it."""
    sample, episodes = StepSample(), _first_slots(table)
    for steps in table.replayed(max(PIECE_BYTES // row_bytes(table.layout), 1)):
        steps.episode, rows = episodes[steps.serial - REPLAYED], steps.transitions
        # Replay doesn't say whether a time limit cut an episode off, so such steps are left out.
        sample.add(steps, rows[steps.ending[rows + 1] != Ending.INTERRUPTED])
    return sample


def _first_slots(table: Table) -> Array:
    """For each slot, that of its episode's earliest row. Each pass doubles how far back it sees."""
    previous = table.previous[: table.written]
    first = np.where(table.holds(previous), table.slots(previous), np.arange(len(previous)))
    for _ in range(len(first).bit_length()):
        first = first[first]
    return first
