"""Other policies that play some of a team's episodes, such as a frozen model in an exam."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bridge.specs import BehaviorSpec
from bridge.steps import Actions, Array, Policy, Steps

_GOLDEN = 2654435769  # 2**32 over the golden ratio, whose multiples spread evenly


class Guest(NamedTuple):
    """It plays a `share` of the episodes that begin, each to its end. If it is dismissed before
    that, the team's own policy takes over. The rows that it answers have its policy's `version`."""

    number: int  # above 0; an `Episode` that it began has this as its `guest`
    policy: Policy
    share: float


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
        for name in "continuous", "discrete", "memory":
            if (column := getattr(given, name)) is not None and column.size:
                getattr(actions, name)[rows, : column.shape[1]] = column
        for name, column in given.extras.items():
            blank = np.zeros((count, *column.shape[1:]), column.dtype)
            actions.extras.setdefault(name, blank)[rows] = column
    return actions
