"""`playbridge` as a process of its own."""

import math
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from bridge.link.supervisor import Supervisor
from tests.link.helpers import ON_WINE
from tests.training import wait_until

posix_only = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX's terminals or its limit on a file's size"
)
sends_ctrl_break = pytest.mark.skipif(ON_WINE, reason="Wine's console can't send Ctrl-Break")
_PRELOADED = ["trainers.run.loop", "trainers.jobs.train", "trainers.algorithms.ppo", __name__]
_HEED_CTRL_C = """
import ctypes, pickle, sys
ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # whoever started us may ignore it
target, arguments = pickle.load(sys.stdin.buffer)
target(*arguments)
"""
_PRESS = """
import ctypes, os, sys, time
kernel, (pid, *keys) = ctypes.windll.kernel32, map(int, sys.argv[1:])
kernel.FreeConsole()
assert kernel.AttachConsole(pid)
deaf = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(lambda _: True)
kernel.SetConsoleCtrlHandler(deaf, True)
for key in keys:
    assert kernel.GenerateConsoleCtrlEvent(key, 0)
    time.sleep(0.002)
os._exit(0)  # before `deaf` is gone
"""


class _InConsole(subprocess.Popen):
    """Windows' stand-in for a forked `Process`. It has a hidden console to press keys in."""

    def __init__(self, target, args):
        hidden = subprocess.CREATE_NO_WINDOW
        command = [sys.executable, "-c", _HEED_CTRL_C]
        super().__init__(command, stdin=subprocess.PIPE, creationflags=hidden)
        with self.stdin:
            pickle.dump((target, args), self.stdin)

    def is_alive(self):
        return self.poll() is None

    exitcode = property(subprocess.Popen.poll)
    join = subprocess.Popen.wait


def press(pid, *numbers):
    """Ctrl-C or Ctrl-Break in a process's console. As the keys do, it reaches all that share it."""
    keys = {signal.SIGINT: signal.CTRL_C_EVENT, signal.SIGBREAK: signal.CTRL_BREAK_EVENT}
    command = [sys.executable, "-c", _PRESS, str(pid), *(str(keys[it]) for it in numbers)]
    subprocess.run(command, creationflags=subprocess.CREATE_NO_WINDOW, check=True)


class Command:
    """Runs in `folder`. `prepare` is called first, in the new process. `terminal` is a pty.

    Where the system can, it is forked from a process that has imported torch already.
    """

    def __init__(self, folder, name, arguments, prepare=None, terminal=None):
        self._log = folder / name
        self._log.touch()
        words = list(map(str, arguments))
        job = {"target": _main, "args": (folder, terminal or self._log, words, prepare)}
        if sys.platform == "win32":
            self._process = _InConsole(**job)
        else:
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(_PRELOADED)
            self._process = context.Process(**job)
            self._process.start()

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    @property
    def running(self):
        return self._process.is_alive()

    def send(self, *numbers):
        if sys.platform == "win32":
            return press(self._process.pid, *numbers)
        for number in numbers:
            os.kill(self._process.pid, number)
            time.sleep(0.002)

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
    descriptor = os.open(output, os.O_WRONLY | getattr(os, "O_NOCTTY", 0))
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
                psutil.Process().kill()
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
