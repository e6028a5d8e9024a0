"""A PettingZoo environment, parallel or turn-based, as a copy whose agents form teams."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from bridge.catalog import is_module
from bridge.errors import InputError
from bridge.files import safe_name
from bridge.sim.copies import Copy, Entry, as_reward
from bridge.sim.spaces import Translator
from bridge.specs import branch_slices
from bridge.steps import Array, best_choices

TRIAL_DECISIONS = 2000  # of random play, to see whose rewards are opposed
OPPOSED = -0.15  # a correlation; among six who share a pot it is -0.2


def make_zoo(name: str, keywords: Mapping[str, Any]) -> Any:
    """The environment of a module or of a registered ID, in its parallel form if it has one."""
    try:
        return (_from_module if is_module(name) else _from_registry)(name, keywords)
    except (AssertionError, ImportError, TypeError, ValueError) as error:
        raise InputError(f"Can't make the environment {name}: {error}") from error


def _from_module(name: str, keywords: Mapping[str, Any]) -> Any:
    module = import_module(name)
    make = getattr(module, "parallel_env", None) or getattr(module, "env", None)
    if not callable(make):
        raise InputError(
            f"The module {name} has neither `parallel_env` nor `env`. "
            "Name that of one environment, such as mpe2.simple_spread_v4."
        )
    return make(**keywords)


def _from_registry(name: str, keywords: Mapping[str, Any]) -> Any:
    """As in Gymnasium, `module:id` first imports the module that registers the ID."""
    if find_spec("pettingzoo.env_registry") is None:
        raise InputError(f"This PettingZoo has no IDs such as {name}. Upgrade, or name a module.")
    from pettingzoo import make
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    module, _, env_id = name.rpartition(":")
    if module:
        import_module(module)
    with suppress(PettingZooRegistryError):
        return make("parallel", env_id, **keywords)
    try:
        return make("aec", env_id, **keywords)
    except PettingZooRegistryError as error:
        raise InputError(f"PettingZoo can't make {env_id}: {error}") from error


def zoo_copy(env: Any) -> Copy:
    return TurnCopy(env) if hasattr(env, "agent_iter") else ParallelCopy(env)


class _ZooCopy(Copy):
    def agents(self) -> Mapping[Hashable, Translator]:
        """`agent_0` and `agent_1` share the behavior `agent`, unless their spaces differ."""
        if not getattr(self.env, "possible_agents", None):
            raise InputError("The environment must list all its agents in possible_agents.")
        spaces = {
            agent: (self.env.observation_space(agent), self.env.action_space(agent))
            for agent in self.env.possible_agents
        }
        kinds = defaultdict(list)
        for agent in spaces:
            kinds[safe_name(re.sub(r"[_ -]?\d+$", "", str(agent)) or "agent")].append(agent)
        translators: dict[Hashable, Translator] = {}
        for name, agents in kinds.items():
            if all(spaces[agent] == spaces[agents[0]] for agent in agents):
                translators |= dict.fromkeys(agents, Translator(name, *spaces[agents[0]]))
            else:
                translators |= {a: Translator(safe_name(str(a)), *spaces[a]) for a in agents}
        return {agent: translators[agent] for agent in spaces}

    def teams(self) -> Mapping[Hashable, int]:
        """PettingZoo doesn't name them. An agent joins the first team whose gain isn't its loss."""
        agents = list(self.agents())
        if len(agents) == 1:
            return super().teams()
        rewards = self._random_rewards()
        if not rewards.any() and isinstance(self, TurnCopy):  # such as chess, with its rare wins
            return {agent: team for team, agent in enumerate(agents)}
        covariance, spread = np.cov(rewards.T, bias=True), rewards.std(axis=0)
        is_opposed = covariance < OPPOSED * np.outer(spread, spread) - 1e-12
        captains: list[int] = []
        for index in range(len(agents)):
            if is_opposed[index, captains].all():
                captains.append(index)
        return dict(zip(agents, is_opposed[:, captains].argmin(axis=1).tolist(), strict=True))

    def _random_rewards(self) -> Array:
        """[steps, agents]. The seed is fixed, so that all players find the same teams."""
        agents, rng = self.agents(), np.random.default_rng(0)
        rewards, decisions, entries = [], 0, self.reset(0)
        while decisions < TRIAL_DECISIONS:
            actions = {}
            for entry in entries:
                if not entry.done and (each := agents.get(entry.agent)):
                    mask = each.mask(entry.observation, entry.info)
                    scores = mask + rng.random((1, len(mask)))
                    choices = best_choices(scores, branch_slices(each.spec))
                    continuous = rng.uniform(-1, 1, each.spec.continuous_size)
                    actions[entry.agent] = each.action(continuous, choices[0])
            entries = self.step(actions) if actions else self.reset(None)
            paid = {entry.agent: entry.reward for entry in entries}
            rewards.append([paid.get(agent, 0.0) for agent in agents])
            decisions += max(len(actions), 1)
        return np.nan_to_num(rewards)


class ParallelCopy(_ZooCopy):
    def reset(self, seed: int | None) -> list[Entry]:
        self._last, infos = self.env.reset(seed=seed)
        return [
            Entry(agent, self._last[agent], 0.0, False, False, infos.get(agent, {}))
            for agent in self.env.agents
        ]

    def step(self, actions: Mapping[Hashable, Any]) -> list[Entry]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._last = {**self._last, **observations}  # for an agent that ends without one
        alive = dict.fromkeys(self.env.agents)
        return [
            Entry(
                agent,
                self._last[agent],
                as_reward(rewards.get(agent, 0.0)),
                terminated.get(agent, False) or not (agent in alive or truncated.get(agent)),
                truncated.get(agent, False),
                infos.get(agent, {}),
            )
            for agent in {**actions, **alive}
        ]


class TurnCopy(_ZooCopy):
    """One agent decides at a time. Its next entry carries all that it earned meanwhile."""

    def reset(self, seed: int | None) -> list[Entry]:
        self.env.reset(seed=seed)
        return self._until_a_decision()

    def step(self, actions: Mapping[Hashable, Any]) -> list[Entry]:
        self.env.step(actions[self.env.agent_selection])
        return self._until_a_decision()

    def _until_a_decision(self) -> list[Entry]:
        entries: list[Entry] = []
        while self.env.agents:
            agent = self.env.agent_selection
            observation, reward, terminated, truncated, info = self.env.last()
            entry = Entry(agent, observation, as_reward(reward), terminated, truncated, info)
            if not entry.done:
                return [*entries, entry]
            entries.append(deepcopy(entry))  # the environment may reuse its arrays
            self.env.step(None)
        return entries
