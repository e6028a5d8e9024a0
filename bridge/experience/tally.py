"""Counts of what happened to a behavior's agents, whether or not their rows were kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bridge.experience.table import Ending
from bridge.steps import Array


class Episodes(NamedTuple):
    """Episodes that the game ended, by a terminal or an interruption, a row each."""

    reward: Array  # the return, less what came with the first decision and so followed no action
    group_reward: Array
    length: Array  # decisions
    team: Array

    @staticmethod
    def concatenate(parts: Sequence[Episodes]) -> Episodes:
        columns = zip(*parts, strict=True) if parts else [[np.zeros(0)]] * len(Episodes._fields)
        return Episodes(*(np.concatenate(column) for column in columns))


@dataclass
class Tally:
    """Since the last tally was taken."""

    decisions: int = 0
    team_decisions: Counter[int] = field(default_factory=Counter)
    reward_sum: float = 0.0  # every finite reward, whatever entry carried it
    endings: Counter[Ending] = field(default_factory=Counter)
    dropped: int = 0  # episodes lost to a NaN or an infinity; their endings still count
    live_agents: int = 0
    peak_live_agents: int = 0
    ended: list[Episodes] = field(default_factory=list)
    # Decisions that will never be a transition: `unanswered`, `not_finite` or `only_played`.
    left_out: Counter[str] = field(default_factory=Counter)
    clipped: int = 0  # readings of a sensor or a reward that were outliers

    @property
    def episodes(self) -> Episodes:
        return Episodes.concatenate(self.ended)
