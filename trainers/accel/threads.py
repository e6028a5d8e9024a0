"""How many threads torch gets. Left alone it takes every core for everything, and its idle threads
spin on the cores that the games need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from bridge.system import available_cores

_MOST = 8


class ThreadPlan(NamedTuple):
    """For one learner."""

    learning: int = 1
    job: int = 0  # for a job that it defers. With 0, the job runs in the learner's own thread
    beside_game: bool = False  # the job runs while the game plays on, not beside the update


class Threads:
    """The counts follow from the config and the machine, never from timing: they change how sums
    are rounded, and a seed has to repeat a run."""

    def __init__(self, chosen: int | None) -> None:
        self._chosen = chosen
        self._cores = min(torch.get_num_threads(), available_cores(), _MOST)
        self.acting = chosen or max(self._cores // 4, 1)

    def plan(self, *, large: bool, threaded: bool, jobs: bool, outlasting: bool) -> ThreadPlan:
        """`jobs` may have a thread of their own, and may be `outlasting` their update."""
        free = self._chosen or max(self._cores - threaded, 1)
        learning = free if large or self._chosen else 1  # a small kernel isn't worth splitting
        if not jobs or free == 1:
            return ThreadPlan(learning)
        if large and outlasting:  # the update takes every thread, then the job leaves the game one
            return ThreadPlan(learning, free - 1, beside_game=True)
        return ThreadPlan(learning, max(learning // 2, 1))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    _set_threads(count)
    try:
        yield
    finally:
        _set_threads(before)


def _set_threads(count: int) -> None:
    if count != torch.get_num_threads():
        torch.set_num_threads(count)
