"""One port, and the sessions that a game has on it one after another."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Literal

from bridge.errors import ProtocolError
from bridge.findings import Findings
from bridge.link.builds import Build
from bridge.link.router import ChannelRouter
from bridge.link.server import MESSAGE_LIMIT, Call, Client
from bridge.link.settings import PlayerSettings
from bridge.players import AgentList, Break, Report
from bridge.specs import BehaviorSpec
from bridge.steps import Actions, as_dtype
from bridge.wire.session import CLOSE, Session, Signal, Stepped


class State(Enum):
    ABSENT = auto()  # nobody has said hello
    CONNECTED = auto()  # no agent has reported yet
    PLAYING = auto()
    LEFT = auto()  # it said goodbye, or its connection closed


class Player:
    """Answers what needs no policy, and turns the rest into `events`."""

    def __init__(
        self,
        number: int,
        port: int,
        settings: PlayerSettings,
        router: ChannelRouter,
        specs: dict[str, BehaviorSpec],
    ) -> None:
        self.number = number
        self.port = port
        self.name = "The editor" if settings.env is None else f"Player {number}"
        self.build: Build | None = None  # the editor has none
        self.state = State.ABSENT
        self.ever_played = False
        self.silence = 0.0  # seconds for which it has kept us waiting; the supervisor counts them
        self.events: list[Report | Break] = []  # not yet polled; a report can only be the last
        self.call: Call | None = None  # the one that waits for actions
        self._settings, self._router = settings, router
        self._specs = specs  # each behavior's first, which all the players share
        self._session = Session(number, settings.seed + number, settings.num_areas)
        self._client: Client | None = None  # None between sessions
        self._reset_due = self._reset_sent = False
        self.findings = Findings()  # of the present session

    def take(self, call: Call) -> None:
        try:
            self._take(call)
        except ProtocolError as error:
            call.answer(str(error))
            raise ProtocolError(f"{self.name}: {error}") from error

    def take_events(self) -> list[Report | Break]:
        events, self.events = self.events, []
        return events

    def reply(self, actions: Sequence[Actions | None]) -> None:
        """Does nothing if the session that reported has ended since."""
        if self.call is None or self.events:
            return
        self._answer(self.call, actions)
        self.call = None
        self.silence = 0.0

    def reset(self) -> None:
        self._reset_due = self.state is State.PLAYING  # a session begins with one anyway

    def is_connected(self) -> bool:
        return self._client is not None and self._client.is_connected

    def interrupt(self, cause: Literal["stop", "crash"]) -> None:
        """Ends its episodes. The session lasts, in case it was only the connection that closed."""
        if self.call is not None:
            self.call.answer(CLOSE)
            self.call = None
        if self.state is State.PLAYING:
            self.events = [each for each in self.events if isinstance(each, Break)]
            self.events.append(Break(self.number, cause))
        self._reset_sent = False
        self.state, self.silence = State.LEFT, 0.0

    def end_session(self, cause: Literal["stop", "crash"], state: State) -> None:
        self.interrupt(cause)
        self._client = None
        self._reset_due, self.findings = False, Findings()
        self.state = state

    def _take(self, call: Call) -> None:
        if call.client is not self._client and self.is_connected():
            reason = f"Port {self.port} already serves a game, so a second one was turned away."
            call.answer(reason)
            cure = "Give each game its own port; --num-envs does so for builds."
            self.findings.warn("second-game", reason, cure)
            return
        if call.request is None:
            raise ProtocolError(
                f"A message is over the limit of {MESSAGE_LIMIT >> 20} MiB. Use fewer agents per "
                "player, or smaller or compressed observations."
            )
        message = self._session.receive(call.request)
        if message is Signal.HELLO:
            self.end_session("stop" if self._settings.env is None else "crash", State.CONNECTED)
        elif self._client is None:  # a late message of a session that is over
            call.answer(CLOSE)
            return
        self._client = call.client
        match message:
            case Stepped():
                self._on_step(call, message)
            case Signal.HELLO:
                call.answer(self._session.welcome())
            case Signal.READY:
                call.answer(self._session.reset(self._router.outgoing(self.number, first=True)))
                self._router.sent(self.number)
                self.state, self.silence = State.CONNECTED, 0.0
            case Signal.GOODBYE:
                call.answer(CLOSE)
                self.end_session("stop", State.LEFT)

    def _on_step(self, call: Call, message: Stepped) -> None:
        if self.call is not None:
            raise ProtocolError("A second step came before the first was answered.")
        if self._reset_sent:
            self._reset_sent = False
            self.events.append(Break(self.number, "reset"))
        if message.side_channel:
            self._router.deliver(self.number, message.side_channel)
        if message.lists:
            lists = [self._conform(each) for each in message.lists]
            self.events.append(Report(self.number, lists))
            self.call, self.state, self.ever_played = call, State.PLAYING, True
        else:
            self._answer(call, [])
        if self.state is State.PLAYING:
            self.silence = 0.0

    def _conform(self, agents: AgentList) -> AgentList:
        """Gives a behavior one spec in every player and session, so that rows can be joined."""
        spec, team, steps = agents
        known = self._specs.setdefault(spec.name, spec)
        if spec is known:
            return agents
        if spec != known:
            if differences := known.differences(spec):
                raise ProtocolError(
                    f"Behavior {spec.name!r} has other sensors or actions than before "
                    "(before vs now):\n  " + "\n  ".join(differences) + "\n"
                    "Undo the change to carry on with this run, or start a new run. If only its "
                    "reward parts have changed, --resume takes the new ones."
                )
            # A sensor was renamed, or its compression was switched.
            pairs = zip(steps.observations, known.sensors, strict=True)
            steps.observations = [as_dtype(values, sensor.dtype) for values, sensor in pairs]
        return AgentList(known, team, steps)

    def _answer(self, call: Call, actions: Sequence[Actions | None]) -> None:
        frames = self._router.outgoing(self.number)
        if self._reset_due:
            call.answer(self._session.reset(frames))
            self._reset_due, self._reset_sent = False, True
        else:
            call.answer(self._session.step(actions, frames))
        self._router.sent(self.number)
