"""A running mean and variance."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bridge.steps import Array


@dataclass
class Moments:
    """Of any number of values, or of rows column by column, in float64 and in constant memory."""

    count: int = 0
    mean: Any = 0.0  # a number, or one for each column
    squares: Any = 0.0  # the sum of the squared distances from the mean

    @classmethod
    def of(cls, values: Array) -> Self:
        moments = cls()
        moments.add(values)
        return moments

    @property
    def variance(self) -> Any:
        """Of the values themselves, with no correction for a sample."""
        return self.squares / max(self.count, 1)

    def add(self, values: Array) -> None:
        """[N], or [N, columns], by the update of Chan, Golub and LeVeque (1979)."""
        if count := len(values):
            mean = np.add.reduce(values, dtype=np.float64) / count
            deviations = np.subtract(values, mean, dtype=np.float64)
            shift, share = mean - self.mean, count / (self.count + count)
            squares = np.add.reduce(deviations * deviations)
            self.squares = self.squares + squares + shift * shift * (self.count * share)
            self.mean = self.mean + shift * share
            self.count += count
