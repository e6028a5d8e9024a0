"""What a simulator implements, how it describes its agents, and how it is stepped."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bridge import Actions, AgentList, Array, BehaviorSpec, InputError, Steps
from bridge.sim.engine import Engine
from bridge.steps import checked_actions


class Answer(NamedTuple):
    """The actions for one list. A kind that the behavior lacks has no columns."""

    continuous: Array  # float32 [N, continuous_size]; trained policies stay within -1 to 1
    discrete: Array  # int32 [N, branches]


class Scene(Protocol):
    """A simulation. Both methods return at most one list per behavior and team.

    If it has a `close()`, that is called when the trainer is gone.
    """

    def reset(self, engine: Engine) -> Sequence[AgentList]:
        """Starts every agent afresh. Comes first, and again whenever the trainer asks."""

    def step(self, actions: Sequence[Answer], engine: Engine) -> Sequence[AgentList]:
        """Plays on. `actions[i]` answers the last list `i`: a row per entry that wasn't done."""


def agent_list(
    spec: BehaviorSpec,
    observations: Sequence[ArrayLike],
    *,
    agent_id: ArrayLike | None = None,
    reward: ArrayLike = 0.0,
    done: ArrayLike = False,
    interrupted: ArrayLike = False,
    action_mask: ArrayLike = True,
    group_id: ArrayLike = 0,
    group_reward: ArrayLike = 0.0,
    team: int = 0,
) -> AgentList:
    """N entries, from an `[N, *shape]` array per sensor. Everything is copied.

    The other columns take one value for all, or one each. Ids count from 0 unless given, and must
    differ between behaviors too. `done` is a true ending, `interrupted` a time limit; where both
    hold, `done` wins. In `action_mask`, True is allowed.
    """
    sensors = _sensor_arrays(spec, observations)
    count = len(sensors[0])

    def column(name: str, values: ArrayLike, dtype: DTypeLike, *width: int) -> Array:
        filled = np.empty((count, *width), dtype)
        try:
            filled[...] = values
        except (TypeError, ValueError) as error:
            wanted = list(filled.shape)
            raise InputError(f"{spec.name}: {name} must fit the shape {wanted}: {error}") from None
        return filled

    terminal = column("done", done, bool)
    cut_short = column("interrupted", interrupted, bool) & ~terminal
    steps = Steps(
        observations=sensors,
        agent_id=column("agent_id", np.arange(count) if agent_id is None else agent_id, np.int32),
        reward=column("reward", reward, np.float32),
        group_reward=column("group_reward", group_reward, np.float32),
        done=terminal | cut_short,
        interrupted=cut_short,
        group_id=column("group_id", group_id, np.int32),
        action_mask=column("action_mask", action_mask, bool, spec.mask_size),
        player=np.zeros(count, np.int32),
    )
    steps.action_mask[steps.done] = True  # as a trainer reads it off the wire
    return AgentList(spec, team, steps)


def with_restarts(
    entries: AgentList, observations: Sequence[ArrayLike], action_mask: ArrayLike = True
) -> AgentList:
    """Lets the agents that are done in `entries` begin their next episode at once.

    `observations` and `action_mask` show all N agents after the restart. The result holds the
    endings, then a decision for each of the N in order, so actions keep lining up with agents.
    """
    spec, team, steps = entries
    decisions = agent_list(
        spec,
        observations,
        agent_id=steps.agent_id,
        reward=np.where(steps.done, 0, steps.reward),
        action_mask=action_mask,
        group_id=steps.group_id,
        group_reward=np.where(steps.done, 0, steps.group_reward),
        team=team,
    )
    if not steps.done.any():
        return decisions
    return decisions._replace(steps=Steps.concatenate([steps[steps.done], decisions.steps]))


class SceneRunner:
    """A scene in play. Its empty lists are kept from the trainer, and answered with no rows."""

    def __init__(self, scene: Scene, engine: Engine) -> None:
        self.scene = scene
        self.engine = engine
        self._lists: Sequence[AgentList] = ()

    def reset(self) -> list[AgentList]:
        self.engine.before_reset()
        return self._show(self.scene.reset(self.engine))

    def step(self, actions: Sequence[Actions | None]) -> list[AgentList]:
        """`actions` answers the lists that were last returned."""
        answers = iter(actions)
        filled = [_fill(each, next(answers) if len(each.steps) else None) for each in self._lists]
        return self._show(self.scene.step(filled, self.engine))

    def _show(self, lists: Sequence[AgentList]) -> list[AgentList]:
        if lists is None or not all(isinstance(each, AgentList) for each in lists):
            raise InputError("A scene's reset and step must return a list of `agent_list(...)`s.")
        self._lists = lists
        shown = [each for each in lists if len(each.steps)]
        if len({(each.spec.name, each.team) for each in shown}) < len(shown):
            raise InputError(
                "A scene returned two lists for one behavior and team. Put their agents in one."
            )
        if player := self.engine.player:
            for index, (spec, team, steps) in enumerate(shown):
                numbered = replace(steps, player=np.full(len(steps), player, np.int32))
                shown[index] = AgentList(spec, team, numbered)
        return shown


def close_scene(scene: Scene) -> None:
    if close := getattr(scene, "close", None):
        close()


def _fill(entries: AgentList, actions: Actions | None) -> Answer:
    """The scene's own copy of both kinds of action. As in Unity, a missing kind is zeros."""
    spec, _, steps = entries
    count = len(steps) - int(np.count_nonzero(steps.done))
    actions = actions or Actions()

    def filled(kind: str, given: Array | None, width: int, dtype: DTypeLike) -> Array:
        if given is None:
            return np.zeros((count, width), dtype)
        return checked_actions(given, count, width, kind, spec.name).astype(dtype)

    return Answer(
        filled("continuous", actions.continuous, spec.continuous_size, np.float32),
        filled("discrete", actions.discrete, len(spec.discrete_branches), np.int32),
    )


def _sensor_arrays(spec: BehaviorSpec, observations: Sequence[ArrayLike]) -> list[Array]:
    if not spec.sensors or len(observations) != len(spec.sensors):
        raise InputError(
            f"{spec.name} has {len(spec.sensors)} sensors, and got {len(observations)} observation "
            "arrays. It needs at least one sensor, and a list with an array for each."
        )
    arrays = [np.asarray(each) for each in observations]
    for sensor, array in zip(spec.sensors, arrays, strict=True):
        if array.shape != (*arrays[0].shape[:1], *sensor.shape):
            raise InputError(
                f"{spec.name}: the sensor {sensor} got an array of shape {list(array.shape)}. "
                "Each sensor needs a row per agent, and images have their channels first."
            )
        if sensor.dtype == "uint8" and not (sensor.is_image and _holds_bytes(array)):
            raise InputError(
                f"{spec.name}: the sensor {sensor} got {array.dtype} values. uint8 is for images "
                "of whole numbers from 0 to 255; declare anything else as float32."
            )
    pairs = zip(spec.sensors, arrays, strict=True)
    return [array.astype(sensor.dtype, order="C") for sensor, array in pairs]


def _holds_bytes(array: Array) -> bool:
    if array.dtype == np.uint8:
        return True
    return array.dtype.kind in "iu" and bool(((array >= 0) & (array <= 255)).all())
