"""Ending a behavior that has no budget, once it has learnt."""

import logging
from collections import defaultdict
from dataclasses import dataclass

from bridge import Ending, Experience, Harvest
from trainers.results.metrics import Summary
from trainers.run.behavior import Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)

PATIENCE = 1.5  # it goes on for so many times the steps that it took to reach its level
SETTLING = 1 / 3  # of the steps before it


@dataclass
class Flaws:
    """Where the task is to last, good episodes are too long to wait for. But there is nothing left
    to gain once none fails, and every step earns the most that one ever has."""

    top_reward: float = 0.0
    has_failed: bool = False
    last_step: int = 0

    def add(self, table: Experience, step: int) -> None:
        later = table.next[table.transitions]
        later = later[table.ending[later] != Ending.INTERRUPTED]  # that step may be a short one
        rewards = table.reward[later] + table.group_reward[later]
        self.top_reward = float(rewards.max(initial=self.top_reward))
        failed = bool((table.ending[later] == Ending.TERMINAL).any())
        self.has_failed |= failed
        if failed or not (self.has_failed and (rewards > 0.999 * self.top_reward).all()):
            self.last_step = step


class StopRule(Callback):
    """It goes on while either its exams or its training episodes gain."""

    def __init__(self) -> None:
        self._flaws: defaultdict[str, Flaws] = defaultdict(Flaws)
        self._warned: set[str] = set()

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for name, table in harvest.experience.items():
            if (behavior := run.behaviors[name]).progress.planned:
                self._flaws[name].add(table, behavior.step)

    def on_rewards_changed(self, run: Run, behavior: Behavior) -> None:
        self._flaws[behavior.name] = Flaws(last_step=behavior.step)

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        name, standing, progress = behavior.name, behavior.standing, behavior.progress
        played = behavior.step - standing.start
        may_stop = summary.full and behavior.stage is Stage.LEARNING and run.may_end
        if not (may_stop and progress.planned and played >= progress.planned):
            return

        def is_long_ago(step: int) -> bool:
            return played >= PATIENCE * (step - standing.start)

        gained_at = max(standing.training.step, standing.exams.step)
        has_levelled = standing.training.scores_since >= 2 and is_long_ago(gained_at)
        is_flawless = is_long_ago(self._flaws[name].last_step) and not behavior.rivals
        # One that began trained has no random play to beat, and the weaker of two rivals may never.
        sides = [behavior, *(it for it in run.behaviors.values() if it.name in behavior.rivals)]
        has_learnt = any(it.scores.has_learnt or it.scores.warm or it.in_circles for it in sides)
        limit = progress.longest_search
        if is_flawless or (has_learnt and has_levelled):
            steps = int(SETTLING * played)
            logger.info("%s gains no more, and settles for %s steps.", name, f"{steps:,}")
            run.settle(behavior, steps)
            standing.start = behavior.step + steps  # a resumed run counts from there
        elif not has_learnt and played >= limit:
            run.end_learning(behavior, "nothing_learnt")
            standing.start = behavior.step
        elif not has_learnt and name not in self._warned:
            self._warned.add(name)
            logger.warning(
                "%s has found nothing better than random play yet, and goes on looking until step "
                "%s. A --teacher, a reward for progress or an easier first lesson would help, and "
                "`playbridge doctor` checks the scene.",
                *(name, f"{standing.start + limit:,}"),
            )
