"""A game as a PettingZoo `ParallelEnv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bridge import PolicyError
from bridge.adapters.seated_game import Env, SeatedGame
from bridge.errors import importing_extra

with importing_extra("PettingZoo", "This adapter"):
    from pettingzoo import ParallelEnv

    from bridge.adapters import spaces

ByAgent = dict[str, Any]


class PettingZooEnv(ParallelEnv):  # type: ignore[misc]
    """Every agent of a game, or of one behavior. Each plays one episode between resets.

    A step lasts until any agent asks for a decision. Its info's `deciding` says whether it did: if
    not, it keeps its observation, and its next action is ignored.
    `options` are `behavior`, `side_channels` and the fields of `PlayerSettings`.
    """

    def __init__(self, env: Env = None, **options: Any) -> None:
        self._game = SeatedGame(env, only_one=False, **options)
        self.metadata = {"name": "playbridge", "render_modes": []}
        self.render_mode = None
        self._places = {
            f"{key.replace('?team=', '_team')}_{seat}": (key, seat)
            for key, seats in self._game.seats.items()
            for seat in range(seats.count)
        }
        specs = {agent: self._game.seats[key].spec for agent, (key, _) in self._places.items()}
        self.observation_spaces = {name: spaces.observation_space(it) for name, it in specs.items()}
        self.action_spaces = {name: spaces.action_space(it) for name, it in specs.items()}
        self.possible_agents = list(self._places)
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """A seed launches the game anew. `options["parameters"]` sets environment parameters."""
        self._game.reset(seed, options)
        observations, *_, infos = self._collect()
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        game = self._game
        game.require_play()
        if strangers := actions.keys() - self._places.keys():
            raise PolicyError(f"Got actions for {list(strangers)}, which aren't possible_agents.")
        for agent, (key, seat) in self._places.items():
            if game.seats[key].decision[seat] < 0:
                continue
            if agent not in actions:
                raise PolicyError(f"{agent!r} waits for an action. Give one to each of env.agents.")
            row = spaces.to_actions(game.seats[key].spec, actions[agent], 1)
            game.answer(key, slice(seat, seat + 1), row)
        game.step()
        game.play_until(
            lambda: game.is_deciding() or not any(s.playing.any() for s in game.seats.values())
        )
        return self._collect()

    def close(self) -> None:
        self._game.close()

    def _collect(self) -> tuple[ByAgent, ...]:
        """Observations, rewards, terminations, truncations and infos. Updates `agents`."""
        everyone = self._game.seats
        outcomes = {key: each.collect(np.ones(each.count, bool)) for key, each in everyone.items()}
        results: tuple[ByAgent, ...] = {}, {}, {}, {}, {}
        self.agents = []
        for agent, (key, seat) in self._places.items():
            seats = everyone[key]
            reward, group_reward, terminated, truncated = (c[seat].item() for c in outcomes[key])
            if seats.playing[seat]:
                self.agents.append(agent)
            elif not (terminated or truncated):
                continue
            sensors = seats.observations if seats.playing[seat] else seats.final_observations
            info = {"deciding": bool(seats.decision[seat] >= 0), "group_reward": group_reward}
            if seats.spec.mask_size:
                info["action_mask"] = spaces.sampling_mask(seats.spec, seats.action_mask[seat])
            values = spaces.observation(sensors, seat), reward, terminated, truncated, info
            for result, value in zip(results, values, strict=True):
                result[agent] = value
        self._game.in_play = bool(self.agents)
        return results
