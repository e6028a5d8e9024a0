"""The mean and spread of any number of values, in constant memory."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bridge.steps import Array


@dataclass
class Moments:
    count: int = 0
    mean: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    _squares: float = 0.0  # of the distances from the mean

    def add(self, values: Array) -> None:
        """Merges a batch in, by the update of Chan, Golub and LeVeque (1979)."""
        if not len(values):
            return
        values = values.astype(np.float64)
        shift, share = float(values.mean()) - self.mean, len(values) / (self.count + len(values))
        self._squares += float(values.var()) * len(values) + shift**2 * self.count * share
        self.count, self.mean = self.count + len(values), self.mean + shift * share
        self.low, self.high = (
            min(self.low, float(values.min())),
            max(self.high, float(values.max())),
        )

    @property
    def std(self) -> float | None:
        return math.sqrt(self._squares / (self.count - 1)) if self.count > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval of the mean."""
        if (std := self.std) is None:
            return None
        reach = _t_975(self.count - 1) * std / math.sqrt(self.count)
        return self.mean - reach, self.mean + reach

    def to_dict(self) -> dict[str, object] | None:
        if not self.count:
            return None
        spread = {"std": self.std, "interval": self.interval, "min": self.low, "max": self.high}
        return {"count": self.count, "mean": self.mean, **spread}


def _t_975(freedom: int) -> float:
    """Abramowitz and Stegun's series 26.7.5, which is within 0.2% from 3 degrees of freedom."""
    series = sum(c / freedom**n for n, c in enumerate((1.96, 2.3723, 2.8225, 2.5558, 1.5895)))
    return {1: 12.706, 2: 4.303}.get(freedom, series)
