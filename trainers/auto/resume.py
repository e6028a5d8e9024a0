"""The choices of an earlier run, under the config that resumes it."""

from collections.abc import Mapping
from typing import Any

from bridge.errors import InputError
from trainers.auto.chooser import with_choices
from trainers.config import BehaviorSettings
from trainers.config.trainer_types import AUTO, TRAINER_TYPES
from trainers.results.checkpoints import CHOICES, Checkpoint

_START_ANEW = "To change over, start a new run with --initialize-from."


def kept_choices(settings: BehaviorSettings, saved: Checkpoint) -> dict[str, Any] | None:
    only_trainer = {"trainer_type": saved.trainer_type} if settings.auto else None
    chosen: dict[str, Any] | None = saved.parts.get(CHOICES, only_trainer)
    return chosen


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
    kept: dict[str, Any] = _without_code(chosen) | {"trainer_type": trainer}
    extrinsic = settings.reward_signals.get("extrinsic")
    adapts = kept.get("hyperparameters", {}).get("adaptive_gamma")
    if adapts and extrinsic and "gamma" in extrinsic.model_fields_set:
        kept["hyperparameters"]["adaptive_gamma"] = False  # a written gamma is used as it is
    try:
        return with_choices(name, settings, kept)
    except InputError as error:
        raise InputError(f"{name!r} resumes with {trainer}.\n{error}\n{_START_ANEW}") from None


def _without_code(chosen: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_code(value) if isinstance(value, Mapping) else value
        for key, value in chosen.items()
        if key != "custom_network"
    }
