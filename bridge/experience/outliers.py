"""Finite numbers far outside their usual range: clipping them, unless they prove to be usual.

One such value ruins a normalizer's variance and Adam's moments for the rest of a run. Values that
are not outliers pass untouched. docs/contributing/internals.md gives the rules in full.
"""

import math
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from bridge.experience.ranges import ABSURD, OBSERVATION, REWARD, Bounds, UsualRanges
from bridge.experience.table import Experience
from bridge.findings import Finding, Findings
from bridge.specs import BehaviorSpec
from bridge.steps import Array, Steps

Rows = TypeVar("Rows", Steps, Experience)

_WARM_UP = 32  # batches, in which a range is taken on trust; as many more must bear it out
_REFRESH = 16  # batches between rises of a limit, so that an explosion can't drag it along
_COMMON_SHARE, _COMMON_COUNT = 0.01, 8  # of rows, and of both batches and separate occurrences
_RECURRENCES = 3
_JITTER = 0.01  # of the range: values that differ by less are as good as constant
_WINDOW_ROWS, _WINDOW_BATCHES = 2000, 200  # after both, outliers that aren't common are named


@dataclass
class _Window:
    """The evidence since an outlier came, on whether the range has changed."""

    hits: Array  # rows with an outlier, by index
    peak: Array
    low: Array | float = math.inf  # of the values that were no outliers
    high: Array | float = -math.inf
    since: Array | int = 0  # rows, from each index's first hit on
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
        self._tolerance = OBSERVATION if shape else REWARD
        axis = int(len(shape) == 2)
        self._shape = tuple(size if at == axis else 1 for at, size in enumerate(shape))
        self._pooled = tuple(1 + at for at in range(len(shape)) if at != axis)
        self._seen = np.zeros(math.prod(self._shape))  # the greatest that wasn't an outlier
        self._usual = self._seen.copy()  # the same, a little earlier
        self._recurrences = np.zeros(len(self._seen), int)  # of plausible outliers, in a row
        self._trusted: set[int] = set()  # indices whose range the warm-up widened
        self._later = self._seen.copy()  # as `_seen`, since the warm-up
        self._warm_up, self._refreshed = _WARM_UP, 0
        self._unnamed: dict[int, tuple[float, str]] = {}  # each index's first outlier, and whose
        self._ceiling = np.zeros(self._shape, np.float32)  # up to which a value is no news
        self.window: _Window | None = None

    @property
    def usual(self) -> Array:
        """What the next outlier would be judged by, in a shape that broadcasts."""
        return (self._usual if self.window else self._seen).reshape(self._shape).copy()

    def resume(self, usual: Array) -> None:
        """Goes on from an earlier run's range, and so needs no warm-up."""
        self._seen, self._usual = usual.flatten(), usual.flatten()
        self._warm_up = 0

    def has_news(self, column: Array) -> bool:
        """A NaN is news too."""
        if self.window or self._trusted:
            return True
        return bool(np.count_nonzero(np.abs(column) <= self._ceiling) < column.size)

    def clip(self, column: Array, rows: Steps | Experience, batch: int) -> tuple[Array, int]:
        """Also gives the number of rows that it changed."""
        sizes = np.abs(column).max(axis=self._pooled).reshape(len(column), -1).astype(float)
        if batch >= self._refreshed + _REFRESH and not self.window:
            self._usual, self._refreshed = self._seen.copy(), batch
        sane = np.where(sizes > ABSURD, 0, sizes)
        alike = sane[max(rows.done, ~rows.done, key=np.count_nonzero)]  # an agent may come as both
        first_reward = batch <= self._warm_up and not self._shape and not self._usual.any()
        if first_reward and len(alike) > 1:
            self._usual = np.sort(alike, axis=0)[-2]  # the first rewards are judged by each other
        elif first_reward and not rows.done.any():
            self._usual = np.ones(1)  # a lone agent's has to be plausible, or to come again
        limit = self._tolerance.limit(self._usual)
        wild = sizes > limit
        if batch <= self._warm_up:
            enough, peak = max(min(2, len(alike)), _COMMON_SHARE * len(wild)), sane.max(axis=0)
            trusted = (alike > limit).sum(axis=0) >= enough
            plausible = peak <= self._tolerance.plausible * self._usual.clip(1)
            trusted &= (self._usual == 0) | plausible | bool(first_reward and self.window)
            self._trusted.update(np.flatnonzero(trusted).tolist())
            self._accept(trusted, peak, wild)
        if self.window or wild.any():
            self._weigh(column, sizes, wild, rows)
        tame = np.where(wild, 0, sane).max(axis=0)
        self._seen = np.maximum(self._seen, tame)
        if batch <= self._warm_up:
            self._usual, self._refreshed = self._seen.copy(), batch
        if self._trusted and batch > self._warm_up:
            self._later = np.maximum(self._later, tame)
            if batch >= 2 * self._warm_up:
                self._review()
        ceiling = np.minimum(np.where(self._seen > 0, np.maximum(2 * self._seen, 1), 0), limit)
        self._ceiling = ceiling.astype(np.float32).reshape(self._shape)
        window = self.window
        if window and window.rows >= _WINDOW_ROWS and window.batches >= _WINDOW_BATCHES:
            self._accept(window.hits > window.rows / 2, window.peak, wild)
            self.say(last=False)
        wild |= sizes > ABSURD
        if not wild.any():
            return column, 0
        limits = np.where(wild, limit, np.inf).reshape(-1, *self._shape)
        edge = self._usual.clip(1).astype(np.float32).reshape(self._shape)
        return Bounds(limits, edge).clip(column), int(wild.any(axis=1).sum())

    def say(self, last: bool) -> None:
        """Ends the window. A plausible outlier may yet recur, so it is named only at the last."""
        window, self.window = self.window, None
        implausible = window.implausible if window else set()
        named = [each for each in self._unnamed if last or each in implausible]
        for index in sorted(named, key=lambda each: -abs(self._unnamed[each][0])):
            # A flung body's values rise before they are outliers, and those rises are taken back.
            # A stand-in such as float.MaxValue comes without any, and the range may grow beside it.
            if window and window.hits[index]:
                self._seen[index] = self._usual[index]
            value, agent = self._unnamed.pop(index)
            self._name_outlier(index, value, f"for {agent}")

    def _place(self, index: int) -> str:
        return f"{self._name} at index {index}" if self._shape else self._name

    def _name_outlier(self, index: int, value: float, when: str, more: str = "") -> None:
        usual = self._usual[index]
        what = (
            f"{self._place(index)} was {value:.3g} {when}, though it usually stays within "
            f"±{usual:.3g}. Such outliers are clipped to ±{max(usual, 1):.3g}.{more}"
        )
        cure = (
            "Look for physics that has blown up, or a stand-in such as float.MaxValue, and "
            "clamp the value in the game. If it is intended, set `clip_outliers: false`."
        )
        serious = abs(value) > self._tolerance.plausible * max(usual, 1)
        finding = Finding("warning" if serious else "note", "outlier", what, cure)
        self._findings.add(finding, about=self._name)

    def _review(self) -> None:
        """Takes back each range of the warm-up that nothing since has come near."""
        wrong = np.flatnonzero(self._seen > self._tolerance.limit(self._later)).tolist()
        for index in sorted(self._trusted.intersection(wrong)):
            self._usual[index] = self._later[index]
            more = " That one came too early to be clipped, and may have spoilt this run."
            self._name_outlier(index, self._seen[index], "in size at the start", more)
            self._seen[index] = self._later[index]
        self._trusted.clear()

    def _weigh(self, column: Array, sizes: Array, wild: Array, rows: Steps | Experience) -> None:
        """Adds a batch to the window, and clears `wild` where the evidence is now enough."""
        self.window = window = self.window or _Window(*np.zeros((2, len(self._seen))))
        window.rows, window.batches = window.rows + len(wild), window.batches + 1
        values = column.reshape(sizes.shape) if column.ndim < 3 else sizes
        window.low = np.minimum(window.low, np.where(wild, np.inf, values).min(axis=0))
        window.high = np.maximum(window.high, np.where(wild, -np.inf, values).max(axis=0))
        # Where a sensor's other values tell something, a few large ones would drown them.
        drowns = (window.high > window.low + _JITTER * self._usual.clip(1)) & bool(self._shape)
        self._recurrences[drowns] = 0
        window.since = window.since * (window.hits > 0) + len(wild)
        if not window.flying and not wild.any():
            return
        evidence = np.where(wild & (sizes <= ABSURD), sizes, 0)
        hit = np.count_nonzero(evidence, axis=1) > 0
        onsets = window.onsets
        agents = zip(rows.player.tolist(), rows.agent_id.tolist(), strict=True)
        for agent, is_hit, done in zip(agents, hit.tolist(), rows.done.tolist(), strict=True):
            window.onsets += is_hit and agent not in window.flying
            (window.flying.add if is_hit and not done else window.flying.discard)(agent)
        self._recurrences += wild.any(axis=0) & (window.onsets > onsets)
        window.outlier_batches += bool(hit.any())
        window.hits += np.count_nonzero(evidence, axis=0)
        window.peak = np.maximum(window.peak, evidence.max(axis=0))
        plausible = np.where(rows.done, self._tolerance.plausible_at_end, self._tolerance.plausible)
        beyond = wild & (sizes > plausible[:, None] * np.maximum(self._usual, 1.0))
        window.implausible.update(np.flatnonzero(beyond.any(axis=0)).tolist())
        for index in np.flatnonzero(wild.any(axis=0)).tolist():
            row = np.argmax(wild[:, index])
            value = values[row, index]
            whose = f"agent {rows.agent_id[row]} of player {rows.player[row]}"
            if abs(value) > abs(self._unnamed.get(index, (0.0, ""))[0]):
                self._unnamed[index] = float(value), whose
        self._recurrences[list(window.implausible)] = 0
        usual = self._recurrences >= _RECURRENCES
        if min(window.onsets, window.outlier_batches) >= _COMMON_COUNT:
            far = window.peak > self._tolerance.plausible * self._usual.clip(1)
            share = np.where(drowns & far, 0.5, _COMMON_SHARE)
            usual |= window.hits >= np.maximum(share * window.since, _COMMON_COUNT)
        self._accept(usual, window.peak, wild)

    def _accept(self, where: Array, peak: Array, wild: Array) -> None:
        """Widens the range at these indices."""
        if not where.any():
            return
        for index in [each for each in self._unnamed if where[each]]:
            what = (
                f"{self._place(index)} grew from ±{self._usual[index]:.3g} to ±{peak[index]:.3g}. "
                "Such values were clipped at first, but kept coming, and are now learnt from."
            )
            cure = "If they are glitches or stand-ins, clamp them in the game: they drown the rest."
            self._findings.add(Finding("note", "range-widened", what, cure), about=self._name)
        self._seen[where] = self._usual[where] = np.maximum(self._seen, peak)[where]
        wild[:, where], self._recurrences[where] = False, 0
        self._unnamed = {index: it for index, it in self._unnamed.items() if not where[index]}
        if window := self.window:
            window.hits[where] = 0
            if not window.hits.any():
                self.window = None


class OutlierGuard:
    """Watches one behavior's rewards and float sensors."""

    def __init__(
        self,
        spec: BehaviorSpec,
        findings: Findings,
        source: str = "",
        earlier: UsualRanges | None = None,
    ) -> None:
        source = source or f"Behavior {spec.name!r}"
        names = ["its reward", "its group reward"]
        names += [f"sensor {at} ({each.name!r})" for at, each in enumerate(spec.sensors)]
        shapes = [(), (), *(each.shape for each in spec.sensors)]
        floats = [True, True, *(each.dtype == "float32" and each.nbytes for each in spec.sensors)]
        self._ranges = {
            at: _Range(f"{source}: {name}", shape, findings)
            for at, (name, shape) in enumerate(zip(names, shapes, strict=True))
            if floats[at]
        }
        self._sensors = {at - 2: each for at, each in self._ranges.items() if at >= 2}
        self._batches = 0
        for index, each in self._sensors.items():
            if earlier and index in earlier.by_sensor:
                each.resume(earlier.by_sensor[index])

    def usual_ranges(self) -> UsualRanges:
        return UsualRanges({index: each.usual for index, each in self._sensors.items()})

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
