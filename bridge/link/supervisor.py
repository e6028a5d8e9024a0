"""Noticing that a player has died or hung, and restarting it or saying at which stage it failed."""

import logging
import os
import time
from collections.abc import Sequence

from bridge.errors import PlayerError, PlayerTimeoutError
from bridge.findings import Findings
from bridge.link.builds import Build
from bridge.link.player import Player, State
from bridge.link.settings import PlayerSettings
from bridge.system import describe_exit

logger = logging.getLogger(__name__)
TICK = 0.1  # seconds between checks
QUIET = 2.0  # seconds of silence that are worth a word on the screen
QUIT_GRACE = 5.0  # seconds for a build to exit after a goodbye


class Supervisor:
    """Counts time only while the trainer polls, so that a long update can't time a player out."""

    def __init__(self, settings: PlayerSettings, players: Sequence[Player]) -> None:
        self._patience, self._players = settings.patience, players
        self.last_check = time.monotonic()
        self._proxy_advice = _proxy_advice()

    def check(self) -> None:
        """Call about once a `TICK`, after taking every call that has come."""
        now = time.monotonic()
        elapsed, self.last_check = min(now - self.last_check, 2 * TICK), now
        for player in self._players:
            if player.call is None:
                player.silence += elapsed
            if player.build:
                self._check_build(player, player.build)
            elif failure := self._overdue(player):
                raise PlayerTimeoutError(failure)
            elif player.silence > QUIET:
                in_session = player.state in (State.CONNECTED, State.PLAYING)
                if in_session and not player.is_connected():
                    logger.warning("The editor left without a goodbye. Press Play to carry on.")
                    player.interrupt("stop")

    def waiting_for(self) -> str | None:
        late = [each for each in self._players if each.state is not State.PLAYING]
        late += [each for each in self._players if each.silence >= QUIET and each.call is None]
        if not late:
            return None
        player = late[0]
        if player.state is State.CONNECTED:
            return f"an agent in {player.name.lower()} to ask for a decision"
        if not player.build:
            if player.state is State.PLAYING:
                return "the editor, which may be paused"
            play = f"Play in the Unity editor (port {player.port})"
            if player.state is State.ABSENT and self._proxy_advice:
                return f"{play}. {self._proxy_advice}"
            return play
        deed = {State.ABSENT: "connect", State.PLAYING: "step", State.LEFT: "exit"}[player.state]
        return f"{player.name.lower()} to {deed}"

    def _check_build(self, player: Player, build: Build) -> None:
        status, kind = build.process.status(), PlayerError
        if status is not None:
            moment = {
                State.ABSENT: " before it connected",
                State.CONNECTED: " before any agent asked for a decision",
                State.PLAYING: "",
                State.LEFT: " after the game quit",
            }[player.state]
            failure = f"{player.name} exited with {describe_exit(status)}{moment}."
        elif player.state is State.LEFT:
            failure = f"{player.name} quit." if player.silence > QUIT_GRACE else ""
        else:
            failure, kind = self._overdue(player), PlayerTimeoutError
        if not failure:
            return
        build.kill()
        player.end_session("crash", State.ABSENT)
        if not player.ever_played:
            raise kind(failure + build.log_tails())
        if limit := build.why_not_restart():
            raise kind(f"{failure} It can't be restarted: {limit}.{build.log_tails()}")
        # With new Findings each time, every restart is reported. A run keeps each player's first.
        what = f"{failure} Restarting it.{build.log_tails()}"
        Findings().warn("player-restarted", what, about=player.name)
        build.restart()

    def _overdue(self, player: Player) -> str:
        if self._patience is None or player.silence <= self._patience:
            return ""
        name, wait = player.name, f"{self._patience:g} s"
        if player.state is State.PLAYING:
            return (
                f"{name} stalled: no step came for {wait}. Look for an endless loop, or a spell "
                "in which no agent asks for decisions. If that is intended, raise --timeout-wait."
            )
        if player.state is State.CONNECTED:
            return (
                f"{name} connected, but no agent asked for a decision in {wait}. Give the agents "
                "a Decision Requester, and set their Behavior Type to Default."
            )
        if not player.build:
            deed = "didn't come back" if player.state is State.LEFT else "never connected"
            return (
                f"{name} {deed} to port {player.port} in {wait}. Press Play once the "
                "trainer is waiting, and leave out --timeout-wait to wait for ever."
            )
        return (
            f"{name} never connected to port {player.port} in {wait}. Check that the build's "
            "first scene has an Agent. Without a display, pass --no-graphics. If it is slow to "
            "start, raise --timeout-wait."
        )


def _proxy_advice() -> str | None:
    """For the editor, whose environment is probably like ours. gRPC reads these variables in lower
    case only; on Windows, names have no case."""
    names = [name for name in ("http_proxy", "https_proxy", "grpc_proxy") if os.environ.get(name)]
    exempt = [host.strip() for host in os.environ.get("no_proxy", "").lower().split(",")]
    if not names or "localhost" in exempt:
        return None
    return (
        f"{names[0]} is set, and an editor that has it can't connect: set no_proxy=localhost, "
        "in lower case, and restart Unity Hub and the editor"
    )
