"""How the command line, a behavior and `default_settings` combine, before validation."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trainers.config.base import is_true
from trainers.config.document import Keys
from trainers.config.hyperparameters import PPOSettings, SACSettings
from trainers.config.numbers import read_number
from trainers.config.trainer_types import AUTO, trainer_type

_OPTIONAL = ("memory", "self_play", "behavioral_cloning", "early_stop")  # null turns these off


def merge(under: Any, over: Any) -> Any:
    """A deep merge in which `over` wins. A heading with nothing under it changes nothing."""
    if not isinstance(under, Mapping):
        return over
    if over is None:
        return under
    if not isinstance(over, Mapping):
        return over
    merged = dict(under)
    for key, value in over.items():
        merged[key] = None if value is None and key in _OPTIONAL else merge(under.get(key), value)
    return merged


def look_up(data: Any, keys: Keys) -> Any:
    """None where there is nothing."""
    try:
        for key in keys:
            data = data[key]
    except (KeyError, IndexError, TypeError):
        return None
    return data


def put(data: Any, keys: Keys, value: Any) -> Any:
    """A copy of `data`, with `value` merged in at `keys`."""
    if not keys:
        return None if value is None else merge(data, value)
    key, rest = keys[0], keys[1:]
    if isinstance(key, int):
        if not isinstance(data, list) or key >= len(data):
            raise ValueError(f"the config has no item {key} there. Items count from 0.")
        return [*data[:key], put(data[key], rest, value), *data[key + 1 :]]
    section = dict(data) if isinstance(data, Mapping) else {}
    section[key] = put(section.get(key), rest, value)
    if key == "reward_signals" and len(rest) == 1 and value is None:
        del section[key][rest[0]]  # in a file, a signal with no value is on
    return section


def inherit(defaults: Mapping[str, Any], behavior: Any, trust_code: bool = False) -> Any:
    """`behavior` over `defaults`, less the hyperparameters that belong to another trainer."""
    defaults = dict(defaults)
    if defaults.get("reward_signals") is None:
        defaults["reward_signals"] = {"extrinsic": None}  # inherited too, as in ML-Agents
    given, theirs = defaults.get("hyperparameters"), str(defaults.get("trainer_type", "ppo"))
    own = str(behavior.get("trainer_type", theirs)) if isinstance(behavior, Mapping) else theirs
    if own != theirs and isinstance(given, Mapping):
        with suppress(ValueError):  # validation reports an unknown trainer
            heir, other = (trainer_type(name, trust_code) for name in (own, theirs))
            keys = set(heir.settings.model_fields)
            if bool(heir.traits.offline) != bool(other.traits.offline):
                keys.discard("beta")  # MARWIL's isn't an entropy weight
            defaults["hyperparameters"] = {key: given[key] for key in given if key in keys}
    if isinstance(behavior, Mapping) and not is_true(merge(defaults, behavior).get("auto")):
        with suppress(ValueError, TypeError, AttributeError):  # validation has the words for those
            defaults = merge(_settled(defaults, behavior, own), defaults)
    return merge(defaults, behavior)


def _settled(defaults: Mapping[str, Any], behavior: Mapping[str, Any], trainer: str) -> Any:
    """Some keys follow another unless they are stated. ML-Agents works them out within
    `default_settings`, so they don't follow a behavior that changes that other key."""
    given, own = (each.get("hyperparameters") or {} for each in (defaults, behavior))
    kind, settled = trainer_type(trainer).settings, dict[str, Any]()
    if issubclass(kind, PPOSettings) and trainer != AUTO and "learning_rate_schedule" in own:
        schedule = given.get("learning_rate_schedule", "linear")
        settled["hyperparameters"] = {"beta_schedule": schedule, "epsilon_schedule": schedule}
    if kind is SACSettings and "steps_per_update" in own:
        ratio = given.get("steps_per_update", 1)
        settled["hyperparameters"] = {"reward_signal_steps_per_update": ratio}
    if defaults.get("self_play") is not None and "save_steps" in (behavior.get("self_play") or {}):
        period = read_number(defaults["self_play"].get("save_steps", 20_000), whole=True)
        settled["self_play"] = {"team_change": 5 * period}
    for name, signal in (behavior.get("reward_signals") or {}).items():
        first = defaults["reward_signals"].get(name) or {}
        if name in defaults["reward_signals"] and "encoding_size" in {**first, **(signal or {})}:
            size = None if "network_settings" in first else first.get("encoding_size")
            network = {"network_settings": {"hidden_units": size} if size else {}}
            settled.setdefault("reward_signals", {})[name] = network
    return settled
