"""Standing between the players and the collector."""

from collections.abc import Sequence
from typing import Any

from bridge import Actions, Break, Players, Report


class PlayersWrapper:
    """`Players` that pass everything on. Subclasses see reports as the game sent them."""

    def __init__(self, players: Players) -> None:
        self._players = players

    def __getattr__(self, name: str) -> Any:
        return getattr(self._players, name)


class Turns(PlayersWrapper):
    """Players that serve one collector after another. None sees the episodes of the one before."""

    def __init__(self, players: Players) -> None:
        super().__init__(players)
        self._playing: set[int] = set()
        self._stale: set[int] = set()  # those that have yet to be reset
        self._unanswered: dict[int, Report] = {}

    def next_turn(self) -> None:
        """The reset goes out with the next poll, and so with any parameters set until then."""
        self._stale = set(self._playing)
        self._players.reset()
        self._players.take_stats()

    def poll(self, timeout: float) -> Sequence[Report | Break]:
        for player in self._stale & self._unanswered.keys():
            self.reply(player, [None] * len(self._unanswered[player].lists))
        events = []
        for event in self._players.poll(timeout):
            if event.player not in self._stale:
                events.append(event)
            elif isinstance(event, Report):
                self._players.take_stats()
            if isinstance(event, Report):
                self._playing.add(event.player)
                self._unanswered[event.player] = event
            else:
                self._playing.discard(event.player)
                self._stale.discard(event.player)
                self._unanswered.pop(event.player, None)
        return events

    def reply(self, player: int, actions: Sequence[Actions | None]) -> None:
        self._unanswered.pop(player, None)
        self._players.reply(player, actions)
