"""`--success`: the game's stat that says whether an agent does its real job, episode by episode."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from bridge import Ending, Findings, Harvest
from bridge.experience.episodes import Episodes
from bridge.players import Aggregation

_PATIENCE = 32  # episodes, after which a stat that hasn't come is reported
_MOST_NAMES, _MOST_WAITING = 20, 10_000


class SuccessStat:
    """The wire doesn't say whose a stat's value is. Games record one as an episode ends, so values
    go to the next episodes that end in their player: one each if they are as many, else evenly."""

    def __init__(self, name: str, findings: Findings) -> None:
        self.name, self.heard = name, False
        self._findings = findings
        self._is_sum = False  # then an episode without a value has 0, and otherwise the last value
        self._last: defaultdict[int, float] = defaultdict(float)  # by player
        self._waiting: defaultdict[int, deque[tuple[int, float]]]  # ticks and values, by player
        self._waiting = defaultdict(lambda: deque(maxlen=_MOST_WAITING))
        self._others: dict[str, None] = {}
        self._ended = 0

    def mark(self, events: Episodes, harvest: Harvest) -> None:
        """Fills in the `success` of the episodes that the game has ended."""
        for stat, tick in zip(harvest.stats, harvest.stat_ticks, strict=True):
            if stat.key == self.name and math.isfinite(stat.value):
                self.heard, self._is_sum = True, stat.aggregation == Aggregation.SUM
                self._waiting[stat.player].append((tick, stat.value))
            elif len(self._others) < _MOST_NAMES:
                self._others[stat.key] = None
        together = defaultdict(list)
        for row in np.flatnonzero(np.isin(events.ending, (Ending.TERMINAL, Ending.INTERRUPTED))):
            together[events["player"][row], events["tick"][row]].append(row)
        for (player, tick), rows in together.items():
            events["success"][rows] = self._take(player, tick, len(rows))
            self._ended += len(rows)
        if self._ended >= _PATIENCE:
            self.check()

    def check(self) -> None:
        if not self.heard:
            names = ", ".join(map(repr, self._others))
            sent = f"It has sent {names}." if names else "It has sent no stat at all."
            what = f"The game hasn't sent the stat {self.name!r}, so success counts as 0. {sent}"
            cure = "Give --success the name that StatsRecorder.Add() gets as an episode ends."
            self._findings.warn("no-success-stat", what, cure)

    def _take(self, player: int, tick: int, episodes: int) -> Sequence[float] | float:
        waiting, values = self._waiting[player], []
        while waiting and waiting[0][0] <= tick:
            values.append(waiting.popleft()[1])
        if values:
            self._last[player] = fmean(values)
        if len(values) == episodes:
            return values
        return sum(values) / episodes if self._is_sum else self._last[player]
