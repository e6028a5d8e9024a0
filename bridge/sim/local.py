"""Scenes as players in the trainer's own process, with no connection in between."""

from collections.abc import Mapping, Sequence
from typing import Literal

from bridge import Actions, Break, Report, Sampler, Stat
from bridge.files import Closing
from bridge.sim.engine import Engine
from bridge.sim.scene import Scene, SceneRunner, close_scene


class LocalPlayers(Closing):
    """Implements `Players`. Scene `i` is player `i`, seeded `seed + i`. It plays in `poll`."""

    waiting_for = None

    def __init__(self, scenes: Sequence[Scene], seed: int = 0, num_areas: int = 1) -> None:
        self._runners = [
            SceneRunner(scene, Engine(seed + player, num_areas, player))
            for player, scene in enumerate(scenes)
        ]
        # What each player does at the next poll: it starts, resets, or steps by these actions.
        self._orders: dict[int, Literal["start", "reset"] | Sequence[Actions | None]]
        self._orders = dict.fromkeys(range(len(scenes)), "start")
        self._to_reset: set[int] = set()

    def poll(self, timeout: float) -> Sequence[Report | Break]:
        events: list[Report | Break] = []
        for player in sorted(self._orders):
            runner, order = self._runners[player], self._orders.pop(player)
            if order == "reset":
                events.append(Break(player, "reset"))
            lists = runner.reset() if isinstance(order, str) else runner.step(order)
            events.append(Report(player, lists))
        return events

    def reply(self, player: int, actions: Sequence[Actions | None]) -> None:
        self._orders[player] = "reset" if player in self._to_reset else actions
        self._to_reset.discard(player)

    def reset(self) -> None:
        starting = {player for player, order in self._orders.items() if isinstance(order, str)}
        self._to_reset = set(range(len(self._runners))) - starting

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        for player, runner in enumerate(self._runners):
            for name, value in parameters.items():
                own = value.for_player(player) if isinstance(value, Sampler) else value
                runner.engine.set_parameter(name, own)

    def take_stats(self) -> list[Stat]:
        return [stat for runner in self._runners for stat in runner.engine.take_stats()]

    def close(self) -> None:
        self._orders.clear()
        while self._runners:
            close_scene(self._runners.pop().scene)
