"""The whole of `export --skill` and `export --hidden-units`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bridge import InputError, PlaybridgeError
from bridge.link.pool import PlayerPool
from trainers.accel.threads import torch_threads
from trainers.config import RunConfig
from trainers.export.onnx import export_onnx
from trainers.jobs.export import Export
from trainers.jobs.ship.game import Candidate, Game
from trainers.jobs.ship.skill import TOLERANCE, Scale, in_words, is_within
from trainers.jobs.ship.student import Student
from trainers.networks import Actor
from trainers.play.parameters import parameters_for
from trainers.play.policies import PolicyMap
from trainers.play.wrappers import Turns
from trainers.results.estimates import Estimate
from trainers.results.folder import is_behavior_folder
from trainers.run.interrupts import catch_interrupts

logger = logging.getLogger(__name__)

_KEPT = 0.95  # of the run's skill, below which a student takes another course
_MOST_COURSES = 3
_PRECISION = 0.04  # of a student's skill


class Order(NamedTuple):
    """The flags that say what to make."""

    skill: float | None
    hidden_units: int | None
    episodes: int  # the most for each model that is tried
    policy: Sequence[str]  # who plays what the run doesn't
    trust_code: bool
    deterministic: bool | None


def ship(exports: Sequence[Export], order: Order, config: RunConfig) -> None:
    """Each behavior in turn, while the run's own models play the rest."""
    actors = [each.checkpoint.actor(order.trust_code) for each in exports]
    for each, actor in zip(exports, actors, strict=True):
        _check(each, actor, order)
    seed, results = config.env_settings.draw_seed(), config.checkpoint_settings.results_dir
    choices = [*(f"{each.checkpoint.spec.name}={each.source}" for each in exports), *order.policy]
    others = PolicyMap(
        choices, seed, bool(order.deterministic), results, trust_code=order.trust_code
    )
    settings = replace(config.player_settings(seed), lock_step=True)
    with catch_interrupts() as signals, PlayerPool(settings) as pool, torch_threads(1):
        pool.set_parameters(parameters_for(others.paths, config, seed))
        players = Turns(pool)
        for each, actor in zip(exports, actors, strict=True):
            _make(each, actor, Game(actor.spec.name, players, others, config, signals), order, seed)


def _check(export: Export, actor: Actor, order: Order) -> None:
    target, width = export.target, actor.settings.hidden_units
    is_of_a_run = is_behavior_folder(target.with_suffix("")) or target.with_suffix(".pt").exists()
    if export.is_in_place or is_of_a_run:
        raise InputError(
            f"{target} is the run's own model, which a weaker or smaller one never replaces. "
            "Name another file with --output."
        )
    if order.skill is not None and not 0 <= order.skill <= 1:
        raise InputError("--skill goes from 0, for random play, to 1, for the run's own.")
    if order.hidden_units and order.hidden_units >= width:
        raise InputError(f"{actor.spec.name!r} has {width} hidden units. Ask for fewer than that.")


def _make(export: Export, actor: Actor, game: Game, order: Order, seed: int) -> None:
    logger.info("Scoring %r and random play.", game.name)
    scale = Scale(game, export_onnx(actor, export.package), order.episodes)
    made, skill = scale.run, Estimate(1.0, 0.0, 0.0)
    if order.hidden_units:
        student = Student(actor, order.hidden_units, seed)
        actor = student.actor
        for _ in range(_MOST_COURSES):
            logger.info("Teaching a network of %s hidden units.", order.hidden_units)
            student.take_course(game)
            made = Candidate(export_onnx(actor, export.package))
            skill = scale.measure(made, lambda found: found.above <= _PRECISION)
            logger.info("It has skill %s.", in_words(skill))
            if skill.mean >= (_KEPT if order.skill is None else min(order.skill, _KEPT)):
                break
    if order.skill is not None:
        with_slips = partial(export_onnx, actor, export.package)
        made, skill = scale.weaken(with_slips, order.skill, skill.mean)

    assert made.model is not None
    export.write(made.model)
    against = " against the run's own model" if len(game.teams) > 1 else ""
    box = "on" if order.deterministic else "off"
    print(f"Skill {in_words(skill)}{against}, with Deterministic Inference {box}. Mean rewards:")
    for name, each in ("this model", made), ("the run's", scale.run), ("random", scale.random):
        score = game.score(each)
        print(f"  {name:<11} {score} in {score.episodes:,} episodes", flush=True)
    _judge(skill, order)


def _judge(skill: Estimate, order: Order) -> None:
    if order.skill is None:
        if skill.mean < _KEPT:
            logger.warning("It plays worse than the run. More --hidden-units would keep more.")
    elif abs(skill.mean - order.skill) > TOLERANCE:
        cure = "--hidden-units" if order.hidden_units else "--episodes"
        raise PlaybridgeError(f"No model came nearer to --skill {order.skill:g}. Raise {cure}.")
    elif not is_within(skill, order.skill):
        logger.warning("Can't tell if that is within %g of --skill. Raise --episodes.", TOLERANCE)
