"""The whole of `export --skill` and `export --hidden-units`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from bridge import InputError, PlaybridgeError, PlayerPool
from trainers.accel.threads import torch_threads
from trainers.config import RunConfig
from trainers.export.onnx import export_onnx
from trainers.export.slips import Slips
from trainers.jobs.ship.arena import Arena
from trainers.jobs.ship.student import Student
from trainers.networks import Actor
from trainers.play.parameters import parameters_for
from trainers.play.policies import PolicyMap
from trainers.play.wrappers import Turns
from trainers.results.estimates import Estimate
from trainers.results.folder import is_behavior_folder
from trainers.run.interrupts import catch_interrupts

logger = logging.getLogger(__name__)

TOLERANCE, MOST_TRIES = 0.1, 10  # of the skill, and to reach it
SLIP = 6  # decisions
KEPT, PRECISION, MOST_COURSES = 0.95, 0.04, 3  # a student is taught until it has kept that skill


class Order(NamedTuple):
    """The flags that say what to make."""

    skill: float | None
    hidden_units: int | None
    episodes: int
    policy: Sequence[str] | None
    deterministic: bool | None
    trust_code: bool


def ship(order: Order, config: RunConfig, source: Path, actor: Actor, package: str) -> bytes:
    """From the `actor` of the checkpoint `source`, whose run plays any other behaviors."""
    if order.skill is not None and not 0 <= order.skill <= 1:
        raise InputError("--skill goes from 0, for random play, to 1, for the run's own.")
    if (order.hidden_units or 0) >= (width := actor.settings.hidden_units):
        raise InputError(f"{actor.spec.name!r} has {width} hidden units. Ask for fewer.")
    seed, results = config.env_settings.draw_seed(), config.checkpoint_settings.results_dir
    run = [str(source.resolve().parents[1])] if is_behavior_folder(source.parent) else []
    options = seed, bool(order.deterministic), results, False, order.trust_code
    others, model = PolicyMap(order.policy or run, *options), export_onnx(actor, package)
    settings = replace(config.player_settings(seed), lock_step=True)
    with catch_interrupts() as signals, PlayerPool(settings) as pool, torch_threads(1):
        pool.set_parameters(parameters_for([source], config, seed))
        arena = Arena(actor.spec, model, order.episodes, Turns(pool), others, config, signals)
        if order.hidden_units:
            actor, model, skill = _shrink(actor, package, arena, order.hidden_units)
        if order.skill is not None:
            model, skill = _weaken(actor, package, arena, order.skill)

    against = " against the run's own model" if len(arena.teams) > 1 else ""
    print(f"{actor.spec.name!r} has a skill of {skill}{against}. Mean rewards:")
    for name, each in ("this model", model), ("the run's", arena.run), ("random", None):
        print(f"  {name:<11} {arena.score(each)} in {len(arena.episodes[each]):,} episodes")
    return model


def _shrink(actor: Actor, package: str, arena: Arena, units: int) -> tuple[Actor, bytes, Estimate]:
    student = Student(actor, units, arena.others.seed)
    for _ in range(MOST_COURSES):
        student.take_course(arena)
        model = export_onnx(student.actor, package)
        skill = arena.skill(model, lambda it: it.above <= max(PRECISION, KEPT - it.mean))
        logger.info("With %s hidden units: skill %s.", units, skill)
        if skill.mean >= KEPT:
            break
    else:
        logger.warning("It plays worse than the run. More --hidden-units would keep more.")
    return student.actor, model, skill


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
        if abs(skill.mean - target) <= skill.above:  # so no other share can be shown to be better
            logger.warning("Can't tell if that is within %g. Raise --episodes.", TOLERANCE)
            return model, skill
        few, many = (share, many) if skill.mean > target else (few, share)
        share = (few + many) / 2
    raise PlaybridgeError(f"No model came near a skill of {target:g}. Try another --skill.")
