"""One player's protocol state: requests become events, and answers become bytes.

HELLO    -> welcome(). It begins a session, whatever came before
READY    -> reset()
Stepped  -> step() or reset(), again and again
GOODBYE  -> CLOSE, which may answer any of the others too
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple, cast

import numpy as np

from bridge.errors import PolicyError, ProtocolError
from bridge.players import AgentList
from bridge.steps import Actions
from bridge.wire import API_VERSION, MAX_DECODED_BYTES, MAX_REPLY_BYTES
from bridge.wire import unity_pb2 as pb
from bridge.wire.actions import ActionEncoder, read_action_sizes
from bridge.wire.behaviors import BehaviorDecoder, split_key
from bridge.wire.framing import field_head, parse
from bridge.wire.sensors import Sender
from bridge.wire.stencil import MAX_STENCIL_BYTES, Stencil

MAX_BEHAVIORS = 1024  # per connection; each team counts
MAX_AGENTS = 200_000  # per message
STENCIL_PATIENCE = 100  # messages

CAPABILITIES = set(pb.Capabilities.DESCRIPTOR.fields_by_name) - {"training_analytics"}
CLOSE: bytes = pb.Message(header=pb.Header(status=400)).SerializeToString()
_GO_ON: bytes = pb.Message(header=pb.Header(status=200)).SerializeToString()
_RESET: bytes = pb.StepInput(command=pb.RESET).SerializeToString()
_NO_ACTIONS: bytes = _GO_ON + pb.Message(input=pb.Input(step=pb.StepInput())).SerializeToString()


class Signal(Enum):
    HELLO = auto()  # a player's first message
    READY = auto()  # its second, which says nothing
    GOODBYE = auto()  # it is quitting, or leaving Play mode, and waits for an answer


class Stepped(NamedTuple):
    """Agents have asked for decisions or ended their episodes. There may be none."""

    lists: list[AgentList]
    side_channel: bytes


def _is_hello(output: pb.Output) -> bool:
    if output.HasField("step") or not output.HasField("initialization"):
        return False
    start = output.initialization
    return bool(start.communication_version) or not start.brain_parameters


class Session:
    """The trainer's side of one player's talk. After a ProtocolError it is of no more use."""

    def __init__(self, player: int, seed: int, num_areas: int = 1) -> None:
        self._player, self._seed, self._num_areas = player, seed, num_areas
        self._begin(None)

    def _begin(self, package: str | None) -> None:
        self.package = package  # the version that the player names, from its hello on
        self._sender, self._ready = Sender.of(package or ""), False
        self._encoders: dict[str, ActionEncoder] = {}  # by key, from its declaration on
        self._decoders: dict[str, BehaviorDecoder] = {}  # and from its first agent on
        self._waiting: list[tuple[ActionEncoder, int]] = []  # for each list, its decisions
        self._stencil: Stencil | None = None
        self._misses = self._last_size = 0  # messages that it didn't fit, less those that it did

    def receive(self, request: bytes) -> Signal | Stepped:
        if self._stencil and (lists := self._stencil.read(request)):
            self._waiting, side_channel = self._same_as_stencil
            self._misses = max(self._misses - 1, 0)
            return Stepped(lists, side_channel)
        event = self._parse(request)
        self._misses += 1
        if isinstance(event, Stepped) and event.lists and len(request) == self._last_size:
            self._consider_stencil(request, event)
        self._last_size = len(request)
        return event

    def _consider_stencil(self, request: bytes, event: Stepped) -> None:
        """Cutting one costs several readings, so it waits until many have been needed."""
        if self._misses < STENCIL_PATIENCE or len(request) > MAX_STENCIL_BYTES:
            return
        self._misses = 0
        if all(each.dtype == "float32" for spec, _, _ in event.lists for each in spec.sensors):
            with suppress(ProtocolError):  # the parser skips some fields that `walk` refuses
                self._stencil = Stencil(request, lambda it: cast(Stepped, self._parse(it)).lists)
                self._same_as_stencil = self._waiting, event.side_channel

    def _parse(self, request: bytes) -> Signal | Stepped:
        message = parse(request)
        status, output = message.header.status, message.output
        if status == 400:
            return Signal.GOODBYE
        if status != 200:
            raise ProtocolError(f"a message has status {status}, not 200 or 400")
        if _is_hello(output):
            self._greet(output.initialization)
            return Signal.HELLO
        if self.package is None or (not self._ready and output.step.agent_infos):
            raise ProtocolError("a message came before the handshake was over")
        if output.HasField("initialization"):
            self._declare(output.initialization.brain_parameters)
        if not self._ready:
            self._ready = True
            return Signal.READY
        return self._read_step(output.step)

    def welcome(self) -> bytes:
        """The answer to HELLO."""
        answer = pb.InitializationInput(
            seed=(self._seed + 2**31) % 2**32 - 2**31,
            communication_version=API_VERSION,
            # Some packages refuse a number outside a range of their own, but none refuses a word.
            package_version="playbridge",
            capabilities=pb.Capabilities(**dict.fromkeys(CAPABILITIES, True)),
            num_areas=self._num_areas,
        )
        return _GO_ON + pb.Message(input=pb.Input(initialization=answer)).SerializeToString()

    def reset(self, side_channel: bytes = b"") -> bytes:
        """An answer that restarts every agent. The player sends no dones for them."""
        return _reply(_RESET, side_channel)

    def step(self, actions: Sequence[Actions | None], side_channel: bytes = b"") -> bytes:
        """The answer to Stepped: for each list, a row per entry that isn't done, or None if all
        are. Raises PolicyError if they don't fit, and may then be called again."""
        if len(actions) != len(self._waiting):
            raise PolicyError(f"{len(self._waiting)} lists of agents got {len(actions)} of actions")
        entries = b""
        for (encoder, count), answer in zip(self._waiting, actions, strict=True):
            if count and answer is not None:
                entries += encoder.encode(answer, count)
            elif count:
                raise PolicyError(f"behavior {encoder.key!r}: {count} decisions got no actions")
        return _reply(entries, side_channel) if entries or side_channel else _NO_ACTIONS

    def _greet(self, start: pb.InitializationOutput) -> None:
        api, package = start.communication_version[:40], start.package_version[:40]
        if not re.fullmatch(r"1(\.[0-9]+){1,3}", api):
            raise ProtocolError(
                f"incompatible version: the player's package {package!r} speaks communication API "
                f"{api!r}, and we speak 1.0.0 to {API_VERSION}; use a com.unity.ml-agents package "
                "that does (1.0 to 4.1 do)"
            )
        self._begin(package)
        self._declare(start.brain_parameters)

    def _declare(self, behaviors: Sequence[pb.BrainParameters]) -> None:
        for index, parameters in enumerate(behaviors):
            key, sizes = parameters.brain_name, read_action_sizes(parameters)
            name, _ = split_key(key)
            if key not in self._encoders:
                self._encoders[key] = ActionEncoder(key, sizes)
            if self._encoders[key].sizes != sizes:
                raise ProtocolError(f"behavior {name!r}: its actions have changed")
            if len(self._encoders) > MAX_BEHAVIORS or index == MAX_BEHAVIORS:
                raise ProtocolError(
                    f"behavior {name!r} is past the limit of {MAX_BEHAVIORS:,} behaviors and "
                    "teams; give agents of one kind the same Behavior Name"
                )

    def _read_step(self, step: pb.StepOutput) -> Stepped:
        entries = step.agent_infos
        if len(entries) > MAX_BEHAVIORS:
            raise ProtocolError(f"a message lists more than {MAX_BEHAVIORS:,} behaviors and teams")
        lists: dict[str, AgentList] = {}
        self._waiting = []
        agents, budget = 0, MAX_DECODED_BYTES
        for entry in entries[:]:
            key, infos = entry.key, entry.value.infos
            if not infos:
                continue
            if (encoder := self._encoders.get(key)) is None:
                raise ProtocolError(f"behavior {key[:80]!r}: agents came before its parameters")
            if key in lists:
                raise ProtocolError(f"behavior {key!r}: it is listed twice in one message")
            if (agents := agents + len(infos)) > MAX_AGENTS:
                raise ProtocolError(f"behavior {key!r}: a message has over {MAX_AGENTS:,} agents")
            if key not in self._decoders:
                self._decoders[key] = BehaviorDecoder(key, encoder.sizes, infos[0], self._sender)
            decoder = self._decoders[key]
            budget = decoder.reserve(len(infos), budget)
            steps = decoder.decode(infos, self._player)
            lists[key] = AgentList(decoder.spec, decoder.team, steps)
            self._waiting.append((encoder, len(steps) - int(np.count_nonzero(steps.done))))
        return Stepped(list(lists.values()), step.side_channel)


def _reply(step: bytes, side_channel: bytes) -> bytes:
    """A Message around the fields of a StepInput."""
    if side_channel:
        step += field_head(5, len(side_channel)) + side_channel
    head = field_head(1, len(step))
    reply = _GO_ON + field_head(3, len(head) + len(step)) + head + step
    if len(reply) > MAX_REPLY_BYTES:
        raise ProtocolError(
            f"a reply of {len(reply):,} bytes is over the {MAX_REPLY_BYTES >> 20} MiB that Unity "
            "accepts; use fewer agents per player, or send less at once through side channels"
        )
    return reply
