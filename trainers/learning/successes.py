"""How rare good rewards still are, and which steps led to them."""

from typing import ClassVar

import numpy as np
from torch import nn

from bridge.steps import Array
from trainers.buffers.replay.table import Layout, Table

ENOUGH = 100  # successes, at which `rarity` has fallen to a half
NEGLIGIBLE = 0.05  # a rarity below this is 0, so that a game with dense rewards pays nothing for it
LARGE = 0.25  # of the best reward
STEPS_BEFORE = 50  # a success, that are marked
MOST_OVERSAMPLING = 30  # times a marked row's usual share of a batch


class Successes(nn.Module):
    """Counts gains in units of a large one, Σ gain³ / Σ gain². Small gains beside a rare large
    one then count for little. A gain is what a reward has over the usual cost of a step."""

    # The large reward that soon follows a row.
    COLUMNS: ClassVar[Layout] = {"success": (np.float32, ())}

    def __init__(self, table: Table) -> None:
        super().__init__()
        self._table = table
        self.won = self.squares = self.cubes = self.best = 0.0

    @property
    def rarity(self) -> float:
        """1 while nothing has been won, and 0 once rewards are common."""
        count = self.won * self.squares / self.cubes if self.cubes else 0.0
        rarity = 1 / (1 + count / ENOUGH)
        return rarity if rarity > NEGLIGIBLE else 0.0

    def add(self, links: Array, reward: Array) -> None:
        """Takes what the actions in these rows of replay earned."""
        if not len(reward) or not np.isfinite(reward).all():
            return
        table, marks = self._table, np.asarray(self._table.columns["success"])
        cost = max(-float(np.median(reward)), 0.0)
        gain = np.maximum(reward + cost, 0).astype(np.float64)
        self.won += float(gain.sum())
        size = np.maximum(gain, cost)  # so that noise in a cost is no success
        self.squares += float(gain @ size)
        self.cubes += float(gain @ size**2)
        if (best := max(float(reward.max()), cost)) > self.best:
            used = marks[: table.written]
            used[(used < LARGE * best) | (used > self.best)] = 0  # those above are of old rewards
            self.best = best
        large = (reward > LARGE * self.best) & table.holds(links)
        if self.rarity and large.any():
            paths, _ = table.walk(table.slots(links[large]), STEPS_BEFORE - 1, back=True)
            marks[paths] = reward[large, None]

    def share(self, most: float) -> float:
        """Of each batch, that the marked rows should get."""
        if not (most and self.rarity):
            return 0.0
        marks = np.asarray(self._table.columns["success"])[: self._table.written]
        usual = np.count_nonzero(marks) / self._table.size
        return min(most * self.rarity, MOST_OVERSAMPLING * usual)

    def get_extra_state(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("won", "squares", "cubes", "best")}

    def set_extra_state(self, state: dict[str, float]) -> None:
        vars(self).update(state)
