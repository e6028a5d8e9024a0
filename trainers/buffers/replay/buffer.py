"""A behavior's replay as an algorithm sees it: sized by its settings and its memory budget."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import numpy as np

from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from bridge.steps import Array
from bridge.text import format_bytes
from trainers.buffers.replay.budget import ROUND_BYTES, ROUND_UPDATES, flight_bytes, plan_replay
from trainers.buffers.replay.file import FILE_NAME, load_replay, save_replay
from trainers.buffers.replay.ring import NO_LINK
from trainers.buffers.replay.sample import Rows, Sample, gather
from trainers.buffers.replay.storage import Storage, replay_layout
from trainers.buffers.transitions import Transitions
from trainers.config import BehaviorSettings, ReplaySettings
from trainers.learner import Context

logger = logging.getLogger(__name__)


class ReplayBuffer(Storage):
    """With `max_mates`, each row also links to its group mates' rows, in their own buffers."""

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context, max_mates: int = 0
    ) -> None:
        self.hyper = hyper = cast(ReplaySettings, settings.hyperparameters)
        self._device, self._findings, self._max_mates = context.device, context.findings, max_mates
        self._max_steps, memory = settings.max_steps, settings.network_settings.memory
        self._length = memory.sequence_length if memory else 1
        memory_size = 2 * memory.memory_size if memory else 0
        plan = plan_replay(spec, replay_layout(spec, memory_size, max_mates), hyper, context)
        super().__init__(
            spec,
            plan.capacity,
            memory_size=memory_size,
            max_mates=max_mates,
            stride=self._length,
            recency_bias=hyper.recency_bias,
            priority_alpha=hyper.priority_alpha if hyper.prioritized_replay else None,
            on_disk=plan.on_disk,
            folder=context.folder,
            seed=context.seed,
        )
        self.loaded = 0  # of its `transitions`, those that came from a file
        self.most_batches = ROUND_UPDATES  # in one sample
        self._batch_bytes, self._row_bytes = plan.batch_bytes, 0
        self._per_batch = hyper.batch_size // self._length  # sequences
        self._fit_batches(flight_bytes(spec))

    @property
    def most_rows(self) -> int:
        """In one sample."""
        return self.most_batches * self._per_batch * self._length

    def sample(self, count: int, step: int, n_step: int | None = None) -> Sample | None:
        """So many batches, or None if it holds no whole transition. Prioritized sampling corrects
        more of its bias as `step` nears `max_steps`. `n_step` replaces that of the settings."""
        first, progress = self.hyper.priority_beta, min(step / max(self._max_steps, 1), 1.0)
        n_step = n_step or self.hyper.n_step
        length = self._length + n_step - 1
        if drawn := self.sequences(count * self._per_batch, length, first + (1 - first) * progress):
            return Sample(self, drawn, count, n_step, self._device)
        self._findings.warn(
            "replay-overrun",
            f"{self.spec.name}: updates are skipped, since replay's {self.ring.capacity:,} rows "
            "are overwritten before they make a whole step.",
            "It needs several for each agent: raise buffer_size, or --memory-budget if that cut "
            "it.",
        )
        return None

    def sample_transitions(self) -> Transitions | None:
        """One batch, for reward signals."""
        if drawn := self.sequences(self._per_batch, self._length):
            real = np.arange(self._length) < drawn.steps[:, None]
            here, later = drawn.slots[:, :-1][real], drawn.slots[:, 1:][real]
            return Transitions(self.ring.columns, here, later, self._device) if len(here) else None
        return None

    def add_with_mates(self, experience: Experience, buffers: Mapping[str, ReplayBuffer]) -> int:
        """Also stores the mates' rows, in their behaviors' `buffers`. Returns the most that any
        row had, though it keeps only `max_mates`."""
        links, width = self.add(experience), self._max_mates
        found = [np.full((len(experience), width), NO_LINK)]
        costs = np.full(len(experience), flight_bytes(self.spec))
        for name, buffer in buffers.items():
            rows, at = experience.mates[name]
            found.append(np.where(at >= 0, buffer.store(rows)[at], NO_LINK))
            costs += flight_bytes(buffer.spec) * np.minimum((at >= 0).sum(axis=1), width)
        mates = np.concatenate(found, axis=1)
        mates = np.take_along_axis(mates, np.argsort(mates == NO_LINK, kind="stable"), axis=1)
        self.ring.amend(links, mates=mates[:, :width])
        self._fit_batches(int(costs.max(initial=0)))
        return int((mates != NO_LINK).sum(axis=1).max(initial=0))

    def holds(self, links: Array, alive: bool = False) -> Array:
        """Which of these links lead to its rows; with `alive`, to those that end no episode."""
        held = self.ring.holds(links)
        return held & ~self.ring.columns["terminal"][self.ring.slots(links)] if alive else held

    def rows(self, links: Array) -> Rows:
        return gather(self, self.ring.slots(links), self._device)

    def save(self, folder: Path) -> None:
        if self.hyper.save_replay_buffer:
            save_replay(self, folder / FILE_NAME)

    def load(self, folder: Path) -> None:
        name, path = self.spec.name, folder / FILE_NAME
        if not self.hyper.save_replay_buffer:
            return
        if not path.exists():
            self._findings.warn("no-replay", f"{name}: there is no {path}, so replay starts empty.")
            return
        load_replay(self, path)
        self.loaded = self.transitions
        logger.info("%s: replay goes on from %s saved steps.", name, f"{self.ring.size:,}")

    def _fit_batches(self, row_bytes: int) -> None:
        """Shrinks samples, and if need be batches, for rows that take this much in flight."""
        if row_bytes <= self._row_bytes:
            return
        self._row_bytes, sequence, size = row_bytes, row_bytes * self._length, self.hyper.batch_size
        if (fits := max(1, self._batch_bytes // sequence)) < self._per_batch:
            self._per_batch = fits
            needed, left = format_bytes(size * row_bytes), format_bytes(self._batch_bytes)
            self._findings.warn(
                "batch-cut",
                f"{self.spec.name}: a batch_size of {size} takes {needed} in an update, and the "
                f"memory budget leaves {left} for that. It is cut to {fits * self._length}.",
                "Raise --memory-budget to keep it.",
                about=str(fits),
            )
        room = min(self._batch_bytes, ROUND_BYTES)
        self.most_batches = min(max(1, room // (self._per_batch * sequence)), ROUND_UPDATES)
