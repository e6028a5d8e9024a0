"""How each behavior has done, for a file and for the screen."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge import Array, Findings
from bridge.experience.episodes import Tally, with_returns
from bridge.moments import Moments
from bridge.text import printable
from trainers.results.estimates import Estimate, RecentEpisodes, score, t_975
from trainers.results.history import mean_parts
from trainers.results.metrics import Metrics


@dataclass
class Spread(Moments):
    """`Moments` of numbers, with their range and an interval for their mean."""

    low: float = math.inf
    high: float = -math.inf

    def add(self, values: Array) -> None:
        if len(values):
            super().add(values)
            self.mean = float(self.mean)
            self.low = min(self.low, float(values.min()))
            self.high = max(self.high, float(values.max()))

    @property
    def std(self) -> float | None:
        return math.sqrt(self.squares / (self.count - 1)) if self.count > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval of the mean."""
        if (std := self.std) is None:
            return None
        reach = t_975(self.count - 1) * std / math.sqrt(self.count)
        return self.mean - reach, self.mean + reach

    def to_dict(self) -> dict[str, object] | None:
        if not self.count:
            return None
        spread = {"std": self.std, "interval": self.interval, "min": self.low, "max": self.high}
        return {"count": self.count, "mean": self.mean, **spread}


class Score(Metrics):
    """One behavior's totals. The spreads are those of terminal and interrupted episodes."""

    def __init__(self) -> None:
        super().__init__(Findings())
        self.reward, self.group_reward, self.length = Spread(), Spread(), Spread()
        self._recent = RecentEpisodes()
        self._teams = defaultdict[int, tuple[Spread, Spread]](lambda: (Spread(), Spread()))

    def add_up(self, tally: Tally) -> None:
        super().add_up(tally)
        self._recent.add(tally)
        if not tally.ended:
            return
        episodes = tally.episodes
        self.reward.add(episodes.reward)
        self.group_reward.add(episodes.group_reward)
        self.length.add(episodes.length)
        for team in np.unique(episodes.team).tolist():
            reward, group_reward = self._teams[team]
            reward.add(episodes.reward[episodes.team == team])
            group_reward.add(episodes.group_reward[episodes.team == team])

    def estimate(self) -> Estimate | None:
        return score(self._recent.since(0))

    def to_dict(self) -> dict[str, Any]:
        found, whole = self.estimate(), self.length.mean * self.length.count
        return self.totals() | {
            "score": found and found.to_dict(),
            "updates": 0,
            "mean_reward": self.reward.mean if self.reward.count else None,
            "reward_parts": mean_parts(with_returns(self._recent.since(0)).reward_parts),
            "unfinished_share": max(self.steps - whole, 0) / max(self.steps, 1),
            "reward": self.reward.to_dict(),
            "group_reward": self.group_reward.to_dict(),
            "length": self.length.to_dict(),
            "teams": {
                str(team): {"reward": reward.to_dict(), "group_reward": group.to_dict()}
                for team, (reward, group) in sorted(self._teams.items())
            },
        }

    def lines(self, name: str) -> Iterator[str]:
        yield (
            f"{printable(name)}: {counted(self.ended, 'episode')}, "
            f"{counted(self.steps, 'decision')}, up to {counted(self.peak_live_agents, 'agent')}"
        )
        if found := self.estimate():
            yield f"  score         {found}, with running episodes and any group reward"
            yield f"  reward        {_describe(self.reward)}"
            if self.group_reward.low or self.group_reward.high:
                yield f"  group reward  {_describe(self.group_reward)}"
            if parts := self.to_dict()["reward_parts"]:
                paid = ", ".join(f"{name} {amount:+.3g}" for name, amount in parts.items())
                yield f"  reward parts  {printable(paid)}"
            if len(self._teams) > 1:
                for team, (reward, group) in sorted(self._teams.items()):
                    yield f"  team {team:<8} {reward.mean + group.mean:.4g}"
            yield f"  length        {_describe(self.length)}"
        else:
            yield f"  reward        {self.reward_sum:.4g} in all; no episode has a return yet"
        yield f"  agents        {self.describe_agents()}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _describe(values: Spread) -> str:
    return f"{values.mean:.4g} in those that ended, from {values.low:.4g} to {values.high:.4g}"
