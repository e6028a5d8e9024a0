"""A stand-in for `mlagents_envs.environment.UnityEnvironment`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mlagents_envs.base_env as base_env
import numpy as np
from mlagents_envs.base_env import ActionTuple as ActionTuple
from mlagents_envs.base_env import BaseEnv, DecisionSteps, ObservationType, TerminalSteps
from mlagents_envs.base_env import DimensionProperty as Axis

from bridge import Array, BehaviorSpec, PlayerSettings, SensorSpec, SideChannel
from bridge.adapters import exceptions
from bridge.adapters.exceptions import UnityActionException, UnityEnvironmentException
from bridge.adapters.game import Game
from bridge.files import Closing
from bridge.steps import Actions, Steps, scaled
from bridge.wire import API_VERSION


class UnityEnvironment(Closing, BaseEnv):  # type: ignore[misc]
    """Stock's constructor and steps. `file_name` is anything that `--env` takes.

    The constructor launches the game, and the first `reset` waits for it. Without a `base_port` a
    build gets a free port, so environments need no distinct `worker_id`s.
    """

    API_VERSION = API_VERSION
    DEFAULT_EDITOR_PORT = 5004
    BASE_ENVIRONMENT_PORT = 5005

    def __init__(
        self,
        file_name: str | os.PathLike[str] | None = None,
        worker_id: int = 0,
        base_port: int | None = None,
        seed: int = 0,
        no_graphics: bool = False,
        no_graphics_monitor: bool = False,
        timeout_wait: float = 60,
        additional_args: Sequence[str] | None = None,
        side_channels: Sequence[SideChannel] | None = None,
        log_folder: str | os.PathLike[str] | None = None,
        num_areas: int = 1,
    ) -> None:
        if file_name is None and worker_id != 0:
            raise UnityEnvironmentException("The editor is worker 0. For others, give a file_name.")
        settings = PlayerSettings(
            env=None if file_name is None else os.fspath(file_name),
            env_args=tuple(additional_args or ()),
            num_areas=num_areas,
            base_port=base_port,
            editor_port=base_port or self.DEFAULT_EDITOR_PORT,
            seed=seed - worker_id,  # the pool adds the player's number, and stock doesn't
            first_player=worker_id,
            no_graphics=no_graphics,
            no_graphics_monitor=no_graphics_monitor,
            timeout_wait=timeout_wait,
            log_folder=None if log_folder is None else Path(log_folder),
        )
        with exceptions.stock_exceptions():
            self._game = Game(settings, side_channels or ())
        self._specs: dict[str, base_env.BehaviorSpec] = {}
        self._steps: dict[str, tuple[DecisionSteps, TerminalSteps]] = {}
        self._actions: dict[str, Actions] = {}  # zeros, until they are set

    @property
    def behavior_specs(self) -> Mapping[str, base_env.BehaviorSpec]:
        specs: Mapping[str, base_env.BehaviorSpec] = base_env.BehaviorMapping(self._specs)
        return specs

    def reset(self) -> None:
        self._exchange(self._game.reset)

    def step(self) -> None:
        """Agents that were given no action get zeros. The first step is a reset."""
        self._exchange(lambda: self._game.step(self._actions))

    def get_steps(self, behavior_name: str) -> tuple[DecisionSteps, TerminalSteps]:
        if behavior_name not in self._specs:
            raise UnityActionException(
                f"There is no behavior {behavior_name!r}. Those seen so far: {list(self._specs)}."
            )
        if behavior_name in self._steps:
            return self._steps[behavior_name]
        spec = self._specs[behavior_name]
        return DecisionSteps.empty(spec), TerminalSteps.empty(spec)

    def set_actions(self, behavior_name: str, action: ActionTuple) -> None:
        self._set(behavior_name, np.arange(len(self.get_steps(behavior_name)[0])), action)

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: ActionTuple) -> None:
        """`action` has one row."""
        row = self.get_steps(behavior_name)[0].agent_id_to_index.get(agent_id)
        if row is None:
            raise IndexError(f"Agent {agent_id} of {behavior_name!r} isn't asking for a decision.")
        self._set(behavior_name, np.array([row]), action)

    def close(self) -> None:
        self._game.close()

    def _exchange(self, play: Callable[[], None]) -> None:
        try:
            with exceptions.stock_exceptions():
                play()
        finally:
            self._steps, self._actions = {}, {}
            for name, (spec, _, steps) in self._game.lists.items():
                if name not in self._specs:
                    self._specs[name] = _stock_spec(spec)
                decisions, _ = self._steps[name] = _stock_steps(spec, steps)
                zeros = self._specs[name].action_spec.empty_action(len(decisions))
                self._actions[name] = Actions(zeros.continuous, zeros.discrete)

    def _set(self, name: str, rows: Array, action: ActionTuple) -> None:
        spec = self._specs[name].action_spec
        wanted = (len(rows), spec.continuous_size), (len(rows), spec.discrete_size)
        given = np.shape(action.continuous), np.shape(action.discrete)
        if given != wanted:
            raise UnityActionException(
                f"{name!r} needs a row for each deciding agent: continuous and discrete actions "
                f"of shapes {wanted}, not {given}."
            )
        if len(rows):
            self._actions[name][rows] = Actions(action.continuous, action.discrete)


def _stock_spec(spec: BehaviorSpec) -> base_env.BehaviorSpec:
    actions = base_env.ActionSpec(spec.continuous_size, spec.discrete_branches)
    return base_env.BehaviorSpec([*map(_stock_sensor, spec.sensors)], actions)


def _stock_sensor(sensor: SensorSpec) -> base_env.ObservationSpec:
    first = Axis.VARIABLE_SIZE if sensor.variable_length and not sensor.is_image else Axis.NONE
    other = Axis.TRANSLATIONAL_EQUIVARIANCE if sensor.is_image else Axis.NONE
    axes = first, *[other] * (len(sensor.shape) - 1)
    kind = ObservationType.GOAL_SIGNAL if sensor.goal else ObservationType.DEFAULT
    return base_env.ObservationSpec(sensor.shape, axes, kind, sensor.name)


def _stock_steps(spec: BehaviorSpec, steps: Steps) -> tuple[DecisionSteps, TerminalSteps]:
    """Copies, with images as floats from 0 to 1, and masks in which True is forbidden."""
    asking, ended = steps[~steps.done], steps[steps.done]
    masks = None
    if spec.discrete_branches and len(asking):
        masks = np.split(~asking.action_mask, np.cumsum(spec.discrete_branches)[:-1], axis=1)
    decisions = DecisionSteps(action_mask=masks, **_stock_columns(asking))
    return decisions, TerminalSteps(interrupted=ended.interrupted, **_stock_columns(ended))


def _stock_columns(steps: Steps) -> dict[str, Any]:
    same = {it: getattr(steps, it) for it in ("reward", "agent_id", "group_id", "group_reward")}
    return {"obs": [*map(scaled, steps.observations)], **same}
