"""From a file and flags to a checked config."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bridge.errors import InputError
from trainers.config import assignments
from trainers.config.base import gathering, is_true, nearest, remark
from trainers.config.document import Document, Keys, Remark, read_document
from trainers.config.hyperparameters import Hyperparameters, PPOSettings
from trainers.config.leniency import mend
from trainers.config.merging import look_up, put
from trainers.config.mistakes import Origins
from trainers.config.old_format import convert, is_old_format
from trainers.config.run import RunConfig

ConfigSource = Path | str | Mapping[str, Any] | RunConfig | Document | None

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
    "reward": ("reward_weights",),
    "game_speed": ("game_speed",),
    "max_steps": ("max_steps",),
    "success": ("success",),
    "deterministic": ("network_settings", "deterministic"),
    "target_reward": ("early_stop", "target_reward"),
    "patience": ("early_stop", "patience"),
    "min_delta": ("early_stop", "min_delta"),
}
_OBSOLETE = ("torch", "tensorflow")


def load_config(
    source: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    trust_code: bool = False,
    quiet: bool = False,
) -> RunConfig:
    """Reads a YAML file, or the same as a mapping. Raises InputError, listing the mistakes.

    `overrides` holds flags with underscores, such as `{"num_envs": 4, "max_steps": 1e6}`, or whole
    sections to merge in. A None is no override. With no source, every behavior gets the defaults.
    No code is run, unless `trust_code` lets it import your own learners to check their settings.
    """
    said = source.findings if isinstance(source, RunConfig) else []
    flags = {key: plain(value) for key, value in (overrides or {}).items() if value is not None}
    with gathering(said, quiet) as found:
        data, origins = _read(source)
        if not isinstance(source, RunConfig):
            _ignore_force(data)
        if data.get("default_settings", {}) is None and not data.get("behaviors"):
            data["default_settings"] = {}
        data = _override(data, flags, origins)
        try:
            config = RunConfig.model_validate(data, context={"trust_code": trust_code})
        except ValidationError as error:
            raise InputError(origins.report(error, data)) from None
        for keys, doubt in _doubts(config):  # a config that was loaded before has had its own
            if not any(doubt.rstrip() in each.what for each in said):
                remark(origins.sentence(keys, doubt))
    config.findings.extend(found)
    return config


load_quietly = partial(load_config, quiet=True)  # for one whose warnings have been given already


def _read(source: ConfigSource) -> tuple[dict[str, Any], Origins]:
    """A copy of its data. A file's has the slips that ML-Agents passes over mended."""
    if isinstance(source, str | PathLike):
        source = read_document(Path(source))
    if not isinstance(source, Document):
        data = plain(source or {"default_settings": {}})
        place = source.checkpoint_settings if isinstance(source, RunConfig) else None
        if place and "run_id" not in place.model_fields_set:
            del data["checkpoint_settings"]["run_id"]  # a default names no run to overwrite
        return data, Origins(None, {})
    if is_old_format(source.data):
        remark(
            f"{source.path} is in the format from before ML-Agents 0.17, and is converted as it "
            "is read. A run's configuration.yaml has the result.",
            "note",
        )
        source = convert(source)
    data, origins = deepcopy(source.data), Origins(source.path, source.lines)
    for each in [*source.remarks, *mend(data)]:
        remark(origins.sentence(*each))
    return data, origins


def _ignore_force(data: dict[str, Any]) -> None:
    """ML-Agents saves its flags in configuration.yaml. They asked to erase an earlier run, and
    would now erase the one that the file describes."""
    if is_true(look_up(data, ("checkpoint_settings", "force"))):
        remark("The config's `force: true` is ignored. Only --force overwrites a run.", "note")
        data["checkpoint_settings"]["force"] = False


def plain(value: Any) -> Any:
    """What Python callers pass, as the data that a file gives."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, PathLike):
        return fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value  # numpy's numbers


def _override(data: dict[str, Any], flags: dict[str, Any], origins: Origins) -> dict[str, Any]:
    starts_anew = flags.get("initialize_from") and not (flags.get("resume") or flags.get("load"))
    if starts_anew and is_true(look_up(data, ("checkpoint_settings", "resume"))):
        remark("The config's `resume` is ignored, because of --initialize-from.", "note")
        flags["resume"] = False
    keys_set, parameters = flags.pop("set", ()), flags.pop("parameter", ())
    teachers = assignments.teacher_keys(flags.pop("teacher", None))
    if "reward" in flags:
        flags["reward"] = assignments.read_pairs(flags["reward"], "--reward")
        for keys in _targets("reward", data):
            origins.flags |= {(*keys, part): "--reward" for part in flags["reward"]}
    # Sections come first, so that flags also reach the behaviors that they add.
    for flag in sorted(flags, key=lambda flag: flag not in RunConfig.model_fields):
        for keys in _targets(flag, data):
            data = put(data, keys, flags[flag])
            origins.flags[keys] = "--" + flag.replace("_", "-")
    data = assignments.set_keys(data, teachers, origins.flags, "--teacher")
    data = assignments.set_parameters(data, parameters, origins.flags)
    return assignments.set_keys(data, keys_set, origins.flags)


def _targets(flag: str, data: Mapping[str, Any]) -> list[Keys]:
    """The keys that a flag sets."""
    if flag in _OBSOLETE:
        remark(f"--{flag} is ignored: training always uses PyTorch.", "note")
        return []
    if flag in _IN_EVERY_BEHAVIOR:
        return [(*home, *_IN_EVERY_BEHAVIOR[flag]) for home in assignments.behavior_homes(data)]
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
        for n, lesson in enumerate(parameter.curriculum):
            keys: Keys = ("environment_parameters", name, "curriculum", n, "completion_criteria")
            criteria = lesson.completion_criteria
            if criteria and n == len(parameter.curriculum) - 1:
                yield keys, "has no effect: the last lesson never ends"
            elif criteria and not config.behaviors.get(criteria.behavior, config.default_settings):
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
        was_chosen = "probe_steps" in behavior.model_fields_set  # `auto` notes both by its choices
        if behavior.game_speed and not (behavior.auto or was_chosen):
            yield (*home, "game_speed"), "has no effect without --auto"
        sizes = behavior.hyperparameters
        if isinstance(sizes, PPOSettings) and sizes.beta < 0:
            yield (*home, "hyperparameters", "beta"), "is below 0, which punishes exploring"
        gathers = behavior.trainer.traits.on_policy and not behavior.auto
        if gathers and isinstance(sizes, Hyperparameters) and sizes.batch_size > sizes.buffer_size:
            yield (*home, "hyperparameters", "batch_size"), "is larger than `buffer_size`"
