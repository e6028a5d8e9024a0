"""What a consumer of experience asks of the queues, and what the queues may hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from bridge.experience.ranges import UsualRanges
from bridge.specs import BehaviorSpec
from bridge.steps import Actions, Array, Policy, Steps

_GOLDEN = 2654435769  # 2**32 over the golden ratio, whose multiples spread evenly


class Guest(NamedTuple):
    """Another policy, such as a frozen model in an exam, that plays a `share` of a team's episodes,
    each to its end. If it is dismissed before that, the team's own policy takes over. The rows that
    it answers have its policy's `version`."""

    number: int  # above 0; an `Episode` that it began has this as its `guest`
    policy: Policy
    share: float


@dataclass(frozen=True)
class Intake:
    """How a behavior's rows are kept.

    A trajectory is cut into segments of at most `horizon` transitions; None waits for its end.
    With `mates`, each row names its group mates' rows. `groups` says who those are: as the `scene`
    says, everybody in a `player`, or each run of so many consecutive agent ids.

    Once more than `most_waiting` transitions wait in open segments, the agents are a crowd. From
    then on all their segments are cut together, each time that so many more have been played.
    """

    horizon: int | None = None
    mates: bool = False
    groups: Literal["scene", "player"] | int = "scene"
    departed: bool = False  # a decision's mates include those that ended at that very tick
    most_waiting: int | None = None
    keeps_rows: bool = True  # if not, the team only has its outliers clipped, as an opponent does
    clip_outliers: bool = False  # for all of the behavior's teams, from then on
    ranges: UsualRanges | None = None  # to go on from, as they were when a run was saved
    guests: tuple[Guest, ...] = ()


@dataclass(frozen=True)
class QueueLimits:
    """The bounds on agents that never send a done."""

    silence_limit: int = 8000  # exchanges with its player that an agent may always sit out
    max_open_bytes: int = 256_000_000  # live agents, and their rows that can't be drained yet


def draw(guests: Sequence[Guest], episode_ids: Array) -> Array:
    """The number of the guest that plays each episode, or 0. Only the ids decide."""
    lots = episode_ids * _GOLDEN % 2**32 / 2**32
    places = np.cumsum([each.share for each in guests]).searchsorted(lots, "right")
    numbers: Array = np.array([*(each.number for each in guests), 0])[places]
    return numbers


def act_with(guests: Sequence[Guest], own: Policy, steps: Steps, spec: BehaviorSpec) -> Actions:
    """Asks each policy about its own agents. Their rows get zeros for another policy's extras."""
    assert steps.guest is not None
    count, memory = len(steps), steps.memory
    parts = [(each.policy, steps.guest == each.number) for each in guests]
    parts.append((own, ~np.any([plays for _, plays in parts], axis=0)))
    continuous = np.zeros((count, spec.continuous_size), np.float32)
    discrete = np.zeros((count, len(spec.discrete_branches)), np.int32)
    actions = Actions(continuous, discrete, None if memory is None else np.zeros_like(memory))
    for policy, plays in parts:
        if not len(rows := plays.nonzero()[0]):
            continue
        recalled = memory[rows, : policy.memory_size] if memory is not None else None
        given = policy.act(replace(steps[rows], memory=recalled if policy.memory_size else None))
        actions[rows] = given
        for name, column in given.extras.items():
            blank = np.zeros((count, *column.shape[1:]), column.dtype)
            actions.extras.setdefault(name, blank)[rows] = column
    return actions
