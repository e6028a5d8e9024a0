"""A behavior's replay as an algorithm sees it: sized by its settings and its memory budget."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

import numpy as np

from bridge import Array, BehaviorSpec, Experience
from bridge.text import format_bytes
from trainers.buffers.replay.budget import ROUND_BYTES, ROUND_UPDATES, flight_bytes, plan_replay
from trainers.buffers.replay.file import FILE_NAME, load_replay, save_replay
from trainers.buffers.replay.sample import Rows, Sample, gather
from trainers.buffers.replay.sampler import RowSampler
from trainers.buffers.replay.table import NO_LINK, Layout
from trainers.buffers.transitions import Transitions
from trainers.config import BehaviorSettings, ReplaySettings
from trainers.learner import Context

logger = logging.getLogger(__name__)

_REWOUND_ROWS = 256  # at a time, so that Ctrl-C is soon heard
_MOST_INTENSE_STEPS, _INTENSE_UPDATES = 2000, 2  # after `rewind`, and the updates for each


class ReplayBuffer:
    """A `Table` and its `RowSampler`.

    `columns` are the learner's own, as `{"team": (np.int32, ())}`; see `Table`. Settings with
    an LSTM add the column `memory`, and give sequences of `sequence_length`.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        context: Context,
        columns: Layout | None = None,
    ) -> None:
        self.hyper = hyper = cast(ReplaySettings, settings.hyperparameters)
        self.spec, self._device, self._findings = spec, context.device, context.findings
        self._progress, lstm = context.progress, settings.network_settings.lstm
        self._length = lstm.sequence_length if lstm else 1
        self.table, self._batch_bytes = plan_replay(spec, settings, columns or {}, context)
        self._sampler = RowSampler(self.table, self._length, context.seed)
        self.rng, self.recency_bias = self._sampler.rng, hyper.recency_bias
        self.loaded = 0  # of its `transitions`, those that came from a file or another learner
        self._intense_steps = 0  # that are still to come
        self.most_batches = ROUND_UPDATES  # in one sample
        self._per_batch = hyper.batch_size // self._length  # sequences
        self._fit_batches(flight_bytes(spec))

    @property
    def transitions(self) -> int:
        """Taken so far, including those that have been overwritten."""
        return self.table.transitions

    @property
    def most_rows(self) -> int:
        """To learn from, in one sample."""
        return self.most_batches * self._per_batch * self._length

    def add(self, experience: Experience) -> Array:
        """Stores the rows, and joins each to its outcome. Returns a link to each row."""
        if self._intense_steps > 0:  # schedules go by `transitions`, so each counts several times
            steps = len(experience.transitions)
            times = _INTENSE_UPDATES * self.hyper.steps_per_update
            self._intense_steps -= steps
            self.table.transitions += round(steps * max(times - 1, 0))
        return self.table.add(experience)

    def link_mates(
        self, experience: Experience, links: Array, buffers: "Mapping[str, ReplayBuffer]"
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
            found.append(np.where(at >= 0, buffer.table.store(rows)[at], NO_LINK))
            costs += flight_bytes(buffer.spec) * np.minimum((at >= 0).sum(axis=1), width)
        mates = np.concatenate(found, axis=1)
        mates = np.take_along_axis(mates, np.argsort(mates == NO_LINK, kind="stable"), axis=1)
        self.table.write(links, mates=mates[:, :width])
        self._fit_batches(int(costs.max(initial=0)))
        return int((mates != NO_LINK).sum(axis=1).max(initial=0))

    def sample(
        self, count: int, step: int, n_step: int | None = None, favor: tuple[str, float] = ("", 0)
    ) -> Sample | None:
        """So many batches, or None if it holds no whole transition. `n_step` replaces that of the
        settings. `favor` gives a share of each batch to the rows where a column isn't zero."""
        hyper, (column, share) = self.hyper, favor
        favored = np.zeros(0, np.int64)
        if wanted := min(round(share * self._per_batch), self._per_batch - 1):
            favored = self._sampler.marked(count * wanted, column)
        rest = count * self._per_batch - len(favored)
        if hyper.prioritized_replay:  # more of its bias is undone as learning nears its end
            beta = hyper.priority_beta + (1 - hyper.priority_beta) * self._progress.at(step)
            starts, weights = self._sampler.by_priority(rest, hyper.priority_alpha, beta)
        else:
            starts, weights = self._sampler.by_age(rest, self.recency_bias), np.ones(rest)
        if len(starts):
            starts = _dealt(count, favored, starts)
            weights = _dealt(count, np.ones(len(favored)), weights)
            n_step = n_step or hyper.n_step
            return Sample(self.table, starts, weights, self._length, count, n_step, self._device)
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
        starts = self._sampler.by_age(self._per_batch, self.recency_bias)
        slots, steps = self.table.walk(starts, self._length)
        real = np.arange(self._length) < steps[:, None]
        here, later = slots[:, :-1][real], slots[:, 1:][real]
        return Transitions(self.table.columns, here, later, self._device) if len(here) else None

    def holds(self, links: Array, alive: bool = False) -> Array:
        """Which of these links lead to its rows; with `alive`, to those that end no episode."""
        held = self.table.holds(links)
        return held & ~self.table.columns["terminal"][self.table.slots(links)] if alive else held

    def rows(self, links: Array) -> Rows:
        return gather(self.table, self.table.slots(links)[:, None], self._device)

    def rewind(self) -> Iterator[Experience]:
        """All that it holds, for a new learner to `learn` from as if it had just been played.

        That says little of the states which the new policy will reach. So the first steps after it,
        which do, get more updates than usual.
        """
        self.table.transitions = self.loaded = 0
        yield from self.table.replayed(min(self.most_rows, _REWOUND_ROWS))
        self._intense_steps = min(self.table.size // 5, _MOST_INTENSE_STEPS)

    def take_over(self, old: "ReplayBuffer") -> None:
        """Goes on from the rows of another learner, which loses them. See `Table.take_over`."""
        self.table.take_over(old.table)
        self.loaded = self.transitions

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
        self.loaded = self.transitions
        logger.info("%s: replay goes on from %s saved steps.", name, f"{self.table.size:,}")

    def _fit_batches(self, row_bytes: int) -> None:
        """Shrinks samples, and if need be batches, for rows that take this much in flight."""
        sequence_bytes = max(row_bytes * self._length, 1)
        if (fits := max(1, self._batch_bytes // sequence_bytes)) < self._per_batch:
            self._per_batch, size = fits, self.hyper.batch_size
            what = (
                f"{self.spec.name}: a batch_size of {size} takes {format_bytes(size * row_bytes)} "
                f"in an update, and the memory budget leaves {format_bytes(self._batch_bytes)} "
                f"for that. It is cut to {fits * self._length}."
            )
            self._findings.warn("batch-cut", what, "Raise --memory-budget.", about=str(fits))
        room = min(self._batch_bytes, ROUND_BYTES) // (self._per_batch * sequence_bytes)
        self.most_batches = min(max(1, room), self.most_batches)


def _dealt(batches: int, *parts: Array) -> Array:
    """Joins draws so that every batch gets an equal share of each."""
    return np.concatenate([part.reshape(batches, -1) for part in parts], axis=1).ravel()


def replay_of(learner: object) -> ReplayBuffer | None:
    """A user's learner may keep something else under that name."""
    replay = getattr(learner, "replay", None)
    return replay if isinstance(replay, ReplayBuffer) else None
