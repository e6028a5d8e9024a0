"""Keeping the best model, and `early_stop`."""

import logging
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from bridge.errors import InputError
from trainers.results.checkpoints import Checkpoint
from trainers.results.history import ROUNDING, Standing
from trainers.results.metrics import Summary
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)


class BestModel(Callback):
    """Goes by the score that `Health` has just noted, at each full summary in which an episode
    ended. While a frozen model sits an exam, that finds the best model instead."""

    def on_start(self, run: Run) -> None:
        """The best checkpoint has the last word, as after a crash it is newer than the latest.
        Deleting it is how a user says that the old scores no longer count."""
        for name, behavior in run.behaviors.items():
            if behavior.standing.best and not run.folder.best(name).exists():
                behavior.standing = Standing(behavior.step)
            with suppress(InputError, KeyError):
                if (saved := Checkpoint.read(run.folder.best(name))).step > behavior.step:
                    self.restore(behavior, saved.parts[self.state_key])

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        scores, stop = behavior.scores, behavior.settings.early_stop
        point, is_judged = scores.curve().latest, summary.full and behavior.learning
        if not (is_judged and point and point.step == behavior.step) or summary.mean_reward is None:
            return
        if behavior.standing.measure != scores.measure:
            behavior.standing = Standing(behavior.standing.start, scores.measure)
        standing = behavior.standing
        standing.training.add(point, stop.min_delta if stop else None)
        if (behavior.rivals or not behavior.guests) and standing.challenge(point):
            run.save_best(behavior)
        if not (stop and run.may_end):
            return
        score, target = behavior.score(), stop.target_reward
        if target is not None and score and score.is_measured and score.mean > target - ROUNDING:
            logger.info("%s has reached its target, %g.", behavior.name, target)
            run.end_learning(behavior, "target_reward")
        elif stop.patience is not None and standing.training.scores_since >= stop.patience:
            logger.info("%s has gained nothing in %d summaries.", behavior.name, stop.patience)
            run.end_learning(behavior, "plateau")

    def state(self, behavior: Behavior) -> Any:
        return asdict(behavior.standing)

    def restore(self, behavior: Behavior, state: Any) -> None:
        behavior.standing = TypeAdapter(Standing).validate_python(state)
