"""The choices of an earlier run, under the config that resumes it."""

from collections.abc import Mapping
from typing import Any

from bridge.errors import InputError
from bridge.findings import Findings
from trainers.auto.chooser import with_choices
from trainers.config import BehaviorSettings
from trainers.config.trainer_types import AUTO, TRAINER_TYPES

_START_ANEW = "To change over, start a new run with --initialize-from."


def resumed_settings(
    name: str,
    settings: BehaviorSettings,
    trainer: str,
    chosen: Mapping[str, Any],
    findings: Findings,
) -> BehaviorSettings:
    """`trainer` and `chosen` are the checkpoint's, so no code that they name is imported."""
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
    if settings.game_speed and settings.game_speed != chosen.get("game_speed"):
        findings.warn(
            "game-speed-ignored",
            f"--game-speed is ignored for {name!r}: a resumed run keeps its choices.",
            "To change the number of updates, set `steps_per_update`." * (trainer == "xqc"),
        )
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
