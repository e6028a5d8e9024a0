"""The outcome of an evaluation, for a file and for the screen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Any

from bridge.text import columns
from trainers.jobs.evaluate.matches import Match, ratings
from trainers.jobs.evaluate.referee import Referee, Return
from trainers.play.scores import counted
from trainers.results.estimates import Estimate, average, estimate

_MOST_STATS_SHOWN = 20


@dataclass
class Record:
    """What one contestant has played."""

    name: str
    episodes: defaultdict[str, list[Return]] = field(default_factory=lambda: defaultdict(list))
    lost: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    stats: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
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

    def reward(self, behavior: str) -> Estimate:
        episodes = self.episodes[behavior]
        return estimate([each.reward for each in episodes], [each.game for each in episodes])

    def to_dict(self, behavior: str) -> dict[str, Any]:
        episodes, reward = self.episodes[behavior], self.reward(behavior)
        return {
            "mean_reward": reward.mean,
            "interval": reward.interval,
            "episodes": len(episodes),
            "mean_group_reward": fmean(each.group_reward for each in episodes),
            "mean_length": fmean(each.length for each in episodes),
            "cut_episodes": sum(each.cut for each in episodes),
            "lost_episodes": self.lost[behavior],
        }


def rank(records: Sequence[Record], matches: Sequence[Match]) -> dict[str, Any]:
    """By the mean over the behaviors that all have played, or after matches by the rating."""
    played = {n: record for n, record in enumerate(records) if record.episodes}
    common = set.intersection(*(set(it.episodes) for it in played.values())) if played else set()
    scores = {
        n: average([record.reward(name) for name in sorted(common or record.episodes)])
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
        rows = [[behavior, "mean reward", "95% interval", "episodes", "length"]]
        for each in results:
            if own := each["behaviors"].get(behavior):
                interval = "{:.4g} to {:.4g}".format(*own["interval"]) if own["interval"] else "?"
                counts = f"{own['episodes']:,}", f"{own['mean_length']:,.1f}"
                rows.append([f"  {each['policy']}", f"{own['mean_reward']:.4g}", interval, *counts])
        yield from (*columns(rows), "")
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
