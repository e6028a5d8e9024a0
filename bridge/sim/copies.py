"""A scene made of copies of an environment, each of which begins again when it is over."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from bridge import AgentList, Array, InputError
from bridge.files import safe_name
from bridge.sim.engine import Engine
from bridge.sim.scene import Answer, agent_list
from bridge.sim.spaces import Translator


class Entry(NamedTuple):
    """An agent ends its episode or, if it is neither terminated nor truncated, awaits an action."""

    agent: Hashable
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]

    @property
    def done(self) -> bool:
        return bool(self.terminated or self.truncated)


class Copy(ABC):
    """One environment. It is over when none of its entries awaits an action."""

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def agents(self) -> Mapping[Hashable, Translator]:
        """Every agent that it can have. Those of one behavior share their translator."""

    def teams(self) -> Mapping[Hashable, int]:
        """Each agent's. Finding them may use up the environment's episode."""
        return dict.fromkeys(self.agents(), 0)

    @abstractmethod
    def reset(self, seed: int | None) -> list[Entry]: ...

    @abstractmethod
    def step(self, actions: Mapping[Hashable, Any]) -> list[Entry]: ...


class GymCopy(Copy):
    """A Gymnasium environment, with one agent that is named after `env_id` less any `module:`."""

    def __init__(self, env_id: str, keywords: Mapping[str, Any]) -> None:
        self.name = safe_name(env_id.rpartition(":")[2].replace("/", "_"))
        try:
            super().__init__(gymnasium.make(env_id, **keywords))
        except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
            raise InputError(f"Gymnasium can't make {env_id}: {error}") from error

    def agents(self) -> Mapping[Hashable, Translator]:
        return {self.name: Translator(self.name, self.env.observation_space, self.env.action_space)}

    def reset(self, seed: int | None) -> list[Entry]:
        observation, info = self.env.reset(seed=seed)
        return [Entry(self.name, observation, 0.0, False, False, info)]

    def step(self, actions: Mapping[Hashable, Any]) -> list[Entry]:
        observation, reward, terminated, truncated, info = self.env.step(actions[self.name])
        return [Entry(self.name, observation, as_reward(reward), terminated, truncated, info)]


class _Row(NamedTuple):
    copy: int
    agent_id: int
    entry: Entry
    observations: list[Array]
    mask: Array


class Copies:
    """Has `count` copies for each area. A copy's agents have consecutive ids, and team mates form
    a group."""

    def __init__(self, make: Callable[[], Copy], count: int = 1) -> None:
        self._make, self._count = make, count
        self._copies = [make()]  # now, so that a mistake shows before a trainer is dialled
        self._agents = self._copies[0].agents()
        self._index = {agent: index for index, agent in enumerate(self._agents)}
        self._teams = self._copies[0].teams()
        self._sizes = Counter(self._teams.values())  # by team
        self._rows: dict[tuple[Translator, int], list[_Row]] = {
            (behavior, self._teams[agent]): [] for agent, behavior in self._agents.items()
        }

    def reset(self, engine: Engine) -> Sequence[AgentList]:
        while len(self._copies) < self._count * engine.num_areas:
            self._copies.append(self._make())
        self._rows = {key: [] for key in self._rows}
        for copy in range(len(self._copies)):
            # Drawn, since seed + copy would give neighboring players the same episodes.
            self._begin(copy, seed=int(engine.rng.integers(2**31)))
        return self._lists()

    def step(self, actions: Sequence[Answer], engine: Engine) -> Sequence[AgentList]:
        chosen: list[dict[Hashable, Any]] = [{} for _ in self._copies]
        for ((behavior, _), rows), answer in zip(self._rows.items(), actions, strict=True):
            waiting = [row for row in rows if not row.entry.done]
            for row, continuous, discrete in zip(waiting, *answer, strict=True):
                chosen[row.copy][row.entry.agent] = behavior.action(continuous, discrete)
            rows.clear()
        for copy, environment in enumerate(self._copies):
            if not self._take(copy, environment.step(chosen[copy])):
                self._begin(copy, seed=None)
        return self._lists()

    def close(self) -> None:
        while self._copies:
            self._copies.pop().env.close()

    def _begin(self, copy: int, seed: int | None) -> None:
        if not self._take(copy, self._copies[copy].reset(seed)):
            raise InputError("The environment has no agent that can act after its reset.")

    def _take(self, copy: int, entries: list[Entry]) -> bool:
        """Keeps `entries` for the next lists, and says whether the copy plays on."""
        for entry in entries:
            behavior = self._agents.get(entry.agent)
            if behavior is None:
                raise InputError(f"The agent {entry.agent!r} is missing from possible_agents.")
            observations = behavior.observation(entry.observation)
            mask = np.ones(behavior.spec.mask_size, bool)
            if not entry.done:
                mask = behavior.mask(entry.observation, entry.info)
            agent_id = copy * len(self._index) + self._index[entry.agent]
            row = _Row(copy, agent_id, entry, observations, mask)
            self._rows[behavior, self._teams[entry.agent]].append(row)
        return not all(entry.done for entry in entries)

    def _lists(self) -> list[AgentList]:
        lists = []
        for (behavior, team), rows in self._rows.items():
            spec, count = behavior.spec, len(self._sizes)
            grouped = self._sizes[team] > 1
            observations = [
                [row.observations[i] for row in rows] or np.empty((0, *sensor.shape), sensor.dtype)
                for i, sensor in enumerate(spec.sensors)
            ]
            entries = agent_list(
                spec,
                observations,
                agent_id=[row.agent_id for row in rows],
                reward=[row.entry.reward for row in rows],
                done=[row.entry.terminated for row in rows],
                interrupted=[row.entry.truncated for row in rows],
                action_mask=[row.mask for row in rows] or True,
                group_id=[row.copy * count + team + 1 for row in rows] if grouped else 0,
                team=team,
            )
            lists.append(entries)
        return lists


def as_reward(value: Any) -> float:
    """Some environments give an array of one value."""
    return float(np.asarray(value).item())
