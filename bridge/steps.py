"""One exchange as arrays: what agents report, what we answer, and who answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bridge.errors import PolicyError
from bridge.specs import BehaviorSpec, branch_slices

Array: TypeAlias = NDArray[Any]


def scaled(observation: Array) -> Array:
    """As float32, and bytes in 0..1."""
    if observation.dtype == np.uint8:
        return observation / np.float32(255)
    return observation.astype(np.float32, copy=False)


def as_dtype(image: Array, dtype: str) -> Array:
    """A sensor may come as bytes from one game or file, and as floats from another."""
    if image.dtype == dtype:
        return image
    if dtype == "float32":
        return scaled(image)
    levels: Array = np.rint(np.nan_to_num(image).clip(0, 1) * 255)
    return levels.astype(np.uint8)


@dataclass(slots=True)
class Steps:
    """One row per reporting agent, in wire order. Treat the arrays as read-only.

    Rewards cover the time since the agent's last report, so they belong to its previous action.
    The last five columns belong to the queues, which fill them in for a policy that has a
    `memory_size` or `keeps_state`, a behavior that has `reward_parts`, and a team with guests.
    """

    observations: list[Array]  # per sensor [N, *shape], in the sensor's dtype
    agent_id: Array  # int32 [N]; unique within a player, and kept across episodes
    reward: Array  # float32 [N]
    group_reward: Array  # float32 [N]
    done: Array  # bool [N]
    interrupted: Array  # bool [N]; done by a time limit, so the future still counts
    group_id: Array  # int32 [N]; 0 for none
    action_mask: Array  # bool [N, sum of branches]; True is allowed, the reverse of the wire
    player: Array  # int32 [N]
    step: Array | None = None  # int64 [N]; decisions so far in the episode
    memory: Array | None = None  # float32 [N, policy.memory_size]; zeros as an episode begins
    state: Array | None = None  # object [N]; a dict per agent, empty as an episode begins
    reward_parts: Array | None = None  # float32 [N, parts], unweighted
    guest: Array | None = None  # int64 [N]; the `Guest` that began each episode, or 0

    def __len__(self) -> int:
        return len(self.agent_id)

    def __getitem__(self, rows: Array | slice) -> Steps:
        columns: list[Any] = [getattr(self, name) for name in _COLUMNS]
        picked: list[Any] = [None if column is None else column[rows] for column in columns]
        return Steps([sensor[rows] for sensor in self.observations], *picked)

    @staticmethod
    def concatenate(parts: Sequence[Steps]) -> Steps:
        if len(parts) == 1:
            return parts[0]
        sensors = zip(*(part.observations for part in parts), strict=True)
        columns = ([getattr(part, name) for part in parts] for name in _COLUMNS)
        joined: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
        return Steps([np.concatenate(sensor) for sensor in sensors], *joined)


_COLUMNS = [column.name for column in fields(Steps)][1:]


@dataclass(slots=True)
class Actions:
    """One row per decision. Leave out a kind that the behavior lacks."""

    continuous: Array | None = None  # float32 [N, continuous_size], as the engine gets them
    discrete: Array | None = None  # int32 [N, branches]
    memory: Array | None = None  # float32 [N, memory_size], handed back at the next decision
    extras: dict[str, Array] = field(default_factory=dict)  # [N, ...] columns kept for a learner

    def __getitem__(self, rows: Array | slice) -> Actions:
        columns = self.continuous, self.discrete, self.memory
        continuous, discrete, memory = (None if each is None else each[rows] for each in columns)
        extras = {name: column[rows] for name, column in self.extras.items()}
        return Actions(continuous, discrete, memory, extras)

    def __setitem__(self, rows: Array, given: Actions) -> None:
        """Writes all but the extras. A narrower memory fills the first columns."""
        for name in "continuous", "discrete", "memory":
            if (column := getattr(given, name)) is not None and column.size:
                getattr(self, name)[rows, : column.shape[1]] = column


def checked_actions(values: Array, count: int, width: int, kind: str, behavior: str) -> Array:
    """The `continuous` or `discrete` actions for `count` decisions, if they fit."""
    values = np.asarray(values)
    if values.shape != (count, width) or values.dtype.kind not in "fiub":
        raise PolicyError(
            f"The policy of {behavior!r} gave {kind} actions of shape {values.shape} and type "
            f"{values.dtype}, but {count} decisions need {(count, width)} numbers."
        )
    return values


class Policy(Protocol):
    """Answers N decisions with N actions. It keeps nothing per agent: the queues do that for it."""

    memory_size: int = 0  # the width of `Steps.memory`
    keeps_state: bool = False  # whether it wants `Steps.state` and `Steps.step`
    clips_outliers: bool = False  # optional: it tames wild observations, even infinite ones
    version: int = 0  # rises whenever its weights change

    def act(self, steps: Steps) -> Actions: ...


class ZeroPolicy(Policy):
    """Zeros, and in each branch the first choice that is allowed."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._size, self._branches = spec.continuous_size, branch_slices(spec)

    def act(self, steps: Steps) -> Actions:
        continuous = np.zeros((len(steps), self._size), np.float32)
        return Actions(continuous, best_choices(steps.action_mask, self._branches))


def best_choices(scores: Array, branches: Sequence[slice]) -> Array:
    """int32 [N, branches]: the choice with the highest of the `scores` [N, sum of branches]."""
    choices = np.empty((len(scores), len(branches)), np.int32)
    for index, branch in enumerate(branches):
        choices[:, index] = scores[:, branch].argmax(axis=1)
    return choices
