"""Running an update's gradient steps quickly: from tapes, and side by side."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor

from trainers.networks.tape import Taped
from trainers.networks.tensors import map_leaves, torch_threads

Batch = TypeVar("Batch")
Losses: TypeAlias = dict[str, Tensor]  # by TensorBoard tag

_WORTH_TAPING = 32  # batches


def descend(
    steps: Sequence[Callable[[Batch], Losses]], batches: Sequence[Batch], *, plain: bool
) -> Losses:
    """Takes each step on each batch. Gives every loss, as [batches].

    The steps share no weights, so the order between them is of no account. If torch has threads
    enough, each step gets its own share: that wastes far less than splitting each small kernel.
    `plain` leaves out both tricks, for steps that may branch on data or draw random numbers.
    """
    given_up = threading.Event()
    share = torch.get_num_threads() // len(steps)

    def repeat(step: Callable[[Batch], Losses]) -> Losses:
        taped = not plain and len(batches) >= _WORTH_TAPING
        take, losses = Taped(step) if taped else step, []
        for batch in batches:
            if given_up.is_set():
                return {}
            losses.append(map_leaves(_detached, take(batch)))
        return {tag: torch.stack([each[tag] for each in losses]) for tag in losses[0]}

    if plain or not share or len(steps) == 1:
        results = [repeat(step) for step in steps]
    else:
        beside = ThreadPoolExecutor(len(steps), "playbridge-step", torch.set_num_threads, (share,))
        with torch_threads(share), beside:
            try:
                others = beside.map(repeat, steps[1:])
                results = [repeat(steps[0]), *others]
            finally:
                given_up.set()
    return {tag: loss for result in results for tag, loss in result.items()}


def _detached(loss: Tensor) -> Tensor:
    """Even a needless `detach` would hand the interpreter lock to the other thread."""
    return loss.detach() if loss.requires_grad else loss
