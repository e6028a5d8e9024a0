"""From a file and flags to a checked config."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bridge.errors import InputError
from trainers.config.assignments import behavior_homes, set_keys, set_parameters
from trainers.config.base import Hyperparameters, is_true, nearest
from trainers.config.document import Keys, Remark, read_document
from trainers.config.leniency import mend
from trainers.config.merging import merge
from trainers.config.mistakes import Origins
from trainers.config.old_format import convert, is_old_format
from trainers.config.on_policy import PPOSettings
from trainers.config.run import RunConfig

logger = logging.getLogger(__name__)

_RENAMED = {
    "env": "env_path",
    "listen": "host",
    "load": "load_model",
    "train": "train_model",
    "torch_device": "device",
    "torch_threads": "threads",
    "ray_address": "address",
}
_IN_EVERY_BEHAVIOR: dict[str, Keys] = {
    "auto": ("auto",),
    "game_speed": ("game_speed",),
    "max_steps": ("max_steps",),
    "deterministic": ("network_settings", "deterministic"),
    "target_reward": ("early_stop", "target_reward"),
    "patience": ("early_stop", "patience"),
    "min_delta": ("early_stop", "min_delta"),
}
_OBSOLETE = ("torch", "tensorflow")


def load_config(
    source: Path | str | Mapping[str, Any] | RunConfig | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    trust_code: bool = False,
) -> RunConfig:
    """Reads a YAML file, or the same as a mapping. Raises InputError, listing the mistakes.

    `overrides` holds flags with underscores, such as `{"num_envs": 4, "max_steps": 1e6}`, or whole
    sections to merge in. A None is no override. With no source, every behavior gets the defaults.
    No code is run, unless `trust_code` lets it import your own learners to check their settings.
    """
    if isinstance(source, str | PathLike):
        data, origins = read_file(source)
    else:
        data, origins = _plain(source or {"default_settings": {}}), Origins(None, {})
    if (
        "default_settings" in data
        and data["default_settings"] is None
        and not data.get("behaviors")
    ):
        data["default_settings"] = {}
    flags = {key: _plain(value) for key, value in (overrides or {}).items() if value is not None}
    data = _override(data, flags, origins)
    try:
        config = RunConfig.model_validate(data, context={"trust_code": trust_code})
    except ValidationError as error:
        raise InputError(origins.report(error, data)) from None
    for keys, doubt in _doubts(config):
        logger.warning("%s", origins.sentence(keys, doubt))
    return config


def load_quietly(
    source: Path | Mapping[str, Any] | RunConfig | None,
    overrides: Mapping[str, Any] | None = None,
    *,
    trust_code: bool = False,
) -> RunConfig:
    """For a config whose warnings have been given already."""
    with no_warnings():
        return load_config(source, overrides, trust_code=trust_code)


@contextmanager
def no_warnings() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)


def read_file(path: Path | str) -> tuple[dict[str, Any], Origins]:
    """Its data, with the slips that ML-Agents passes over mended."""
    document = read_document(Path(path))
    if is_old_format(document.data):
        logger.warning(
            "%s is in the format from before ML-Agents 0.17, and is converted as it is read. "
            "A run's configuration.yaml has the result.",
            path,
        )
        document = convert(document)
    origins = Origins(fspath(path), document.lines)
    remarks = [*document.remarks, *mend(document.data)]
    for sentence in dict.fromkeys(origins.sentence(*each) for each in remarks):
        logger.warning("%s", sentence)
    return document.data, origins


def _plain(value: Any) -> Any:
    """What Python callers pass, as the data that a file gives."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, PathLike):
        return fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value  # numpy's numbers


def _override(data: dict[str, Any], flags: dict[str, Any], origins: Origins) -> dict[str, Any]:
    if flags.get("initialize_from") and not (flags.get("resume") or flags.get("load")):
        section = data.get("checkpoint_settings")
        if isinstance(section, dict) and is_true(section.get("resume")):
            logger.warning("The config's `resume` is ignored, because of --initialize-from.")
            flags["resume"] = False
    assignments, parameters = flags.pop("set", ()), flags.pop("parameter", ())
    # Sections come first, so that flags also reach the behaviors that they add.
    for flag in sorted(flags, key=lambda flag: flag not in RunConfig.model_fields):
        for keys in _targets(flag, data):
            nested = flags[flag]
            for key in reversed(keys):
                nested = {key: nested}
            data = merge(data, nested)
            origins.flags[keys] = "--" + flag.replace("_", "-")
    return set_keys(set_parameters(data, parameters, origins.flags), assignments, origins.flags)


def _targets(flag: str, data: Mapping[str, Any]) -> list[Keys]:
    """The keys that a flag sets."""
    if flag in _OBSOLETE:
        logger.warning("--%s is ignored: training always uses PyTorch.", flag)
        return []
    if flag in _IN_EVERY_BEHAVIOR:
        return [(*home, *_IN_EVERY_BEHAVIOR[flag]) for home in behavior_homes(data)]
    known: dict[str, Keys] = {}
    for name, field in RunConfig.model_fields.items():
        known[name] = (name,)
        known |= {key: (name, key) for key in getattr(field.annotation, "model_fields", ())}
    if (key := _RENAMED.get(flag, flag)) not in known:
        hint = nearest(flag, [*known, *_RENAMED, *_IN_EVERY_BEHAVIOR])
        raise InputError(f"`{flag}` isn't a setting. {hint}")
    return [known[key]]


def _doubts(config: RunConfig) -> Iterator[Remark]:
    """What ML-Agents accepts, although it does nothing or not what it seems to."""
    for name, parameter in config.environment_parameters.items():
        last = len(parameter.curriculum) - 1
        if parameter.curriculum[last].completion_criteria is not None:
            keys: Keys = ("environment_parameters", name, "curriculum", last, "completion_criteria")
            yield keys, "has no effect: the last lesson never ends"
        for n, lesson in enumerate(parameter.curriculum[:-1]):
            criteria = lesson.completion_criteria
            if criteria and not config.behaviors.get(criteria.behavior, config.default_settings):
                keys = ("environment_parameters", name, "curriculum", n, "completion_criteria")
                hint = nearest(criteria.behavior, config.behaviors)
                yield (*keys, "behavior"), f"isn't under `behaviors`, so it never passes. {hint}"
    for name in config.behaviors:
        if "?team=" in name:
            yield ("behaviors", name), "has no effect: name a behavior without its `?team=`"
    if config.env_settings.env_path is None and config.env_settings.env_args:
        yield ("env_settings", "env_args"), "has no effect with the editor"
    behaviors: dict[Keys, Any] = {("behaviors", name): it for name, it in config.behaviors.items()}
    for home, behavior in (behaviors or {("default_settings",): config.default_settings}).items():
        if behavior is None:
            continue
        for name, signal in behavior.reward_signals.items():
            keys = (*home, "reward_signals", name, "network_settings")
            if signal.network_settings.memory is not None:
                yield (*keys, "memory"), "has no effect: reward signals have no memory"
            elif name == "extrinsic" and signal.network_settings != type(signal)().network_settings:
                yield keys, "has no effect: the extrinsic reward comes from the game"
        stop = behavior.early_stop
        if stop is not None and stop.target_reward is None and stop.patience is None:
            yield (*home, "early_stop"), "has no effect without `target_reward` or `patience`"
        if behavior.game_speed and not behavior.auto:
            yield (*home, "game_speed"), "has no effect without --auto"
        sizes = behavior.hyperparameters
        if isinstance(sizes, PPOSettings) and sizes.beta < 0:
            yield (*home, "hyperparameters", "beta"), "is below 0, which punishes exploring"
        if (
            behavior.trainer.traits.on_policy
            and not behavior.auto
            and isinstance(sizes, Hyperparameters)
            and sizes.batch_size > sizes.buffer_size
        ):
            yield (*home, "hyperparameters", "batch_size"), "is larger than `buffer_size`"
