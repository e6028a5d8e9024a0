"""A stat's mean over a lesson, with no bias toward short episodes."""

from collections import deque
from itertools import islice

from bridge.experience.episodes import Tally

_OVERTAKEN = 50  # episodes that must have ended for each one that is no longer waited for


class LessonStat:
    """The mean of at least the latest `size` values of a stat.

    The wire doesn't say which episode a value is from. So values come in batches, each of which
    lasts until the episodes that were running as it began have ended, and one for each agent: long
    and short ones then have their due shares. A new lesson's first batch is left out.
    """

    def __init__(self, size: int) -> None:
        self.heard = self._is_mixed = self._episodes_end = False
        self._size = size
        self._batches: deque[tuple[float, int]] = deque()  # each one's sum and count
        self._total, self._count, self._ended = 0.0, 0, 0  # of the batch that is being filled
        self._awaited: set[int] | None = None  # episodes' ids

    @property
    def mean(self) -> float | None:
        count = sum(count for _, count in self._batches)
        return sum(total for total, _ in self._batches) / count if count else None

    def begin_lesson(self) -> None:
        self._batches.clear()
        self._is_mixed, self._ended, self._awaited = True, 0, None

    def add(self, values: list[float], tally: Tally) -> None:
        self.heard |= bool(values)
        self._total, self._count = self._total + sum(values), self._count + len(values)
        self._ended += tally.ended
        self._episodes_end |= tally.ended > 0

    def settle(self, running: set[int], agents: int) -> None:
        """Ends the batch if it is whole. Where no episode ever ends, there is none to wait for."""
        self._awaited = running if self._awaited is None else self._awaited & running
        if self._episodes_end and self._ended < max(agents, _OVERTAKEN * len(self._awaited)):
            return
        if self._count and not self._is_mixed:
            self._batches.append((self._total, self._count))
            while sum(count for _, count in islice(self._batches, 1, None)) >= self._size:
                self._batches.popleft()
        self._total, self._count, self._ended = 0.0, 0, 0
        self._is_mixed, self._awaited = False, running
