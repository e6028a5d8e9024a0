"""Settings for going on: an earlier run's choices under today's config, and changes in mid-run."""

from collections.abc import Mapping
from typing import Any

from bridge.errors import InputError
from trainers.auto.chooser import with_choices
from trainers.config import BehaviorSettings, load_config
from trainers.config.merging import merge
from trainers.config.trainer_types import AUTO, TRAINER_TYPES, CustomSettings, trainer_type
from trainers.results.checkpoints import Checkpoint

_START_ANEW = "To change over, start a new run with --initialize-from."


def kept_choices(settings: BehaviorSettings, saved: Checkpoint) -> dict[str, Any] | None:
    if saved.chosen is None and settings.auto:
        return {"trainer_type": saved.trainer_type}
    return saved.chosen


def resumed_settings(settings: BehaviorSettings, saved: Checkpoint) -> BehaviorSettings:
    """No code that only the checkpoint names is imported."""
    name, trainer, chosen = saved.spec.name, saved.trainer_type, kept_choices(settings, saved)
    if chosen is None or saved.kind is None or settings.policy:
        return settings
    named = "trainer_type" in settings.model_fields_set and settings.trainer_type != AUTO
    if named and settings.trainer_type != trainer:
        raise InputError(
            f"{name!r} was trained by {trainer}, and the config says {settings.trainer_type}. To "
            f"go on as before, resume with --auto and no other `trainer_type`. {_START_ANEW}"
        )
    if not named and trainer not in TRAINER_TYPES:
        raise InputError(
            f"{name!r} was trained by {trainer}. Resuming runs that code, so name it in the "
            "config's `trainer_type`."
        )
    kept = _for_trainer(trainer, _without_code(chosen))
    if "max_steps" in settings.model_fields_set:
        kept.pop("planned_steps", None)  # a budget replaces the stop rule
    if "steps_per_update" in settings.hyperparameters.model_fields_set:
        kept["hyperparameters"].pop("keeps_pace", None)
    extrinsic = settings.reward_signals.get("extrinsic")
    adapts = kept.get("hyperparameters", {}).get("adaptive_gamma")
    if adapts and extrinsic and "gamma" in extrinsic.model_fields_set:
        kept["hyperparameters"]["adaptive_gamma"] = False  # a written gamma is used as it is
    try:
        return with_choices(name, settings, kept)
    except InputError as error:
        raise InputError(f"{name!r} resumes with {trainer}.\n{error}\n{_START_ANEW}") from None


def changed_settings(
    name: str, settings: BehaviorSettings, changes: Mapping[str, Any]
) -> BehaviorSettings:
    """`changes` are written as in a config. Another trainer keeps the hyperparameters it knows."""
    written = _for_trainer(changes.get("trainer_type", settings.trainer_type), settings.written())
    config = load_config({"behaviors": {name: merge(written, changes)}}, trust_code=True)
    return config.behaviors[name]


def _for_trainer(trainer: str, data: dict[str, Any]) -> dict[str, Any]:
    """A behavior's settings with that `trainer_type`, less the hyperparameters of any other."""
    hyperparameters = data.get("hyperparameters", {})
    try:
        known = trainer_type(trainer, trust_code=True).settings
    except ValueError as error:
        raise InputError(f"`trainer_type` {error}.") from None
    if known is not CustomSettings:
        hyperparameters = {k: v for k, v in hyperparameters.items() if k in known.model_fields}
    return data | {"trainer_type": trainer, "hyperparameters": hyperparameters}


def _without_code(chosen: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_code(value) if isinstance(value, Mapping) else value
        for key, value in chosen.items()
        if key not in ("custom_network", "teachers")
    }
