"""Ctrl-C, SIGTERM and a closed console, put off until the run can save."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bridge.system import signal_when_console_closes

_ECHO = 1.0  # seconds; a launcher such as `uv run` passes on a Ctrl-C that we got ourselves too


class Interrupts:
    """The first signal only sets `pending`. A second Ctrl-C breaks into whatever is running."""

    pending = False
    _first: float | None = None

    def note(self, number: int, _: object) -> None:
        self.pending = True
        if self._first is None:
            self._first = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first > _ECHO:
            raise KeyboardInterrupt


@contextmanager
def catch_interrupts() -> Iterator[Interrupts]:
    interrupts = Interrupts()
    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # a closed terminal; Windows' Ctrl-Break
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Python allows handlers nowhere else
    hangup = getattr(signal, "SIGHUP", None)
    before = {
        number: signal.signal(number, interrupts.note)
        for number in numbers
        if number != hangup or signal.getsignal(number) != signal.SIG_IGN  # respects nohup
    }
    signal_when_console_closes()
    try:
        yield interrupts
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
