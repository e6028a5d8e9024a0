"""How the command line, a behavior and `default_settings` combine, before validation."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trainers.config.trainer_types import trainer_type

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
    return merge(defaults, behavior)
