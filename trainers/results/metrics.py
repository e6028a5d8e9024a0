"""A behavior's numbers: totals over the whole run, and means over each summary period."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bridge.experience.episodes import Tally
from bridge.experience.table import Ending
from bridge.findings import Finding, Findings
from bridge.players import Aggregation, Stat
from bridge.specs import OTHER

REWARD = "Environment/Cumulative Reward"
GROUP_REWARD = "Environment/Group Cumulative Reward"
LENGTH = "Environment/Episode Length"
PART = "Reward Parts/"  # and its name: what that part of the reward pays in an episode
SCORE = "Score/"  # and a measure: its estimate, which unlike REWARD favors no short episodes
_ENDINGS = [ending.name.lower() for ending in Ending if ending != Ending.OPEN]
MOST_TAGS = 2000  # past it, the game's stats get no more
_MOST_SAMPLES = 4096


@dataclass
class Series:
    """One tag's values in a period. A histogram keeps an even sample of them."""

    aggregation: Aggregation
    count: int = 0
    total: float = 0.0
    last: float = 0.0
    samples: list[float] = field(default_factory=list)
    stride: int = 1
    is_all_zero: bool = True

    def add(self, value: float) -> None:
        if self.aggregation == Aggregation.HISTOGRAM and self.count % self.stride == 0:
            self.samples.append(value)
            if len(self.samples) > _MOST_SAMPLES:
                self.samples, self.stride = self.samples[::2], self.stride * 2
        self.count += 1
        self.is_all_zero &= value == 0
        self.total += value
        self.last = value

    @property
    def value(self) -> float:
        if self.aggregation == Aggregation.MOST_RECENT:
            return self.last
        if self.aggregation == Aggregation.SUM:
            return self.total
        return self.total / self.count


@dataclass(frozen=True)
class Summary:
    """One period of one behavior. The run's last period is usually not `full`."""

    step: int
    series: Mapping[str, Series]  # by TensorBoard tag
    full: bool
    stats: Collection[str] = ()  # the tags that are the game's own

    @property
    def mean_reward(self) -> float | None:
        """None if no episode ended."""
        return self.series[REWARD].value if REWARD in self.series else None

    @property
    def reward_parts(self) -> dict[str, float]:
        """What each part adds to `mean_reward`."""
        parts = (tag for tag in self.series if tag.startswith(PART))
        return {tag.removeprefix(PART): self.series[tag].value for tag in parts}


class Metrics:
    def __init__(self, findings: Findings) -> None:
        self.steps = 0  # every decision
        self.reward_sum = 0.0
        self.episodes = Counter(dict.fromkeys(_ENDINGS, 0))
        self.dropped_episodes = 0
        self.live_agents = 0
        self.peak_live_agents = 0
        self.mean_reward: float | None = None
        self.reward_parts: dict[str, float] = {}  # what each adds to `mean_reward`
        self._period: dict[str, Series] = {}
        self._stats: dict[str, None] = {}  # this period's tags that are the game's own
        self._findings = findings

    @property
    def ended(self) -> int:
        """How many episodes the game has ended."""
        return self.episodes["terminal"] + self.episodes["interrupted"]

    def describe_agents(self) -> str:
        counts = {**self.episodes, "dropped": self.dropped_episodes}
        endings = [f"{count:,} {name.replace('_', '-')}" for name, count in counts.items() if count]
        return f"{self.live_agents:,} live; ended: {', '.join(endings) or 'none'}"

    def add_up(self, tally: Tally) -> None:
        self.steps += tally.decisions
        self.reward_sum += tally.reward_sum
        self.dropped_episodes += tally.dropped
        self.live_agents = tally.live_agents
        self.peak_live_agents = max(self.peak_live_agents, tally.peak_live_agents)
        for ending, count in tally.endings.items():
            self.episodes[ending.name.lower()] += count

    def count(self, tally: Tally, opponents: Collection[int] = ()) -> None:
        """The rewards of the `opponents` teams stay out of the means."""
        self.add_up(tally)
        if not tally.ended:
            return
        episodes = tally.episodes
        own = ~np.isin(episodes.team, list(opponents)) if opponents else slice(None)
        self.add(REWARD, episodes.reward[own].tolist(), Aggregation.HISTOGRAM)
        self.add(GROUP_REWARD, episodes.group_reward[own].tolist(), Aggregation.HISTOGRAM)
        self.add(LENGTH, (episodes.length[own] - 1).tolist())
        for parts in filter(None, episodes.reward_parts[own]):
            self.note({PART + name: paid for name, paid in parts.items()})

    def note(self, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.add(tag, [float(value)])

    def note_stats(self, stats: Iterable[Stat]) -> None:
        for key, value, aggregation, player in stats:
            if not math.isfinite(value):
                what = f"The game's stat {key!r} was {value}. Such values are left out."
                cure = "Look for a division by zero where it is recorded."
                self._findings.add(Finding("note", "stat-not-finite", what, cure))
            elif key not in self._period and len(self._period) >= MOST_TAGS:
                what = f"Past {MOST_TAGS} stats in a period, new ones like {key!r} are left out."
                self._findings.warn("too-many-stats", what)
            elif aggregation != Aggregation.MOST_RECENT or player == 0:
                self.add(key, [value], aggregation)
                self._stats[key] = None

    def add(
        self, tag: str, values: Iterable[float], aggregation: Aggregation = Aggregation.AVERAGE
    ) -> None:
        for value in filter(math.isfinite, values):
            if tag not in self._period:
                self._period[tag] = Series(aggregation)
            self._period[tag].add(value)

    def summarize(self, step: int, full: bool = True) -> Summary:
        """Ends the period."""
        self.add("Agents/Live", [self.live_agents], Aggregation.MOST_RECENT)
        for name, count in {**self.episodes, "dropped": self.dropped_episodes}.items():
            self.add(f"Episodes/{name.replace('_', ' ').title()}", [count], Aggregation.MOST_RECENT)
        series, self._period = self._period, {}
        if PART + OTHER in series and series[PART + OTHER].is_all_zero:
            del series[PART + OTHER]
        summary, self._stats = Summary(step, series, full, [*self._stats]), {}
        if summary.mean_reward is not None and (full or self.mean_reward is None):
            self.mean_reward, self.reward_parts = summary.mean_reward, summary.reward_parts
        return summary

    def totals(self) -> dict[str, Any]:
        """What summary.json shows, and what a checkpoint keeps."""
        return {
            "steps": self.steps,
            "reward_sum": self.reward_sum,
            "episodes": dict(self.episodes),
            "dropped_episodes": self.dropped_episodes,
            "live_agents": self.live_agents,
            "peak_live_agents": self.peak_live_agents,
            "mean_reward": self.mean_reward,
            "reward_parts": self.reward_parts,
        }

    def restore(self, totals: Mapping[str, Any]) -> None:
        """Whatever isn't named here starts afresh."""
        self.steps, self.reward_sum = totals["steps"], totals["reward_sum"]
        self.episodes.update(totals["episodes"])
        self.dropped_episodes = totals["dropped_episodes"]
        self.peak_live_agents, self.mean_reward = totals["peak_live_agents"], totals["mean_reward"]
        self.reward_parts = totals.get("reward_parts", {})

    def forget_returns(self) -> None:
        """After a change of the rewards."""
        self.mean_reward, self.reward_parts = None, {}
        for tag in [*self._period]:
            if tag in (REWARD, GROUP_REWARD, LENGTH) or tag.startswith(PART):
                del self._period[tag]
