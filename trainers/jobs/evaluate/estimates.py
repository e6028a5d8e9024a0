"""Means with 95% intervals."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from trainers.play.scores import t_975

_UNSEEN_TAIL = 50


class Estimate(NamedTuple):
    """The interval reaches so far `below` and `above` the mean: for ever, from a single game."""

    mean: float
    below: float
    above: float

    @property
    def interval(self) -> list[float] | None:
        return [self.mean - self.below, self.mean + self.above] if self.below < math.inf else None

    def beats(self, other: "Estimate") -> bool:
        """Whether the interval of the difference lies above 0."""
        return self.mean - other.mean > math.hypot(self.below, other.above) + 1e-9


def estimate(values: Sequence[float], games: Sequence[Hashable]) -> Estimate:
    """The values of one game aren't independent, so each game counts as one sample.

    Student's interval misses too often when rewards are lopsided, as with rare failures. So the
    side of the long tail is stretched, by Johnson's correction of t for skewness. A small sample
    has mostly missed the end of its tail, so that is raised, by a factor found by simulation.
    """
    mean = math.fsum(values) / len(values)
    by_game: defaultdict[Hashable, float] = defaultdict(float)
    for game, value in zip(games, values, strict=True):
        by_game[game] += value - mean
    errors, count = np.array(list(by_game.values())), len(by_game)
    if count < 2:
        return Estimate(mean, math.inf, math.inf)
    squares = float(errors @ errors)
    error, t = math.sqrt(squares * count / (count - 1)) / len(values), t_975(count - 1)
    units = errors / (math.sqrt(squares) or 1)
    skew = float((units**3).sum())  # of the mean
    # Pearson's bound makes this 0 if there are only two values, which hide no tail.
    variety = min(max(count * (float((units**4).sum()) - skew**2) - 1, 0), 1)
    stretch = skew * (2 * t**2 + 1) / 6 * (1 + _UNSEEN_TAIL * variety / count)
    return Estimate(mean, max(t, t - stretch) * error, max(t, t + stretch) * error)


def average(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent means. Each side of the interval adds up as a standard error would."""
    means, below, above = zip(*estimates, strict=True)
    count = len(estimates)
    return Estimate(sum(means) / count, math.hypot(*below) / count, math.hypot(*above) / count)
