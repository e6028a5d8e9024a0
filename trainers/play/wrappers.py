"""Standing between the players and the collector."""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from bridge.players import Break, Players, Report, Sampler, Stat
from bridge.steps import Actions


class PlayersWrapper:
    """`Players` that pass everything on. Subclasses see reports as the game sent them."""

    def __init__(self, players: Players) -> None:
        self._players = players

    @property
    def waiting_for(self) -> str | None:
        return self._players.waiting_for

    def poll(self, timeout: float) -> Sequence[Report | Break]:
        return self._players.poll(timeout)

    def reply(self, player: int, actions: Sequence[Actions | None]) -> None:
        self._players.reply(player, actions)

    def reset(self) -> None:
        self._players.reset()

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self._players.set_parameters(parameters)

    def take_stats(self) -> list[Stat]:
        return self._players.take_stats()

    def close(self) -> None:
        self._players.close()


class StepLimit(PlayersWrapper):
    """Stops polling after the exchange that uses up its allowance of `decisions` or of `dones`."""

    decisions = dones = math.inf

    def poll(self, timeout: float) -> Sequence[Report | Break]:
        if self.decisions <= 0 or self.dones <= 0:
            time.sleep(timeout)
            return ()
        events = self._players.poll(timeout)
        for event in events:
            for entries in event.lists if isinstance(event, Report) else ():
                dones = int(np.count_nonzero(entries.steps.done))
                self.dones -= dones
                self.decisions -= len(entries.steps) - dones
        return events
