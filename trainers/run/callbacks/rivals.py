"""Telling from teams and rewards who plays against whom."""

import logging
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from bridge import Harvest
from bridge.experience.episodes import NO_EPISODES, Episodes, join
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)

STRETCH, MOST_WAITING = 8, 4096  # episodes that each side ends in a stretch of play
FIRST_VERDICT = 16  # stretches. The next one comes after twice as many
OPPOSED = -0.3  # the correlation of the sides' rewards, below which one's gain is the other's loss


@dataclass
class Opposition:
    """Whether one side's rewards rise as the other's fall. The wire doesn't say who plays whom, so
    this compares stretches of play. It goes by the changes from one to the next, which leave out
    what both sides gain by learning. A game may pay throughout or at its end, so either the returns
    or the last rewards will do."""

    holds: bool = True  # Unity has teams for opponents, so until rewards say otherwise
    stretches: int = 0
    means: list[list[float]] = field(default_factory=list)  # of the last one: [side][measure]
    products: list[float] = field(default_factory=lambda: [0.0, 0.0])  # of changes: [measure]
    squares: list[list[float]] = field(default_factory=lambda: [[0.0, 0.0], [0.0, 0.0]])

    def add(self, sides: tuple[Episodes, Episodes]) -> None:
        means = [[(it.reward + it.group_reward).mean(), it.last_reward.mean()] for it in sides]
        changes = np.round(np.subtract(means, self.means or means), 6)
        self.means = np.array(means).tolist()
        if not changes.any(axis=1).all():
            return
        self.stretches += 1
        self.products = (self.products + changes.prod(axis=0)).tolist()
        self.squares = (self.squares + changes**2).tolist()
        if self.stretches >= FIRST_VERDICT and self.stretches.bit_count() == 1:
            self.holds = bool(any(self.products < OPPOSED * np.sqrt(self.squares).prod(axis=0)))


class Rivals(Callback):
    """Sets `behavior.rivals`. The first team is one side, and the rest the other."""

    def __init__(self) -> None:
        self._opposition = Opposition()
        self._teams: dict[str, set[int]] = {}  # by behavior; a resumed run remembers them
        self._ended = NO_EPISODES

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for spec, team in harvest.arrivals:
            self._teams.setdefault(spec.name, set()).add(team)
        teams = set().union(*self._teams.values())
        if len(teams) < 2:
            return
        ended = [each.episodes for each in harvest.tallies.values() if len(each.events)]
        if ended:
            self._ended = join([self._ended[-MOST_WAITING:], *ended])
        if not harvest.early:  # nothing that is learnt may depend on the clock
            is_first = self._ended.team == min(teams)
            if min(is_first.sum(), (~is_first).sum()) >= STRETCH:
                self._opposition.add((self._ended[is_first], self._ended[~is_first]))
                self._ended = NO_EPISODES
        for behavior in run.behaviors.values():
            before = behavior.rivals
            self._name_rivals(behavior)
            if behavior.rivals != before and run.config.for_behavior(behavior.name).auto:
                logger.info("%s", _account(behavior))

    def state(self, behavior: Behavior) -> Any:
        teams = {name: sorted(each) for name, each in self._teams.items()}
        is_needed = len(set().union(*teams.values())) > 1
        return {"teams": teams, "opposition": asdict(self._opposition)} if is_needed else None

    def restore(self, behavior: Behavior, state: Any) -> None:
        self._teams = {name: set(each) for name, each in state["teams"].items()}
        self._opposition = Opposition(**state["opposition"])
        self._name_rivals(behavior)

    def _name_rivals(self, behavior: Behavior) -> None:
        own = self._teams.get(behavior.name, set())
        others = [name for name, teams in self._teams.items() if own and len(own | teams) > 1]
        behavior.rivals = tuple(sorted(others)) if self._opposition.holds else ()
        behavior.notes["rivals"] = list(behavior.rivals)


def _account(behavior: Behavior) -> str:
    if not behavior.rivals:
        return f"{behavior.name} has no rival after all: one team's gain isn't another's loss."
    names = ["itself" if name == behavior.name else name for name in behavior.rivals]
    return f"The game is competitive: {behavior.name} plays against {' and '.join(names)}."
