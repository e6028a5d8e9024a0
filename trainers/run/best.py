"""Keeping the best model, and stopping when there is nothing more to gain."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from trainers.config import EarlyStopSettings
from trainers.run.callbacks import Callback
from trainers.run.metrics import GROUP_REWARD, Summary

if TYPE_CHECKING:
    from trainers.run.behavior import Behavior
    from trainers.run.loop import Run

logger = logging.getLogger(__name__)


@dataclass
class _Record:
    score: float
    step: int
    level: float  # the last score that counted as a gain
    flat_periods: int = 0


class BestModel(Callback):
    """Judges each full summary period by its mean return, group reward included, or in self-play
    by the rating. A new lesson starts the contest afresh, and only the last can end a run."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._lessons: object = None

    def on_start(self, run: Run) -> None:
        self._lessons = dict(run.notes.get("lessons", {}))

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        if (lessons := run.notes.get("lessons", {})) != self._lessons:
            self._lessons, self._records = dict(lessons), {}
            return  # this period's rewards are partly from the lesson before
        if (
            summary.mean_reward is None
            or not summary.full
            or not behavior.learning
            or run.inference
        ):
            return
        reward = summary.mean_reward + summary.series[GROUP_REWARD].value
        score = behavior.notes.get("elo", reward)
        stop = behavior.settings.early_stop or EarlyStopSettings()
        record = self._records.get(behavior.name)
        if record is None or score > record.level + stop.min_delta:
            record = self._records[behavior.name] = _Record(score, summary.step, score)
        else:
            record.flat_periods += 1
        if score >= record.score:
            record.score, record.step = score, summary.step
            behavior.notes["best"] = {"score": score, "step": summary.step}
            run.save_best(behavior)

        if any(not lesson["last"] for lesson in lessons.values()):
            return
        if stop.target_reward is not None and reward >= stop.target_reward:
            logger.info("%s has reached its target reward, %g.", behavior.name, stop.target_reward)
            run.finish(behavior, "target_reward")
        elif stop.patience is not None and record.flat_periods >= stop.patience:
            logger.info("%s has gained nothing in %d summaries.", behavior.name, stop.patience)
            run.finish(behavior, "plateau")

    def state(self, behavior: Behavior) -> Any:
        record = self._records.get(behavior.name)
        return record and asdict(record)

    def restore(self, behavior: Behavior, state: Any) -> None:
        record = self._records[behavior.name] = _Record(**state)
        behavior.notes["best"] = {"score": record.score, "step": record.step}
