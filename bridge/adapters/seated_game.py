"""What the Gymnasium and PettingZoo adapters share: a game whose agents sit in seats."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bridge.adapters.game import Game
from bridge.adapters.seats import Seats
from bridge.errors import InputError, PlayerError
from bridge.findings import Findings
from bridge.link.settings import PlayerSettings
from bridge.players import AgentList
from bridge.specs import branch_slices
from bridge.steps import Actions
from bridge.wire.channels import EngineSettings
from bridge.wire.side_channels import SideChannel

CENSUS_MESSAGES = 200  # the most that are spent on counting a scene's agents


class SeatedGame:
    """Launches a game, and counts its agents. `seats` are keyed as behaviors are on the wire.

    `only_one` insists on a single behavior and team, and `count` overrides the census.
    """

    def __init__(
        self,
        env: str | os.PathLike[str] | None,
        behavior: str | None,
        side_channels: Sequence[SideChannel],
        settings: Mapping[str, Any],
        *,
        only_one: bool,
        refill: bool,
        count: int | None = None,
    ) -> None:
        settings = {"engine": EngineSettings(), **settings}
        path = None if env is None else os.fspath(env)
        self._game = Game(PlayerSettings(path, **settings), side_channels)
        self.findings = Findings()
        try:
            census = self._take_census(behavior)
            if only_one and len(census) > 1:
                raise InputError(f"This adapter plays one of {list(census)}. Pass it as behavior=.")
        except BaseException:
            self.close()
            raise
        self.seats = {
            key: Seats(self._game.specs[key], count or seen, refill=refill)
            for key, seen in census.items()
        }
        self.in_play = False

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> None:
        """Starts every episode afresh, and plays on to the first decision of a seat."""
        self._game.set_parameters((options or {}).get("parameters", {}))
        self._game.reset(seed)
        for seats in self.seats.values():
            seats.clear()
        self._seat_agents()
        self.in_play = True
        self.play_until(self.is_deciding)

    def is_deciding(self) -> bool:
        return any(seats.deciding.any() for seats in self.seats.values())

    def require_play(self) -> None:
        if not self.in_play:
            raise InputError("No episode is running. Call reset() before step().")

    def step(self, actions: Mapping[str, Actions]) -> None:
        """Answers one message. `actions` has a row per seat; agents without one stand idle."""
        replies = {key: idle_actions(each) for key, each in self._game.lists.items()}
        for key, given in actions.items():
            seats = self.seats[key]
            if (deciding := seats.deciding).any():
                rows, reply = seats.decision[deciding], replies[key]
                for ours, theirs in (
                    (reply.continuous, given.continuous),
                    (reply.discrete, given.discrete),
                ):
                    assert ours is not None and theirs is not None
                    ours[rows] = theirs[deciding]
        self.in_play = False  # until the next reset, should this fail or be interrupted
        self._game.step(replies)
        self._seat_agents()
        self.in_play = True

    def play_until(self, condition: Callable[[], bool]) -> None:
        """Passes over the messages that ask nothing of a seat."""
        started = time.monotonic()
        while not condition():
            if self._has_run_out(started):
                raise PlayerError(
                    f"The game plays on, but our agents of {list(self.seats)} have stopped asking "
                    "for decisions. If they only pause, raise timeout_wait."
                )
            self.step({})

    def close(self) -> None:
        self.in_play = False
        self._game.close()

    def _has_run_out(self, started: float) -> bool:
        patience = self._game.settings.patience
        return patience is not None and time.monotonic() - started > patience

    def _seat_agents(self) -> None:
        lists = self._game.lists
        for key, seats in self.seats.items():
            seats.decision[:] = -1
            if key in lists:
                seats.take(lists[key].steps)
        for key, (_, _, steps) in lists.items():
            for other in self.seats.keys() - {key}:
                self.seats[other].release(steps.agent_id[~steps.done])
            if key not in self.seats or self.seats[key].turned_away:
                what = f"Agents of {key!r} that this adapter has no place for stand idle."
                self.findings.warn("idle-agents", what, about=key)

    def _take_census(self, behavior: str | None) -> dict[str, int]:
        """The most agents that each wanted behavior has at once.

        Agents may take turns, so the scene plays idly until all who have shown up have come back.
        """
        game, started = self._game, time.monotonic()
        live: dict[str, set[int]] = defaultdict(set)
        visits: Counter[int] = Counter()
        most: dict[str, int] = {}
        messages = 0
        game.reset()
        while True:
            for key, (spec, _, steps) in game.lists.items():
                deciders = steps.agent_id[~steps.done].tolist()
                for agents in live.values():  # they may have switched
                    agents.difference_update(deciders)
                if behavior not in (None, key, spec.name):
                    continue
                live[key].difference_update(steps.agent_id[steps.done].tolist())
                live[key].update(deciders)
                visits.update(deciders)
                if deciders:
                    most[key] = max(most.get(key, 0), len(live[key]))
            messages += bool(most)
            if most and (
                messages >= CENSUS_MESSAGES
                or all(visits[agent] > 1 for agents in live.values() for agent in agents)
            ):
                return dict(sorted(most.items()))
            if not most and self._has_run_out(started):
                raise InputError(
                    f"No agent of {behavior or 'any behavior'!r} has asked for a decision. "
                    f"The game has shown {list(game.specs)}."
                )
            game.step({key: idle_actions(each) for key, each in game.lists.items()})


def idle_actions(entries: AgentList) -> Actions:
    """Zeros for each decision, or where a mask forbids that, the first choice that it allows."""
    spec, _, steps = entries
    allowed = steps.action_mask[~steps.done]
    discrete = np.zeros((len(allowed), len(spec.discrete_branches)), np.int32)
    for index, branch in enumerate(branch_slices(spec)):
        discrete[:, index] = allowed[:, branch].argmax(axis=1)
    return Actions(np.zeros((len(allowed), spec.continuous_size), np.float32), discrete)
