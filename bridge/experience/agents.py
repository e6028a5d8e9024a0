"""The one table of live agents. Whatever is known of an agent is in its slot, and goes with it."""

from collections import defaultdict

import numpy as np

from bridge.experience.pool import Pool
from bridge.steps import Array

_COLUMNS = {
    "lane": np.int32,  # behavior and team; 0 in a slot that is not live
    "player": np.int32,
    "agent_id": np.int32,
    "opened": np.int64,  # the player's tick at the first decision
    "seen": np.int64,  # and at the latest
    "step": np.int32,  # decisions so far
    "reward": np.float64,  # the return so far
    "group_reward": np.float64,
    "group_id": np.int32,  # 0 unless somebody wants mates
    "last_row": np.int64,  # -1 while its rows aren't kept
    "length": np.int64,  # transitions in its open segment
    "episode": np.int64,
    "spoiled": np.bool_,  # it reported a NaN or an infinity
    "state": object,
}
_INDEX_BYTES = 200  # a dict entry with its two ints, and room for the dict to grow


class AgentTable(Pool):
    """Slots, found by lane, player and id. A closed slot is reused only after `recycle`, so that
    an answer for an agent that has just ended can't land on somebody else."""

    def __init__(self) -> None:
        super().__init__({name: (dtype, ()) for name, dtype in _COLUMNS.items()})
        self.require("memory", np.float32, (0,))
        self.index: defaultdict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        self._closed: list[Array] = []

    @property
    def slot_bytes(self) -> int:
        return self.row_bytes + _INDEX_BYTES

    def find(self, lane: int, player: int, ids: list[int]) -> list[int]:
        """Each id's slot, or -1."""
        lookup = self.index[lane, player].get
        return [lookup(agent_id, -1) for agent_id in ids]

    def open(self, lane: int, player: int, ids: Array, tick: int) -> Array:
        slots = self.allocate(len(ids))
        self.index[lane, player].update(zip(ids.tolist(), slots.tolist(), strict=True))
        for name in ("step", "reward", "group_reward", "group_id", "length", "spoiled", "memory"):
            self[name][slots] = 0
        self["lane"][slots] = lane
        self["player"][slots] = player
        self["agent_id"][slots] = ids
        self["opened"][slots] = tick
        self["last_row"][slots] = -1
        return slots

    def close(self, lane: int, slots: Array) -> None:
        players, ids = self["player"][slots].tolist(), self["agent_id"][slots].tolist()
        for player, agent_id in zip(players, ids, strict=True):
            del self.index[lane, player][agent_id]
        self["lane"][slots] = 0
        self._closed.append(slots)

    def recycle(self) -> None:
        while self._closed:
            slots = self._closed.pop()
            self["state"][slots] = None
            self.free(slots)

    def live(self, player: int | None = None) -> Array:
        live = self["lane"] != 0
        return np.flatnonzero(live if player is None else live & (self["player"] == player))
