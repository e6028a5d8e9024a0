"""Keeping the best model, and stopping when there is nothing more to gain."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from bridge.errors import InputError
from trainers.config.behavior import EarlyStopSettings
from trainers.results.checkpoints import Checkpoint
from trainers.results.metrics import GROUP_REWARD, Summary
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)


@dataclass
class _Record:
    score: float
    step: int
    lessons: dict[str, int]  # in which it was set
    level: float | None = None  # the last score that counted as a gain
    flat_periods: int = 0


class BestModel(Callback):
    """Judges each full summary period by its mean return, group reward included, or in self-play
    by the rating. New rewards or a new lesson start the contest afresh. Only the last lesson can
    end a run."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._lessons: dict[str, dict[str, int]] = {}  # as each behavior's period began

    def on_start(self, run: Run) -> None:
        """The best checkpoint has the last word, as after a crash it is newer than the latest."""
        for name, behavior in run.behaviors.items():
            known = self._records.pop(name, None)
            with suppress(InputError, KeyError):
                best = _Record(**Checkpoint.read(run.folder.best(name)).parts[self.state_key])
                self._records[name] = known if known and known.step == best.step else best
                behavior.notes["best"] = {"score": best.score, "step": best.step}

    def on_team(self, run: Run, behavior: Behavior, team: int) -> None:
        self._lessons.setdefault(behavior.name, run.lesson_numbers)

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        name, lessons = behavior.name, run.lesson_numbers
        began_in, self._lessons[name] = self._lessons.get(name), lessons
        judged = summary.full and lessons == began_in and behavior.learning and not run.inference
        if summary.mean_reward is None or not judged:
            return
        group = summary.series.get(GROUP_REWARD)
        reward = summary.mean_reward + (group.value if group else 0.0)
        score = reward if behavior.elo is None else behavior.elo
        stop = behavior.settings.early_stop or EarlyStopSettings()
        record = self._records.get(name)
        if record is None or record.lessons != lessons:
            record = self._records[name] = _Record(score, summary.step, lessons)
        record.flat_periods += 1
        if record.level is None or score > record.level + stop.min_delta:
            record.level, record.flat_periods = score, 0
        if score >= record.score:
            record.score, record.step = score, summary.step
            behavior.notes["best"] = {"score": score, "step": summary.step}
            run.save_best(behavior)

        if any(not lesson.last for lesson in run.lessons.values()):
            return
        if stop.target_reward is not None and reward >= stop.target_reward:
            logger.info("%s has reached its target reward, %g.", name, stop.target_reward)
            run.finish(behavior, "target_reward")
        elif stop.patience is not None and record.flat_periods >= stop.patience:
            logger.info("%s has gained nothing in %d summaries.", name, stop.patience)
            run.finish(behavior, "plateau")

    def on_rewards_changed(self, run: Run, behavior: Behavior) -> None:
        self._records.pop(behavior.name, None)
        behavior.notes.pop("best", None)

    def state(self, behavior: Behavior) -> Any:
        record = self._records.get(behavior.name)
        return record and asdict(record)

    def restore(self, behavior: Behavior, state: Any) -> None:
        self._records[behavior.name] = _Record(**state)
