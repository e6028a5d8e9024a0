"""Taking one gradient step on batch after batch: from a tape, and in the background."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor

from trainers.accel.tape import Taped
from trainers.networks.actor import Actor
from trainers.networks.tensors import map_leaves, torch_threads

Batch = TypeVar("Batch")
Losses: TypeAlias = dict[str, Tensor]  # by TensorBoard tag

_WORTH_TAPING = 32  # batches


def may_tape(learner: object, actor: Actor) -> bool:
    """Not a user's subclass: its steps may do more than call kernels."""
    return type(learner).__module__.startswith("trainers.algorithms.") and actor.is_traceable


def descend(
    step: Callable[[Batch], Losses],
    batches: Sequence[Batch],
    *,
    traceable: bool,
    given_up: threading.Event | None = None,
) -> Losses:
    """Gives every loss, as [batches]."""
    take = Taped(step) if traceable and len(batches) >= _WORTH_TAPING else step
    losses = []
    for batch in batches:
        if given_up and given_up.is_set():
            return {}
        losses.append(map_leaves(_detached, take(batch)))
    return {tag: torch.stack([each[tag] for each in losses]) for tag in losses[0]}


class Background:
    """The same, begun at once in a thread of its own, whose kernels get so many `threads`.

    The step must be traceable, which also means that it draws no random numbers.
    """

    def __init__(
        self, step: Callable[[Batch], Losses], batches: Sequence[Batch], threads: int
    ) -> None:
        def work() -> Losses:
            with torch_threads(threads):
                return descend(step, batches, traceable=True, given_up=self._given_up)

        self._given_up = threading.Event()
        self._worker = ThreadPoolExecutor(1, "playbridge-critic")
        self._job = self._worker.submit(work)
        self._worker.shutdown(wait=False)

    def result(self) -> Losses:
        """Waits for the losses. A Ctrl-C meanwhile gives up the rest."""
        try:
            return self._job.result()
        finally:
            self.give_up()

    def give_up(self) -> None:
        """Ends it after the present step."""
        self._given_up.set()
        self._worker.shutdown()


def _detached(loss: Tensor) -> Tensor:
    """Even a needless `detach` would hand the interpreter lock to the other thread."""
    return loss.detach() if loss.requires_grad else loss
