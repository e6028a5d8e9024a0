"""Finding a build, launching it, and reading the end of its log."""

import os
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from bridge.catalog import command
from bridge.errors import InputError, PlayerError, explaining
from bridge.link.settings import PlayerSettings
from bridge.system import ProcessTree, executable_candidates
from bridge.text import printable

TAIL_LINES = 15
TAIL_BYTES = 4000


def find_program(env: str) -> list[str]:
    """The command that starts `env`, be it a build or a Python simulator."""
    return command(env) or [str(find_executable(env))]


def find_executable(env: str, platform: str = sys.platform) -> Path:
    candidates = executable_candidates(Path(env).expanduser().absolute(), platform)
    found = next((path for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113
    if found is None:
        tried = ", ".join(dict.fromkeys(map(str, candidates)))
        raise InputError(
            f"Can't find a build at {env}. Looked for {tried}. Give --env the path of a build "
            "made for this system, or leave it out to use the editor."
        )
    if platform != "win32" and not os.access(found, os.X_OK):
        raise InputError(f"{found} isn't marked as executable. Allow it to run with chmod +x.")
    return found


class Build:
    """One player's process, through all of its restarts."""

    def __init__(
        self, program: Sequence[str], settings: PlayerSettings, number: int, port: int, logs: Path
    ) -> None:
        self._settings = settings
        self._output = logs / f"Player-{number}.out"  # standard output and error
        self._own_files = [self._output]
        self.command = list(program)
        if settings.no_graphics or (settings.no_graphics_monitor and number != 0):
            self.command += ["-nographics", "-batchmode"]
        self.command += ["--mlagents-port", str(port)]
        if "-logfile" in map(str.lower, settings.env_args):
            pairs = pairwise(settings.env_args)
            self._logs = [Path(value) for flag, value in pairs if flag.lower() == "-logfile"]
        else:
            self._logs = [logs / f"Player-{number}.log"]
            self._own_files += self._logs
            self.command += ["-logFile", str(self._logs[0])]
        self.command += settings.env_args
        self._restarts = 0
        self._recent_restarts: deque[float] = deque(maxlen=max(settings.restarts_rate_limit_n, 0))
        self.process = self._launch()

    def why_not_restart(self) -> str | None:
        """The limit that another restart would break, if any."""
        lifetime, rate = self._settings.max_lifetime_restarts, self._settings.restarts_rate_limit_n
        period = self._settings.restarts_rate_limit_period_s
        if 0 <= lifetime <= self._restarts:
            return f"--max-lifetime-restarts allows {lifetime}"
        if 0 <= rate <= sum(time.monotonic() - then < period for then in self._recent_restarts):
            return f"--restarts-rate-limit-n allows {rate} in {period:g} s"
        return None

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> None:
        self._restarts += 1
        self._recent_restarts.append(time.monotonic())
        self.process = self._launch()

    def log_tails(self) -> str:
        """The ends of its log and its output, each under a heading that starts a new line."""
        tails = ((path, _tail(path)) for path in (*self._logs, self._output))
        return "".join(f"\nThe end of {path}:\n{tail}" for path, tail in tails if tail)

    def _launch(self) -> ProcessTree:
        output = self._output
        cure = f"Check that it is a build for this system, and that {output.parent} is writable."
        with explaining(f"Can't start {self.command[0]}", cure, kind=PlayerError):
            output.parent.mkdir(parents=True, exist_ok=True)
            for path in self._own_files:
                with suppress(OSError):  # the log of a crash outlasts the restart
                    path.replace(path.with_stem(f"{path.stem}-prev"))
            with output.open("wb") as file:
                # Into a file, Python on Windows would write a code page, and fail on other letters.
                env = {"PYTHONIOENCODING": "utf-8", **without_loopback_proxy(os.environ)}
                return ProcessTree(self.command, env, file)


def without_loopback_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """A game's gRPC dials even `localhost` through a proxy that its environment names."""
    result = dict(env)
    exempt = env.get("no_proxy") or env.get("NO_PROXY")
    for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
        hosts = env.get(name) or exempt
        result[name] = ",".join(filter(None, [hosts, "localhost,127.0.0.1,::1"]))
    return result


def _tail(path: Path) -> str:
    text = ""
    with suppress(OSError):
        if path.is_file():  # -logFile may name a terminal or a pipe
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - TAIL_BYTES))
                text = file.read(TAIL_BYTES).decode("utf-8", "replace")
    lines = [line.expandtabs() for line in text.splitlines() if line.strip()]
    return "\n".join(f"  {printable(line)}" for line in lines[-TAIL_LINES:])
