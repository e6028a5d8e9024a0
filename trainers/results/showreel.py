"""A few whole episodes of one behavior, kept for `pages/episodes.js` to replay."""

import json
import zlib
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from bridge import Array, BehaviorSpec, Ending, Experience

Columns: TypeAlias = dict[str, Array]  # a row for each decision
Valuer: TypeAlias = Callable[[Columns], Array | None]  # a critic's value of each decision

FORMAT = 1
KEPT = 24  # episodes that are over
MOST_BYTES = 2_000_000  # of one episode, beyond which its earliest decisions go
MOST_PAGE_BYTES = 3_000_000  # of all the episodes on a page
_OVERHEAD = 1000  # bytes that Python adds to each decision
_DECIDED = "obs_", "continuous", "discrete", "action_mask"  # how the names of columns begin
_EARNED = "reward", "group_reward"  # these stand in the row after


@dataclass(eq=False)
class _Episode:
    spec: BehaviorSpec
    rows: deque[dict[str, Any]]
    decisions: int = 0
    reward: float = 0.0
    ending: Ending = Ending.OPEN


class Showreel:
    """Follows `at_once` episodes from their starts, and keeps the latest. With `keeps_extremes`,
    the best and the worst of all stay too."""

    def __init__(self, at_once: int, keeps_extremes: bool) -> None:
        self._at_once, self._keeps_extremes = at_once, keeps_extremes
        self.running: dict[tuple[int, int], _Episode] = {}  # by player and agent
        self._over: list[_Episode] = []

    def add(self, table: Experience, may_begin: bool = True) -> None:
        bounds, every = table.segment_bounds().tolist(), table.columns().items()
        columns = {name: each for name, each in every if name.startswith(_DECIDED)}
        columns |= {name: each[1:] for name, each in every if name.startswith(_EARNED)}
        most = MOST_BYTES // (sum(each.nbytes for each in table.spec.sensors) + _OVERHEAD)
        heads = (it[bounds[:-1]].tolist() for it in (table.player, table.agent_id, table.step))
        for (start, end), player, agent, step in zip(pairwise(bounds), *heads, strict=True):
            episode = self.running.pop((player, agent), None)
            if step == 0 and may_begin and len(self.running) < self._at_once:
                episode = _Episode(table.spec, deque(maxlen=max(most, 1)))
            if episode is None or episode.decisions != step:  # or some of its rows were left out
                continue
            for row in range(start, end - 1):
                episode.rows.append({name: each[row].copy() for name, each in columns.items()})
            episode.reward += sum(float(columns[it][start : end - 1].sum()) for it in _EARNED)
            episode.decisions += end - 1 - start
            episode.ending = Ending(table.ending[end - 1])
            if episode.ending == Ending.OPEN:
                self.running[player, agent] = episode
            elif episode.rows:
                self._over.append(episode)
            if len(self._over) > KEPT:
                needed = self._chosen() if self._keeps_extremes else []
                self._over.remove(next(each for each in self._over if each not in needed))

    def trim(self) -> None:
        """Lets go of all that a page wouldn't show."""
        self.running, self._over = {}, self._chosen()

    def to_dict(self, title: str, value: Valuer, most_bytes: int) -> dict[str, Any]:
        episodes = []
        for each in (chosen := self._chosen()):
            columns = {name: np.array([row[name] for row in each.rows]) for name in each.rows[0]}
            if (values := value(columns)) is not None:
                columns["value"] = values
            facts = {"reward": each.reward, "decisions": each.decisions, "ending": each.ending.name}
            packed = _packed(columns, most_bytes // len(chosen))
            episodes.append({"spec": each.spec.to_dict(), **facts, **packed})
        return {"title": title, "episodes": episodes}

    def _chosen(self) -> list[_Episode]:
        """The best, the median and the worst. Only if the game has ended none do others count."""
        ended = [it for it in self._over if it.ending in (Ending.TERMINAL, Ending.INTERRUPTED)]
        others = [it for it in (*self._over, *self.running.values()) if it.rows]
        ranked = sorted(ended or others, key=lambda each: -each.reward)
        return ranked if len(ranked) < 3 else [ranked[0], ranked[len(ranked) // 2], ranked[-1]]


def showreels_json(reels: Sequence[tuple[Showreel, str, Valuer]]) -> str:
    """For `pages.parts.viewer`. Each comes with its title and its critic."""
    shown = [it.to_dict(title, value, MOST_PAGE_BYTES // len(reels)) for it, title, value in reels]
    return json.dumps({"format": FORMAT, "reels": shown})


def _packed(columns: Columns, most_bytes: int) -> dict[str, Any]:
    """The last decisions, as many as fit: each column's bytes or floats, deflated, in base64."""
    plain = {k: v if v.dtype == np.uint8 else v.astype("<f4") for k, v in columns.items()}
    shown = len(plain["reward"])
    while shown:
        packed = {k: b64encode(zlib.compress(v[-shown:].tobytes(), 1)) for k, v in plain.items()}
        if (size := sum(map(len, packed.values()))) <= most_bytes:
            return {"shown": shown, "columns": {k: v.decode() for k, v in packed.items()}}
        shown = int(0.9 * shown * most_bytes / size)
    return {"shown": 0}
