"""The outcome of an evaluation, for a file and for the screen."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from bridge import Array, Experience
from bridge.moments import Moments
from bridge.text import columns
from trainers.jobs.evaluate.referee import Referee, Return
from trainers.play.scores import counted, describe_parts
from trainers.results.estimates import Estimate, average, estimate
from trainers.results.history import mean_parts

_MOST_STATS_SHOWN = 20
MEAN_RATING = 1200.0


@dataclass
class Record:
    """What one contestant has played."""

    name: str
    episodes: defaultdict[str, list[Return]] = field(default_factory=lambda: defaultdict(list))
    lost: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    stats: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    jumps: defaultdict[str, Moments] = field(default_factory=lambda: defaultdict(Moments))
    rounds: int = 0
    stopped: bool = False  # in mid-round, so that its episodes may be the short ones

    def add(self, referee: Referee, side: int) -> None:
        self.rounds += 1
        self.stopped |= not referee.is_over
        for (behavior, own), shares in referee.shares.items():
            if own == side and (episodes := shares.counted()):
                # Each round counts its exchanges from 0, so its games get their own numbers.
                self.episodes[behavior] += [
                    it._replace(game=(self.rounds, *it.game)) for it in episodes
                ]
                self.lost[behavior] += shares.lost
        for key, series in referee.stats.items():
            self.stats[key].append(series.value)

    def add_jumps(self, table: Experience, rows: Array) -> None:
        """Notes how far each continuous action moves from these decisions to their agents' next."""
        rows = rows[table.next[table.next[rows]] >= 0]  # or the next row has no action
        actions = table.continuous.clip(-1, 1)
        self.jumps[table.spec.name].add(np.abs(actions[table.next[rows]] - actions[rows]).ravel())

    def success(self, behavior: str) -> Estimate | None:
        """With `--success`, over the episodes that the game ended."""
        known = [it for it in self.episodes[behavior] if not math.isnan(it.episode.success)]
        values = [each.episode.success for each in known]
        return estimate(values, [each.game for each in known]) if known else None

    def reward(self, behavior: str) -> Estimate:
        episodes = self.episodes[behavior]
        return estimate([each.reward for each in episodes], [each.game for each in episodes])

    def to_dict(self, behavior: str) -> dict[str, Any]:
        episodes, reward = self.episodes[behavior], self.reward(behavior)
        success, jumps = self.success(behavior), self.jumps[behavior]
        return {
            "success": success and success.to_dict(),
            "action_jump": float(jumps.mean) if jumps.count else None,
            "reward_parts": mean_parts(each.episode.reward_parts for each in episodes),
            "mean_reward": reward.mean,
            "interval": reward.interval,
            "episodes": len(episodes),
            "mean_group_reward": fmean(each.group_reward for each in episodes),
            "mean_length": fmean(each.length for each in episodes),
            "cut_episodes": sum(each.cut for each in episodes),
            "lost_episodes": self.lost[behavior],
        }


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


def rank(records: Sequence[Record], matches: Sequence[Match]) -> dict[str, Any]:
    """By the mean over the behaviors that all have played, or after matches by the rating."""
    played = {n: record for n, record in enumerate(records) if record.episodes}
    common = set.intersection(*(set(it.episodes) for it in played.values())) if played else set()
    scores = {
        n: average(
            [
                record.success(name) or record.reward(name)
                for name in sorted(common or record.episodes)
            ]
        )
        for n, record in played.items()
    }
    rating = ratings(matches)
    order = sorted(played, key=lambda n: -rating.get(n, scores[n].mean))

    def is_tied(a: int, b: int) -> bool:
        if records[a].stopped or records[b].stopped:
            return True
        if matches:
            return not any(it.is_clear for it in matches if {it.a, it.b} == {a, b})
        return not (scores[a].beats(scores[b]) or scores[b].beats(scores[a]))

    results = [
        {
            "policy": records[n].name,
            "score": scores[n].mean,
            "stopped": records[n].stopped,
            **({"rating": rating[n]} if n in rating else {}),
            "tied_with": [records[it].name for it in order if it != n and is_tied(n, it)],
            "behaviors": {name: records[n].to_dict(name) for name in records[n].episodes},
            "stats": {key: fmean(values) for key, values in records[n].stats.items()},
        }
        for n in order
    ]
    named = [it._asdict() | {"a": records[it.a].name, "b": records[it.b].name} for it in matches]
    return {"results": results, "matches": named} if matches else {"results": results}


def lines(data: dict[str, Any]) -> Iterator[str]:
    """What `rank` gave, as tables and a verdict."""
    results = data["results"]
    for behavior in dict.fromkeys(name for each in results for name in each["behaviors"]):
        played = {it["policy"]: own for it in results if (own := it["behaviors"].get(behavior))}
        cells = {policy: _cells(own) for policy, own in played.items()}
        heads = list(dict.fromkeys(head for each in cells.values() for head in each))
        rows = [[f"  {name}", *(own.get(it, "") for it in heads)] for name, own in cells.items()]
        yield from (*columns([[behavior, *heads], *rows]), "")
        for policy, own in played.items():
            if own["reward_parts"]:
                yield from (f"Reward parts of {policy}: {describe_parts(own['reward_parts'])}", "")
    keys = list(dict.fromkeys(key for each in results for key in each["stats"]))
    for key in keys[:_MOST_STATS_SHOWN]:
        values = [(each["policy"], each["stats"].get(key)) for each in results]
        rows = [[f"  {name}", f"{value:.4g}"] for name, value in values if value is not None]
        yield from (*columns([[key, "stat"], *rows]), "")
    if more := len(keys[_MOST_STATS_SHOWN:]):
        yield from (f"--json has {counted(more, 'more stat')}.", "")
    if matches := data.get("matches"):
        rows = [["Match", "wins", "draws", "losses"]]
        for each in matches:
            counts_of = (f"{each[key]:,}" for key in rows[0][1:])
            rows.append([f"  {each['a']} against {each['b']}", *counts_of])
        yield from (*columns(rows), "")
        rated = [[f"  {each['policy']}", f"{each['rating']:.0f}"] for each in results]
        yield from (*columns([["Policy", "rating"], *rated]), "")
    yield from _verdict(results)


def _cells(played: dict[str, Any]) -> dict[str, str]:
    """One policy's row in a behavior's table, by heading."""

    def span(interval: list[float] | None) -> str:
        return "{:.4g} to {:.4g}".format(*interval) if interval else "?"

    cells = {}
    if success := played["success"]:
        cells["success"] = f"{success['mean']:.3g} ({span(success['interval'])})"
    cells["mean reward"] = f"{played['mean_reward']:.4g}"
    cells["95% interval"] = span(played["interval"])
    cells |= {"episodes": f"{played['episodes']:,}", "length": f"{played['mean_length']:,.1f}"}
    if played["action_jump"] is not None:
        cells["action jump"] = f"{played['action_jump']:.3f}"
    return cells


def _verdict(results: Sequence[dict[str, Any]]) -> Iterator[str]:
    if len(results) < 2:
        return
    first, *rest = results
    if tied := first["tied_with"]:
        yield f"{first['policy']} ranks first, but can't be told apart from {', '.join(tied)}."
    else:
        yield f"{first['policy']} is clearly the best."
    for above, below in pairwise(rest):
        said = above["policy"] in tied and below["policy"] in tied
        if below["policy"] in above["tied_with"] and not said:
            yield f"{above['policy']} and {below['policy']} can't be told apart."
    if tied:
        yield "More --episodes would show a smaller difference."
