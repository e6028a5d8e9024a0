"""Keeping the best model, and `early_stop`."""

import logging
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from bridge.errors import InputError
from trainers.results.checkpoints import Checkpoint
from trainers.results.estimates import FEW_EPISODES, Estimate
from trainers.results.history import elo_estimate
from trainers.results.metrics import Summary
from trainers.results.standing import ROUNDING, Measured, Standing
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.loop import Run
from trainers.run.saving import Candidate

logger = logging.getLogger(__name__)

LEAST_EPISODES = 8  # for a point of the training curve
_STANDING = TypeAdapter(Standing)


class BestModel(Callback):
    """Judges a behavior at each full summary: by its rating if it has one, and else by the episodes
    that have ended since it was last judged. While exams are held, those find the best model."""

    def __init__(self) -> None:
        self._ended: dict[str, int] = {}  # each behavior's episodes, as it was last judged

    def on_start(self, run: Run) -> None:
        """The best checkpoint has the last word, as after a crash it is newer than the latest.
        Deleting it is how a user says that the old scores no longer count."""
        for name, behavior in run.behaviors.items():
            path = run.folder.best(name)
            if behavior.standing.best and not path.exists():
                behavior.standing = Standing(behavior.step)
            with suppress(InputError, KeyError):
                if (saved := Checkpoint.read(path)).step > behavior.step:
                    self.restore(behavior, saved.parts[self.state_key])

    def on_team(self, run: Run, behavior: Behavior, team: int) -> None:
        """After a resume the game may need other inputs, so the winner is exported again."""
        if behavior.standing.ships_best and not run.inference:
            with suppress(InputError):
                winner = Checkpoint.read(run.folder.best(behavior.name))
                run.save_best(behavior, Candidate.of(winner, behavior.spec))

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        if not behavior.learning or run.inference:
            return
        if summary.full and (score := self._new_score(behavior)):
            self._judge(run, behavior, score)
        if not behavior.standing.ships_best:
            is_last = run.status != "running" or behavior.step >= behavior.progress.end
            behavior.standing.shipped = _score_in_training(behavior) if is_last else None

    def _new_score(self, behavior: Behavior) -> Estimate | None:
        if behavior.elo is not None:
            return elo_estimate(behavior.elo)
        if behavior.rivals and behavior.settings.exams:
            return behavior.rating
        ended = behavior.episodes.ended - self._ended.get(behavior.name, 0)
        score = behavior.score_of(behavior.episodes.latest(max(ended, FEW_EPISODES)))
        if score and score.interval and ended >= LEAST_EPISODES:
            self._ended[behavior.name] = behavior.episodes.ended
            return score
        # Episodes that are still running can show a gain, though not how large it is.
        record = behavior.standing.record
        return score if score and record and score.beats(record) else None

    def _judge(self, run: Run, behavior: Behavior, score: Estimate) -> None:
        name, stop = behavior.name, behavior.settings.early_stop
        rated = behavior.elo is not None or behavior.rating is not None
        if rated != behavior.standing.rated:
            behavior.standing = Standing(behavior.standing.start, rated)
        standing = behavior.standing
        standing.training.add(score.mean, behavior.step, stop.min_delta if stop else None)
        if (rated or not behavior.guests) and standing.challenge(Measured(score, behavior.step)):
            run.save_best(behavior)
        if not (stop and run.may_end):
            return
        reward, target = behavior.score() if rated else score, stop.target_reward
        if target is not None and reward and reward.is_measured and reward.mean > target - ROUNDING:
            logger.info("%s has reached its target, %g.", name, target)
            run.end_learning(behavior, "target_reward")
        elif stop.patience is not None and standing.training.scores_since >= stop.patience:
            logger.info("%s has gained nothing in %d summaries.", name, stop.patience)
            run.end_learning(behavior, "plateau")
        else:
            return
        standing.shipped = _score_in_training(behavior)

    def state(self, behavior: Behavior) -> Any:
        return asdict(behavior.standing)

    def restore(self, behavior: Behavior, state: Any) -> None:
        behavior.standing = _STANDING.validate_python(state)


def _score_in_training(behavior: Behavior) -> Measured | None:
    """Without exams, the last episodes stand for the model, if that plays as they were played."""
    if not behavior.learner or behavior.settings.exams or behavior.rivals:
        return None
    actor, score = behavior.learner.policy.actor, behavior.score()
    network = actor.settings
    is_calmer = network.export_greedy or (actor.spec.continuous_size and not network.export_noise)
    if is_calmer or actor.kind == "deterministic" or network.deterministic:
        return None
    return Measured(score, behavior.step) if score and score.is_measured else None
