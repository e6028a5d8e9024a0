"""Who was in a group with whom, at one tick."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridge.experience.intake import Intake
from bridge.steps import Array, Steps

MAX_GROUP = 64  # of a larger group, only the members that reported last count as mates


class Members(NamedTuple):
    """Rows of one player's agents that are in groups."""

    name: Array  # int64: the row's name in its queue
    group_id: Array
    agent_id: Array
    seen: Array  # the row's tick
    done: Array
    first: Array  # it begins an episode at this very tick
    sees_departed: Array  # see `Intake.departed`

    @staticmethod
    def concatenate(parts: Sequence[Members]) -> Members:
        return Members(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def group_ids(steps: Steps, intake: Intake) -> Array:
    if intake.groups == "scene":
        return steps.group_id
    if intake.groups == "player":
        return np.ones_like(steps.group_id)
    runs: Array = steps.agent_id // intake.groups + 1
    return runs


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
