"""Exams against rivals. Between equals the mean reward says nothing, so random play and earlier
selves take over some of one side's episodes, and the games against them give a rating."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bridge import Harvest
from bridge.experience.episodes import rows_of
from bridge.experience.intake import Guest
from bridge.findings import Finding
from trainers.play.games import Event, Games
from trainers.play.policies import RandomPolicy
from trainers.results.estimates import Estimate, estimate
from trainers.run.behavior import OPPONENT, Behavior
from trainers.run.callbacks import Callback
from trainers.run.callbacks.exams import GUEST_NUMBERS, ExportedPolicy
from trainers.run.loop import Run

SHARE, MOST_SELVES = 1 / 6, 5  # of one side's episodes, which they and random play take
LEAST_GAMES, GROWTH = 32, 1.15  # of an exam, and of the steps from one to the next


class Opponent:
    """An earlier self, or with no `model` random play, whose rating is 0."""

    def __init__(self, behavior: Behavior, step: int = 0, rating: float = 0, model: bytes = b""):
        self.step, self.rating, self.model = step, rating, model
        spec, seed = behavior.spec, behavior.step + step
        self.policy = ExportedPolicy(model, spec, seed=seed) if model else RandomPolicy(spec, seed)
        self.policy.version, self.number = OPPONENT, next(GUEST_NUMBERS)
        self.results: list[float] = []  # of its rivals against it, in this exam


class Ratings(Callback):
    def __init__(self) -> None:
        self._pools: dict[str, list[Opponent]] = {}  # by behavior, the oldest first
        self._games: defaultdict[int, Games] = defaultdict(Games)  # by the team that is side 0
        self._turn, self._due = 0, 0.0

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for name, behavior in run.behaviors.items():
            is_rated = behavior.rivals and behavior.settings.exams and behavior.elo is None
            if is_rated and behavior.learning and name not in self._pools:
                self._pools[name] = [Opponent(behavior)]
            elif not is_rated and name in self._pools:  # they are no rivals after all
                del self._pools[name]
                behavior.rating = None
                run.seat(behavior, {})
        sides = [run.behaviors[name] for name in self._pools]
        teams = sorted({team for each in sides for team in each.teams})
        if not teams or run.inference or run.status != "running":
            return
        self._follow_games(harvest, teams)
        if harvest.early or (steps := sum(each.step for each in sides)) < self._due:
            return
        self._turn, self._due = self._turn + 1, 1.03 * steps
        self._end_exam(run, sides)
        # The wire doesn't say who plays whom, so the sides take turns, or two guests might meet.
        host = teams[self._turn % len(teams)]
        for behavior in sides:
            pool, seats = self._pools[behavior.name], {}
            for team in behavior.teams:
                share = SHARE / len(pool) if team == host else 0.0
                seats[team] = tuple(Guest(each.number, each.policy, share) for each in pool)
            run.seat(behavior, seats)

    def _follow_games(self, harvest: Harvest, teams: list[int]) -> None:
        rows = [(name, row) for name, it in harvest.tallies.items() for row in rows_of(it.events)]
        opponents = {each.number: each for pool in self._pools.values() for each in pool}
        for team in teams:
            events = [Event(int(row.team != team), name, row) for name, row in rows]
            for result, finishers in self._games[team].results(events, harvest.breaks):
                if opponent := opponents.get(finishers[0].episode.guest):
                    opponent.results.append(1 - result)

    def _end_exam(self, run: Run, sides: list[Behavior]) -> None:
        """Once it is long enough. The models of that moment then join the opponents."""
        pools, learners = self._pools, [each for each in sides if each.learning]
        faced = {it: [one for name in it.rivals for one in pools.get(name, ())] for it in learners}
        for behavior, opponents in faced.items():
            games = sum(len(each.results) for each in opponents)
            if games < LEAST_GAMES or behavior.step < GROWTH * pools[behavior.name][-1].step:
                return
        for behavior, opponents in faced.items():
            behavior.rating, pool = _rating(opponents), pools[behavior.name]
            note_circles(behavior, [(each.step, each.results) for each in reversed(opponents)])
            if latest := run.freeze(behavior):
                pool.append(Opponent(behavior, behavior.step, behavior.rating.mean, latest.model))
            if len(pool) > 1 + MOST_SELVES:  # the one that leaves the smallest gap goes
                steps = np.array([each.step for each in pool])
                del pool[1 + (steps[2:] - steps[:-2]).argmin()]
        for opponent in (each for pool in pools.values() for each in pool):
            opponent.results = []

    def state(self, behavior: Behavior) -> Any:
        selves = [
            (it.step, it.rating, torch.frombuffer(bytearray(it.model), dtype=torch.uint8))
            for it in self._pools.get(behavior.name, [])[1:]
        ]
        return (selves, behavior.rating, behavior.in_circles) if behavior.rating else None

    def restore(self, behavior: Behavior, state: Any) -> None:
        selves, rating, behavior.in_circles = state
        pool = [Opponent(behavior, step, elo, it.numpy().tobytes()) for step, elo, it in selves]
        self._pools[behavior.name], behavior.rating = [Opponent(behavior), *pool], Estimate(*rating)


def _rating(opponents: list[Opponent]) -> Estimate:
    """The Elo rating at which as many of these games would be won. A clean sweep counts as if half
    a game had been lost, and three might have been."""
    theirs = np.array([each.rating for each in opponents for _ in each.results])
    won, game = estimate([result for each in opponents for result in each.results]), 1 / len(theirs)
    ratings = np.linspace(theirs.min() - 2000, theirs.max() + 2000, 400)
    expected = (1 / (1 + 10 ** ((theirs - ratings[:, None]) / 400))).mean(axis=1)
    shares = won.mean + np.array([-max(won.below, 3 * game), 0, max(won.above, 3 * game)])
    low, mean, high = np.interp(shares.clip(game / 2, 1 - game / 2), expected, ratings).tolist()
    return Estimate(mean, mean - low, high - mean, len(theirs))


def note_circles(behavior: Behavior, matches: Sequence[tuple[int, list[float]]]) -> None:
    """Play goes in circles if it beats some earlier self, and then loses to an older one. Each of
    the `matches` is an opponent's step and the results against it."""
    even, newest_beaten = Estimate(0.5, 0.0, 0.0), -1
    for step, won in ((step, estimate(results)) for step, results in matches if len(results) >= 12):
        if won.beats(even, by=0.1):
            newest_beaten = max(newest_beaten, step)
        behavior.in_circles |= even.beats(won, by=0.1) and step < newest_beaten
    if not behavior.in_circles:
        return
    if behavior.settings.exams and behavior.learner:  # no pure strategy is safe in such a game
        actor = behavior.learner.policy.actor
        actor.settings = actor.settings.model_copy(update={"export_noise": True})
    what = (
        f"The play of {behavior.name!r} goes in circles: it beats one earlier self, and loses to "
        "an older one. So a later model needn't be better, whatever its rating."
    )
    cure = "Leave Deterministic Inference off in Unity, so that its moves stay mixed."
    behavior.findings.add(Finding("note", "going-in-circles", what, cure))
