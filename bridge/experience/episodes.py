"""The queues' report of each episode's start and end. Nobody else follows an agent's life."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, get_type_hints

import numpy as np

from bridge.experience.pool import Pool
from bridge.experience.ranges import UsualRanges
from bridge.experience.table import Ending
from bridge.specs import BehaviorSpec
from bridge.steps import Array


class Episode(NamedTuple):
    """An episode as it stands: at its first decision, while it runs, or as it ends.

    Times are ticks, which count the messages of the episode's player.
    """

    id: int  # rises with each start, and is never used again, whatever the behavior or player
    player: int
    team: int
    agent_id: int
    group_id: int  # at its first decision; 0 for none
    began: int  # the tick of its first decision
    tick: int  # the tick of its latest report
    length: int  # decisions
    reward: float  # the return, less what came with the first decision and so followed no action
    group_reward: float
    last_reward: float  # what came with its done, the group's included
    spoiled: bool  # it reported a NaN or an infinity
    ending: int  # an `Ending`: OPEN until it has ended, and never ZERO_STEP
    stale: bool  # the game made its latest report before it had the latest parameters
    guest: int = 0  # the number of the `Guest` that began it, if one did
    success: float = math.nan  # for whoever knows which of the game's stats that is
    reward_parts: dict[str, float] | None = None  # what each adds to `reward`, if there are parts

    @property
    def total_reward(self) -> float:
        return self.reward + self.group_reward

    @property
    def has_return(self) -> bool:
        """Whether the game ended it, and all its numbers were finite."""
        return self.ending in (Ending.TERMINAL, Ending.INTERRUPTED) and not self.spoiled


Episodes: TypeAlias = np.recarray[Any, Any]  # a row for each `Episode`, a column for each field

_DTYPE = np.dtype((np.record, list((get_type_hints(Episode) | {"reward_parts": object}).items())))
NO_EPISODES: Episodes = np.recarray(0, _DTYPE)
_FILLED_IN = "team", "ending", "stale", "success", "reward_parts"  # the agent table has the rest
EPISODE_COLUMNS = {name: _DTYPE[name] for name in Episode._fields if name not in _FILLED_IN}


def rows_of(episodes: Episodes) -> Iterator[Episode]:
    return map(Episode._make, episodes.tolist())


def with_returns(episodes: Episodes) -> Episodes:
    """The rows for which `Episode.has_return` holds."""
    if not len(episodes):
        return episodes
    done = (episodes.ending == Ending.TERMINAL) | (episodes.ending == Ending.INTERRUPTED)
    whole: Episodes = episodes[done & ~episodes.spoiled]
    return whole


def join(tables: Sequence[Episodes]) -> Episodes:
    return np.concatenate(tables, dtype=_DTYPE).view(np.recarray)


class EpisodeLog:
    """Copies what the agent table knows of episodes. The rows are only put together in `take`,
    so that an exchange pays for little more than the copying."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._weights = spec.reward_weights
        self._parts: list[dict[str, float]] = []  # for each row of the entries
        self._entries: list[tuple[list[Array], int, int]] = []  # columns, team, ending

    def add(self, agents: Pool, slots: Array, team: int, ending: Ending) -> None:
        self._entries.append(([agents[name][slots] for name in EPISODE_COLUMNS], team, int(ending)))
        if weights := self._weights:
            paid = agents["reward_parts"][slots, : len(weights)] * list(weights.values())
            self._parts += [dict(zip(weights, row, strict=True)) for row in paid.tolist()]

    def take(self, fresh_from: Array) -> Episodes:
        """`fresh_from` has each player's first tick under the latest parameters."""
        if not self._entries:
            return NO_EPISODES
        copies, teams, endings = zip(*self._entries, strict=True)
        counts = [len(columns[0]) for columns in copies]
        table = np.empty(sum(counts), _DTYPE)
        for name, parts in zip(EPISODE_COLUMNS, zip(*copies, strict=True), strict=True):
            table[name] = np.concatenate(parts)
        table["team"] = np.array(teams).repeat(counts)
        table["ending"] = np.array(endings).repeat(counts)
        table["success"] = math.nan
        table["stale"] = table["tick"] < fresh_from[table["player"]]
        if self._weights:
            table["reward_parts"], self._parts = self._parts, []
        self._entries.clear()
        return table.view(np.recarray)


@dataclass
class Tally:
    """What happened to a behavior's agents since the last tally, whether or not rows were kept."""

    decisions: int = 0
    team_decisions: Counter[int] = field(default_factory=Counter)
    reward_sum: float = 0.0  # every finite reward, whatever entry carried it
    endings: Counter[Ending] = field(default_factory=Counter)
    dropped: int = 0  # episodes lost to a NaN or an infinity; their endings still count
    live_agents: int = 0
    peak_live_agents: int = 0
    # A row as each episode starts and another as it ends, however it does, in their order.
    events: Episodes = field(default_factory=lambda: NO_EPISODES)
    running: Episodes = field(default_factory=lambda: NO_EPISODES)  # as they stand at its end
    # Decisions that will never be a transition: `unanswered`, `not_finite` or `only_played`.
    left_out: Counter[str] = field(default_factory=Counter)
    clipped: int = 0  # readings of a sensor or a reward that were outliers
    ranges: UsualRanges | None = None  # by which they are clipped, if those may have changed

    @property
    def episodes(self) -> Episodes:
        """Those that have ended with a return."""
        return with_returns(self.events)

    @property
    def ended(self) -> int:
        """How many episodes the game has ended."""
        return self.endings[Ending.TERMINAL] + self.endings[Ending.INTERRUPTED]
