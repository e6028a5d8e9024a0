"""`export --skill` and `--hidden-units`: a weaker or a smaller model, checked by playing the game.

A model's skill is 0 if it scores as random play does, and 1 if it scores as the run's own.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from statistics import fmean
from typing import Any, TypeAlias

from bridge import BehaviorSpec, InputError, PlaybridgeError, PlayerPool, Policy
from bridge.experience.episodes import Episode
from trainers.accel.threads import torch_threads
from trainers.config import RunConfig
from trainers.export.onnx import export_onnx
from trainers.export.runtime import OnnxPolicy
from trainers.export.slips import Slips
from trainers.jobs.evaluate.contestants import Options
from trainers.jobs.evaluate.referee import Referee, Rules
from trainers.learning.student import ROUNDS, Student
from trainers.networks import Actor
from trainers.play.games import party_name
from trainers.play.parameters import parameters_for
from trainers.play.playthrough import Playthrough, PolicyFor
from trainers.play.policies import PolicyMap, RandomPolicy
from trainers.play.wrappers import Turns
from trainers.results.estimates import Estimate, estimate
from trainers.run.interrupts import catch_interrupts

logger = logging.getLogger(__name__)

Model: TypeAlias = bytes | None  # None plays at random

TOLERANCE, MOST_TRIES = 0.1, 10  # of the skill, and to reach it
SLIP = 6  # decisions
KEPT, PRECISION, MOST_COURSES = 0.95, 0.04, 3  # a student is taught until it has kept that skill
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
            if is_enough(found := Estimate(skill, reach, reach)) or not rounds:
                return found
            doubted = [each for each, doubt in doubts.items() if doubt > reach / 2]

    def play(self, own: PolicyFor, is_over: Callable[[], bool], **options: Any) -> None:
        """A new game, in which `own` gives the behavior's policies."""

        def policy_for(spec: BehaviorSpec, team: int) -> Policy:
            return (own if spec.name == self.spec.name else self.others.policy)(spec, team)

        self.players.next_turn()
        game = Playthrough(self.players, policy_for, self.config.queue_limits(), **options)
        with catch_interrupts() as signals:
            game.play(stop=lambda: signals.pending or is_over())
        if signals.pending:
            raise PlaybridgeError(f"Stopped before the model of {self.spec.name!r} was ready.")

    def _play_more(self, model: Model) -> bool:
        """Doubles its episodes, unless it has had all that it may."""
        played, turn = len(self.episodes[model]), 0
        episodes = min(max(played, _FIRST_EPISODES), self.most_episodes - played)
        while episodes > 0 and turn < (teams := max(len(self.teams), 1)):
            self.episodes[model] += self._round(model, turn, math.ceil(episodes / teams))
            turn += 1
        return episodes > 0

    def _round(self, model: Model, turn: int, episodes: int) -> list[Episode]:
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
        self.play(own, lambda: referee.is_over, watch=referee.follow, most_exchanges=1)
        if not (counted := referee.shares[self.spec.name, 0].counted()):
            raise InputError(f"No agent of {self.spec.name!r} played. Is it the run's game?")
        return counted


def ship(
    config: RunConfig,
    others: PolicyMap,
    target: float | None,
    hidden_units: int | None,
    most_episodes: int,
    actor: Actor,
    package: str,
) -> bytes:
    if target is not None and not 0 <= target <= 1:
        raise InputError("--skill goes from 0, for random play, to 1, for the run's own.")
    if (hidden_units or 0) >= (width := actor.settings.hidden_units):
        raise InputError(f"{actor.spec.name!r} has {width} hidden units. Ask for fewer.")
    model = export_onnx(actor, package)
    settings = replace(config.player_settings(others.seed), lock_step=True)
    with PlayerPool(settings) as pool, torch_threads(1):
        pool.set_parameters(parameters_for(others.paths, config, others.seed))
        arena = Arena(actor.spec, model, most_episodes, Turns(pool), others, config)
        if hidden_units:
            actor, model, skill = _shrink(actor, package, arena, hidden_units)
        if target is not None:
            model, skill = _weaken(actor, package, arena, target)
    against = " against the run's own model" if len(arena.teams) > 1 else ""
    print(f"{actor.spec.name!r} has a skill of {skill}{against}. Mean rewards:")
    for name, each in ("this model", model), ("the run's", arena.run), ("random", None):
        print(f"  {name:<11} {arena.score(each)} in {len(arena.episodes[each]):,} episodes")
    return model


def _shrink(actor: Actor, package: str, arena: Arena, units: int) -> tuple[Actor, bytes, Estimate]:
    small = Student(actor, units, arena.others.seed)
    for _ in range(MOST_COURSES):
        small.rounds = 0
        arena.play(lambda spec, team: small, lambda: small.rounds >= ROUNDS, keep=small.learn)
        model = export_onnx(small.actor, package)
        skill = arena.skill(model, lambda it: it.above <= max(PRECISION, KEPT - it.mean))
        logger.info("With %s hidden units: skill %s.", units, skill)
        if skill.mean >= KEPT:
            break
    else:
        logger.warning("It plays worse than the run. More --hidden-units would keep more.")
    return small.actor, model, skill


def _weaken(actor: Actor, package: str, arena: Arena, target: float) -> tuple[bytes, Estimate]:
    """Finds the share of slips by bisection."""

    def is_within(skill: Estimate) -> bool:
        return abs(skill.mean - target) + skill.above <= TOLERANCE

    longest = min(SLIP, fmean(each.length for each in arena.episodes[arena.run]) / 5)
    few, share, many = 0.0, min(1 - target, 0.999), 1.0
    for _ in range(MOST_TRIES):
        # Held actions may score above random play, so near a share of 1 the slips become that.
        length = max(longest * min((1 - share) / 0.02, 1), 1)
        model = export_onnx(actor, package, Slips(share, length) if share else None)
        skill = arena.skill(model, lambda it: is_within(it) or abs(it.mean - target) > it.above)
        logger.info("Slipping %.1f%% of the time: skill %s.", 100 * share, skill)
        if is_within(skill):
            return model, skill
        if abs(skill.mean - target) <= skill.above / 2:  # no other share would be clearly nearer
            logger.warning("Can't tell if that is within %g. Raise --episodes.", TOLERANCE)
            return model, skill
        few, many = (share, many) if skill.mean > target else (few, share)
        share = (few + many) / 2
    raise PlaybridgeError(f"No model came near a skill of {target:g}. Try another --skill.")
