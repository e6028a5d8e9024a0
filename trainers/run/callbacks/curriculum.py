"""Environment parameters, and the lessons that change them."""

import logging
import math
from collections import deque
from itertools import islice
from typing import Any

from bridge.collector import Harvest
from bridge.experience.episodes import Episodes, Tally, with_returns
from bridge.players import Aggregation
from trainers.config import RunConfig
from trainers.config.parameters import CompletionCriteriaSettings
from trainers.results.estimates import score
from trainers.results.history import ROUNDING
from trainers.results.metrics import Summary
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback, LessonInfo
from trainers.run.loop import Run

logger = logging.getLogger(__name__)
_OVERTAKEN = 50  # episodes that must have ended for each one that is no longer waited for


class Curriculum(Callback):
    """A constant or a sampler is a curriculum of one lesson."""

    def __init__(self, config: RunConfig, seed: int) -> None:
        self._lessons = {name: it.curriculum for name, it in config.environment_parameters.items()}
        self._values = config.lesson_values(seed)
        self._numbers = dict.fromkeys(self._lessons, 0)
        self._smoothed: dict[str, float] = {}
        every = [it.completion_criteria for each in self._lessons.values() for it in each[:-1]]
        longest_first = sorted(filter(None, every), key=lambda it: -it.min_lesson_length)
        self._windows: dict[str, int] = {}  # episodes to judge by, by behavior
        self._stats: dict[tuple[str, str], LessonStat] = {}  # by behavior and key
        for criteria in longest_first:
            size = max(criteria.min_lesson_length, 1)
            self._windows.setdefault(criteria.behavior, size)
            if criteria.stat:
                self._stats.setdefault((criteria.behavior, criteria.stat), LessonStat(size))

    def on_start(self, run: Run) -> None:
        self._enter(run.first_lessons)
        self._announce(run)

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for (name, key), stat in self._stats.items():
            if (tally := harvest.tallies.get(name)) and not harvest.stale:
                values = [each.value for each in harvest.stats if each.key == key]
                stat.add(list(filter(math.isfinite, values)), tally)
                if not harvest.early:
                    agents = run.behaviors[name].metrics.peak_live_agents
                    stat.settle(set(tally.running.id.tolist()), agents)
        if harvest.early:
            return
        if self._windows and not run.inference and run.status == "running":
            self._advance(run)
        for behavior in run.behaviors.values():
            for name, number in self._numbers.items():
                tag = f"Environment/Lesson Number/{name}"
                behavior.metrics.add(tag, [number], Aggregation.MOST_RECENT)

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        """Only the game can show that a lesson goes by something that will never come."""
        if not summary.full:
            return
        for name, criteria in self._pending().items():
            cure = "Check how its name is spelt in completion_criteria."
            if criteria.behavior not in run.behaviors:
                missing = f"the behavior {criteria.behavior!r}"
            elif criteria.stat and not self._stats[criteria.behavior, criteria.stat].heard:
                missing = f"the stat {criteria.stat!r}"
            elif self._only_the_group_earns(run, criteria):
                missing = f"an agent's own reward above {criteria.threshold:g}"
                cure = "Its group earns that much: write `measure: group_reward`."
            else:
                continue
            what = f"The lesson of {name} waits for {missing}, which hasn't come."
            run.findings.warn("lesson-stuck", what, cure, about=missing)

    def state(self, behavior: Behavior) -> Any:
        return dict(self._numbers) or None

    def restore(self, behavior: Behavior, state: Any) -> None:
        self._enter(state)

    def _enter(self, numbers: dict[str, int]) -> None:
        for name in self._numbers.keys() & numbers.keys():
            self._numbers[name] = min(numbers[name], len(self._lessons[name]) - 1)

    def _latest(self, behavior: Behavior) -> Episodes:
        """Of this lesson. An interval takes two."""
        size = max(self._windows[behavior.name], 2)
        return behavior.episodes.latest(size, size)

    def _only_the_group_earns(self, run: Run, criteria: CompletionCriteriaSettings) -> bool:
        latest, threshold = self._latest(run.behaviors[criteria.behavior]), criteria.threshold
        earns = (latest.group_reward > max(threshold, 0)).any()
        return bool(criteria.measure == "reward" and earns and (latest.reward <= threshold).all())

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
        for stat in self._stats.values():
            stat.begin_lesson()
        self._announce(run)
        if any(criteria.require_reset for criteria in passed.values()):
            run.source.reset()
        run.save()

    def _is_met(self, run: Run, parameter: str, criteria: CompletionCriteriaSettings) -> bool:
        if (behavior := run.behaviors.get(criteria.behavior)) is None:
            return False
        if len(with_returns(latest := self._latest(behavior))) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            progress, step = behavior.progress, behavior.step
            share = step / progress.longest_search if progress.planned else progress.at(step)
            return share > criteria.threshold
        if criteria.measure == "elo":
            return behavior.elo is not None and behavior.elo > criteria.threshold
        measure = self._mean(criteria, latest)
        if measure is None:
            return False
        if criteria.signal_smoothing:
            # From the first measure: a start from 0 would pass a negative threshold unearned.
            before = self._smoothed.get(parameter, measure)
            measure = self._smoothed[parameter] = 0.25 * before + 0.75 * measure
        return measure > criteria.threshold + ROUNDING

    def _mean(self, criteria: CompletionCriteriaSettings, latest: Episodes) -> float | None:
        """None while the long episodes, which are often the failures, have yet to end."""
        if criteria.stat:
            return self._stats[criteria.behavior, criteria.stat].mean
        found = score(latest, latest[criteria.measure])
        return found.mean if found and found.interval else None

    def _announce(self, run: Run) -> None:
        values = {name: self._values[name][number] for name, number in self._numbers.items()}
        run.source.set_parameters(values)
        for name, number in self._numbers.items():
            lessons = self._lessons[name]
            lesson = LessonInfo(number, lessons[number].name, number + 1 == len(lessons))
            if len(lessons) > 1 and run.lessons.get(name) != lesson:
                run.enter_lesson(name, lesson)
                logger.info("%s is in lesson %d, %s.", name, number, lessons[number].name)


class LessonStat:
    """The mean of at least the latest `size` values of a stat, with no bias toward short episodes.

    The wire doesn't say which episode a value is from. So values come in batches, each of which
    lasts until the episodes that were running as it began have ended, and one for each agent: long
    and short ones then have their due shares. A new lesson's first batch is left out.
    """

    def __init__(self, size: int) -> None:
        self.heard = self._is_mixed = self._episodes_end = False
        self._size = size
        self._batches: deque[tuple[float, int]] = deque()  # each one's sum and count
        self._total, self._count, self._ended = 0.0, 0, 0  # of the batch that is being filled
        self._awaited: set[int] | None = None  # episodes' ids

    @property
    def mean(self) -> float | None:
        count = sum(count for _, count in self._batches)
        return sum(total for total, _ in self._batches) / count if count else None

    def begin_lesson(self) -> None:
        self._batches.clear()
        self._is_mixed, self._ended, self._awaited = True, 0, None

    def add(self, values: list[float], tally: Tally) -> None:
        self.heard |= bool(values)
        self._total, self._count = self._total + sum(values), self._count + len(values)
        self._ended += tally.ended
        self._episodes_end |= tally.ended > 0

    def settle(self, running: set[int], agents: int) -> None:
        """Ends the batch if it is whole. Where no episode ever ends, there is none to wait for."""
        self._awaited = running if self._awaited is None else self._awaited & running
        if self._episodes_end and self._ended < max(agents, _OVERTAKEN * len(self._awaited)):
            return
        if self._count and not self._is_mixed:
            self._batches.append((self._total, self._count))
            while sum(count for _, count in islice(self._batches, 1, None)) >= self._size:
                self._batches.popleft()
        self._total, self._count, self._ended = 0.0, 0, 0
        self._is_mixed, self._awaited = False, running
