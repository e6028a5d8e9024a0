"""`playbridge` as a process of its own, forked from one that has imported torch already."""

import math
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from bridge.link.supervisor import Supervisor
from tests.training import wait_until

posix_only = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX's fork, shell or signals"
)
_PRELOADED = ["trainers.run.loop", "trainers.jobs.train", "trainers.algorithms.ppo", __name__]


class Command:
    """Runs in `folder`. `prepare` is called first, in the new process. `terminal` is a pty."""

    def __init__(self, folder, name, arguments, prepare=None, terminal=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        self._log = folder / name
        self._log.touch()
        words = list(map(str, arguments))
        self._process = context.Process(
            target=_main, args=(folder, terminal or self._log, words, prepare)
        )
        self._process.start()

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    @property
    def running(self):
        return self._process.is_alive()

    def send(self, number):
        os.kill(self._process.pid, number)

    def until(self, condition):
        """Waits for `condition()`, and fails at once if the command ends first."""
        wait_until(lambda: not self.running or condition())
        assert condition(), self.output

    def until_said(self, text, times=1):
        self.until(lambda: self.output.count(text) >= times)

    def wait(self):
        wait_until(lambda: not self.running)
        assert "Traceback" not in self.output
        return self._process.exitcode

    def kill(self):
        self._process.kill()
        self._process.join()


def _main(folder, output, arguments, prepare):
    from trainers.cli import main

    os.chdir(folder)
    descriptor = os.open(output, os.O_WRONLY | os.O_NOCTTY)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    # The streams that came with the fork remember what kind of file they had.
    sys.stdout = sys.stderr = os.fdopen(descriptor, "w", buffering=1, encoding="utf-8")
    if prepare:
        prepare()
    sys.exit(main(arguments))


def die_in_write(count):
    """Arranges a SIGKILL in the `count`th file of a save, when half of it is on disk."""
    sync = os.fsync

    def fsync(descriptor):
        nonlocal count
        with suppress(OSError):  # which a folder gives
            size = os.fstat(descriptor).st_size
            os.ftruncate(descriptor, size)
            count -= 1
            if count == 0:
                os.ftruncate(descriptor, size // 2)
                os.kill(os.getpid(), signal.SIGKILL)
        sync(descriptor)

    os.fsync = fsync


def impatient_at(stage, only=lambda player: True):
    """A `Supervisor._overdue` whose timeout passes in a second at one stage, and so needn't be so
    short that a busy machine misses it at another."""
    overdue = Supervisor._overdue

    def hurried(self, player):
        if player.state.name == stage and player.silence > 1 and only(player):
            player.silence = math.inf
        return overdue(self, player)

    return hurried


def players_in(folder):
    """The live players of the runs under `folder`, by the name of their log."""
    found = {}
    for process in psutil.process_iter(["cmdline"]):
        for word in process.info["cmdline"] or ():
            if word.startswith(f"{folder}{os.sep}") and word.endswith(".log"):
                found[word.rpartition(os.sep)[2]] = process
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def press_play(build, port, *flags):
    command = map(str, [build, "--editor", port, *flags])
    return subprocess.Popen(list(command), stdout=subprocess.DEVNULL)
