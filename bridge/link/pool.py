"""The editor, or any number of builds, behind the `Players` interface."""

import atexit
import logging
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from bridge.errors import InputError, PlaybridgeError, PlayerError
from bridge.files import Closing
from bridge.link.builds import Build, find_program
from bridge.link.player import Player, State
from bridge.link.router import ChannelRouter
from bridge.link.server import LOOPBACK, MOST_SOCKETS, Server
from bridge.link.settings import PlayerSettings
from bridge.link.supervisor import QUIT_GRACE, TICK, Supervisor
from bridge.players import Break, Report, Sampler, Stat
from bridge.specs import BehaviorSpec
from bridge.steps import Actions
from bridge.wire.session import CLOSE
from bridge.wire.side_channels import SideChannel

logger = logging.getLogger(__name__)
LAST_STEP_GRACE = 1.5  # seconds for a player in mid-step to call, and be told that we are closing


class PlayerPool(Closing):
    """Listens and launches at once, without waiting for anybody. See `bridge.players.Players`."""

    def __init__(self, settings: PlayerSettings, side_channels: Iterable[SideChannel] = ()) -> None:
        if settings.num_envs < 1 or (settings.env is None and settings.num_envs > 1):
            raise InputError(
                f"--num-envs is {settings.num_envs}. It must be at least 1, and more than 1 needs "
                "a build: the editor is a single player."
            )
        most = MOST_SOCKETS // 4  # each has two that listen, its connection, and one for a restart
        if settings.num_envs > most:
            raise InputError(f"--num-envs can be {most} at most on Windows. Try more --num-areas.")
        self.settings = settings
        numbers = range(settings.first_player, settings.first_player + settings.num_envs)
        self._router = ChannelRouter(numbers, settings.engine, side_channels)
        self._players: dict[int, Player] = {}
        self._failure: PlaybridgeError | None = None
        with ExitStack() as cleanup:
            self._start(numbers, cleanup)
            self._cleanup = cleanup.pop_all()
        self._by_port = {player.port: player for player in self._players.values()}
        self._supervisor = Supervisor(settings, list(self._players.values()))
        self._cleanup.callback(self._say_goodbye)
        atexit.register(self.close)

    def _start(self, numbers: range, cleanup: ExitStack) -> None:
        settings, specs = self.settings, dict[str, BehaviorSpec]()
        program = None if settings.env is None else find_program(settings.env)
        self._server = Server()
        cleanup.callback(self._server.close)
        for number in numbers:
            if program is None:
                wanted = settings.editor_port
            else:
                wanted = settings.base_port + number if settings.base_port else 0
            port = self._server.listen(settings.host, wanted)
            self._players[number] = Player(number, port, settings, self._router, specs)
        if settings.host not in LOOPBACK:
            logger.warning(
                "Listening on %s. Whoever can reach it can act as a player: the protocol has "
                "no authentication or encryption.",
                settings.host,
            )
        if program is None:
            return
        logs = Path(settings.log_folder or tempfile.mkdtemp(prefix="playbridge-")).absolute()
        if settings.log_folder is None:
            cleanup.callback(shutil.rmtree, logs, ignore_errors=True)
        for number, player in self._players.items():
            player.build = Build(program, settings, number, player.port, logs)
            cleanup.callback(player.build.kill)

    @property
    def ports(self) -> dict[int, int]:
        """The port that each player dials."""
        return {number: player.port for number, player in self._players.items()}

    @property
    def has_contact(self) -> bool:
        """Whether some game has said hello, though none of its agents may have reported yet."""
        return any(player.state is not State.ABSENT for player in self._players.values())

    @property
    def waiting_for(self) -> str | None:
        """Words that complete "Waiting for ...", or None while every player plays."""
        return self._supervisor.waiting_for()

    def poll(self, timeout: float) -> list[Report | Break]:
        if self._failure is not None:
            raise self._failure
        try:
            return self._poll(time.monotonic() + timeout)
        except PlaybridgeError as error:
            self._failure = error
            raise

    def _poll(self, deadline: float) -> list[Report | Break]:
        players = self._players.values()
        starting = self.settings.start_together and not all(each.ever_played for each in players)
        lock_step = (self.settings.lock_step or starting) and len(players) > 1
        while True:
            # Calls that have arrived are taken first, so that they make one batch, and so that the
            # supervisor doesn't count their players as silent.
            due = time.monotonic() >= self._supervisor.last_check + TICK
            if due or (len(players) > 1 and any(player.call is None for player in players)):
                for _ in range(4 * len(players)):
                    if not self._receive(0):
                        break
            if due:
                self._supervisor.check()
            whole = not lock_step or all(player.call for player in players)
            if whole and (events := [each for player in players for each in player.take_events()]):
                return events
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return []
            self._receive(min(remaining, TICK))

    def _receive(self, timeout: float) -> bool:
        call = self._server.receive(timeout)
        if call is not None:
            self._by_port[call.client.port].take(call)
        return call is not None

    def reply(self, player: int, actions: Sequence[Actions | None]) -> None:
        self._players[player].reply(actions)

    def reset(self) -> None:
        for player in self._players.values():
            player.reset()

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self._router.set_parameters(parameters)

    def take_stats(self) -> list[Stat]:
        return self._router.take_stats()

    def close(self) -> None:
        self._failure = PlayerError("The players have been closed.")
        atexit.unregister(self.close)
        self._cleanup.close()

    def _say_goodbye(self) -> None:
        """Lets the games end by themselves, as they may have files to write."""
        start, players = time.monotonic(), self._players.values()
        for player in players:
            if player.call is not None:
                player.interrupt("stop")
        while any(_is_awaited(each, time.monotonic() - start) for each in players):
            if call := self._server.receive(0.01):
                call.answer(CLOSE)
                player = self._by_port[call.client.port]
                if player.state is not State.ABSENT:  # Unity plays on if its handshake is refused
                    player.interrupt("stop")


def _is_awaited(player: Player, waited: float) -> bool:
    """As the pool closes: a game in mid-step to call, and a build that has been told to exit."""
    if player.state is State.ABSENT or (player.build and player.build.process.status() is not None):
        return False
    if player.state is State.LEFT:
        return player.build is not None and waited < QUIT_GRACE
    return waited < min(LAST_STEP_GRACE, QUIT_GRACE)
