"""The `playbridge` command: reading its line, showing its log, and its exit status."""

import argparse
import errno
import io
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NoReturn

from bridge.errors import InputError, PlaybridgeError
from bridge.text import printable
from trainers.cli.commands import COMMANDS
from trainers.cli.flags import LOGGERS, show_debug_messages


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, 2 for bad usage or a bad file, and 1 for any other failure."""
    args = argparse.Namespace(debug=None)
    with _console():
        try:
            command = _parse(list(sys.argv[1:] if argv is None else argv), args)
            if args.debug:
                show_debug_messages()
            status = COMMANDS[command].run(args) or 0
            sys.stdout.flush()
        except SystemExit as stop:  # --help, --version, or a user's own code
            if isinstance(stop.code, int | None):
                return stop.code or 0
            return _fail(PlaybridgeError(stop.code), debug=False)
        except KeyboardInterrupt:
            return 0
        except Exception as error:
            return _fail(error, debug=bool(args.debug))
    return status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee `{self.prog} --help`.")


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=f"playbridge {command}", description=COMMANDS[command].summary)
    for add_to in COMMANDS[command].arguments:
        add_to(parser)
    parser.add_argument("--debug", action="store_true", help="show tracebacks and more detail")
    return parser


def _parse(words: list[str], args: argparse.Namespace) -> str:
    """Fills `args`, and returns the command."""
    while words[:1] == ["--debug"]:
        args.debug, words = True, words[1:]
    if not words or words[0] not in COMMANDS:
        _answer_without_command(words)
    command, *words = words
    parser = parser_of(command)
    flags = parser._option_string_actions  # argparse has no public list of them

    ours: list[str] = []
    env_args = None
    for n, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if flag == "--env-args" and flag in flags:
            # argparse would still look among the game's arguments for ambiguous flags of ours.
            env_args = [value, *words[n + 1 :]] if equals else words[n + 1 :]
            break
        if re.match("-?[\u2010-\u2015\u2212]+[a-z]", word):
            parser.error(f"{word} starts with a typographic dash. Type two hyphens instead.")
        if re.match(r"-\.?\d", word) and ours and re.fullmatch("--[a-z-]+", ours[-1]):
            ours[-1] += f"={word}"  # argparse takes -1e3 for a flag
        else:
            ours.append(word)
    _, unknown = parser.parse_known_args(ours, args)
    if unknown:
        stray = unknown[0].partition("=")[0]
        close = get_close_matches(stray, flags, n=1, cutoff=0.7)
        usual = "A value follows its flag, and a path with spaces needs quotes."
        hint = f"Did you mean {close[0]}?" if close else usual
        parser.error(f"'{stray}' wasn't expected. {hint}")
    if env_args is not None:
        args.env_args = env_args
    return command


def _answer_without_command(words: list[str]) -> NoReturn:
    from importlib.metadata import version

    parser = _Parser(
        prog="playbridge",
        usage="playbridge COMMAND [ARGUMENTS]",
        description="Train Unity ML-Agents scenes, or any simulator.\n\ncommands:\n"
        + "\n".join(f"  {name:9}{it.summary}" for name, it in COMMANDS.items()),
        epilog="Try: playbridge train --env builtin:balance",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('playbridge')}")
    parser.add_argument("COMMAND", nargs="?", choices=COMMANDS, help=argparse.SUPPRESS)
    parser.parse_args(words[:1])
    parser.print_help(sys.stderr)
    raise SystemExit(2)


def _fail(error: Exception, *, debug: bool) -> int:
    closed = isinstance(error, OSError) and error.errno in (errno.EPIPE, errno.EINVAL)  # Windows'
    if closed and _reader_has_left():
        return 1
    message = str(error)
    if debug:
        message += "\n" + "".join(traceback.format_exception(error)).rstrip()
    elif not isinstance(error, PlaybridgeError):
        brief = "\n".join(message[:1000].splitlines()[:5] + getattr(error, "__notes__", []))
        message = f"Unexpected {type(error).__name__}: {brief}\nAdd --debug to see the traceback."
    _say(f"Error: {message}")
    return 2 if isinstance(error, InputError) else 1


def _reader_has_left() -> bool:
    """As after `| head`. Python's last flush is then sent nowhere, or it would complain."""
    try:
        print(flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


def _say(text: str) -> None:
    # sys.stderr is looked up each time, because a live display replaces it.
    print(printable(text, keep="\n").replace("\n", "\n  "), file=sys.stderr)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "" if record.levelno == logging.INFO else f"{record.levelname.capitalize()}: "
        try:
            _say(label + self.format(record))
        except Exception:  # a closed terminal mustn't end a run
            self.handleError(record)


@contextmanager
def _console() -> Iterator[None]:
    """Shows our log, and spells out the characters that the console can't encode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    handler = _Handler()
    levels = {logger: logger.level for logger in map(logging.getLogger, LOGGERS)}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)
