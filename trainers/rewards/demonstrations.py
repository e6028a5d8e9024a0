"""An expert's transitions, from a `demo_path` or from its play in the game, within a bound."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from bridge import Array, BehaviorSpec, Experience, InputError, open_dataset
from bridge.experience.outliers import OutlierGuard
from bridge.findings import forwarding
from trainers.buffers import Transitions
from trainers.buffers.rollout import padded_sequences
from trainers.learner import Context

_BUDGET_SHARE = 16  # so two users of demos, each holding a copy while it loads, take a quarter
_USES = 4  # how often a row is drawn, on average, before a table that holds only some is renewed


class Demonstrations:
    """`table` holds all of them, or if they don't fit, a part that changes as it is used."""

    def __init__(
        self,
        source: str | Experience,
        spec: BehaviorSpec,
        context: Context,
        length: int = 1,
        uses_actions: bool = True,
    ) -> None:
        self.is_recorded = isinstance(source, str)
        self._source, self._findings = source, context.findings
        self._clips = context.clip_outliers and self.is_recorded  # the queues have clipped the rest
        self._limit = context.memory_budget // _BUDGET_SHARE
        self._device, self._length = context.device, length
        self._stream: Iterator[Experience] | None = None
        if not isinstance(source, str):
            self._load(iter([source]))
            return
        with forwarding(self._findings.add):
            dataset = open_dataset(Path(source).expanduser()).fitting(spec)
        dataset.uses_actions = uses_actions
        rest = dataset.read(spec.name)
        self._load(rest)
        if next(rest, None) is not None:
            self._stream = dataset.stream(spec.name, np.random.default_rng(context.seed))
            self._load(self._stream)

    def sample(self, count: int) -> Transitions:
        self._note_use(count)
        rows = self.transitions.rows
        return self.transitions.at(rows[_draw(len(rows), count)])

    def epoch(self, batch_size: int, most: int = 0) -> Iterator[tuple[Array, Array]]:
        """Batches of rows [S, length], and which are real: a shuffled pass, or `most` rows."""
        total = len(self._sequences)
        count = min(max(most // self._length, 1), total) if most else total
        size = min(max(batch_size // self._length, 1), count)
        order = (
            _draw(total, count) if count < total else torch.randperm(total, device="cpu").numpy()
        )
        for batch in order[: count // size * size].reshape(-1, size):
            yield self._sequences[batch], self._real[batch]
        self._note_use(count * self._length)

    def _note_use(self, count: int) -> None:
        """May replace `transitions`."""
        self._drawn += count
        if self._stream and self._drawn > _USES * len(self.transitions.rows):
            self._load(self._stream)

    def _load(self, pieces: Iterator[Experience]) -> None:
        parts, size = [], 0
        with forwarding(self._findings.add):
            for piece in pieces:
                if len(piece.transitions):
                    parts.append(piece)
                    size += piece.nbytes
                if size > self._limit:
                    break
        if not parts:
            raise InputError(
                "The demonstrations hold no action whose outcome is known. Record more."
            )
        table = Experience.concatenate(parts)
        if self._clips:
            whose = f"The demonstrations in {self._source}"
            guard = OutlierGuard(table.spec, self._findings, whose)
            if not guard.passes(table):
                table, _ = guard.clip(table)
                guard.finish()
        self.table, self.transitions, self._drawn = table, Transitions.of(table, self._device), 0
        self._sequences, self._real = padded_sequences(table, self._length)


def _draw(below: int, count: int) -> Array:
    """From torch's generator, which checkpoints keep."""
    return torch.randint(below, [count], device="cpu").numpy()
