"""The outcome of an evaluation, for a file and for the screen."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from bridge import Array, Ending, Experience
from bridge.experience.episodes import Episode
from bridge.moments import Moments
from bridge.text import columns
from trainers.jobs.evaluate.referee import Referee
from trainers.play.games import party_name
from trainers.play.scores import counted
from trainers.results.estimates import Estimate, average, estimate
from trainers.results.history import mean_parts

_MOST_STATS_SHOWN = 20
MEAN_RATING = 1200.0


class Record:
    """What one contestant has played, by behavior."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.episodes: defaultdict[str, list[Episode]] = defaultdict(list)
        self.stats: defaultdict[str, list[float]] = defaultdict(list)  # by key, of each round
        self.stopped = False  # in mid-round, so that its episodes may be the short ones
        self._games: defaultdict[str, list[Hashable]] = defaultdict(list)  # of each episode
        self._lost: defaultdict[str, int] = defaultdict(int)
        self._jumps: defaultdict[str, Moments] = defaultdict(Moments)

    def add(self, referee: Referee, side: int) -> None:
        self.stopped |= not referee.is_over
        for (behavior, own), shares in referee.shares.items():
            if own == side and (episodes := shares.counted()):
                # Group mates who end together share a game. Each round counts its ticks from 0.
                turn = len(self.episodes[behavior])
                self._games[behavior] += [
                    (turn, it.player, it.tick, party_name(it)) for it in episodes
                ]
                self.episodes[behavior] += episodes
                self._lost[behavior] += shares.lost
        for key, series in referee.stats.items():
            self.stats[key].append(series.value)

    def add_jumps(self, table: Experience, rows: Array) -> None:
        """Notes how far each continuous action moves from these decisions to their agents' next."""
        rows = rows[table.next[table.next[rows]] >= 0]  # or the next row has no action
        actions = table.continuous.clip(-1, 1)
        self._jumps[table.spec.name].add(np.abs(actions[table.next[rows]] - actions[rows]).ravel())

    def success(self, behavior: str) -> Estimate | None:
        values = [each.success for each in self.episodes[behavior]]
        return None if math.isnan(values[0]) else estimate(values, self._games[behavior])

    def reward(self, behavior: str) -> Estimate:
        values = [each.total_reward for each in self.episodes[behavior]]
        return estimate(values, self._games[behavior])

    def to_dict(self, behavior: str) -> dict[str, Any]:
        episodes, reward = self.episodes[behavior], self.reward(behavior)
        success, jumps = self.success(behavior), self._jumps[behavior]
        return {
            "success": success and success.to_dict(),
            "action_jump": float(jumps.mean) if jumps.count else None,
            "reward_parts": mean_parts(each.reward_parts for each in episodes),
            "mean_reward": reward.mean,
            "interval": reward.interval,
            "episodes": len(episodes),
            "mean_group_reward": fmean(each.group_reward for each in episodes),
            "mean_length": fmean(each.length for each in episodes),
            "cut_episodes": sum(each.ending == Ending.OPEN for each in episodes),
            "lost_episodes": self._lost[behavior],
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
    scores = {}
    for n, it in played.items():
        behaviors = sorted(common or it.episodes)
        scores[n] = average([it.success(name) or it.reward(name) for name in behaviors])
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
        yield from _table(behavior, {policy: _cells(own) for policy, own in played.items()})
        parts = {policy: own["reward_parts"] for policy, own in played.items()}
        yield from _table("Reward parts", parts, "+.3g")
    keys = list(dict.fromkeys(key for each in results for key in each["stats"]))
    for key in keys[:_MOST_STATS_SHOWN]:
        having = (each for each in results if key in each["stats"])
        yield from _table(key, {it["policy"]: {"stat": it["stats"][key]} for it in having}, ".4g")
    if more := len(keys[_MOST_STATS_SHOWN:]):
        yield from (f"--json has {counted(more, 'more stat')}.", "")
    if matches := data.get("matches"):
        heads = "wins", "draws", "losses"
        games = {f"{it['a']} against {it['b']}": {key: it[key] for key in heads} for it in matches}
        yield from _table("Match", games, ",")
        yield from _table(
            "Policy", {it["policy"]: {"rating": it["rating"]} for it in results}, ".0f"
        )
    yield from _verdict(results)


def _table(title: str, rows: Mapping[str, Mapping[str, object]], form: str = "") -> list[str]:
    """Each row has its cells by heading. With no cell there is no table."""
    heads = list(dict.fromkeys(head for cells in rows.values() for head in cells))
    body = (
        [f"  {name}", *(format(cells[it], form) if it in cells else "" for it in heads)]
        for name, cells in rows.items()
    )
    return [*columns([[title, *heads], *body]), ""] if heads else []


def _cells(played: dict[str, Any]) -> dict[str, str]:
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
