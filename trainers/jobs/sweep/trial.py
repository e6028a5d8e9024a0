"""One attempt: train, give up early if it is hopeless, and score the model."""

from __future__ import annotations

import logging
import math
import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from bridge import Harvest, PlaybridgeError, PlayerError, ProtocolError
from bridge.findings import Finding
from trainers.config import RunConfig
from trainers.config.base import REMARK
from trainers.config.load import load_quietly
from trainers.jobs.evaluate.contestants import Options
from trainers.jobs.evaluate.evaluation import Evaluation
from trainers.jobs.sweep.study import Attempt
from trainers.jobs.train import Result, launch
from trainers.play.wrappers import Turns
from trainers.results.estimates import average
from trainers.results.folder import RunFolder, remove_files
from trainers.run.callbacks import Callback

if TYPE_CHECKING:
    from trainers.run.behavior import Behavior
    from trainers.run.loop import Run

logger = logging.getLogger(__name__)

_JUDGED = range(3, 9)  # the tenths after which a trial may be pruned
_FOR_RESUMING = re.compile(r"replay\.zip|.*-\d+\.(pt|onnx)")


@dataclass(frozen=True)
class Order:
    """All that an attempt needs, as plain data."""

    name: str
    config: dict[str, Any]
    findings: Sequence[Finding]  # of the user's config, which `config` has mended
    bar: list[float | None]  # the best trial's curve so far. Empty, nothing is pruned
    episodes: int  # to score it by
    # Where the sweep finds the user's files and modules.
    cwd: str = field(default_factory=os.getcwd)
    path: list[str] = field(default_factory=lambda: list(map(str, sys.path)))

    def new_attempt(self) -> Attempt:
        return Attempt(self.name, self.config["env_settings"]["seed"], "running")


def run_trial(order: Order, players: Turns | None, *callbacks: Callback) -> Attempt:
    """Returns a failure, unless it is that of `players`, which all later trials would share.
    Raises KeyboardInterrupt if it is stopped."""
    from bridge.link.pool import PlayerPool

    attempt, began, shared = order.new_attempt(), time.monotonic(), players is not None
    pruner = _Pruner(attempt, order.bar)
    try:
        # The sweep has emptied the folder of its own files. One of the user's mustn't stop the run.
        config = load_quietly(order.config, {"force": True}, trust_code=True)
        config.findings[:] = [Finding(*each) for each in order.findings]
        place = config.checkpoint_settings
        folder = RunFolder(Path(place.results_dir, place.run_id).expanduser())
        with ExitStack() as stack:
            settings = config.player_settings(attempt.seed, folder.logs)
            players = players or Turns(stack.enter_context(PlayerPool(settings)))
            players.next_turn()
            result = launch(config, players, [*callbacks, pruner])
            if result.status != "finished" and not pruner.is_hopeless:
                raise KeyboardInterrupt
            if not pruner.is_hopeless:
                attempt.score = _score(config, result, players, order.episodes)
        attempt.state = "pruned" if pruner.is_hopeless else "finished"
        health = (it for each in result.behaviors.values() for it in each.get("health", ()))
        kinds = dict.fromkeys(it["kind"] for it in health if it["level"] != "note")
        attempt.trouble = ", ".join(kind for kind in kinds if kind != REMARK)
        # Nobody resumes a trial, or goes back to an earlier step of one.
        saved = [file for file in folder.trained_files() if file.parent != folder.path]
        remove_files(file for file in saved if _FOR_RESUMING.fullmatch(file.name))
    except Exception as error:
        if shared and isinstance(error, PlayerError | ProtocolError):
            raise
        expected = isinstance(error, PlaybridgeError)
        logger.debug("%s failed.", order.name, exc_info=True)
        trouble = str(error) if expected else f"{type(error).__name__}: {error}"
        attempt = attempt.failed(trouble[:1000])
    return replace(attempt, seconds=time.monotonic() - began)


def _score(config: RunConfig, result: Result, players: Turns, episodes: int) -> float:
    """By `evaluate`, in the last lessons. Training's own mean favors short episodes and easy
    lessons. Against rivals every win is also a loss, so there it is the rating."""
    recent = [each["recent"] for each in result.behaviors.values() if not each["success_stat"]]
    if ratings := [it["mean"] for each in recent if (it := each.get("rating", each.get("elo")))]:
        return fmean(ratings)
    settings = {name: config.for_behavior(name) for name in result.behaviors}
    options = Options(
        episodes=episodes,
        policy=[f"{name}={each.policy}" for name, each in settings.items() if each.policy],
        trust_code=True,
        deterministic=any(each.network_settings.deterministic for each in settings.values()),
    )
    evaluation = Evaluation([str(result.folder)], config, options)
    players.next_turn()
    evaluation.run(players)
    if not (data := evaluation.to_dict())["complete"]:
        raise KeyboardInterrupt
    if not data["results"]:
        raise PlaybridgeError("No episode of the trained model had a return.")
    return float(data["results"][0]["score"])


class _Pruner(Callback):
    """A trial is hopeless if it is clearly below where the best was after half as many steps. That
    spares one which is only slow to start."""

    def __init__(self, attempt: Attempt, bar: Sequence[float | None]) -> None:
        self.attempt, self.is_hopeless, self._bar = attempt, False, bar
        self._highest = -math.inf  # that its score may have been, by two standard errors

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        learners, attempt = [each for each in run.behaviors.values() if each.learner], self.attempt
        shares = [each.progress.at(each.step) for each in learners]
        attempt.steps, attempt.progress = sum(it.step for it in learners), min(shares, default=0.0)
        while len(attempt.curve) < int(10 * attempt.progress):
            attempt.curve.append(self._next_point(learners))
            tenths = len(attempt.curve)
            bar = [each for each in self._bar[: tenths // 2] if each is not None]
            judged = bar and tenths in _JUDGED and attempt.curve[-1] is not None
            if judged and self._highest < bar[-1] and run.status == "running":
                self.is_hopeless = True
                run.stop()

    def _next_point(self, learners: Sequence[Behavior]) -> float | None:
        """None until each has been measured."""
        found = [each.scores.curve().latest for each in learners]
        scores = [each.score for each in found if each and each.score.is_measured]
        if len(scores) < len(found):
            return None
        whole = average(scores)
        self._highest = max(self._highest, whole.mean + whole.above)
        self.attempt.score = whole.mean
        return whole.mean
