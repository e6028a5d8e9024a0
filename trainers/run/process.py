"""Tuning for a process that is ours alone. A program that calls `train` is left as it is."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

from bridge.system import keep_freed_memory
from trainers.run.callbacks import Callback


class _Started(Callback):
    def on_start(self, run: object) -> None:
        gc.freeze()  # modules live for ever, so no collection need look at them, even at exit
        gc.enable()


@contextmanager
def tuned_process() -> Iterator[Callback]:
    """Enter it before torch is imported, and give the run its callback."""
    # An idle OpenMP thread spins for up to 200 ms. On a busy machine that slows a run many times.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    keep_freed_memory()
    gc.disable()  # collecting takes a third of the time of the imports, and finds nothing
    try:
        yield _Started()
    finally:
        gc.enable()
