"""A scene as a program: a player's flags, its log file and its exit status."""

import argparse
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bridge.errors import InputError, PlaybridgeError
from bridge.sim.client import dial
from bridge.sim.scene import Scene
from bridge.text import printable

EDITOR_PORT = 5004


def run(scene: Scene, argv: Sequence[str] | None = None) -> None:
    """Makes a script a player, and returns when its trainer is gone.

    Started by hand, it dials a trainer that waits for the editor. Flags that it doesn't know are
    left to the script. A failure with a known cause prints its message and exits.
    """
    with exit_on_error():
        flags, _ = begin(argv)
        dial(scene, flags.port, flags.host)


def begin(argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
    """Takes a player's usual flags and opens its log. Returns them, and the other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--mlagents-port", dest="port", type=int, default=EDITOR_PORT)
    parser.add_argument("--trainer-host", dest="host", default="127.0.0.1")
    parser.add_argument("-logFile", "-logfile", dest="log", nargs="?", default="-", const="-")
    flags, others = parser.parse_known_args(argv)
    if not 0 < flags.port < 2**16:
        raise InputError(f"--mlagents-port must be from 1 to 65535, not {flags.port}.")
    if flags.log != "-":
        _log_to(Path(flags.log))
    return flags, others


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        pass
    except PlaybridgeError as error:
        print(printable(str(error), keep="\n"), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None


def _log_to(path: Path) -> None:
    """Sends all output there, including tracebacks and what native libraries print."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        with path.open("ab") as file:
            for descriptor, stream in enumerate([sys.stdout, sys.stderr], start=1):
                stream.flush()
                os.dup2(file.fileno(), descriptor)
    except OSError as error:
        raise InputError(f"Can't write the log {path}: {error.strerror or error}.") from None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # a player that is killed keeps its last words
