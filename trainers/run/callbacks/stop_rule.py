"""Ending a behavior that has no budget, once it has learnt."""

import logging
from collections import defaultdict
from dataclasses import dataclass

from bridge import Array, Ending, Experience, Harvest
from trainers.results.metrics import Summary
from trainers.run.behavior import EXAMINEE, Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)

PATIENCE = 1.5  # it goes on for so many times the steps that it took to reach its level
SETTLING = 1 / 3  # of the steps before it


@dataclass
class Flaws:
    """Where the task is to last, good episodes are too long to wait for. But there is nothing left
    to gain once none fails, and every step earns the most that one ever has."""

    last_step: int = 0
    top_reward: float = 0.0
    has_failed: bool = False

    def add(self, table: Experience, transitions: Array, step: int) -> None:
        later = table.next[transitions]
        later = later[table.ending[later] != Ending.INTERRUPTED]  # that step may be a short one
        rewards = table.reward[later] + table.group_reward[later]
        self.top_reward = float(rewards.max(initial=self.top_reward))
        failed = bool((table.ending[later] == Ending.TERMINAL).any())
        self.has_failed |= failed
        if failed or not (self.has_failed and (rewards > 0.999 * self.top_reward).all()):
            self.last_step = step


class StopRule(Callback):
    """It goes on while either its exams or its training episodes gain. Flawless play doesn't
    settle, since a policy drifts where no failure holds it. It sits its last exam at once, and
    learns on if that shows a flaw."""

    def __init__(self) -> None:
        self._flaws: defaultdict[str, Flaws] = defaultdict(Flaws)
        self._warned: set[str] = set()

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for name, table in harvest.experience.items():
            behavior, rows = run.behaviors[name], table.transitions
            on_trial = behavior.stage is Stage.EXAMINED and behavior.finished == "flawless"
            if behavior.progress.planned:
                rows = rows[table.version[rows] == EXAMINEE] if on_trial else rows
                self._flaws[name].add(table, rows, behavior.step)
            if on_trial and self._flaws[name].last_step == behavior.step:
                logger.info("%s fails in its exam, and learns on.", name)
                behavior.stage, behavior.finished = Stage.LEARNING, None
                run.seat(behavior, {})

    def on_rewards_changed(self, run: Run, behavior: Behavior) -> None:
        self._flaws[behavior.name] = Flaws(behavior.step)

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        name, standing, planned = behavior.name, behavior.standing, behavior.progress.planned
        if not (planned and summary.full and behavior.stage is Stage.LEARNING and run.may_end):
            return
        played, limit = behavior.step - standing.start, behavior.progress.longest_search

        def is_long_ago(step: int, least: float) -> bool:
            return played >= max(PATIENCE * (step - standing.start), least)

        # One that began trained has no random play to beat, and the weaker of two rivals may never.
        sides = [behavior, *(it for it in run.behaviors.values() if it.name in behavior.rivals)]
        has_learnt = any(it.scores.has_learnt or it.scores.warm or it.in_circles for it in sides)
        gained_at = max(standing.training.step, standing.exams.step)
        if is_long_ago(self._flaws[name].last_step, planned / 2) and not behavior.rivals:
            logger.info("%s plays without a flaw, and learns no more.", name)
            run.end_learning(behavior, "flawless")
        elif has_learnt and standing.training.scores_since >= 2 and is_long_ago(gained_at, planned):
            steps = int(SETTLING * played)
            logger.info("%s gains no more, and settles for %s steps.", name, f"{steps:,}")
            run.settle(behavior, steps)
            standing.start = behavior.step + steps  # a resumed run counts from there
        elif not has_learnt and played >= limit:
            run.end_learning(behavior, "nothing_learnt")
            standing.start = behavior.step
        elif not has_learnt and played >= planned and name not in self._warned:
            self._warned.add(name)
            logger.warning(
                f"{name} has found nothing better than random play yet, and goes on looking until "
                f"step {standing.start + limit:,}. A --teacher, a reward for progress or an easier "
                "first lesson would help, and `playbridge doctor` checks the scene."
            )
