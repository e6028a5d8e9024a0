"""`--set KEY=VALUE` and `--parameter NAME=X`: single keys, changed before validation."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from bridge.errors import InputError
from trainers.config.base import nearest, one_or_many, remark
from trainers.config.behavior import BehaviorSettings
from trainers.config.document import DataBuilder, Keys, Unquoted
from trainers.config.merging import look_up, put
from trainers.config.mistakes import key_paths
from trainers.config.run import RunConfig

# Behaviors and parameters may have dots in their names. A name ends where one of these begins.
_AFTER_A_NAME = {
    "behaviors": BehaviorSettings.model_fields.keys(),
    "environment_parameters": {"curriculum", "sampler_type", "sampler_parameters"},
}


def read_pairs(given: Any, flag: str) -> dict[str, Any]:
    """A flag's `KEY=VALUE` texts, or a Python caller's mapping. The last of a key counts."""
    if isinstance(given, Mapping):
        return dict(given)
    pairs = {}
    for text in [given] if isinstance(given, str) else given or ():
        split = str(text).rpartition if flag in ("--parameter", "--reward") else str(text).partition
        key, _, value = (part.strip() for part in split("="))
        if not (key and value):
            raise InputError(f"{flag} '{text}' needs a name and a value, with = between them.")
        pairs[key] = value
    return pairs


def read_value(text: str) -> Any:
    """What `text` would be in a file. Raises ValueError for a broken list or section."""
    if text.startswith(("[", "{", "'", '"')):
        try:
            root = yaml.compose(text, yaml.BaseLoader)
            return root and DataBuilder("--set", text).build(root, ())
        except (yaml.YAMLError, RecursionError):
            raise ValueError(f"'{text}' has a bracket or a quote that isn't closed.") from None
    return None if text.lower() in ("null", "~") else Unquoted(text)


def set_keys(
    data: dict[str, Any], given: Any, origins: dict[Keys, str], flag: str = "--set {}"
) -> dict[str, Any]:
    """`data` under `--set`. Mistakes in the keys that this adds to `origins` are the flag's."""
    for key, value in read_pairs(given, "--set").items():
        try:
            parsed = read_value(value) if isinstance(value, str) else value
            for keys in places(key, data):
                above = [keys[:depth] for depth in range(1, len(keys))]
                added = [each for each in above if look_up(data, each) is None]
                origins |= dict.fromkeys([*added, keys], flag.format(key))
                data = put(_keep_extrinsic(data, keys), keys, parsed)
        except ValueError as error:
            raise InputError(f"{flag.format(key)}: {error}") from None
    return data


def set_parameters(data: dict[str, Any], given: Any, origins: dict[Keys, str]) -> dict[str, Any]:
    """`data` under `--parameter`."""
    for name, value in read_pairs(given, "--parameter").items():
        keys = "environment_parameters", name
        if len(look_up(data, (*keys, "curriculum")) or ()) > 1:
            remark(f"--parameter {name} replaces that parameter's curriculum.", "note")
        data = put(put(data, keys, None), keys, value)
        origins[keys] = f"--parameter {name}"
    return data


def teacher_keys(given: Any) -> dict[str, list[str]]:
    """`--teacher`, as `--set` would say it. A named behavior gets only those that name it."""
    keys: dict[str, list[str]] = {"teachers": []}
    for text in map(str, one_or_many(given)):
        if (named := re.fullmatch(r"([^=/\\]+)=(.+)", text)) and not Path(text).exists():
            keys.setdefault(f"behaviors.{named[1]}.teachers", []).append(named[2])
        else:
            keys["teachers"].append(text)
    return {key: teachers for key, teachers in keys.items() if teachers}


def places(key: str, data: Mapping[str, Any]) -> list[Keys]:
    """Where a dotted key stands: in every behavior, or at its full path."""
    first, *rest = words = re.sub(r"\[(\d+)\]", r".\1", key).split(".")
    if first in BehaviorSettings.model_fields:
        return [(*home, *words) for home in behavior_homes(data)]
    if first not in RunConfig.model_fields:
        paths = {path[-1]: ".".join(path) for path in reversed([*key_paths()])}
        [close] = get_close_matches(words[-1], paths, n=1, cutoff=0)
        raise ValueError(f"there is no such key. Did you mean `{paths[close]}`?")
    if first not in _AFTER_A_NAME or not rest:
        return [tuple(words)]
    known = data.get(first) or {}
    ends = [n for n in range(1, len(rest)) if rest[n] in _AFTER_A_NAME[first]]
    if first == "behaviors":
        ends += range(1, len(rest))
    ends.append(len(rest))
    end = next((n for n in ends if ".".join(rest[:n]) in known), ends[0])
    name = ".".join(rest[:end])
    if first == "behaviors" and name not in known and data.get("default_settings") is None:
        raise ValueError(f"the config has no behavior '{name}'. {nearest(name, list(known))}")
    return [(first, name, *(int(it) if it.isdecimal() else it for it in rest[end:]))]


def behavior_homes(data: Mapping[str, Any]) -> list[Keys]:
    """The defaults, and each behavior that is listed."""
    homes: list[Keys] = []
    if data.get("default_settings") is not None:
        homes.append(("default_settings",))
    if isinstance(listed := data.get("behaviors"), dict):
        homes += [("behaviors", name) for name in listed]
    return homes


def _keep_extrinsic(data: dict[str, Any], keys: Keys) -> dict[str, Any]:
    """A config that names no signal has the extrinsic one, which a new signal mustn't replace."""
    inherits = keys[0] == "behaviors" and data.get("default_settings") is not None
    if "reward_signals" in keys[:-1] and not inherits:
        signals = keys[: keys.index("reward_signals") + 1]
        if look_up(data, signals) is None:
            return dict(put(data, signals, {"extrinsic": {}}))
    return data
