"""A game as a Gymnasium `Env` (one agent) or `VectorEnv` (all the agents of one behavior)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge import Array, InputError
from bridge.adapters.seated_game import Env, SeatedGame
from bridge.errors import importing_extra

with importing_extra("Gymnasium", "This adapter"):
    import gymnasium

    from bridge.adapters import spaces

Info = dict[str, Any]


class GymEnv(gymnasium.Env[Any, Any]):
    """One agent of a game. Any others stand idle.

    `options` are `behavior`, `side_channels` and the fields of `PlayerSettings`.
    """

    def __init__(self, env: Env = None, **options: Any) -> None:
        self._game = SeatedGame(env, only_one=True, count=1, **options)
        [(self._key, self._seats)] = self._game.seats.items()
        self.observation_space = spaces.observation_space(self._seats.spec)
        self.action_space = spaces.action_space(self._seats.spec)
        self._between_episodes = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """After an ending this takes up the episode that the game has begun by itself.

        A seed launches the game anew. `options["parameters"]` sets environment parameters.
        """
        super().reset(seed=seed)
        if self._between_episodes and seed is None and not options:
            self._game.play_until(self._game.is_deciding)
        else:
            self._game.reset(seed, options)
        self._game.in_play, self._between_episodes = True, False
        return spaces.observation(self._seats.observations, 0), self._mask()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        game, seats = self._game, self._seats
        game.require_play()
        game.answer(self._key, slice(None), spaces.to_actions(seats.spec, action, 1))
        game.step()
        game.play_until(lambda: bool(seats.deciding[0] or seats.ended[0]))
        self._between_episodes = ended = bool(seats.ended[0])
        game.in_play = not ended
        reward, group_reward, terminated, truncated = (
            column.item() for column in seats.collect(np.ones(1, bool))
        )
        seen = spaces.observation(seats.final_observations if ended else seats.observations, 0)
        return seen, reward, terminated, truncated, {"group_reward": group_reward, **self._mask()}

    def close(self) -> None:
        self._game.close()

    def _mask(self) -> Info:
        spec, allowed = self._seats.spec, self._seats.action_mask[0]
        return {"action_mask": spaces.sampling_mask(spec, allowed)} if spec.mask_size else {}


class GymVectorEnv(gymnasium.vector.VectorEnv[Any, Any, Array]):
    """The agents of one behavior in one game, as sub-environments that reset in the same step.

    A step lasts until any of them asks for a decision. `info["deciding"]` says which did: the
    others keep their observation, earn nothing yet, and their next action is ignored.
    """

    def __init__(self, env: Env = None, *, num_envs: int | None = None, **options: Any) -> None:
        if num_envs is not None and num_envs < 1:
            raise InputError(f"num_envs is {num_envs}. Give 1 or more, or None to count them.")
        self._game = SeatedGame(env, only_one=True, count=num_envs, **options)
        [(self._key, self._seats)] = self._game.seats.items()
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        self.num_envs = self._seats.count
        self.single_observation_space = spaces.observation_space(self._seats.spec)
        self.single_action_space = spaces.action_space(self._seats.spec)
        batch_space = gymnasium.vector.utils.batch_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """A seed launches the game anew. `options["parameters"]` sets environment parameters."""
        if isinstance(seed, Sequence) or "reset_mask" in (options or {}):
            raise InputError("These agents share one game: give one seed, and reset them together.")
        super().reset(seed=seed)
        self._game.reset(seed, options)
        return spaces.observation(self._seats.observations), self._info()

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, Info]:
        game, seats = self._game, self._seats
        game.require_play()
        game.answer(self._key, slice(None), spaces.to_actions(seats.spec, actions, self.num_envs))
        game.step()
        game.play_until(game.is_deciding)
        # An ending comes with the next episode's first observation, so it waits for that.
        reward, group_reward, terminated, truncated = seats.collect(seats.deciding)
        info = self._info(group_reward=group_reward)
        if (ended := terminated | truncated).any():
            final = np.full(self.num_envs, None, object)
            for seat in np.flatnonzero(ended).tolist():
                final[seat] = spaces.observation(seats.final_observations, seat)
            info |= {"final_obs": final, "_final_obs": ended}
            info |= {"final_info": {}, "_final_info": ended.copy()}
        return spaces.observation(seats.observations), reward, terminated, truncated, info

    def close_extras(self, **kwargs: Any) -> None:
        self._game.close()

    def _info(self, **columns: Array) -> Info:
        columns["deciding"] = self._seats.deciding
        if self._seats.spec.mask_size:
            columns["action_mask"] = self._seats.action_mask.astype(np.int8)
        return columns | {f"_{name}": np.ones(self.num_envs, bool) for name in columns}
