"""An expert's transitions, from a `demo_path` or from its play in the game, within a bound."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from bridge import Array, BehaviorSpec, Experience, InputError, open_dataset
from bridge.experience.outliers import OutlierGuard
from bridge.findings import forwarding
from bridge.text import format_bytes
from trainers.buffers import Transitions
from trainers.buffers.rollout import padded_sequences
from trainers.learner import Context

_BUDGET_SHARE = 16  # so two users of demos, each holding a copy while it loads, take a quarter


class Demonstrations:
    """`table` holds all of them, or if they don't fit, parts from all over."""

    def __init__(
        self,
        source: str | Experience,
        spec: BehaviorSpec,
        context: Context,
        length: int = 1,
        uses_actions: bool = True,
    ) -> None:
        self.is_recorded, self._length = isinstance(source, str), length
        if isinstance(source, str):
            with forwarding(context.findings.add):
                source = _read(source, spec, context, uses_actions)
        self.table, self.transitions = source, Transitions.of(source, context.device)
        self._sequences, self._real = padded_sequences(source, length)

    def sample(self, count: int) -> Transitions:
        rows = self.transitions.rows
        return self.transitions.at(rows[torch.randint(len(rows), [count], device="cpu").numpy()])

    def epoch(self, batch_size: int, most: int = 0) -> Iterator[tuple[Array, Array]]:
        """Batches of rows [S, length], and which are real: a shuffled pass, or `most` rows.
        They are drawn from torch's generator, which checkpoints keep."""
        total = len(self._sequences)
        count = min(max(most // self._length, 1), total) if most else total
        size = min(max(batch_size // self._length, 1), count)
        with torch.device("cpu"):
            order = torch.randint(total, [count]) if count < total else torch.randperm(total)
        for batch in order.numpy()[: count // size * size].reshape(-1, size):
            yield self._sequences[batch], self._real[batch]


def _read(path: str, spec: BehaviorSpec, context: Context, uses_actions: bool) -> Experience:
    dataset = open_dataset(Path(path).expanduser()).fitting(spec)
    dataset.uses_actions, whose = uses_actions, f"The demonstrations in {path}"
    pieces, limit = dataset.read(spec.name), context.memory_budget // _BUDGET_SHARE
    if not (parts := _up_to(limit, pieces)):
        raise InputError(f"{whose} hold no action whose outcome is known. Record more.")
    if next(pieces, None) is not None:
        parts = _up_to(limit, dataset.stream(spec.name, np.random.default_rng(context.seed)))
        what = f"{whose} are cut to a random {format_bytes(limit)}, to fit in memory."
        context.findings.warn("buffer-cut", what, "To use more, raise --memory-budget.", about=path)
    table = Experience.concatenate(parts)
    guard = OutlierGuard(table.spec, context.findings, whose)
    if context.clip_outliers and not guard.passes(table):
        table, _ = guard.clip(table)
        guard.finish()
    return table


def _up_to(limit: int, pieces: Iterator[Experience]) -> list[Experience]:
    """The first that have any transitions, until they take more than `limit` bytes."""
    parts = []
    while limit >= 0 and (piece := next(pieces, None)) is not None:
        if len(piece.transitions):
            parts.append(piece)
            limit -= piece.nbytes
    return parts
