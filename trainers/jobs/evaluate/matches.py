"""Ratings from wins and losses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MEAN_RATING = 1200.0


class Match(NamedTuple):
    """Counted for `a`."""

    a: int
    b: int
    wins: int
    draws: int
    losses: int

    @property
    def is_clear(self) -> bool:
        """By the sign test, at 5%."""
        return abs(self.wins - self.losses) - 1 > 1.96 * math.sqrt(self.wins + self.losses)


def ratings(matches: Sequence[Match]) -> dict[int, float]:
    """On Elo's scale, fitted to all games at once: Bradley and Terry's model by Zermelo's
    iteration. Each pair gets one more draw, so that a clean sweep has a finite rating."""
    if not matches:
        return {}
    count = 1 + max(each.b for each in matches)
    points = np.zeros((count, count))
    for a, b, wins, draws, losses in matches:
        points[a, b], points[b, a] = wins + (draws + 1) / 2, losses + (draws + 1) / 2
    strength, games = np.ones(count), points + points.T
    for _ in range(2000):
        strength = points.sum(axis=1) / (games / np.add.outer(strength, strength)).sum(axis=1)
        strength /= np.exp(np.log(strength).mean())
    return dict(enumerate((MEAN_RATING + 400 * np.log10(strength)).tolist()))
