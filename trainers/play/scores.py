"""How each behavior has done, for a file and for the screen."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge import Array, Ending
from bridge.experience.episodes import Tally
from bridge.moments import Moments
from bridge.text import printable
from trainers.results.estimates import t_975

_ENDINGS = [ending for ending in Ending if ending != Ending.OPEN]
_UNFINISHED = 0.2  # the share of decisions outside whole episodes from which we speak of a bias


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


class Score:
    """One behavior's totals. Returns are those of terminal and interrupted episodes."""

    def __init__(self) -> None:
        self.steps = self.live_agents = self.peak_live_agents = self.dropped = 0
        self.reward_sum = 0.0
        self.endings: Counter[Ending] = Counter()
        self.reward, self.group_reward, self.length = Spread(), Spread(), Spread()
        self._teams: defaultdict[int, tuple[Spread, Spread]] = defaultdict(
            lambda: (Spread(), Spread())
        )

    def add(self, tally: Tally) -> None:
        self.steps += tally.decisions
        self.reward_sum += tally.reward_sum
        self.dropped += tally.dropped
        self.endings.update(tally.endings)
        self.live_agents = tally.live_agents
        self.peak_live_agents = max(self.peak_live_agents, tally.peak_live_agents)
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

    @property
    def episodes(self) -> int:
        return self.endings[Ending.TERMINAL] + self.endings[Ending.INTERRUPTED]

    @property
    def unfinished_share(self) -> float:
        """Of the decisions, those that are in no episode that has a return."""
        return max(1 - self.length.mean * self.length.count / self.steps, 0) if self.steps else 0.0

    def to_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "updates": 0,
            "mean_reward": self.reward.mean if self.reward.count else None,
            "reward_sum": self.reward_sum,
            "live_agents": self.live_agents,
            "peak_live_agents": self.peak_live_agents,
            "episodes": {ending.name.lower(): self.endings[ending] for ending in _ENDINGS},
            "dropped_episodes": self.dropped,
            "unfinished_share": self.unfinished_share,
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
            f"{printable(name)}: {counted(self.episodes, 'episode')}, "
            f"{counted(self.steps, 'decision')}, up to {counted(self.peak_live_agents, 'agent')}"
        )
        if self.reward.count:
            length, grouped = self.length, bool(self.group_reward.low or self.group_reward.high)
            yield f"  reward        {_describe(self.reward)}"
            if grouped:
                yield f"  group reward  {_describe(self.group_reward)}"
            if len(self._teams) > 1:
                for team, (reward, group) in sorted(self._teams.items()):
                    shared = f", group {group.mean:.4g}" if grouped else ""
                    yield f"  team {team:<8} {reward.mean:.4g}{shared}"
            ends = f"from {length.low:,.0f} to {length.high:,.0f}"
            yield f"  length        {length.mean:,.1f}, {ends}"
        else:
            yield f"  reward        {self.reward_sum:.4g} in all; no episode has a return yet"
        counts = {
            ending.name.lower().replace("_", "-"): self.endings[ending] for ending in _ENDINGS
        }
        counts |= {"still running": self.live_agents, "dropped for a NaN or infinity": self.dropped}
        yield "  episodes      " + ", ".join(f"{n:,} {how}" for how, n in counts.items() if n)
        if self._favors_short_episodes():
            yield (
                f"  The mean favors short episodes: {self.unfinished_share:.0%} of the decisions "
                "are in ones that didn't finish. Play longer for a fair one."
            )

    def _favors_short_episodes(self) -> bool:
        if not self.length.count or self.unfinished_share <= _UNFINISHED:
            return False
        age = self.unfinished_share * self.steps / max(self.live_agents, 1)
        return self.length.low < self.length.high or round(age) > self.length.high


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _describe(values: Spread) -> str:
    if values.interval is None:
        return f"{values.mean:.4g}"
    low, high = values.interval
    return (
        f"{values.mean:.4g} (95% interval {low:.4g} to {high:.4g}), "
        f"standard deviation {values.std:.3g}, from {values.low:.4g} to {values.high:.4g}"
    )
