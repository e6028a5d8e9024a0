"""A behavior's replay as an algorithm sees it: sized by its settings and its memory budget."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from bridge import Array, BehaviorSpec, Experience
from bridge.text import format_bytes
from trainers.buffers.replay.budget import (
    ROUND_BYTES,
    ROUND_UPDATES,
    flight_bytes,
    memory_column,
    plan_replay,
)
from trainers.buffers.replay.file import FILE_NAME, load_replay, save_replay
from trainers.buffers.replay.sample import Rows, Sample, gather
from trainers.buffers.replay.sampler import Mix, RowSampler
from trainers.buffers.replay.table import NO_LINK, Layout, Table
from trainers.buffers.transitions import Transitions
from trainers.config import BehaviorSettings, ReplaySettings
from trainers.learner import Context

logger = logging.getLogger(__name__)

_REWOUND_ROWS = 256  # at a time, so that Ctrl-C is soon heard


class ReplayBuffer:
    """A `Table` and its `RowSampler`.

    `columns` are the learner's own, as `{"team": (np.int32, ())}`; see `Table`. Settings with
    an LSTM add the column `memory`, and give sequences of `sequence_length`. A network sees up to
    `burn_in` earlier rows first, which are not learnt from.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        context: Context,
        columns: Layout | None = None,
        burn_in: int = 0,
    ) -> None:
        self.hyper = hyper = cast(ReplaySettings, settings.hyperparameters)
        self.spec, self._device, self._findings = spec, context.device, context.findings
        self._progress, lstm = context.progress, settings.network_settings.lstm
        length = lstm.sequence_length if lstm else 1
        declared = {**memory_column(settings), **(columns or {})}
        plan = plan_replay(spec, declared, hyper, context, burn_in / length)
        self.table = Table(spec, plan.capacity, declared, plan.on_disk, context.folder)
        self.sampler = RowSampler(
            self.table,
            length,
            burn_in,
            recency_bias=hyper.recency_bias,
            priority_alpha=hyper.priority_alpha if hyper.prioritized_replay else None,
            seed=context.seed,
        )
        self.rng = self.sampler.rng
        self.loaded = 0  # of its `transitions`, those that came from a file or another learner
        self.most_batches = ROUND_UPDATES  # in one sample
        self._batch_bytes, self._row_bytes = plan.batch_bytes, 0
        self._per_batch = hyper.batch_size // length  # sequences
        self._fit_batches(flight_bytes(spec))

    @property
    def transitions(self) -> int:
        """Taken so far, including those that have been overwritten."""
        return self.table.transitions

    @property
    def most_rows(self) -> int:
        """To learn from, in one sample."""
        return self.most_batches * self._per_batch * self.sampler.length

    def add(self, experience: Experience) -> Array:
        """Stores the rows, and joins each to its outcome. Returns a link to each row."""
        return self._noticed(self.table.add(experience))

    def link_mates(
        self, experience: Experience, links: Array, buffers: Mapping[str, ReplayBuffer]
    ) -> int:
        """After `add`: stores the mates' rows, in their behaviors' `buffers`, and links to them in
        the column `mates`. Returns the most that any row had, though it keeps only those that fit.
        """
        if not buffers:  # rows that are learnt from again keep the mates that they have
            return 0
        (width,) = self.table.layout["mates"][1]
        found = [np.full((len(experience), width), NO_LINK)]
        costs = np.full(len(experience), flight_bytes(self.spec))
        for name, buffer in buffers.items():
            rows, at = experience.mates[name]
            found.append(np.where(at >= 0, buffer._noticed(buffer.table.store(rows))[at], NO_LINK))
            costs += flight_bytes(buffer.spec) * np.minimum((at >= 0).sum(axis=1), width)
        mates = np.concatenate(found, axis=1)
        mates = np.take_along_axis(mates, np.argsort(mates == NO_LINK, kind="stable"), axis=1)
        self.table.write(links, mates=mates[:, :width])
        self._fit_batches(int(costs.max(initial=0)))
        return int((mates != NO_LINK).sum(axis=1).max(initial=0))

    def sample(
        self, count: int, step: int, n_step: int | None = None, mix: Sequence[Mix] = ()
    ) -> Sample | None:
        """So many batches, or None if it holds no whole transition. Prioritized sampling corrects
        more of its bias as learning nears its end. `n_step` replaces that of the settings."""
        first, progress = self.hyper.priority_beta, self._progress.at(step)
        n_step, beta = n_step or self.hyper.n_step, first + (1 - first) * progress
        if drawn := self.sampler.draw(count, self._per_batch, n_step, beta, mix):
            return Sample(self.sampler, drawn, count, n_step, self._device)
        self._findings.warn(
            "replay-overrun",
            f"{self.spec.name}: updates are skipped, since replay's {self.table.capacity:,} rows "
            "are overwritten before they make a whole step.",
            "It needs several for each agent: raise buffer_size, or --memory-budget if that cut "
            "it.",
        )
        return None

    def sample_transitions(self) -> Transitions | None:
        """One batch, for reward signals."""
        if not (drawn := self.sampler.draw(1, self._per_batch)):
            return None
        real = np.arange(drawn.slots.shape[1] - 1) < drawn.steps[:, None]
        here, later = drawn.slots[:, :-1][real], drawn.slots[:, 1:][real]
        return Transitions(drawn.columns, here, later, self._device) if len(here) else None

    def holds(self, links: Array, alive: bool = False) -> Array:
        """Which of these links lead to its rows; with `alive`, to those that end no episode."""
        held = self.table.holds(links)
        return held & ~self.table.columns["terminal"][self.table.slots(links)] if alive else held

    def rows(self, links: Array) -> Rows:
        table = self.table
        return gather(table, table.columns, table.slots(links)[:, None], self._device)

    def keep_newest(self, rows: int) -> None:
        self.sampler.notice(self.table.keep_newest(rows))

    def repay(self, spec: BehaviorSpec) -> None:
        """See `Table.repay`."""
        self.sampler.notice(self.table.repay(spec))

    def rewind(self) -> Iterator[Experience]:
        """All that it holds, for a new learner to `learn` from as if it had just been played."""
        self.table.transitions = self.loaded = 0
        return self.table.replayed(min(self.most_rows, _REWOUND_ROWS))

    def take_over(self, old: ReplayBuffer) -> None:
        """Goes on from the rows of another learner, which loses them. See `Table.take_over`."""
        self.table.take_over(old.table)
        self._go_on()

    def save(self, folder: Path) -> None:
        if self.hyper.save_replay_buffer:
            save_replay(self.table, folder / FILE_NAME)

    def load(self, folder: Path) -> None:
        name, path = self.spec.name, folder / FILE_NAME
        if not self.hyper.save_replay_buffer:
            return
        if not path.exists():
            self._findings.warn("no-replay", f"{name}: there is no {path}, so replay starts empty.")
            return
        load_replay(self.table, path)
        self._go_on()
        logger.info("%s: replay goes on from %s saved steps.", name, f"{self.table.size:,}")

    def _go_on(self) -> None:
        self.loaded = self.transitions
        for slots in self.table.pieces():
            self.sampler.notice(slots)

    def _noticed(self, links: Array) -> Array:
        if self.sampler.priorities:
            self.sampler.notice(self.table.slots(links))
        return links

    def _fit_batches(self, row_bytes: int) -> None:
        """Shrinks samples, and if need be batches, for rows that take this much in flight."""
        if row_bytes <= self._row_bytes:
            return
        self._row_bytes, length, size = row_bytes, self.sampler.length, self.hyper.batch_size
        sequence_bytes = row_bytes * (self.sampler.burn_in + length)
        if (fits := max(1, self._batch_bytes // sequence_bytes)) < self._per_batch:
            self._per_batch = fits
            needed = format_bytes(size * sequence_bytes // length)
            self._findings.warn(
                "batch-cut",
                f"{self.spec.name}: a batch_size of {size} takes {needed} in an update, and the "
                f"memory budget leaves {format_bytes(self._batch_bytes)} for that. It is cut to "
                f"{fits * length}.",
                "Raise --memory-budget to keep it.",
                about=str(fits),
            )
        room = min(self._batch_bytes, ROUND_BYTES)
        self.most_batches = min(max(1, room // (self._per_batch * sequence_bytes)), ROUND_UPDATES)
