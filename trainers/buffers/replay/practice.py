"""When to update, and from what: the loop that every off-policy algorithm runs."""

from __future__ import annotations

import logging
import math
from pathlib import Path
from typing import NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from bridge.text import format_bytes
from trainers.accel.tape import Taped
from trainers.algorithms.descent import may_tape
from trainers.buffers.replay.batches import Batch, Draw, Rows, arrived, transitions
from trainers.buffers.replay.budget import ROUND_BYTES, ROUND_UPDATES, flight_bytes, plan_replay
from trainers.buffers.replay.buffer import Replay, replay_layout
from trainers.buffers.replay.file import FILE_NAME, load_replay, save_replay
from trainers.config import BehaviorSettings
from trainers.config.off_policy import ReplaySettings
from trainers.learner import Context
from trainers.learning.schedules import scheduled
from trainers.policy.actor_policy import ActorPolicy
from trainers.rewards.signals import RewardSignals

logger = logging.getLogger(__name__)


class Update(NamedTuple):
    """What a gradient step leaves behind. Only the last of a round is read, for the metrics."""

    error: Tensor  # [critics, B, signals]: Q less its target
    metrics: dict[str, Tensor]  # by TensorBoard tag; each is averaged


class Algorithm(Protocol):
    signals: RewardSignals
    updates: int

    @property
    def policy(self) -> ActorPolicy: ...

    def future(self, rows: Rows, alive: Tensor, /) -> Tensor:
        """See `batches.Future`."""

    def update(self, batch: Batch, /) -> Update: ...

    def routine(self) -> int | None:
        """Updates with the same number call the same kernels, so they can share a tape."""

    def set_learning_rate(self, rate: float, /) -> None: ...


class Practice:
    """Owns a behavior's replay, and runs (steps - buffer_init_steps) / steps_per_update updates.

    Steps are counted by the buffer, not the run: after a resume without a saved buffer, it
    refills and then goes on at the usual pace, instead of making up for the whole run.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        context: Context,
        *,
        max_mates: int = 0,
    ) -> None:
        self._hyper = hyper = cast(ReplaySettings, settings.hyperparameters)
        self._settings, self._device = settings, context.device
        memory = settings.network_settings.memory
        memory_size = 2 * memory.memory_size if memory else 0
        self._length = memory.sequence_length if memory else 1
        layout = replay_layout(spec, memory_size, max_mates)
        others = [getattr(peer, "practice", None) for peer in context.peers.values()]
        promised = sum(each.disk_bytes for each in others if isinstance(each, Practice))
        plan = plan_replay(spec, layout, hyper, context.memory_budget, context.folder, promised)
        self.disk_bytes: int = plan.disk_bytes
        self.replay = Replay(
            spec,
            plan.capacity,
            memory_size=memory_size,
            max_mates=max_mates,
            stride=self._length,
            priority_alpha=hyper.priority_alpha if hyper.prioritized_replay else None,
            on_disk=plan.disk_bytes > 0,
            folder=context.folder,
            seed=context.seed,
        )
        self._batch_bytes = plan.batch_bytes
        self._row_bytes = 0
        self._sequences = hyper.batch_size // self._length  # in a batch
        self._round = ROUND_UPDATES
        self.fit_batches(flight_bytes(spec))
        self._signal_period = hyper.reward_signal_steps_per_update or hyper.steps_per_update
        self._updates = self._signal_updates = 0
        self._earned = np.zeros(len(settings.reward_signals))
        self._episodes = self._reported_at = 0
        self._found_empty = False
        self._tapes: dict[int, Taped[Batch, Update]] = {}

    def fit_batches(self, row_bytes: int) -> None:
        """Shrinks rounds, and if need be batches, for rows that take this much in flight."""
        if row_bytes <= self._row_bytes:
            return
        self._row_bytes, sequence = row_bytes, row_bytes * self._length
        if (fits := max(1, self._batch_bytes // sequence)) < self._sequences:
            logger.warning(
                "%s: a batch_size of %d takes %s in an update, and the memory budget leaves %s for "
                "that. It is cut to %d. Raise --memory-budget to keep it.",
                self.replay.spec.name,
                self._hyper.batch_size,
                format_bytes(self._hyper.batch_size * row_bytes),
                format_bytes(self._batch_bytes),
                fits * self._length,
            )
            self._sequences = fits
        room = min(self._batch_bytes, ROUND_BYTES)
        self._round = min(max(1, room // (self._sequences * sequence)), ROUND_UPDATES)

    def demand(self) -> int:
        """Transitions until a whole round of updates is due, but no more than a round's rows,
        nor so many that they would overwrite each other as they arrive."""
        hyper = self._hyper
        due_at = hyper.buffer_init_steps + (self._updates + self._round) * hyper.steps_per_update
        missing = max(math.ceil(due_at), hyper.batch_size) - self.replay.transitions
        most = min(self._round * self._sequences * self._length, self.replay.ring.capacity // 4)
        return max(min(missing, most), 1)

    def run(self, algorithm: Algorithm, experience: Experience, step: int) -> dict[str, float]:
        """Makes the updates that are due, now that `experience` has been added to the replay."""
        hyper, progress = self._hyper, (step, self._settings.max_steps)
        metrics = self._episode_rewards(algorithm.signals, experience)
        if self.replay.transitions < hyper.batch_size:
            return metrics
        rate = scheduled(hyper.learning_rate, hyper.learning_rate_schedule, *progress)
        algorithm.set_learning_rate(rate)
        beta = scheduled(hyper.priority_beta, "linear", *progress, end=1.0)

        while (count := min(self._due(hyper.steps_per_update) - self._updates, self._round)) > 0:
            self._updates += count
            length = self._length + hyper.n_step - 1
            if stretches := self.replay.sample(count * self._sequences, length, beta):
                draw = Draw(self.replay, stretches, hyper.n_step, self._device)
                metrics |= self._run_round(algorithm, draw, count) | {"Policy/Learning Rate": rate}
            else:
                self._warn_of_no_steps()
        if algorithm.signals.learns:
            metrics |= self._update_signals(algorithm.signals)
        return metrics

    def save(self, folder: Path) -> None:
        if self._hyper.save_replay_buffer:
            save_replay(self.replay, folder / FILE_NAME)

    def load(self, folder: Path) -> None:
        name, path = self.replay.spec.name, folder / FILE_NAME
        if not self._hyper.save_replay_buffer:
            return
        if not path.exists():
            logger.warning("%s: there is no %s, so replay starts empty.", name, path)
            return
        load_replay(self.replay, path)
        self._updates = self._due(self._hyper.steps_per_update)
        self._signal_updates = self._due(self._signal_period)
        logger.info("%s: replay goes on from %s saved steps.", name, f"{self.replay.ring.size:,}")

    def _due(self, period: float) -> int:
        steps = max(self.replay.transitions - self._hyper.buffer_init_steps, 0)
        return int(steps / period + 1e-6)  # or 0.3 / 0.1 would be 2

    def _warn_of_no_steps(self) -> None:
        if not self._found_empty:
            self._found_empty = True
            logger.warning(
                "%s: updates are skipped, since replay's %s rows are overwritten before they make "
                "a whole step. It needs several for each agent: raise buffer_size, or "
                "--memory-budget if that cut it.",
                self.replay.spec.name,
                f"{self.replay.ring.capacity:,}",
            )

    def _run_round(self, algorithm: Algorithm, draw: Draw, count: int) -> dict[str, float]:
        targets = draw.targets(algorithm.signals, algorithm.future)
        errors = []
        latest: dict[str, Tensor] = {}
        for batch in draw.batches(targets, count):
            algorithm.updates += 1
            error, noted = self._update(algorithm, batch)
            errors.append(error)
            latest |= noted
            weight = batch.weight
        algorithm.policy.version += 1

        with torch.no_grad():
            draw.reprioritize(errors)
            losses = (0.5 * weight * errors[-1].square()).sum(dim=1).mean(dim=1).tolist()
            values = ((errors[-1][0] + targets[-len(weight) :]) * weight).sum(dim=0).tolist()
            names = algorithm.signals.names
            return {
                **{tag: float(each.mean()) for tag, each in latest.items()},
                **{f"Losses/Q{index} Loss": loss for index, loss in enumerate(losses, 1)},
                "Losses/Value Loss": sum(losses) / len(losses),
                **{f"Policy/{n.title()} Value": v for n, v in zip(names, values, strict=True)},
            }

    def _update(self, algorithm: Algorithm, batch: Batch) -> Update:
        routine = algorithm.routine()
        if routine is None or not may_tape(algorithm, algorithm.policy.actor):
            return algorithm.update(batch)
        if routine not in self._tapes:
            self._tapes[routine] = Taped(algorithm.update)
        return self._tapes[routine](batch)

    def _update_signals(self, signals: RewardSignals) -> dict[str, float]:
        metrics: dict[str, float] = {}
        while self._signal_updates < self._due(self._signal_period):
            self._signal_updates += 1
            if stretches := self.replay.sample(self._sequences, self._length):
                real = np.arange(self._length) < stretches.steps[:, None]
                here, later = stretches.slots[:, :-1][real], stretches.slots[:, 1:][real]
                if len(here):
                    metrics = signals.update(transitions(self.replay, here, later, self._device))
        return metrics

    def _episode_rewards(self, signals: RewardSignals, experience: Experience) -> dict[str, float]:
        """Each signal's sum per episode, a few times in a summary period."""
        heads, size = experience.transitions, self._round * self._sequences * self._length
        for start in range(0, len(heads), size):
            rows = heads[start : start + size]
            batch = arrived(experience, rows, self._device, observed=signals.learns)
            self._earned += signals.rewards(batch).sum(dim=0).numpy(force=True)
        self._episodes += int(experience.done.sum())
        elapsed = self.replay.transitions - self._reported_at
        if not self._episodes or elapsed < self._settings.summary_freq // 4:
            return {}
        means = (self._earned / self._episodes).tolist()
        self._earned[:], self._episodes, self._reported_at = 0, 0, self.replay.transitions
        return {f"Policy/{n.title()} Reward": m for n, m in zip(signals.names, means, strict=True)}
