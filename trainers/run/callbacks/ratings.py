"""Exams against rivals. Between equals the mean reward says nothing, so random play and earlier
selves take over some of one side's episodes, and the games against them give a rating."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from bridge import Harvest, Policy
from bridge.experience.episodes import rows_of
from bridge.experience.guests import Guest
from bridge.findings import Finding
from trainers.play.games import Event, Games, Phase
from trainers.play.policies import RandomPolicy
from trainers.results.estimates import Estimate, estimate
from trainers.run.behavior import OPPONENT, Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.callbacks.exams import GUEST_NUMBERS, ExportedPolicy
from trainers.run.loop import Run

SHARE = 1 / 6  # of one side's episodes
MOST_SELVES = 5
LEAST_GAMES, GROWTH = 32, 1.15  # of an exam, and of the steps from one to the next
_EVEN = Estimate(0.5, 0.0, 0.0)


class Circles:
    """Play goes in circles if a learner beats some earlier self, and then loses to an older one."""

    def __init__(self) -> None:
        self._newest_beaten = -1

    def add(self, behavior: Behavior, opponent_step: int, results: list[float]) -> None:
        if len(results) < 12:
            return
        won = estimate(results)
        if won.beats(_EVEN, by=0.1):
            self._newest_beaten = max(self._newest_beaten, opponent_step)
        elif _EVEN.beats(won, by=0.1) and opponent_step < self._newest_beaten:
            _note_circles(behavior)


def _note_circles(behavior: Behavior) -> None:
    """No pure strategy is safe in such a game, so a model of exams keeps its continuous noise."""
    behavior.in_circles = True
    if behavior.settings.exams and behavior.learner:
        actor = behavior.learner.policy.actor
        actor.settings = actor.settings.model_copy(update={"export_noise": True})
    what = (
        f"The play of {behavior.name!r} goes in circles: it beats one earlier self, and loses to "
        "an older one. So a later model needn't be better, whatever its rating."
    )
    cure = "Leave Deterministic Inference off in Unity, so that its moves stay mixed."
    behavior.findings.add(Finding("note", "going-in-circles", what, cure))


@dataclass(eq=False)
class Opponent:
    """Random play has no `model`, and a rating of 0."""

    step: int = 0
    rating: float = 0.0
    model: bytes = b""
    number: int = field(default_factory=lambda: next(GUEST_NUMBERS))
    policy: Policy | None = None

    def as_guest(self, behavior: Behavior, share: float) -> Guest:
        if self.policy is None:
            spec, seed = behavior.spec, behavior.step + self.step
            own = ExportedPolicy(self.model, spec, seed=seed) if self.model else None
            self.policy = own or RandomPolicy(spec, seed)
            self.policy.version = OPPONENT
        return Guest(self.number, self.policy, share)


class Ratings(Callback):
    def __init__(self) -> None:
        self._pools: defaultdict[str, list[Opponent]] = defaultdict(lambda: [Opponent()])
        self._results: defaultdict[str, dict[Opponent, list[float]]] = defaultdict(dict)
        self._games: defaultdict[int, Games] = defaultdict(Games)  # by the team that is side 0
        self._against_random: dict[str, deque[float]] = {}  # the latest results
        self._turn, self._due = 0, 0.0

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        sides = [it for it in run.behaviors.values() if it.rivals and it.settings.exams]
        sides = [it for it in sides if not it.settings.self_play]  # that has its own opponents
        for name in self._pools.keys() - {each.name for each in sides}:  # no rivals after all
            del self._pools[name]
            run.behaviors[name].rating = run.behaviors[name].against_random = None
            run.seat(run.behaviors[name], {})
        teams = sorted({team for each in sides for team in each.teams})
        if not teams or run.inference or run.status != "running":
            return
        self._follow_games(harvest, sides, teams)
        steps = sum(each.step for each in sides)
        if harvest.early or steps < self._due:  # nothing learnt may depend on the clock
            return
        self._turn, self._due = self._turn + 1, 1.03 * steps
        for behavior in sides:
            self._rate(run, behavior)
            # The wire doesn't say who plays whom. Guests of two sides at once might meet.
            host, pool = teams[self._turn % len(teams)], self._pools[behavior.name]
            shares = {team: SHARE / len(pool) if team == host else 0.0 for team in behavior.teams}
            seats = {
                team: tuple(each.as_guest(behavior, share) for each in pool)
                for team, share in shares.items()
            }
            run.seat(behavior, seats)

    def _follow_games(self, harvest: Harvest, sides: list[Behavior], teams: list[int]) -> None:
        tallies = {it.name: harvest.tallies[it.name] for it in sides if it.name in harvest.tallies}
        episodes = [(name, row) for name, it in tallies.items() for row in rows_of(it.events)]
        opponents = {each.number: each for pool in self._pools.values() for each in pool}
        for team in teams:
            for player, cause in harvest.breaks:
                if cause == "crash":
                    self._games[team].forget(player)
            events = [Event(int(row.team != team), name, row) for name, row in episodes]
            for phase, party in self._games[team].follow(events):
                if phase is not Phase.DECIDED or party.result is None:
                    continue
                if opponent := opponents.get(party.finishers[0].episode.guest):
                    for behavior in (each for each in sides if set(each.teams) - {team}):
                        results = self._results[behavior.name].setdefault(opponent, [])
                        results.append(1 - party.result)

    def _rate(self, run: Run, behavior: Behavior) -> None:
        """Ends an exam that is long enough. The model of that moment joins the opponents."""
        pool, results = self._pools[behavior.name], self._results[behavior.name]
        if behavior.stage is Stage.PLAYING:
            results.clear()
        if sum(map(len, results.values())) < LEAST_GAMES or behavior.step < GROWTH * pool[-1].step:
            return
        del self._results[behavior.name]
        behavior.rating, circles = _rating(results), Circles()
        behavior.metrics.note({"Exam/Rating": behavior.rating.mean})
        for opponent in sorted(results, key=lambda each: -each.step):
            circles.add(behavior, opponent.step, results[opponent])
            if not opponent.model:
                games = self._against_random.setdefault(behavior.name, deque(maxlen=LEAST_GAMES))
                games.extend(results[opponent])
                behavior.against_random = estimate(list(games))
        if candidate := run.freeze(behavior):
            pool.append(Opponent(behavior.step, behavior.rating.mean, candidate.model))
        if len(pool) > 1 + MOST_SELVES:  # the one that leaves the smallest gap goes
            del pool[
                min(range(1, len(pool) - 1), key=lambda n: pool[n + 1].step - pool[n - 1].step)
            ]

    def state(self, behavior: Behavior) -> Any:
        if behavior.name not in self._pools:
            return None
        selves = [
            [it.step, it.rating, torch.frombuffer(bytearray(it.model), dtype=torch.uint8)]
            for it in self._pools[behavior.name][1:]
        ]
        scores = {"rating": behavior.rating, "against_random": behavior.against_random}
        return {"selves": selves, "in_circles": behavior.in_circles, **scores}

    def restore(self, behavior: Behavior, state: Any) -> None:
        for step, rating, model in state["selves"]:
            self._pools[behavior.name].append(Opponent(step, rating, model.numpy().tobytes()))
        behavior.rating = state["rating"] and Estimate(*state["rating"])
        behavior.against_random = state["against_random"] and Estimate(*state["against_random"])
        if state["in_circles"]:
            _note_circles(behavior)


def _rating(results: dict[Opponent, list[float]]) -> Estimate:
    """The Elo rating at which as many of these games would be won. A clean sweep counts as if half
    a game had been lost."""
    theirs = np.array([opponent.rating for opponent, games in results.items() for _ in games])
    won = estimate([result for games in results.values() for result in games])
    ratings = np.linspace(theirs.min() - 2000, theirs.max() + 2000, 400)
    expected = (1 / (1 + 10 ** ((theirs - ratings[:, None]) / 400))).mean(axis=1)
    half_game = 0.5 / len(theirs)
    shares = won.mean - max(won.below, 6 * half_game), won.mean, won.mean + won.above
    low, mean, high = np.interp(
        np.clip(shares, half_game, 1 - half_game), expected, ratings
    ).tolist()
    return Estimate(mean, mean - low, high - mean, len(theirs))
