"""Telling from its steps alone that a game pays differently than it did.

More or fewer rewards prove nothing, since policies improve and lessons get harder. Nor does a
reward in a state that was never reached before. A change is another reward for a like step: so a
step's nearest neighbours from before are held against those from after, where both are as near.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bridge import Array, Ending, Experience

MOST_STEPS = 2048
_MOST_FLOATS = 128  # of a step's observations; more are averaged with their neighbours
_STRETCH = 64  # decisions of one agent, which are too alike to count as separate evidence
_OCTAVES = 24  # of a reward's size, on either side of 1
_SIZES = 4 * _OCTAVES + 3  # of either sign, and 0
_RECENCY = 2.0
_NEIGHBOURS = 8
_EVIDENCE, _MOST_ASKED = 8, 48  # stretches
_CLOSE = 0.05  # of a reward: a smaller difference is none


class PaidSteps(NamedTuple):
    features: Array  # float16 [N, F]: the episode's age, the action, the next state, its change
    reward: Array  # float32 [N]: the agent's own plus its group's
    kind: Array  # int64 [N]: the step's ending, and its reward within a factor of 2
    stretch: Array  # int64 [N]: equal for steps that lie close together in one episode
    number: Array  # int64 [N]: counts all steps that its sample has seen
    priority: Array  # float64 [N]: a sample keeps the highest of each kind


class StepSample:
    """Up to `MOST_STEPS` steps, shared evenly among the kinds, so that rare rewards are kept as
    well as common ones. Within a kind, the `n`th step is kept with a weight of `n ** recency`."""

    def __init__(
        self, steps: PaidSteps | None = None, seen: int = 0, recency: float = _RECENCY
    ) -> None:
        self.seen, self._recency, self._rng = seen, recency, np.random.default_rng(seen)
        self._parts = [steps] if steps else []
        self._bar = np.full(3 * _SIZES, -np.inf)  # by kind, the priority that a step must exceed

    def add(self, table: Experience, rows: Array) -> None:
        """Takes these transitions. Few of a long run's get over the bar, so most cost little."""
        reward = table.reward[rows + 1] + table.group_reward[rows + 1]
        kind = _kinds(reward, table.ending[rows + 1])
        number: Array = self.seen + 1 + np.arange(len(rows))
        self.seen += len(rows)
        priority: Array = self._recency * np.log(number) + self._rng.gumbel(size=len(rows))
        wanted = (priority > self._bar[kind]) & np.isfinite(reward)
        if wanted.any():
            stretch = table.episode[rows] + (table.step[rows] // _STRETCH).astype(np.int64) * 2**28
            columns = (each[wanted] for each in (reward, kind, stretch, number, priority))
            self._parts.append(PaidSteps(_features(table, rows[wanted]), *columns))
        if len(self._parts) > 64 or sum(len(part.kind) for part in self._parts) > 2 * MOST_STEPS:
            self.thin()

    def thin(self) -> PaidSteps | None:
        """Keeps each kind's first step by priority, then its second, and so on. Gives those."""
        if not self._parts:
            return None
        steps = _join(*self._parts)
        order = np.lexsort([-steps.priority, steps.kind])
        rank = np.arange(len(order)) - np.searchsorted(steps.kind[order], steps.kind[order])
        kept, dropped = np.split(order[np.argsort(rank, kind="stable")], [MOST_STEPS])
        np.maximum.at(self._bar, steps.kind[dropped], steps.priority[dropped])
        self._parts = [PaidSteps(*(column[kept] for column in steps))]
        return self._parts[0]


class Change(NamedTuple):
    """What a step that shows it used to pay, and pays now."""

    before: float
    after: float
    is_reversal: bool  # what the policy has earned by of late now costs it, on balance


class _Contradiction(NamedTuple):
    """Steps of the other sample are like those of a kind, and were paid otherwise."""

    kind: int
    ours: float
    theirs: float
    stretches: int  # that show it


def find_change(old: PaidSteps, new: PaidSteps) -> Change | None:
    if old.features.shape[1] != new.features.shape[1]:
        return None
    lost, gained = [*_contradictions(old, new)], [*_contradictions(new, old)]
    changes = [(it.ours, it.theirs) for it in lost if it.stretches >= _EVIDENCE]
    changes += [(it.theirs, it.ours) for it in gained if it.stretches >= _EVIDENCE]
    if not changes:
        return None
    pays_now = old.reward.copy()
    for each in lost:  # now that a change is known, less evidence will do
        pays_now[old.kind == each.kind] = each.theirs
    before, after = max(changes, key=lambda each: abs(each[0] - each[1]))
    earners = _weights(old) * (old.reward > 0)
    return Change(before, after, is_reversal=bool(earners @ pays_now < 0))


def _contradictions(ours: PaidSteps, theirs: PaidSteps) -> Iterator[_Contradiction]:
    both = _join(ours, theirs)
    is_ours = np.arange(len(both.kind)) < len(ours.kind)
    features = both.features.astype(np.float32)
    least_spread = 0.001 * features.std(axis=0) + 1e-6
    for kind in np.unique(ours.kind):
        rows = np.flatnonzero(ours.kind == kind)
        asked = rows[np.unique(ours.stretch[rows], return_index=True)[1]][-_MOST_ASKED:]
        if len(asked) < _EVIDENCE:
            continue
        # A feature counts for more the less it varies within the kind, as a goal's distance does.
        places = (features - features[rows].mean(0)) / (features[rows].std(0) + least_spread)
        overlaps, differs, nearest = _compare(both, places, asked, is_ours)
        if not (overlaps & differs).any():
            continue
        # It must hold from their side too, or one sample may just lack an outcome.
        overlaps_there, differs_there, _ = _compare(both, places, nearest, ~is_ours)
        overlaps &= overlaps_there
        shows = overlaps & differs & differs_there
        if shows.sum() > max(1, overlaps.sum() / 2):
            here, there = (float(np.median(both.reward[it[shows]])) for it in (asked, nearest))
            yield _Contradiction(kind, here, there, int(shows.sum()))


def _compare(
    steps: PaidSteps, places: Array, asked: Array, is_own: Array
) -> tuple[Array, Array, Array]:
    """For each asked step: whether the other sample has steps about as near as its own has,
    whether all of those were paid otherwise, and the nearest of them."""
    squares = np.square(places).sum(axis=1)
    distance = squares[asked, None] + squares - 2 * places[asked] @ places.T
    distance[steps.kind[asked, None] // _SIZES != steps.kind // _SIZES] = np.inf  # other endings
    to_own = np.where(is_own & (steps.stretch[asked, None] != steps.stretch), distance, np.inf)
    to_other = np.where(is_own, np.inf, distance)
    own, other = _nearest(to_own), _nearest(to_other)
    each, paid = np.arange(len(asked)), steps.reward[asked, None]
    reach = to_own[each, own[:, _NEIGHBOURS // 2 - 1]]
    overlaps = (to_other[each, other[:, 1]] <= reach) & np.isfinite(reach)
    # Where chance or something unseen decides, its own neighbours are paid otherwise too.
    doubt = np.median(np.abs(steps.reward[own] - paid), axis=1) + _CLOSE * np.abs(paid[:, 0])
    return overlaps, np.abs(steps.reward[other] - paid).min(axis=1) > doubt, other[:, 0]


def _nearest(distance: Array) -> Array:
    """Each row's `_NEIGHBOURS` least columns, in order. Sorting takes nine times as long."""
    left, found = distance.copy(), np.empty((len(distance), _NEIGHBOURS), np.intp)
    for rank in range(_NEIGHBOURS):
        found[:, rank] = left.argmin(axis=1)
        left[np.arange(len(left)), found[:, rank]] = np.inf
    return found


def _weights(steps: PaidSteps) -> Array:
    """How much of recent play each stands for, as in priority sampling (Duffield et al. 2007)."""
    least = np.full(3 * _SIZES, np.inf)
    np.minimum.at(least, steps.kind, steps.priority)
    weights: Array = np.maximum(np.exp(least[steps.kind]), steps.number**_RECENCY)
    return weights


def _join(*parts: PaidSteps) -> PaidSteps:
    return PaidSteps(*map(np.concatenate, zip(*parts, strict=True)))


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
    # arcsinh leaves small values as they are, and makes any float32 fit a float16.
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
