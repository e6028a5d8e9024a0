"""How each behavior has done, for a file and for the screen."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge import Array, Ending
from bridge.experience.episodes import Tally, with_returns
from bridge.moments import Moments
from bridge.text import printable
from trainers.results.estimates import Estimate, RecentEpisodes, score, t_975
from trainers.results.history import mean_parts

_ENDINGS = [ending for ending in Ending if ending != Ending.OPEN]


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
    """One behavior's totals. The spreads are those of terminal and interrupted episodes."""

    def __init__(self) -> None:
        self.steps = self.live_agents = self.peak_live_agents = self.dropped = 0
        self.reward_sum = 0.0
        self.endings: Counter[Ending] = Counter()
        self.reward, self.group_reward, self.length = Spread(), Spread(), Spread()
        self._recent = RecentEpisodes()
        self._teams: defaultdict[int, tuple[Spread, Spread]] = defaultdict(
            lambda: (Spread(), Spread())
        )

    def add(self, tally: Tally) -> None:
        self._recent.add(tally)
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

    def estimate(self) -> Estimate | None:
        return score(self._recent.since(0))

    def reward_parts(self) -> dict[str, float]:
        return mean_parts(with_returns(self._recent.since(0)).reward_parts)

    @property
    def unfinished_share(self) -> float:
        """Of the decisions, those that are in no episode that has a return."""
        return max(1 - self.length.mean * self.length.count / self.steps, 0) if self.steps else 0.0

    def to_dict(self) -> dict[str, Any]:
        found = self.estimate()
        return {
            "score": found and found.to_dict(),
            "reward_parts": self.reward_parts(),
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
        if found := self.estimate():
            grouped = bool(self.group_reward.low or self.group_reward.high)
            yield f"  score         {found}, with running episodes and any group reward"
            yield f"  reward        {_describe(self.reward)}"
            if grouped:
                yield f"  group reward  {_describe(self.group_reward)}"
            if parts := self.reward_parts():
                yield f"  reward parts  {describe_parts(parts)}"
            if len(self._teams) > 1:
                for team, (reward, group) in sorted(self._teams.items()):
                    shared = f", group {group.mean:.4g}" if grouped else ""
                    yield f"  team {team:<8} {reward.mean:.4g}{shared}"
            yield f"  length        {_describe(self.length)}"
        else:
            yield f"  reward        {self.reward_sum:.4g} in all; no episode has a return yet"
        counts = {
            ending.name.lower().replace("_", "-"): self.endings[ending] for ending in _ENDINGS
        }
        counts |= {"still running": self.live_agents, "dropped for a NaN or infinity": self.dropped}
        yield "  episodes      " + ", ".join(f"{n:,} {how}" for how, n in counts.items() if n)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def describe_parts(parts: Mapping[str, float]) -> str:
    return printable(", ".join(f"{name} {paid:+.3g}" for name, paid in parts.items()))


def _describe(values: Spread) -> str:
    return f"{values.mean:.4g} in those that ended, from {values.low:.4g} to {values.high:.4g}"
