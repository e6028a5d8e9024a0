"""Measuring a model's skill in the game: 0 is that of random play, and 1 that of the run."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

from bridge import BehaviorSpec, InputError, PlaybridgeError, Policy
from bridge.experience.episodes import Episode
from trainers.config import RunConfig
from trainers.export.runtime import OnnxPolicy
from trainers.jobs.evaluate.contestants import Options
from trainers.jobs.evaluate.referee import Referee, Rules
from trainers.play.games import party_name
from trainers.play.playthrough import Playthrough, PolicyFor
from trainers.play.policies import PolicyMap, RandomPolicy
from trainers.play.wrappers import Turns
from trainers.results.estimates import Estimate, estimate
from trainers.run.interrupts import Interrupts

Model: TypeAlias = bytes | None  # None plays at random
_FIRST_EPISODES = 64


@dataclass
class Arena:
    """A model plays each of the behavior's teams in turn, against the `run`'s own."""

    spec: BehaviorSpec
    run: bytes
    most_episodes: int  # of each model
    players: Turns
    others: PolicyMap  # for the other behaviors
    config: RunConfig
    signals: Interrupts

    def __post_init__(self) -> None:
        self.teams: list[int] = []  # in the order in which they appeared
        self.episodes: defaultdict[Model, list[Episode]] = defaultdict(list)
        self._seeds = count(self.others.seed)
        while sum(map(self._play_more, (self.run, None))):
            if self.score(self.run).beats(self.score(None)):
                return
        raise PlaybridgeError(f"{self.spec.name!r} doesn't clearly beat random play. Train more.")

    def score(self, model: Model) -> Estimate:
        """By the weights of the reward's parts that the run was trained with."""
        episodes, weights, returns = self.episodes[model], self.spec.reward_weights, []
        for each in episodes:
            parts = (each.reward_parts or {}).items()
            returns.append(each.total_reward + sum((weights.get(k, 1) - 1) * v for k, v in parts))
        return estimate(returns, [(it.player, it.tick, party_name(it)) for it in episodes])

    def skill(self, model: bytes, is_enough: Callable[[Estimate], bool]) -> Estimate:
        """Plays until the estimate `is_enough` to go on with. The ends of the scale are uncertain
        too, so more episodes go to those of the three that leave much of the doubt."""
        doubted: list[Model] = [model]
        while True:
            rounds = sum(map(self._play_more, doubted))
            own, low, high = map(self.score, (model, None, self.run))
            span = high.mean - low.mean
            skill = (own.mean - low.mean) / span
            weighted = (model, own, 1), (None, low, 1 - skill), (self.run, high, skill)
            doubts = {it: abs(w / span) * max(its.below, its.above) for it, its, w in weighted}
            reach = math.hypot(*doubts.values())
            found = Estimate(skill, reach, reach, own.episodes)
            if is_enough(found) or not rounds:
                return found
            doubted = [each for each, doubt in doubts.items() if doubt > reach / 2]

    def begin(self, own: PolicyFor, **options: Any) -> Playthrough:
        """A new game, in which `own` gives the behavior's policies."""

        def policy_for(spec: BehaviorSpec, team: int) -> Policy:
            return (own if spec.name == self.spec.name else self.others.policy)(spec, team)

        self.players.next_turn()
        return Playthrough(self.players, policy_for, self.config.queue_limits(), **options)

    def play_until(self, game: Playthrough, is_over: Callable[[], bool]) -> None:
        game.play(stop=lambda: self.signals.pending or is_over())
        if self.signals.pending:
            raise PlaybridgeError(f"Stopped before the model of {self.spec.name!r} was ready.")

    def _play_more(self, model: Model) -> bool:
        """Doubles its episodes, unless it has had all that it may."""
        played = len(self.episodes[model])
        episodes = min(max(played, _FIRST_EPISODES), self.most_episodes - played)
        turn = 0
        while episodes > 0 and turn < (teams := max(len(self.teams), 1)):
            self.episodes[model] += self._play(model, turn, math.ceil(episodes / teams))
            turn += 1
        return episodes > 0

    def _play(self, model: Model, turn: int, episodes: int) -> list[Episode]:
        def side_of(behavior: str, team: int) -> int | None:
            return 0 if behavior == self.spec.name and team in self.teams[turn : turn + 1] else None

        def own(spec: BehaviorSpec, team: int) -> Policy:
            if team not in self.teams:
                self.teams.append(team)
            playing, seed = model if side_of(spec.name, team) == 0 else self.run, next(self._seeds)
            if playing is None:
                return RandomPolicy(spec, seed)
            return OnnxPolicy(playing, spec, self.others.deterministic, seed)

        limits = self.config.env_settings.silence_limit, self.config.player_settings(0).patience
        referee = Referee(Rules(episodes, Options.max_episode_length, *limits), side_of)
        game = self.begin(own, watch=referee.follow, most_exchanges=1)
        self.play_until(game, lambda: referee.is_over)
        if not (counted := referee.shares[self.spec.name, 0].counted()):
            raise InputError(f"No agent of {self.spec.name!r} played. Is it the run's game?")
        return counted
