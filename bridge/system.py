"""All that depends on the operating system."""

import _thread
import ctypes
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import psutil


def memory_limit() -> int:
    """Bytes of memory that the machine has, or its container if that has less."""
    limits = _cgroup_values("memory.max") + _cgroup_values("memory.limit_in_bytes", "memory")
    return min([psutil.virtual_memory().total, *(int(each) for each in limits if each.isdigit())])


def available_cores() -> int:
    """How many cores this process can keep busy, given its affinity and its container's quota."""
    cores = len(_affinity()) or os.cpu_count() or 1
    quotas = [tuple(each.split()) for each in _cgroup_values("cpu.max")]
    old_style = (_cgroup_values(f"cpu.cfs_{name}_us", "cpu") for name in ("quota", "period"))
    for quota, period in [*quotas, *zip(*old_style, strict=False)]:
        if quota.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def unclaimed_seconds() -> float:
    """A running total: the time that our cores have been idle, or at work for this process."""
    ours, cores = _affinity(), enumerate(psutil.cpu_times(percpu=True))
    idle = (it.idle + getattr(it, "iowait", 0) for core, it in cores if core in ours or not ours)
    return float(sum(idle)) + time.process_time()


def _affinity() -> list[int]:
    with suppress(AttributeError):  # macOS has none
        return psutil.Process().cpu_affinity() or []
    return []


def is_amd_processor() -> bool:
    vendor = os.environ.get("PROCESSOR_IDENTIFIER", "")  # on Windows
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as facts:
        vendor = facts.read(200)
    return "AuthenticAMD" in vendor


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and each minibatch then pays to map them again."""
    if sys.platform == "linux":
        trim_threshold, mmap_threshold = -1, -3
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
            ctypes.CDLL(None).mallopt(trim_threshold, 128 << 20)


def _cgroup_values(name: str, controller: str = "", root: Path = Path("/")) -> list[str]:
    """A Linux control group's setting, for our own group and each one above it."""
    values = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    with suppress(OSError):
                        file = root / "sys/fs/cgroup" / controller / folder / name
                        values.append(file.read_text(encoding="utf-8").strip())
    return values


def executable_candidates(path: Path, platform: str = sys.platform) -> list[Path]:
    """Where a build's program may be, best first. `path` may have any system's suffix, or none."""
    suffixed = path.suffix.lower() in (".app", ".exe", ".x86_64", ".x86")
    stem = path.with_suffix("") if suffixed else path

    def named(*suffixes: str) -> list[Path]:
        return [stem.parent / (stem.name + suffix) for suffix in suffixes]

    def inside(folder: Path, pattern: str) -> list[Path]:
        return sorted(folder.glob(pattern), key=lambda file: (file.stem != stem.name, file))

    if platform == "win32":
        given = [path] if path.suffix.lower() in (".exe", ".bat", ".cmd") else []
        found = [*given, *named(".exe"), *inside(path, "*.exe")]
        return [file for file in found if not file.name.startswith("UnityCrashHandler")]
    if platform == "darwin":
        programs = named(".app")[0] / "Contents" / "MacOS"
        return [programs / stem.name, *inside(programs, "[!.]*"), path]
    given = [path] if path.suffix in (".x86_64", ".x86") else []
    return [*given, *named(".x86_64", ".x86", ""), *inside(path, "*.x86_64")]


def describe_exit(status: int) -> str:
    """How a process ended, such as `status 3` or `signal SIGKILL`."""
    if status < 0:
        with suppress(ValueError):
            return f"signal {signal.Signals(-status).name}"
    return f"status {status:#x}" if status > 0xFFFF else f"status {status}"  # Windows' crash codes


@cache  # which installs the handler once, and keeps it alive
def signal_when_console_closes() -> object:
    """On Windows, makes closing the console a SIGBREAK that Python has time to act on.

    Windows ends the process when the handler of that event returns, or else after five seconds.
    So ours, which has a thread of its own, just waits for the process to exit.
    """
    if sys.platform != "win32":
        return None
    close_event = 2  # CTRL_CLOSE_EVENT

    def on_console_event(event: int) -> bool:
        if event == close_event and callable(signal.getsignal(signal.SIGBREAK)):
            _thread.interrupt_main(signal.SIGBREAK)
            time.sleep(60)
        return False  # on to the next handler

    handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint32)(on_console_event)
    ctypes.WinDLL("kernel32").SetConsoleCtrlHandler(handler, True)
    return handler


class ProcessTree:
    """A program and all that it starts. They get no Ctrl-C, and end when we do, however we end."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes]) -> None:
        self._leash = _Leash()
        try:
            self._process = self._leash.start(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        except BaseException:
            self._leash.kill()
            raise
        self.pid = self._process.pid

    def status(self) -> int | None:
        """The program's exit status, or None while it runs."""
        return self._process.poll()

    def kill(self) -> None:
        """Ends them all, frozen or not. Safe to call twice."""
        if self.status() is None:
            with suppress(psutil.Error):  # some may have slipped the leash
                for child in psutil.Process(self.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            self._process.kill()
        self._leash.kill()
        with suppress(subprocess.TimeoutExpired):  # one that is stuck in a driver can't die yet
            self._process.wait(5)


if sys.platform == "win32":

    class _Leash:
        """A job object, whose processes Windows ends when our handle to it closes."""

        def __init__(self) -> None:
            self._kernel = ctypes.WinDLL("kernel32", use_last_error=True)
            self._kernel.CreateJobObjectW.restype = ctypes.c_void_p
            self._kernel.OpenProcess.restype = ctypes.c_void_p
            self._job = ctypes.c_void_p(self._kernel.CreateJobObjectW(None, None))
            limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, on 64 bits
            limits[4] = 0x2000  # LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            extended, size = 9, ctypes.sizeof(limits)
            if not self._kernel.SetInformationJobObject(self._job, extended, limits, size):
                raise ctypes.WinError(ctypes.get_last_error())

        def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
            suspended = 0x4  # so that it starts nothing before it is in the job
            # A group keeps off Ctrl-C, but only a console of its own keeps off Ctrl-Break.
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW | suspended
            process = subprocess.Popen(command, creationflags=flags, **options)
            set_quota_and_terminate = 0x0101
            handle = self._kernel.OpenProcess(set_quota_and_terminate, False, process.pid)
            self._kernel.AssignProcessToJobObject(self._job, ctypes.c_void_p(handle))
            self._kernel.CloseHandle(ctypes.c_void_p(handle))
            psutil.Process(process.pid).resume()
            return process

        def kill(self) -> None:
            if self._job:
                self._kernel.CloseHandle(self._job)
                self._job = ctypes.c_void_p()

else:

    class _Leash:
        """A process group led by a shell, which kills the group when our pipe to it closes.

        Linux's parent-death signal would miss a wrapper's children, and fire when the launching
        thread ends. The shell is there before the program is, so no moment is unguarded.
        """

        def __init__(self) -> None:
            command = "/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"
            self._guard = subprocess.Popen(command, stdin=subprocess.PIPE, env={}, process_group=0)

        def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
            return subprocess.Popen(command, process_group=self._guard.pid, **options)

        def kill(self) -> None:
            if self._guard.returncode is None:  # until it is reaped, the group's id stays ours
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._guard.pid, signal.SIGKILL)
                self._guard.communicate()
