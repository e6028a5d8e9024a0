"""A few whole episodes of one behavior, kept for `pages/episodes.js` to replay."""

import json
import zlib
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from bridge import Array, Ending, Experience

# A row for each decision: `obs_0` and on, the action, and each kind of reward that followed it.
Columns: TypeAlias = dict[str, Array]
Valuer: TypeAlias = Callable[[Columns], Array | None]  # a critic's value of each decision

FORMAT = 1
KEPT = 16  # ended episodes
MOST_BYTES = 3_000_000  # of one episode, beyond which its earliest decisions go
MOST_PAGE_BYTES = 3_000_000  # of all the episodes on a page
_ARRAY_BYTES = 200  # what Python adds to each array


@dataclass(eq=False)
class _Episode:
    segments: deque[Columns] = field(default_factory=deque)
    nbytes: int = 0
    decisions: int = 0
    reward: float = 0.0
    ending: Ending = Ending.OPEN

    def add(self, table: Experience, start: int, end: int) -> None:
        """Takes a segment. Its last row holds only the outcome of the action before."""
        seen = {f"obs_{index}": rows for index, rows in enumerate(table.observations)}
        seen |= {name: getattr(table, name) for name in ("continuous", "discrete", "action_mask")}
        segment = {name: rows[start : end - 1].copy() for name, rows in seen.items()}
        later = slice(start + 1, end)
        segment["reward"] = table.reward[later] + table.group_reward[later]
        segment["group_reward"] = table.group_reward[later].copy()
        for part in table.spec.reward_parts:
            segment[part.key] = table.extras[part.key][later] * part.weight
        self.segments.append(segment)
        self.nbytes += _size(segment)
        while self.nbytes > MOST_BYTES and len(self.segments) > 1:
            self.nbytes -= _size(self.segments.popleft())
        self.decisions += end - 1 - start
        self.reward += float(segment["reward"].sum())
        self.ending = Ending(table.ending[end - 1])


class Showreel:
    """Follows `at_once` episodes from their starts, and keeps `KEPT` of those that have ended: the
    `latest`, or else enough to have the best, the worst and a typical one of all."""

    def __init__(self, at_once: int, latest: bool) -> None:
        self._at_once, self._latest = at_once, latest
        self.running: dict[tuple[int, int], _Episode] = {}  # by player and agent
        self._ended: list[_Episode] = []
        self._unfinished: _Episode | None = None  # to show if none ends
        self._returns: deque[float] = deque(maxlen=KEPT if latest else 10_000)

    def add(self, table: Experience, follows: Callable[[int], bool]) -> None:
        """`follows` says if an episode that begins now, in that team, is wanted."""
        self._spec, bounds = table.spec, table.segment_bounds()
        spans = pairwise(bounds.tolist())
        heads = (it[bounds[:-1]].tolist() for it in (table.player, table.agent_id, table.step))
        for (start, end), player, agent, step in zip(spans, *heads, strict=True):
            episode = self.running.pop((player, agent), None)
            if step == 0 and len(self.running) < self._at_once and follows(int(table.team[start])):
                episode = _Episode()
            if episode is None or episode.decisions != step:  # or some of its rows were left out
                continue
            episode.add(table, start, end)
            if episode.ending in (Ending.TERMINAL, Ending.INTERRUPTED):
                self._keep(episode)
                continue
            if episode.ending == Ending.OPEN:
                self.running[player, agent] = episode
            if episode.decisions:
                self._unfinished = episode

    def trim(self) -> None:
        """Lets go of all that a page wouldn't show."""
        self.running, self._ended = {}, [*self._chosen().values()]

    def to_dict(self, title: str, value: Valuer | None, most_bytes: int) -> dict[str, Any]:
        shown = self._chosen() or ({"Unfinished": self._unfinished} if self._unfinished else {})
        episodes = []
        for label, episode in shown.items():
            segments = episode.segments
            columns = {name: np.concatenate([it[name] for it in segments]) for name in segments[0]}
            if value and (values := value(columns)) is not None:
                columns["value"] = values
            facts = {key: getattr(episode, key) for key in ("reward", "decisions")}
            facts |= {"label": label, "ending": episode.ending.name.lower()}
            episodes.append(facts | _packed(columns, most_bytes // len(shown)))
        about = {"title": title, "among": len(self._returns), "spec": self._spec.to_dict()}
        return about | {"episodes": episodes}

    def _keep(self, episode: _Episode) -> None:
        self._ended.append(episode)
        self._returns.append(episode.reward)
        if len(self._ended) > KEPT:
            needed = [] if self._latest else [*self._chosen().values()]
            self._ended.remove(next(each for each in self._ended if each not in needed))

    def _chosen(self) -> dict[str, _Episode]:
        ranked = sorted(self._ended, key=lambda each: each.reward)
        if len(ranked) < 3:
            return dict(zip(("Best", "Worst"), reversed(ranked), strict=False))
        median = np.median(self._returns)
        typical = min(ranked[1:-1], key=lambda each: abs(each.reward - median))
        return {"Best": ranked[-1], "Typical": typical, "Worst": ranked[0]}


def showreels_json(reels: Sequence[tuple[Showreel, str, Valuer | None]]) -> str:
    """For `pages.parts.viewer`. Each comes with its title and its critic."""
    shown = [it.to_dict(title, value, MOST_PAGE_BYTES // len(reels)) for it, title, value in reels]
    return json.dumps({"format": FORMAT, "reels": [each for each in shown if each["episodes"]]})


def _size(columns: Mapping[str, Array]) -> int:
    return sum(each.nbytes + _ARRAY_BYTES for each in columns.values())


def _packed(columns: Columns, most_bytes: int) -> dict[str, Any]:
    """The last decisions, as many as fit: each column's bytes or floats, deflated, in base64."""
    plain = {k: v if v.dtype == np.uint8 else v.astype("<f4") for k, v in columns.items()}
    shown = len(plain["reward"])
    while shown:
        packed = {k: b64encode(zlib.compress(v[-shown:].tobytes(), 1)) for k, v in plain.items()}
        if (size := sum(map(len, packed.values()))) <= most_bytes:
            return {"shown": shown, "columns": {k: v.decode() for k, v in packed.items()}}
        shown = int(0.9 * shown * most_bytes / size)
    return {"shown": 0, "columns": {}}
