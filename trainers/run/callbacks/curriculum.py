"""Environment parameters, and the lessons that change them."""

import logging
from collections import deque
from statistics import fmean
from typing import Any

import numpy as np

from bridge.collector import Harvest
from bridge.players import Aggregation
from trainers.config import RunConfig
from trainers.config.parameters import CompletionCriteriaSettings
from trainers.results.metrics import Summary
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback, LessonInfo
from trainers.run.loop import Run

logger = logging.getLogger(__name__)


class Curriculum(Callback):
    """A constant or a sampler is a curriculum of one lesson.

    It must see a harvest before `SelfPlay` does, which may then change whose returns count.
    """

    def __init__(self, config: RunConfig, seed: int) -> None:
        self._lessons = {name: it.curriculum for name, it in config.environment_parameters.items()}
        self._values = config.lesson_values(seed)
        self._numbers = dict.fromkeys(self._lessons, 0)
        self._smoothed: dict[str, float] = {}
        self._unheard: set[str] = set()  # stats that a lesson goes by, and that never came
        # The latest returns of each behavior and values of each stat that some lesson goes by.
        self._returns: dict[str, deque[float]] = {}
        self._stats: dict[str, deque[float]] = {}
        every = [it.completion_criteria for each in self._lessons.values() for it in each[:-1]]
        for criteria in sorted(filter(None, every), key=lambda it: it.min_lesson_length):
            size = max(criteria.min_lesson_length, 1)
            self._returns[criteria.behavior] = deque(maxlen=size)
            if criteria.stat:
                self._stats[criteria.stat] = deque(maxlen=size)
                self._unheard.add(criteria.stat)

    def on_start(self, run: Run) -> None:
        self._enter(run.first_lessons)
        self._announce(run)

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        if not harvest.stale:  # or the last lesson's results could pass this one
            self._note(run, harvest)
        if harvest.early:
            return
        if self._returns and not run.inference and run.status == "running":
            self._advance(run)
        for behavior in run.behaviors.values():
            for name, number in self._numbers.items():
                tag = f"Environment/Lesson Number/{name}"
                behavior.metrics.add(tag, [number], Aggregation.MOST_RECENT)

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        """A misspelt name would hold a lesson for ever, and only the game knows the right ones."""
        for name, criteria in self._pending().items():
            if criteria.behavior not in run.behaviors:
                missing = f"the behavior {criteria.behavior!r}"
            elif criteria.stat in self._unheard:
                missing = f"the stat {criteria.stat!r}"
            else:
                continue
            if summary.full:
                what = f"The lesson of {name} waits for {missing}, which hasn't come."
                run.findings.warn("lesson-stuck", what, about=missing)

    def state(self, behavior: Behavior) -> Any:
        return dict(self._numbers) or None

    def restore(self, behavior: Behavior, state: Any) -> None:
        self._enter(state)

    def _enter(self, numbers: dict[str, int]) -> None:
        for name in self._numbers.keys() & numbers.keys():
            self._numbers[name] = min(numbers[name], len(self._lessons[name]) - 1)

    def _note(self, run: Run, harvest: Harvest) -> None:
        for name, returns in self._returns.items():
            if (tally := harvest.tallies.get(name)) and tally.ended:
                episodes, opponents = tally.episodes, list(run.behaviors[name].opponents)
                returns.extend(episodes.reward[~np.isin(episodes.team, opponents)].tolist())
        for stat in harvest.stats:
            if stat.key in self._stats and np.isfinite(stat.value):
                self._stats[stat.key].append(stat.value)
                self._unheard.discard(stat.key)

    def _pending(self) -> dict[str, CompletionCriteriaSettings]:
        """What would end each parameter's lesson, unless it is the last."""
        return {
            name: criteria
            for name, number in self._numbers.items()
            if number + 1 < len(self._lessons[name])
            if (criteria := self._lessons[name][number].completion_criteria)
        }

    def _advance(self, run: Run) -> None:
        passed = {name: it for name, it in self._pending().items() if self._is_met(run, name, it)}
        if not passed:
            return
        for name in passed:
            self._numbers[name] += 1
            self._smoothed.pop(name, None)
        for window in (*self._returns.values(), *self._stats.values()):
            window.clear()
        self._announce(run)
        if any(criteria.require_reset for criteria in passed.values()):
            run.source.reset()
        run.save()

    def _is_met(self, run: Run, parameter: str, criteria: CompletionCriteriaSettings) -> bool:
        behavior, returns = run.behaviors.get(criteria.behavior), self._returns[criteria.behavior]
        if behavior is None or len(returns) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            return behavior.step / max(behavior.settings.max_steps, 1) > criteria.threshold
        if criteria.measure == "elo":
            return behavior.elo is not None and behavior.elo > criteria.threshold
        window = self._stats[criteria.stat] if criteria.stat else returns
        if not window:
            return False
        measure = fmean(window)
        if criteria.signal_smoothing:
            # From the first measure: a start from 0 would pass a negative threshold unearned.
            before = self._smoothed.get(parameter, measure)
            measure = self._smoothed[parameter] = 0.25 * before + 0.75 * measure
        return measure > criteria.threshold

    def _announce(self, run: Run) -> None:
        run.source.set_parameters(
            {name: self._values[name][n] for name, n in self._numbers.items()}
        )
        for name, number in self._numbers.items():
            lessons = self._lessons[name]
            lesson = LessonInfo(number, lessons[number].name, number + 1 == len(lessons))
            if len(lessons) > 1 and run.lessons.get(name) != lesson:
                run.enter_lesson(name, lesson)
                logger.info("%s is in lesson %d, %s.", name, number, lessons[number].name)
