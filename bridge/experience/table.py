"""`Experience`: many pieces of trajectories in one flat table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bridge.specs import BehaviorSpec
from bridge.steps import Array


class Ending(IntEnum):
    """Why a trajectory ended. After any but a terminal, the future still counts."""

    OPEN = 0  # it goes on
    TERMINAL = 1  # the game ended the episode
    INTERRUPTED = 2  # a time limit did
    ZERO_STEP = 3  # a done with no decision before it: counted, but never a row
    SWITCHED = 4  # the agent turned up under another behavior
    ABANDONED = 5  # a reset, Stop, a crash, or a long silence


class Mates(NamedTuple):
    """Each row's group mates under one behavior, as they were at that row's tick."""

    rows: Experience  # lone rows, each once
    at: Array  # int64 [N, G], into `rows`; -1 pads


@dataclass(slots=True)
class Experience:
    """A row is what the engine said and what we answered; `next[i]` is the agent's next row, or -1.

    Row `i` is a transition when `next[i] >= 0`, and its reward and ending are read there.
    Rows come in *segments*: runs of one agent's consecutive rows, so `next[i]` is `i + 1` or -1.
    A segment's last row only serves to bootstrap from. If its ending is `OPEN`, the trajectory was
    cut there, and the same row, with the same `serial`, heads the agent's next segment.
    A segment can be a lone row that only tells of an ending.
    """

    spec: BehaviorSpec
    observations: list[Array]  # per sensor [N, *shape]
    next: Array  # int64
    action_mask: Array  # bool [N, sum of branches]; True is allowed
    continuous: Array  # float32 [N, continuous_size], as sent; zeros in a done row
    discrete: Array  # int32 [N, branches]; zeros in a done row
    memory: Array  # float32 [N, M]: the policy's memory before it saw this row
    reward: Array  # float32: came with this row, for the previous action
    group_reward: Array  # float32
    ending: Array  # int8: an `Ending`, `OPEN` but in a trajectory's last row
    step: Array  # int32: decisions before this row in its episode
    serial: Array  # int64: names the row within its behavior; see `TrajectoryQueues`
    episode: Array  # int64: the serial of the trajectory's first row
    tick: Array  # int64: the player's count of messages
    player: Array  # int32
    agent_id: Array  # int32
    team: Array  # int32
    group_id: Array  # int32; 0 for none
    version: Array  # int64: of the policy that answered
    # From `Actions.extras`, and as `reward/PART` what each part of `reward` paid, unweighted.
    extras: dict[str, Array] = field(default_factory=dict)
    mates: dict[str, Mates] = field(default_factory=dict)  # by behavior, if they were asked for

    @staticmethod
    def layout(spec: BehaviorSpec) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """The dtype and row shape of each column but `next` and a policy's extras."""
        return {
            **{f"obs_{i}": (sensor.dtype, sensor.shape) for i, sensor in enumerate(spec.sensors)},
            "action_mask": (np.bool_, (spec.mask_size,)),
            "continuous": (np.float32, (spec.continuous_size,)),
            "discrete": (np.int32, (len(spec.discrete_branches),)),
            "memory": (np.float32, (0,)),
            **{name: (dtype, ()) for name, dtype in _SCALARS.items()},
            **{part.key: (np.float32, ()) for part in spec.reward_parts},
        }

    @classmethod
    def from_columns(
        cls, spec: BehaviorSpec, columns: Mapping[str, Array], next: Array
    ) -> Experience:
        """The reverse of `columns()`. Missing columns are zeros, and a missing mask allows all."""
        rest = dict(columns)
        observations = [rest.pop(f"obs_{i}") for i in range(len(spec.sensors))]
        if missing := set(_FIXED).difference(rest):
            layout = cls.layout(spec)
            for name in missing:
                dtype, shape = layout[name]
                rest[name] = np.full((len(next), *shape), name == "action_mask", dtype)
        fixed: dict[str, Any] = {name: rest.pop(name) for name in _FIXED}
        return cls(spec, observations, next, **fixed, extras=rest)

    def columns(self) -> dict[str, Array]:
        """Every column but `next`, by name: `obs_0`, `obs_1`, ..., the fields, then the extras."""
        sensors = {f"obs_{i}": column for i, column in enumerate(self.observations)}
        return {**sensors, **{name: getattr(self, name) for name in _FIXED}, **self.extras}

    def __len__(self) -> int:
        return len(self.next)

    @property
    def nbytes(self) -> int:
        mates = sum(each.rows.nbytes + each.at.nbytes for each in self.mates.values())
        return self.next.nbytes + mates + sum(column.nbytes for column in self.columns().values())

    @property
    def transitions(self) -> Array:
        """The rows whose outcome is known."""
        return np.flatnonzero(self.next >= 0)

    @property
    def done(self) -> Array:
        """Whether each row is a final observation, which asked for no action."""
        done: Array = (self.ending == Ending.TERMINAL) | (self.ending == Ending.INTERRUPTED)
        return done

    def segment_bounds(self) -> Array:
        """Segment `k` is rows `bounds[k]` up to `bounds[k + 1]`."""
        return np.concatenate([[0], np.flatnonzero(self.next < 0) + 1])

    def take(self, rows: Array) -> Experience:
        """A copy of these rows. Links hold between those that stay neighbours."""
        linked = np.append(self.next[rows[:-1]] == rows[1:], False)[: len(rows)]
        columns = {name: column[rows] for name, column in self.columns().items()}
        taken = self.from_columns(self.spec, columns, chain(linked))
        taken.mates = {name: Mates(each.rows, each.at[rows]) for name, each in self.mates.items()}
        return taken

    def __iter__(self) -> Iterator[Experience]:
        """Segment by segment."""
        return (self.take(np.arange(*bounds)) for bounds in pairwise(self.segment_bounds()))

    @classmethod
    def concatenate(cls, parts: Sequence[Experience]) -> Experience:
        if len(parts) == 1:
            return parts[0]
        tables = [part.columns() for part in parts]
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        linked = np.concatenate([part.next >= 0 for part in parts])
        joined = cls.from_columns(parts[0].spec, columns, chain(linked))
        for name in dict.fromkeys(name for part in parts for name in part.mates):
            joined.mates[name] = _join_mates(parts, name)
        return joined


_SCALARS = {
    **dict.fromkeys(["reward", "group_reward"], np.float32),
    "ending": np.int8,
    **dict.fromkeys(["step", "player", "agent_id", "team", "group_id"], np.int32),
    **dict.fromkeys(["serial", "episode", "tick", "version"], np.int64),
}
_FIXED = ("action_mask", "continuous", "discrete", "memory", *_SCALARS)


def chain(linked: Array) -> Array:
    """The `next` column of a table in which each `linked` row leads to the one below it."""
    return np.where(linked, np.arange(1, len(linked) + 1), -1)


def _join_mates(parts: Sequence[Experience], behavior: str) -> Mates:
    present = [part.mates[behavior] for part in parts if behavior in part.mates]
    at = np.full((sum(map(len, parts)), max(mates.at.shape[1] for mates in present)), -1)
    row = offset = 0
    for part in parts:
        if mates := part.mates.get(behavior):
            shifted = np.where(mates.at >= 0, mates.at + offset, -1)
            at[row : row + len(part), : shifted.shape[1]] = shifted
            offset += len(mates.rows)
        row += len(part)
    return Mates(Experience.concatenate([mates.rows for mates in present]), at)
