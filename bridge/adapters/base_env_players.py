"""Any `BaseEnv` as a player, so that it can be trained on."""

from collections.abc import Mapping, Sequence

import mlagents_envs.base_env as base_env
import numpy as np
from mlagents_envs.base_env import ActionTuple, BaseEnv, ObservationType
from mlagents_envs.base_env import DimensionProperty as Axis

from bridge import Array, BehaviorSpec, InputError, ProtocolError, SensorSpec
from bridge.adapters.unity_environment import UnityEnvironment
from bridge.players import SAME_SEED, AgentList, Aggregation, Sampler, Stat
from bridge.sim import Answer, Engine, LocalPlayers, agent_list
from bridge.wire.behaviors import split_key
from bridge.wire.channels import EnvironmentParametersChannel, StatsSideChannel, parameter_frames

ID_STRIDE = 1 << 24  # between the ids of behaviors that each number their own agents


class BaseEnvPlayers(LocalPlayers):
    """Implements `Players`, with `env` as player 0. The environment plays during `poll`.

    A `BaseEnv` has no word for parameters or stats: pass the channels that it was made with.
    With `shared_ids`, an id names one agent among all behaviors, so one that turns up under
    another has switched. That is the default for a `UnityEnvironment` alone.
    """

    def __init__(
        self,
        env: BaseEnv,
        *,
        parameters: EnvironmentParametersChannel | None = None,
        stats: StatsSideChannel | None = None,
        shared_ids: bool | None = None,
    ) -> None:
        shared_ids = isinstance(env, UnityEnvironment) if shared_ids is None else shared_ids
        super().__init__([_BaseEnvScene(env, shared_ids)])
        self._parameters, self._stats = parameters, stats

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        if self._parameters is not None:
            self._parameters.message_queue += [data for _, data in parameter_frames(parameters)]
        elif names := [name for name in parameters if name != SAME_SEED]:
            raise InputError(
                f"The environment parameters {names} can't reach this BaseEnv. Pass its "
                "EnvironmentParametersChannel to BaseEnvPlayers as parameters=."
            )

    def take_stats(self) -> list[Stat]:
        stats = {} if self._stats is None else self._stats.get_and_reset_stats()
        return [
            Stat(key, value, Aggregation(method.value), 0)
            for key, values in stats.items()
            for value, method in values
        ]


class _BaseEnvScene:
    def __init__(self, env: BaseEnv, shared_ids: bool) -> None:
        self._env, self._shared_ids = env, shared_ids
        self._numbers: dict[str, int] = {}  # of the behaviors, in order of appearance
        self._lists: dict[str, AgentList] = {}

    def reset(self, engine: Engine) -> list[AgentList]:
        self._env.reset()
        return self._read()

    def step(self, actions: Sequence[Answer], engine: Engine) -> list[AgentList]:
        for key, answer in zip(self._lists, actions, strict=True):
            if len(answer.continuous):
                self._env.set_actions(key, ActionTuple(*answer))
        self._env.step()
        return self._read()

    def close(self) -> None:
        self._env.close()

    def _read(self) -> list[AgentList]:
        self._lists = {key: it for key in self._env.behavior_specs if (it := self._read_list(key))}
        ids = [
            i for *_, steps in self._lists.values() for i in steps.agent_id[~steps.done].tolist()
        ]
        if len(set(ids)) < len(ids):
            raise ProtocolError(
                f"Two deciding agents of {list(self._lists)} have the same id. Give each its own, "
                "or if every behavior numbers its own agents, pass shared_ids=False."
            )
        return list(self._lists.values())

    def _read_list(self, key: str) -> AgentList | None:
        """Endings come first: an id that is among both has begun its next episode."""
        decisions, terminals = self._env.get_steps(key)
        if not (present := [each for each in (terminals, decisions) if len(each)]):
            return None

        def column(name: str) -> Array:
            return np.concatenate([getattr(each, name) for each in present])

        (name, team), stock_spec = split_key(key), self._env.behavior_specs[key]
        spec, observations = _from_stock_spec(name, stock_spec), []
        for index, sensor in enumerate(stock_spec.observation_specs):
            values = np.concatenate([each.obs[index] for each in present])
            observations.append(np.moveaxis(values, -1, 1) if _channels_last(sensor) else values)
        ended, count = len(terminals), len(terminals) + len(decisions)
        interrupted = np.append(terminals.interrupted, np.zeros(len(decisions))).astype(bool)
        allowed = np.ones((count, spec.mask_size), bool)
        if decisions.action_mask:
            allowed[ended:] = np.logical_not(np.concatenate(decisions.action_mask, axis=1))
        number = 0 if self._shared_ids else self._numbers.setdefault(key, len(self._numbers))
        return agent_list(
            spec,
            observations,
            agent_id=column("agent_id") + np.int64(number * ID_STRIDE),
            reward=column("reward"),
            done=(np.arange(count) < ended) & ~interrupted,
            interrupted=interrupted,
            action_mask=allowed,
            group_id=column("group_id"),
            group_reward=column("group_reward"),
            team=team,
        )


def _from_stock_spec(name: str, spec: base_env.BehaviorSpec) -> BehaviorSpec:
    sensors = []
    for sensor in spec.observation_specs:
        shape = tuple(int(size) for size in sensor.shape)
        shape = (shape[2], *shape[:2]) if _channels_last(sensor) else shape
        goal = sensor.observation_type == ObservationType.GOAL_SIGNAL
        variable = Axis.VARIABLE_SIZE in sensor.dimension_property
        sensors.append(SensorSpec(sensor.name, shape, goal=goal, variable_length=variable))
    branches = tuple(int(size) for size in spec.action_spec.discrete_branches)
    return BehaviorSpec(name, tuple(sensors), int(spec.action_spec.continuous_size), branches)


def _channels_last(sensor: base_env.ObservationSpec) -> bool:
    """Images had their channels last before mlagents-envs 1.0, and have them first since."""
    if len(sensor.shape) != 3:
        return False
    first, *_, last = sensor.dimension_property or [Axis.UNSPECIFIED] * 3
    if first != last:
        return bool(first == Axis.TRANSLATIONAL_EQUIVARIANCE)
    return bool(sensor.shape[2] < sensor.shape[0])
