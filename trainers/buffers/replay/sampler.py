"""Where in a table the sequences of a sample begin."""

import numpy as np

from bridge.steps import Array
from trainers.buffers.replay.table import NO_LINK, Table

_TRIES = 4  # rows that are tried for each one that is wanted, since not all begin a sequence
_POOL = 16  # the same, for prioritized replay to choose among


class RowSampler:
    """Each method gives `count` slots, or none if the table has no such row.

    Sequences begin where an episode's step is a multiple of `length`, so that a recurrent network
    sees the first steps of an episode as often as the later ones.
    """

    def __init__(self, table: Table, length: int = 1, seed: int = 0) -> None:
        self.table, self.length, self.rng = table, length, np.random.default_rng(seed)

    def by_age(self, count: int, bias: float = 1.0) -> Array:
        """Uniform draws would show the first rows of a run many times, and the last hardly at all
        (Wang and Ross 2019). With a bias b, an age is u^b of the oldest, which gives even the
        oldest rows 1 / b of their uniform share."""
        return self._candidates(count, bias, _TRIES)[:count]

    def by_priority(self, count: int, alpha: float, beta: float) -> tuple[Array, Array]:
        """Prioritized replay (Schaul et al. 2016), and the weights that undo its bias.

        Rows are drawn in proportion to their priority from a uniform pool, which takes the same
        time at any size of table. A new row has the highest priority, so that it is seen soon.
        """
        if not len(pool := self._candidates(count, 1.0, _POOL)):
            return pool, np.ones(0)
        error = self.table.columns["last_error"][pool].astype(np.float64)
        priority = np.where(error > 0, error, error.max() or 1) ** alpha
        drawn = self.rng.choice(len(pool), count, p=priority / priority.sum())
        weights = priority[drawn] ** -beta
        return pool[drawn], weights / weights.mean()

    def marked(self, count: int, column: str) -> Array:
        """Evenly, from the transitions where that column isn't zero."""
        slots = np.flatnonzero(np.asarray(self.table.columns[column])[: self.table.written])
        slots = slots[self.table.columns["next"][slots] != NO_LINK]
        return self.rng.choice(slots, count) if len(slots) else slots

    def _candidates(self, count: int, bias: float, tries: int) -> Array:
        table = self.table
        ages = (table.size * self.rng.random(tries * count * self.length) ** bias).astype(np.int64)
        if len(starts := self._starts_among((table.written - 1 - ages) % table.capacity)) >= count:
            return starts
        # They are too rare to hit by chance.
        starts = self._starts_among(np.arange(min(table.written, table.capacity)))
        return self.rng.choice(starts, count) if len(starts) else starts

    def _starts_among(self, slots: Array) -> Array:
        columns = self.table.columns
        has_outcome = columns["next"][slots] != NO_LINK
        starts: Array = slots[has_outcome & (columns["step"][slots] % self.length == 0)]
        return starts
