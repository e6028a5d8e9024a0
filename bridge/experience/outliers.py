"""Finite numbers far outside their usual range: clipping them, unless they prove to be usual.

One such value ruins a normalizer's variance and Adam's moments for the rest of a run. Values that
are not outliers pass untouched. docs/training.md gives the rules in full.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from bridge.experience.table import Experience
from bridge.findings import Finding, Findings
from bridge.specs import BehaviorSpec
from bridge.steps import Array, Steps

Rows = TypeVar("Rows", Steps, Experience)

_WARM_UP = 32  # batches, in which whatever two agents show at once is usual
_REFRESH = 16  # batches between rises of a limit, so that an explosion can't drag it along
_COMMON_SHARE, _COMMON_COUNT = 0.01, 8  # of rows, and of both batches and separate occurrences
_RECURRENCES = 3
_WINDOW_ROWS, _WINDOW_BATCHES = 2000, 200  # after both, outliers that aren't common are named
_LARGEST = float(np.finfo(np.float32).max)


class _Limits(NamedTuple):
    """Multiples of the usual magnitude, which counts as at least 1."""

    outlier: float
    first: float  # in place of `outlier`, where only zeros have come: a flag, or a sparse reward
    plausible: float  # up to this, a value that recurs is usual however rare it is
    plausible_at_end: float  # the same, as an episode ends


_OBSERVATION, _REWARD = _Limits(1e2, 1e4, 5e3, 5e3), _Limits(1e3, 1e9, 1e5, 1e12)


@dataclass
class _Window:
    """The evidence since an outlier came, on whether the range has changed."""

    hits: Array  # rows with an outlier, by index
    peak: Array
    rows: int = 0
    batches: int = 0
    outlier_batches: int = 0
    onsets: int = 0  # a body that is flung counts once, however long it flies
    flying: set[tuple[int, int]] = field(default_factory=set)  # by player and id
    implausible: set[int] = field(default_factory=set)  # indices


class _Range:
    """One sensor's or reward's magnitudes: by float, by an entity's feature, or by channel."""

    def __init__(self, name: str, shape: tuple[int, ...], findings: Findings) -> None:
        self._name, self._findings = name, findings
        self._limits = _OBSERVATION if shape else _REWARD
        axis = int(len(shape) == 2)
        self._shape = tuple(size if at == axis else 1 for at, size in enumerate(shape))
        self._pooled = tuple(1 + at for at in range(len(shape)) if at != axis)
        self._seen = np.zeros(math.prod(self._shape))  # the greatest that wasn't an outlier
        self._usual = self._seen.copy()  # the same, a little earlier
        self._recurrences = np.zeros(len(self._seen), int)  # of plausible outliers, in a row
        self._refreshed = 0
        self._unnamed: dict[int, tuple[float, str]] = {}  # each index's first outlier, and whose
        self._ceiling = np.zeros(self._shape, np.float32)  # up to which a value is no news
        self._ceilings: Array = np.zeros(0)  # the same for many rows: broadcasting is slower
        self._only_zeros = True
        self.window: _Window | None = None

    def has_news(self, column: Array) -> bool:
        """A NaN is news too."""
        if self.window:
            return True
        if self._only_zeros:
            return bool(np.count_nonzero(column))
        ceiling = self._ceiling
        if 1 < column.ndim < 4:
            if len(self._ceilings) < len(column):
                self._ceilings = np.broadcast_to(ceiling, column.shape).copy()
            ceiling = self._ceilings[: len(column)]
        return bool(np.count_nonzero(np.abs(column) <= ceiling) < column.size)

    def clip(self, column: Array, rows: Steps | Experience, batch: int) -> tuple[Array, int]:
        """Also gives the number of rows that it changed."""
        sizes = np.abs(column).max(axis=self._pooled).reshape(len(column), -1).astype(float)
        if batch <= _WARM_UP or (batch >= self._refreshed + _REFRESH and not self.window):
            self._usual, self._refreshed = self._seen.copy(), batch
        scale = np.maximum(self._usual, 1.0)
        limit = np.where(self._usual > 0, scale * self._limits.outlier, self._limits.first)
        wild = sizes > limit
        if batch <= _WARM_UP:
            alike = max(rows.done, ~rows.done, key=np.count_nonzero)  # an agent may come as both
            enough = max(min(2, alike.sum()), _COMMON_SHARE * len(wild))
            self._accept(wild[alike].sum(axis=0) >= enough, sizes.max(axis=0), wild)
        if self.window or wild.any():
            self._weigh(column, sizes, wild, rows)
        self._seen = np.maximum(self._seen, np.where(wild, 0, sizes).max(axis=0))
        ceiling = np.minimum(np.where(self._seen > 0, np.maximum(2 * self._seen, 1), 0), limit)
        self._ceiling = np.minimum(ceiling, _LARGEST).astype(np.float32).reshape(self._shape)
        self._ceilings, self._only_zeros = np.zeros(0), not ceiling.any()
        window = self.window
        if window and window.rows >= _WINDOW_ROWS and window.batches >= _WINDOW_BATCHES:
            self._accept(window.hits > window.rows / 2, window.peak, wild)
            self.say(last=False)
        if not wild.any():
            return column, 0
        edge = np.where(wild, scale, _LARGEST).astype(np.float32).reshape(-1, *self._shape)
        return column.clip(-edge, edge), int(wild.any(axis=1).sum())

    def say(self, last: bool) -> None:
        """Ends the window. A plausible outlier may yet recur, so it is named only at the last."""
        implausible = self.window.implausible if self.window else set()
        self.window = None
        for index in [each for each in self._unnamed if last or each in implausible]:
            (value, agent), usual = self._unnamed.pop(index), self._usual[index]
            self._seen[index] = usual
            place = f"{self._name} at index {index}" if self._shape else self._name
            what = (
                f"{place} was {value:.3g} for {agent}, though it usually stays within "
                f"±{usual:.3g}. Such outliers are clipped to ±{max(usual, 1):.3g} for training."
            )
            cure = (
                "Look for physics that has blown up, or a stand-in such as float.MaxValue, and "
                "clamp the value in the game. If it is intended, set `clip_outliers: false`."
            )
            serious = abs(value) > self._limits.plausible * max(usual, 1)
            finding = Finding("warning" if serious else "note", "outlier", what, cure)
            self._findings.add(finding, about=self._name)

    def _weigh(self, column: Array, sizes: Array, wild: Array, rows: Steps | Experience) -> None:
        """Adds a batch to the window, and clears `wild` where the evidence is now enough."""
        self.window = window = self.window or _Window(*np.zeros((2, len(self._seen))))
        window.rows, window.batches = window.rows + len(wild), window.batches + 1
        hit = np.count_nonzero(wild, axis=1) > 0
        if not window.flying and not hit.any():
            return
        onsets = window.onsets
        agents = zip(rows.player.tolist(), rows.agent_id.tolist(), strict=True)
        for agent, is_hit, done in zip(agents, hit.tolist(), rows.done.tolist(), strict=True):
            window.onsets += is_hit and agent not in window.flying
            (window.flying.add if is_hit and not done else window.flying.discard)(agent)
        self._recurrences += wild.any(axis=0) & (window.onsets > onsets)
        window.outlier_batches += bool(hit.any())
        window.hits += wild.sum(axis=0)
        window.peak = np.maximum(window.peak, np.where(wild, sizes, 0).max(axis=0))
        plausible = np.where(rows.done, self._limits.plausible_at_end, self._limits.plausible)
        beyond = wild & (sizes > plausible[:, None] * np.maximum(self._usual, 1.0))
        window.implausible.update(np.flatnonzero(beyond.any(axis=0)).tolist())
        for index in np.flatnonzero(wild.any(axis=0)).tolist():
            row = np.argmax(wild[:, index])
            value = (column.reshape(sizes.shape) if column.ndim < 3 else sizes)[row, index]
            whose = f"agent {rows.agent_id[row]} of player {rows.player[row]}"
            if abs(value) > abs(self._unnamed.get(index, (0.0, ""))[0]):
                self._unnamed[index] = float(value), whose
        self._recurrences[list(window.implausible)] = 0
        usual = self._recurrences >= _RECURRENCES
        if min(window.onsets, window.outlier_batches) >= _COMMON_COUNT:
            usual |= window.hits >= max(_COMMON_SHARE * window.rows, _COMMON_COUNT)
        self._accept(usual, window.peak, wild)

    def _accept(self, where: Array, peak: Array, wild: Array) -> None:
        """Widens the range at these indices."""
        if not where.any():
            return
        self._seen[where] = self._usual[where] = np.maximum(self._seen, peak)[where]
        wild[:, where], self._recurrences[where] = False, 0
        self._unnamed = {index: it for index, it in self._unnamed.items() if not where[index]}
        if window := self.window:
            window.hits[where] = 0
            if not window.hits.any():
                self.window = None


class OutlierGuard:
    """Watches one behavior's rewards and float sensors."""

    def __init__(self, spec: BehaviorSpec, findings: Findings) -> None:
        names = ["its reward", "its group reward"]
        names += [f"sensor {at} ({each.name!r})" for at, each in enumerate(spec.sensors)]
        shapes = [(), (), *(each.shape for each in spec.sensors)]
        floats = [True, True, *(each.dtype == "float32" and each.nbytes for each in spec.sensors)]
        self._ranges = {
            at: _Range(f"Behavior {spec.name!r}: {name}", shape, findings)
            for at, (name, shape) in enumerate(zip(names, shapes, strict=True))
            if floats[at]
        }
        self._batches = 0

    def passes(self, rows: Steps | Experience) -> bool:
        """The quick test, for every batch: whether all is finite, and none of it is news."""
        self._batches += 1
        columns = rows.reward, rows.group_reward, *rows.observations
        return not any(each.has_news(columns[at]) for at, each in self._ranges.items())

    def clip(self, rows: Rows) -> tuple[Rows, int]:
        """For finite rows that didn't pass. Also counts the readings that it changed."""
        columns, total = [rows.reward, rows.group_reward, *rows.observations], 0
        for at, each in self._ranges.items():
            if each.has_news(columns[at]):
                columns[at], count = each.clip(columns[at], rows, self._batches)
                total += count
        reward, group_reward, *sensors = columns
        return replace(rows, reward=reward, group_reward=group_reward, observations=sensors), total

    def finish(self) -> None:
        """Names the outliers that were still in doubt."""
        for each in self._ranges.values():
            each.say(last=True)
