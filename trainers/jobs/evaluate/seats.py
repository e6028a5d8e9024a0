"""Which episodes count.

The first N episodes to end are the short ones. So each agent gives a fixed share of the N, its
first few, however long they take. Ids come and go, so shares belong to seats: an agent keeps its
seat, and a new id takes one that another has left.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from bridge.steps import Array

Result = TypeVar("Result")

_MOST_LOST = 50  # episodes in a row, after which a seat isn't waited for
_SEAT = [("open", bool), ("retired", bool)] + [
    (name, np.int64) for name in ("player", "team", "holder", "seen", "results", "lost")
]
_EPISODE = [("reward", float), ("group_reward", float)] + [
    (name, np.int64) for name in ("began", "length", "group")
]


class Seats(Generic[Result]):
    """A row for each agent, or group, that plays at once. It keeps `total` results at most."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.rows: Array = np.zeros(0, _SEAT + _EPISODE)
        self.lost = 0
        self._results: list[list[Result]] = []
        self._seat_of: dict[tuple[int, int, int], int] = {}  # by player, team and holder
        self._vacant: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
        self._ended = 0
        self._sharing = 0  # seats that came before `total` episodes had ended

    def find(self, player: int, team: int, holders: Sequence[int]) -> Array:
        """The seats of their open episodes, or -1."""
        seats = np.array([self._seat_of.get((player, team, each), -1) for each in holders], int)
        return np.where(self.rows["open"][seats], seats, -1) if len(self.rows) else seats

    def begin(self, player: int, team: int, holders: Sequence[int], tick: int) -> Array:
        """Opens an episode for each, and returns their seats."""
        vacant = self._vacant[player, team]
        keys = [(player, team, each) for each in holders]
        vacant.difference_update(self._seat_of.get(key, -1) for key in keys)
        if strangers := [key for key in keys if key not in self._seat_of]:
            left = sorted(vacant, key=lambda seat: (len(self._results[seat]), seat))
            # Agents come back in the order in which they left, so most get their own seat again.
            left = sorted(left[: len(strangers)], key=lambda seat: (self.rows["seen"][seat], seat))
            vacant.difference_update(left)
            for holder in self.rows["holder"][left].tolist():
                del self._seat_of[player, team, holder]
            added = self._add(len(strangers) - len(left))
            self._seat_of.update(zip(strangers, [*left, *added], strict=True))
        seats = np.array([self._seat_of[key] for key in keys], int)
        start = {"open": True, "player": player, "team": team, "holder": holders}
        start |= {name: 0 for name, _ in _EPISODE} | {"began": tick, "seen": tick}
        for name, value in start.items():
            self.rows[name][seats] = value
        return seats

    def record(self, seat: int, result: Result) -> None:
        self._ended += 1
        row = self.rows[seat]
        row["lost"] = 0
        if not row["retired"] and row["results"] < self.total:
            row["results"] += 1
            self._results[seat].append(result)

    def leave(self, seats: Array) -> None:
        self.rows["open"][seats] = False
        for seat, place in zip(seats, self.rows[["player", "team"]][seats].tolist(), strict=True):
            self._vacant[place].add(int(seat))

    def lose(self, seats: Array) -> None:
        """For episodes that have no result."""
        self.leave(seats)
        self.lost += len(seats)
        self.rows["lost"][seats] += 1
        self.rows["retired"] |= self.rows["lost"] >= _MOST_LOST

    def retire(self, unseen_since: int) -> None:
        """Seats that nobody uses any more leave the rest of their shares to the others."""
        silent = self.rows["seen"] < unseen_since
        self.rows["retired"] |= silent
        self.lose(np.flatnonzero(silent & self.rows["open"]))

    def is_full(self) -> bool:
        if self._ended < self.total and not self.rows["retired"].all():
            return False
        return bool((self.rows["results"][: self._sharing] >= self._shares()).all())

    def counted(self) -> list[Result]:
        shares = zip(self._results, self._shares().tolist(), strict=False)
        return [result for results, share in shares for result in results[:share]]

    def _add(self, count: int) -> range:
        first = len(self.rows)
        if count:
            self.rows = np.concatenate([self.rows, np.zeros(count, self.rows.dtype)])
            self._results += [[] for _ in range(count)]
        if self._ended < self.total:
            self._sharing = len(self.rows)
        return range(first, first + count)

    def _shares(self) -> Array:
        """As even as can be. What doesn't divide is spread over the players and teams."""
        rows, total = self.rows[: self._sharing], self.total
        room: Array = np.where(rows["retired"], rows["results"], total)
        if room.sum() <= total:
            return room
        level = bisect_left(range(total), total, key=lambda it: np.minimum(room, it).sum())
        shares: Array = np.minimum(room, level - 1)
        able, rest = np.flatnonzero(room >= level), total - shares.sum()
        shares[able[np.arange(rest) * len(able) // rest]] += 1
        return shares
