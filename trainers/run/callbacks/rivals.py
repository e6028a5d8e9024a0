"""Telling from teams and rewards who plays against whom."""

import logging
from typing import Any

import numpy as np

from bridge import Harvest
from bridge.experience.episodes import NO_EPISODES, join
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)

STRETCH, MOST_WAITING = 8, 4096  # episodes that each side ends in a stretch of play
VERDICTS = 16, 64, 256  # after so many stretches
OPPOSED = -0.3  # the correlation of the sides' rewards, below which one's gain is the other's loss


class Rivals(Callback):
    """Sets `behavior.rivals`. Unity has teams for opponents, so they are rivals until the rewards
    of the first team and of the rest turn out not to move in opposite ways. The wire doesn't say
    who plays whom, so this compares stretches of play. It goes by the changes from one to the
    next, which leave out what both sides gain by learning."""

    def __init__(self) -> None:
        self._teams: dict[str, list[int]] = {}  # by behavior; a resumed run remembers them
        self._means: list[Any] = []  # [stretch][side]: of the returns, and of the last rewards
        self._opposed, self._ended = True, NO_EPISODES

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for spec, team in harvest.arrivals:
            # Against a fixed policy, the reward measures progress as in any other game.
            if run.config.for_behavior(spec.name).policy is None:
                self._teams[spec.name] = sorted({*self._teams.get(spec.name, ()), team})
        teams = set().union(*self._teams.values())
        if len(teams) > 1 and len(self._means) < VERDICTS[-1]:
            ended = (each.episodes for each in harvest.tallies.values())
            self._ended = join([self._ended, *ended])[-MOST_WAITING:].view(np.recarray)
            if not harvest.early:  # nothing that is learnt may depend on the clock
                self._compare(min(teams))
        for name, behavior in run.behaviors.items():
            before = behavior.rivals
            self._name_rivals(behavior)
            if behavior.rivals != before and run.config.for_behavior(name).auto:
                names = " and ".join("itself" if it == name else it for it in behavior.rivals)
                verdict = "is competitive" if names else "isn't competitive after all"
                logger.info("The game %s: %s plays against %s.", verdict, name, names or "nobody")

    def state(self, behavior: Behavior) -> Any:
        return {"teams": self._teams, "means": self._means, "opposed": self._opposed}

    def restore(self, behavior: Behavior, state: Any) -> None:
        self._teams, self._means, self._opposed = state["teams"], state["means"], state["opposed"]
        self._name_rivals(behavior)

    def _compare(self, first: int) -> None:
        sides = self._ended[self._ended.team == first], self._ended[self._ended.team != first]
        if min(map(len, sides)) < STRETCH:
            return
        self._ended = NO_EPISODES
        means = [[(it.reward + it.group_reward).mean(), it.last_reward.mean()] for it in sides]
        if self._means and np.isclose(means, self._means[-1]).all(axis=1).any():
            return  # nobody scores yet
        self._means.append(np.array(means).tolist())
        if len(self._means) in VERDICTS:
            ours, theirs = np.diff(self._means, axis=0).swapaxes(0, 1)
            sizes = np.linalg.norm(ours, axis=0) * np.linalg.norm(theirs, axis=0)
            self._opposed = bool(((ours * theirs).sum(axis=0) < OPPOSED * sizes).any())

    def _name_rivals(self, behavior: Behavior) -> None:
        own = self._teams.get(behavior.name, [])
        others = sorted(name for name, teams in self._teams.items() if len({*own, *teams}) > 1)
        behavior.rivals = tuple(others) if own and self._opposed else ()
        behavior.notes["rivals"] = list(behavior.rivals)
