"""Who the agents are: the one table of live ones, their group mates, and those given up on.

Whatever is known of a live agent is in its slot, and goes with it.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from bridge.experience.episodes import EPISODE_COLUMNS
from bridge.experience.pool import Pool
from bridge.findings import Finding, Findings
from bridge.steps import Array

_COLUMNS = EPISODE_COLUMNS | {
    "team": np.int32,  # a `Team.number`; 0 in a slot that is not live
    "mates_group": np.int32,  # its present group; 0 unless somebody wants mates
    "last_row": np.int64,  # -1 while its rows aren't kept
    "transitions": np.int64,  # in its open segment
    "episode": np.int64,  # the serial of its trajectory's first row
    "quarantine": np.int32,  # reports to go until its rows are kept again
    "state": object,
}
_INDEX_BYTES = 200  # a dict entry with its two ints, and room for the dict to grow
_MARGIN = 3  # on the longest silence that an agent came back from, since turns vary in length
_MOST_REMEMBERED = 2048  # of the abandoned agents
MAX_GROUP = 64  # of a larger group, only the members that reported last count as mates


class AgentTable(Pool):
    """Slots, found by team, player and id. A closed slot is reused only after `recycle`, so that
    an answer for an agent that has just ended can't land on somebody else."""

    def __init__(self, first_episode_id: int = 0) -> None:
        super().__init__({name: (dtype, ()) for name, dtype in _COLUMNS.items()})
        self.require("memory", np.float32, (0,))
        self.index: defaultdict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        self.groups: dict[tuple[int, int], set[int]] = {}  # slots, by player and group id
        self._closed: list[Array] = []
        self._next_episode_id = first_episode_id

    @property
    def slot_bytes(self) -> int:
        return self.row_bytes + _INDEX_BYTES

    def find(self, team: int, player: int, ids: list[int]) -> list[int]:
        """Each id's slot, or -1."""
        lookup = self.index[team, player].get
        return [lookup(agent_id, -1) for agent_id in ids]

    def open(self, team: int, player: int, ids: Array, tick: int) -> Array:
        slots = self.allocate(len(ids))
        self.index[team, player].update(zip(ids.tolist(), slots.tolist(), strict=True))
        self["team"][slots] = team
        self["player"][slots] = player
        self["agent_id"][slots] = ids
        self["began"][slots] = tick
        self["last_row"][slots] = -1
        first, self._next_episode_id = self._next_episode_id, self._next_episode_id + len(ids)
        self["id"][slots] = np.arange(first, self._next_episode_id)
        return slots

    def close(self, team: int, slots: Array) -> None:
        players, ids = self["player"][slots].tolist(), self["agent_id"][slots].tolist()
        for player, agent_id in zip(players, ids, strict=True):
            del self.index[team, player][agent_id]
        if self.groups:
            self.regroup(slots, np.zeros_like(slots))
        self["team"][slots] = 0
        self._closed.append(slots)

    def regroup(self, slots: Array, group_ids: Array) -> None:
        """Puts each agent in its group, or with 0 in none."""
        moved = self["mates_group"][slots] != group_ids
        if not np.count_nonzero(moved):
            return
        slots, group_ids = slots[moved], group_ids[moved]
        columns = slots, self["player"][slots], self["mates_group"][slots], group_ids
        for slot, player, old, new in zip(*(each.tolist() for each in columns), strict=True):
            if old:
                self.groups[player, old].remove(slot)
                if not self.groups[player, old]:
                    del self.groups[player, old]
            if new:
                self.groups.setdefault((player, new), set()).add(slot)
        self["mates_group"][slots] = group_ids

    def in_groups(self, player: int, group_ids: Iterable[int], tick: int) -> Array:
        """The members of these groups. So that vanished ones can't pile up, those that are too
        many to count as mates leave their group until they report again."""
        groups = [self.groups.get((player, each), ()) for each in group_ids]
        for group in groups:
            if len(group) > MAX_GROUP:
                slots = np.fromiter(group, np.int64)
                surplus = slots[np.argsort(-self["tick"][slots], kind="stable")[MAX_GROUP:]]
                silent = surplus[self["tick"][surplus] < tick]
                self.regroup(silent, np.zeros_like(silent))
        return np.fromiter(chain.from_iterable(groups), np.int64)

    def recycle(self) -> None:
        while self._closed:
            slots = self._closed.pop()
            for column in self.values():
                column[slots] = 0
            self.free(slots)

    def live(self, player: int | None = None) -> Array:
        live = self["team"] != 0
        return np.flatnonzero(live if player is None else live & (self["player"] == player))


class Members(NamedTuple):
    """Rows of one player's agents that are in groups."""

    name: Array  # int64: the row's name in its queue
    group_id: Array
    agent_id: Array
    seen: Array  # the row's tick
    done: Array
    first: Array  # it begins an episode at this very tick
    sees_departed: Array  # see `Intake.departed`


def find_mates(members: Members, tick: int) -> tuple[Array, Array]:
    """The names of the rows made at this tick [N], and of their mates [N, G], padded with 0.

    A decision's mates are the members that are alive once the whole message is applied, and if
    it asks, those that it has just outlived. A done row's are those that ended with it and those
    that survive it, but not the next game's.
    """
    crowded = np.unique(members.group_id, return_counts=True)[1].max() > MAX_GROUP
    within = (members.agent_id, -members.seen) if crowded else (members.agent_id,)
    order = np.lexsort((*within, members.group_id))
    name, group_id, agent_id, seen, done, first, sees = (column[order] for column in members)

    own = np.flatnonzero(seen == tick)
    start = np.searchsorted(group_id, group_id[own], "left")
    size = np.searchsorted(group_id, group_id[own], "right") - start
    offsets = np.arange(min(size.max(initial=0), MAX_GROUP))
    other = np.minimum(start[:, None] + offsets, len(name) - 1)
    is_mate = (offsets < size[:, None]) & (agent_id[other] != agent_id[own, None])
    gone = done[other] & (first | ~sees)[own, None]
    is_mate &= ~np.where(done[own, None], first[other], gone)
    return name[own], np.where(is_mate, name[other], 0)


class Patience:
    """Remembers when some of the agents that were abandoned for their silence last reported.

    One that returns was only waiting for its turn, and the others may then wait as long.
    """

    def __init__(self, behavior: str, findings: Findings) -> None:
        self.exchanges = 0  # that an agent may be silent for; 0 until an agent has returned
        self._behavior, self._findings = behavior, findings
        self._last_seen: dict[tuple[int, int], int] = {}  # by player and id

    def note_abandoned(self, players: Array, ids: Array, seen: Array) -> None:
        keys = zip(players.tolist(), ids.tolist(), strict=True)
        self._last_seen.update(zip(keys, seen.tolist(), strict=True))
        while len(self._last_seen) > _MOST_REMEMBERED:  # some old ones stay, for the longest turns
            self._last_seen = dict(list(self._last_seen.items())[::2])

    def note_arrived(self, player: int, ids: list[int], tick: int) -> None:
        if not self._last_seen:
            return
        if gap := max(tick - self._last_seen.pop((player, each), tick) for each in ids):
            self.exchanges = max(self.exchanges, _MARGIN * gap)
            what = (
                f"An agent of {self._behavior!r} came back after {gap:,} exchanges, when its "
                f"trajectory had been abandoned. Its agents may now be silent {_MARGIN} times as "
                "long."
            )
            cure = "To keep their first turn too, raise --silence-limit."
            self._findings.add(Finding("note", "slow-agents", what, cure))

    def forget(self, player: int | None) -> None:
        """After a break in that player, or with None in all, an id is somebody new."""
        seen = self._last_seen.items()
        self._last_seen = {key: tick for key, tick in seen if player not in (None, key[0])}
