"""A scene as a program that takes a build's flags, and dials a trainer as Unity does."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import grpc

from bridge import AgentList, InputError, PlaybridgeError, PlayerError, ProtocolError
from bridge.errors import explaining
from bridge.sim import messages
from bridge.sim.engine import Engine
from bridge.sim.scene import Scene, SceneRunner, close_scene
from bridge.text import printable
from bridge.wire import METHOD, channels, side_channels
from bridge.wire import unity_pb2 as pb

EDITOR_PORT = 5004
log = logging.getLogger(__name__)

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),  # gRPC would send even a loopback call to $http_proxy
    ("grpc.enable_retries", 0),  # a report that came twice would count twice
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # scenes in one process get a connection each
]
_GONE = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED


def run(scene: Scene, argv: Sequence[str] | None = None) -> None:
    """Makes a script a player, and returns when its trainer is gone.

    Started by hand, it dials a trainer that waits for the editor. Flags that it doesn't know are
    left to the script. A failure with a known cause prints its message and exits.
    """
    launch(lambda _: scene, argv)


def launch(make_scene: Callable[[list[str]], Scene], argv: Sequence[str] | None) -> None:
    """Takes a player's usual flags, opens its log, and plays a scene made from the other flags."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--mlagents-port", dest="port", type=int, default=EDITOR_PORT)
    parser.add_argument("--trainer-host", dest="host", default="127.0.0.1")
    parser.add_argument("-logFile", "-logfile", dest="log", nargs="?", default="-", const="-")
    flags, others = parser.parse_known_args(argv)
    try:
        if not 0 < flags.port < 2**16:
            raise InputError(f"--mlagents-port must be from 1 to 65535, not {flags.port}.")
        if flags.log != "-":
            _log_to(Path(flags.log))
        with suppress(KeyboardInterrupt):
            dial(make_scene(others), flags.port, flags.host)
    except PlaybridgeError as error:
        print(printable(str(error), keep="\n"), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None


def dial(scene: Scene, port: int, host: str = "127.0.0.1") -> None:
    """Plays until the trainer closes or vanishes. Like Unity, tries to connect only once."""
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with grpc.insecure_channel(address, _OPTIONS) as channel:
        call = channel.unary_unary(METHOD, pb.Message.SerializeToString, pb.Message.FromString)
        reached = False

        def exchange(request: pb.Message) -> pb.Message:
            nonlocal reached
            try:
                reply: pb.Message = call(request)
            except grpc.RpcError as error:
                if error.code() not in _GONE:
                    raise PlayerError(f"The call to {address} failed: {error.details()}") from None
                if not reached:
                    raise PlayerError(
                        f"No trainer listens on {address}. Start `playbridge train` first, "
                        "or let it launch this player with --env."
                    ) from None
                log.warning("The trainer is gone.")
                return messages.GOODBYE
            reached = True
            return reply

        try:
            _play(scene, exchange)
        except KeyboardInterrupt:
            with suppress(grpc.RpcError):
                call(messages.GOODBYE, timeout=2)  # as Stop does in the editor
            raise
        finally:
            close_scene(scene)


def _play(scene: Scene, exchange: Callable[[pb.Message], pb.Message]) -> None:
    welcome = exchange(messages.hello(type(scene).__name__))
    if welcome.header.status != messages.OK:
        return
    if not welcome.input.HasField("initialization"):
        raise ProtocolError("The trainer didn't answer the handshake. Is it an ML-Agents one?")
    settings = welcome.input.initialization
    runner = SceneRunner(scene, Engine(settings.seed, max(settings.num_areas, 1)))
    encoder = messages.ReportEncoder()
    lists: list[AgentList] | None = None
    reply = exchange(messages.READY)
    while reply.header.status == messages.OK and (orders := reply.input.step).command != pb.QUIT:
        _apply_side_channels(orders.side_channel, runner.engine)
        if lists is None or orders.command == pb.RESET:
            lists = runner.reset()
        else:
            lists = runner.step(messages.read_actions(orders, lists))
        stats = runner.engine.take_stats()
        frames = (channels.stat_frame(stat.key, stat.value, stat.aggregation) for stat in stats)
        reply = exchange(encoder.report(lists, side_channels.pack(frames)))


def _apply_side_channels(data: bytes, engine: Engine) -> None:
    for channel, payload in side_channels.unpack(data):
        if channel == channels.PARAMETERS_CHANNEL:
            engine.set_parameter(*channels.read_parameter(payload))
        elif channel == channels.ENGINE_CHANNEL:
            setting = side_channels.IncomingMessage(payload)
            if setting.read_int32() == channels.TIME_SCALE:
                engine.time_scale = setting.read_float32()


def _log_to(path: Path) -> None:
    """Sends all output there, including tracebacks and what native libraries print."""
    with explaining(f"Can't write the log {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        with path.open("ab") as file:
            for descriptor, stream in enumerate([sys.stdout, sys.stderr], start=1):
                stream.flush()
                os.dup2(file.fileno(), descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # a player that is killed keeps its last words
