"""What an on-policy learner reports of its reward signals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from bridge.experience.table import Ending, Experience
from bridge.steps import Array


class SignalMetrics:
    """Each signal's reward per episode, and its mean estimates.

    An episode can span many buffers, so rewards add up until `period` steps hold an ending.
    """

    def __init__(self, names: Sequence[str], period: int) -> None:
        self._names, self._period = [name.title() for name in names], period
        self._earned = np.zeros(len(names))
        self._episodes = self._steps = 0

    def of(
        self, table: Experience, reward: Array, estimates: Mapping[str, Array]
    ) -> dict[str, float]:
        """`reward` and the `estimates` are [N, S]."""
        rows = table.transitions
        metrics = {
            f"Policy/{name} {kind} Estimate": float(estimate[rows, column].mean())
            for column, name in enumerate(self._names)
            for kind, estimate in estimates.items()
        }
        self._earned += np.nan_to_num(reward, posinf=0, neginf=0).sum(axis=0, dtype=np.float64)
        self._episodes += int(np.count_nonzero(table.ending != Ending.OPEN))
        self._steps += len(rows)
        if self._episodes and self._steps >= self._period:
            for name, earned in zip(self._names, self._earned.tolist(), strict=True):
                metrics[f"Policy/{name} Reward"] = earned / self._episodes
            self._earned[:], self._episodes, self._steps = 0, 0, 0
        return metrics
