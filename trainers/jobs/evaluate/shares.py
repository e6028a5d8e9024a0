"""Which episodes count.

The first N episodes to end are the short ones. So each agent gives a fixed share of the N, its
first few, however long they take. Ids come and go, so shares belong to seats: an agent keeps its
seat, and a new id takes one that another has left.
"""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Result = TypeVar("Result")

_MOST_LOST = 50  # episodes in a row, after which a seat isn't waited for
_GOLDEN = 0.618034  # its multiples spread evenly, and so over the players and teams


@dataclass(eq=False)
class Seat:
    """The place of one of the agents, or groups, that play at once."""

    number: int
    place: Hashable  # only an agent of the same place, such as a player's team, can take it over
    retired: bool  # the rest of its share goes to the others
    played: int = 0
    left_at: int = 0  # the exchange in which it was last left
    lost_in_a_row: int = 0

    @property
    def turn(self) -> tuple[float, float]:
        """Of its next result. Every seat's first comes before any seat's second."""
        return self.played, self.number * _GOLDEN % 1


class Shares(Generic[Result]):
    """Keeps the `total` results whose turns come first."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.lost = 0
        self._results: list[tuple[tuple[float, float], Result]] = []  # by turn
        self._seats: list[Seat] = []
        # By place and then by whoever left it, the longest vacant first.
        self._vacant: defaultdict[Hashable, dict[Hashable, Seat]] = defaultdict(dict)

    def seat(self, place: Hashable, holders: Sequence[Hashable]) -> list[Seat]:
        """The seats of those who begin an episode together. Agents come back in the order in which
        they left, so most get their own seat again even under a new id."""
        vacant = self._vacant[place]
        own = [vacant.pop(each, None) for each in holders]
        return [seat or self._next_seat(place) for seat in own]

    def _next_seat(self, place: Hashable) -> Seat:
        if vacant := self._vacant[place]:
            return vacant.pop(next(iter(vacant)))
        self._seats.append(Seat(len(self._seats), place, retired=len(self._results) == self.total))
        return self._seats[-1]

    def leave(self, seat: Seat, holder: Hashable, exchange: int) -> None:
        seat.left_at = exchange
        self._vacant[seat.place][holder] = seat

    def record(self, seat: Seat, result: Result | None) -> None:
        """None is an episode without a result, in whose place a later one counts."""
        if result is None:
            self.lost += 1
            seat.lost_in_a_row += 1
            seat.retired |= seat.lost_in_a_row >= _MOST_LOST
        elif not seat.retired:
            insort(self._results, (seat.turn, result), key=lambda each: each[0])
            del self._results[self.total :]
            seat.played, seat.lost_in_a_row = seat.played + 1, 0

    def retire(self, vacant_since: int) -> None:
        for vacant in self._vacant.values():
            for seat in vacant.values():
                seat.retired |= seat.left_at < vacant_since

    def is_full(self) -> bool:
        last = self._results[-1][0] if len(self._results) == self.total else (math.inf, 0)
        return all(seat.retired or seat.turn > last for seat in self._seats)

    def counted(self) -> list[Result]:
        return [result for _, result in self._results]
