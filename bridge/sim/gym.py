"""A Gymnasium environment as a copy with one agent."""

from collections.abc import Hashable, Mapping
from typing import Any

import gymnasium

from bridge.errors import InputError
from bridge.files import safe_name
from bridge.sim.copies import Entry, as_reward
from bridge.sim.spaces import Translator


def make_gym(env_id: str, keywords: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(env_id, **keywords)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(f"Gymnasium can't make {env_id}: {error}") from error


class GymCopy:
    """The behavior is named after `env_id`, less any `module:` in front."""

    grouped = False

    def __init__(self, env: gymnasium.Env[Any, Any], env_id: str) -> None:
        self.env = env
        self.name = safe_name(env_id.rpartition(":")[2].replace("/", "_"))

    def agents(self) -> Mapping[Hashable, Translator]:
        return {self.name: Translator(self.name, self.env.observation_space, self.env.action_space)}

    def reset(self, seed: int | None) -> list[Entry]:
        observation, info = self.env.reset(seed=seed)
        return [Entry(self.name, observation, 0.0, False, False, info)]

    def step(self, actions: Mapping[Hashable, Any]) -> list[Entry]:
        observation, reward, terminated, truncated, info = self.env.step(actions[self.name])
        return [Entry(self.name, observation, as_reward(reward), terminated, truncated, info)]

    def close(self) -> None:
        self.env.close()
