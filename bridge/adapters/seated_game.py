"""What the Gymnasium and PettingZoo adapters share: a game whose agents sit in seats."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bridge.adapters.game import Game
from bridge.adapters.seats import Seats
from bridge.errors import InputError, PlayerError
from bridge.experience.episodes import Episode, rows_of
from bridge.experience.queues import TrajectoryQueues
from bridge.findings import Findings
from bridge.link.settings import PlayerSettings
from bridge.players import AgentList, Report
from bridge.steps import Actions, ZeroPolicy
from bridge.wire.channels import EngineSettings
from bridge.wire.side_channels import SideChannel

CENSUS_MESSAGES = 200  # the most that are spent on counting a scene's agents
Env = str | os.PathLike[str] | None  # what `--env` takes, or None for the editor
_ByKey = dict[str, list[Episode]]


class SeatedGame:
    """Launches a game, and counts its agents. `seats` are keyed as behaviors are on the wire.

    `only_one` insists on a single behavior and team, whose seats are refilled as episodes end.
    `count` overrides the census.
    """

    def __init__(
        self,
        env: Env,
        only_one: bool,
        count: int | None = None,
        behavior: str | None = None,
        side_channels: Sequence[SideChannel] = (),
        **settings: Any,
    ) -> None:
        settings = {"engine": EngineSettings(), **settings}
        path = None if env is None else os.fspath(env)
        self._game = Game(PlayerSettings(path, **settings), side_channels)
        self.findings = Findings()
        self._queues = TrajectoryQueues()
        self._replies: dict[str, Actions] = {}  # for the latest message
        try:
            census = self._take_census(behavior)
            if only_one and len(census) > 1:
                raise InputError(f"This adapter plays one of {list(census)}. Pass it as behavior=.")
        except BaseException:
            self.close()
            raise
        self.seats = {
            key: Seats(self._game.specs[key].with_parts_split(), count or seen, refill=only_one)
            for key, seen in census.items()
        }
        self.in_play = False

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> None:
        """Starts every episode afresh, and plays on to the first decision of a seat."""
        self._game.set_parameters((options or {}).get("parameters", {}))
        self._game.reset(seed)
        self._queues = TrajectoryQueues()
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

    def answer(self, key: str, seats: slice, actions: Actions) -> None:
        """Gives the next `step` a row for each of these seats. It counts where one is deciding."""
        rows = self.seats[key].decision[seats]
        if (deciding := rows >= 0).any():
            self._replies[key][rows[deciding]] = actions[deciding]

    def step(self) -> None:
        """Answers one message. Agents that got no `answer` stand idle."""
        self.in_play = False  # until the next reset, should this fail or be interrupted
        self._game.step(self._replies)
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
            self.step()

    def close(self) -> None:
        self.in_play = False
        self._game.close()

    def _has_run_out(self, started: float) -> bool:
        patience = self._game.settings.patience
        return patience is not None and time.monotonic() - started > patience

    def _observe(self) -> tuple[_ByKey, _ByKey]:
        """Gives the queues the latest message. Returns the starts and ends, and those running.

        They get no observations, which reach the caller as they came.
        """
        lists = []
        for spec, team, steps in self._game.lists.values():
            if not self._queues.is_assigned(spec.name, team):
                self._queues.assign(replace(spec, sensors=()), team, ZeroPolicy(spec), None)
            lists.append(AgentList(spec, team, replace(steps, observations=[])))
        answers = self._queues.answer(self._queues.observe(Report(0, lists)))
        self._replies = {key: it for key, it in zip(self._game.lists, answers, strict=True) if it}
        events: _ByKey = defaultdict(list)
        running: _ByKey = defaultdict(list)
        for behavior, tally in self._queues.take_tallies().items():
            for found, table in (events, tally.events), (running, tally.running):
                for episode in rows_of(table):
                    found[f"{behavior}?team={episode.team}"].append(episode)
        return events, running

    def _seat_agents(self) -> None:
        events, running = self._observe()
        lists = self._game.lists
        for key, seats in self.seats.items():
            seats.take(lists[key].steps if key in lists else None, events[key], running[key])
        for key in lists:
            if key not in self.seats or self.seats[key].turned_away:
                what = f"Agents of {key!r} that this adapter has no place for stand idle."
                self.findings.warn("idle-agents", what, about=key)

    def _take_census(self, behavior: str | None) -> dict[str, int]:
        """The most agents that each wanted behavior has at once.

        Agents may take turns, so the scene plays idly until all who have shown up have come back.
        """
        game, started = self._game, time.monotonic()
        visits: Counter[int] = Counter()
        most: dict[str, int] = {}
        messages = 0
        game.reset()
        while True:
            _, running = self._observe()
            for key, (spec, _, steps) in game.lists.items():
                if behavior in (None, key, spec.name) and not steps.done.all():
                    visits.update(steps.agent_id[~steps.done].tolist())
                    most[key] = max(most.get(key, 0), len(running[key]), 1)
            messages += bool(most)
            if most and (
                messages >= CENSUS_MESSAGES
                or all(visits[each.agent_id] > 1 for key in most for each in running[key])
            ):
                return dict(sorted(most.items()))
            if not most and self._has_run_out(started):
                raise InputError(
                    f"No agent of {behavior or 'any behavior'!r} has asked for a decision. "
                    f"The game has shown {list(game.specs)}."
                )
            game.step(self._replies)
