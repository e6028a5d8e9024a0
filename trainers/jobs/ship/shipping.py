"""The whole of `export --skill` and `export --hidden-units`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from bridge import InputError, PlaybridgeError, PlayerPool
from trainers.accel.threads import torch_threads
from trainers.config import RunConfig
from trainers.export.onnx import export_onnx
from trainers.export.slips import Slips
from trainers.jobs.export import Export
from trainers.jobs.ship.arena import Arena
from trainers.jobs.ship.student import Student
from trainers.networks import Actor
from trainers.play.parameters import parameters_for
from trainers.play.policies import PolicyMap
from trainers.play.wrappers import Turns
from trainers.results.estimates import Estimate
from trainers.run.interrupts import catch_interrupts

logger = logging.getLogger(__name__)

TOLERANCE = 0.1  # of the skill
MOST_TRIES = 10
KEPT, PRECISION, MOST_COURSES = 0.95, 0.04, 3  # a student is taught until it has kept that skill


class Order(NamedTuple):
    """The flags that say what to make."""

    skill: float | None
    hidden_units: int | None
    episodes: int
    policy: Sequence[str]
    trust_code: bool
    deterministic: bool | None


def ship(exports: Sequence[Export], order: Order, config: RunConfig) -> None:
    """Each behavior in turn, while the run's own models play the rest."""
    if order.skill is not None and not 0 <= order.skill <= 1:
        raise InputError("--skill goes from 0, for random play, to 1, for the run's own.")
    actors = [each.checkpoint.actor(order.trust_code) for each in exports]
    for each, actor in zip(exports, actors, strict=True):
        if each.replaces_a_runs_model:
            raise InputError(f"{each.target} is the run's own model. Name another with --output.")
        if (order.hidden_units or 0) >= (width := actor.settings.hidden_units):
            raise InputError(f"{actor.spec.name!r} has {width} hidden units. Ask for fewer.")
    seed, results = config.env_settings.draw_seed(), config.checkpoint_settings.results_dir
    choices = [*(f"{each.checkpoint.spec.name}={each.source}" for each in exports), *order.policy]
    others = PolicyMap(choices, seed, bool(order.deterministic), results, False, order.trust_code)
    settings = replace(config.player_settings(seed), lock_step=True)
    with catch_interrupts() as signals, PlayerPool(settings) as pool, torch_threads(1):
        pool.set_parameters(parameters_for(others.paths, config, seed))
        players = Turns(pool)
        for each, actor in zip(exports, actors, strict=True):
            run = export_onnx(actor, each.package)
            name, weights = actor.spec.name, actor.spec.reward_weights
            arena = Arena(name, weights, run, order.episodes, players, others, config, signals)
            _make(each, actor, arena, order)


def _make(export: Export, actor: Actor, arena: Arena, order: Order) -> None:
    model, skill, target = arena.run, Estimate(1.0, 0.0, 0.0), order.skill
    if order.hidden_units:
        student = Student(actor, order.hidden_units, arena.others.seed)
        for _ in range(MOST_COURSES):
            actor = student.take_course(arena)
            model = export_onnx(actor, export.package)
            skill = arena.skill(model, lambda found: found.above <= PRECISION)
            logger.info("With %s hidden units: skill %s.", order.hidden_units, skill)
            if skill.mean >= min(target or 1, KEPT):
                break
        else:
            logger.warning("It plays worse than the run. More --hidden-units would keep more.")
    if target is not None:
        model, skill = _weaken(partial(export_onnx, actor, export.package), arena, target, skill)

    export.write(model)
    against = " against the run's own model" if len(arena.teams) > 1 else ""
    box = "on" if arena.others.deterministic else "off"
    print(f"Skill {skill}{against}, with Deterministic Inference {box}. Mean rewards:")
    for name, each in ("this model", model), ("the run's", arena.run), ("random", None):
        print(f"  {name:<11} {arena.score(each)} in {arena.score(each).episodes:,} episodes")
    if target is not None and abs(skill.mean - target) > TOLERANCE:
        raise PlaybridgeError(f"No model came nearer to {target}. Raise --episodes, or the units.")
    if target is not None and abs(skill.mean - target) + skill.above > TOLERANCE:
        logger.warning("Can't tell if that is within %g of --skill. Raise --episodes.", TOLERANCE)


def _weaken(
    with_slips: Callable[[Slips | None], bytes], arena: Arena, target: float, unhindered: Estimate
) -> tuple[bytes, Estimate]:
    """The model nearest to the `target` skill. Its share of slips is found by false position."""

    def is_within(skill: Estimate) -> bool:
        return abs(skill.mean - target) + skill.above <= TOLERANCE

    length = fmean(each.length for each in arena.records[arena.run].episodes[arena.name])
    (few, strong), (many, weak), tried = (0.0, unhindered.mean), (1.0, 0.0), []
    share = 1 - target / strong if target < strong else 0.0
    for _ in range(MOST_TRIES):
        model = with_slips(Slips.in_episodes_of(length, share) if share else None)
        skill = arena.skill(model, lambda it: is_within(it) or abs(it.mean - target) > it.above)
        logger.info("Slipping %.1f%% of the time: skill %s.", 100 * share, skill)
        tried.append((model, skill))
        if is_within(skill) or abs(skill.mean - target) < skill.above / 2 or share in (0, 1):
            break  # no other share could be shown to be better
        if skill.mean > target:
            few, strong = share, skill.mean
        else:
            many, weak = share, skill.mean
        # Skill often holds up and then falls steeply, so a guess keeps off the bracket's ends.
        share = few + (many - few) * min(max((strong - target) / (strong - weak), 0.3), 0.7)
    return min(tried, key=lambda each: (not is_within(each[1]), abs(each[1].mean - target)))
