"""What ML-Agents' loader lets pass in a file. It means the same here, and brings a warning.

Flags and Python's mappings never went through that loader, so their mistakes stay errors.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from trainers.config.base import Settings, is_true
from trainers.config.behavior import BehavioralCloningSettings, BehaviorSettings, SelfPlaySettings
from trainers.config.document import Keys, Remark, Unquoted
from trainers.config.mistakes import advise
from trainers.config.network import MemorySettings, NetworkSettings
from trainers.config.parameters import CompletionCriteriaSettings, SamplerSettings
from trainers.config.sections import CheckpointSettings, TorchSettings

_LOOSE: dict[object, type[Settings]] = {  # the sections whose unknown keys it ignores
    "network_settings": NetworkSettings,
    "memory": MemorySettings,
    "self_play": SelfPlaySettings,
    "behavioral_cloning": BehavioralCloningSettings,
    "completion_criteria": CompletionCriteriaSettings,
    "torch_settings": TorchSettings,
}
_SWITCHES = re.compile(
    "normalize|deterministic|threaded|even_checkpoints|shared_critic|save_replay_buffer|debug"
    "|use_actions|use_vail|signal_smoothing|require_reset|no_graphics(_monitor)?|resume|force"
    "|inference|load_model|train_model"
)
_COUNTS = re.compile(
    "(max_|save_|swap_|buffer_init_)?steps|(batch|buffer|memory|encoding)_size|time_horizon|window"
    "|summary_freq|checkpoint_interval|keep_checkpoints|hidden_units|num_(layers|epoch|envs|areas)"
    "|sequence_length|team_change|samples_per_update|min_lesson_length|seed|width|height|base_port"
    "|quality_level|(target|capture)_frame_rate|max_lifetime_restarts|restarts_rate_limit_n"
)
_MOST_COUNT, _MOST_FLOAT = 9e18, 3.4e38
_RANGES = {  # beyond these, ML-Agents does what it does at their ends
    **dict.fromkeys(("time_horizon", "buffer_size"), (1, _MOST_COUNT)),
    **dict.fromkeys(("save_steps", "swap_steps", "team_change"), (1, _MOST_COUNT)),
    **dict.fromkeys(("num_layers", "buffer_init_steps", "min_lesson_length"), (0, _MOST_COUNT)),
    **dict.fromkeys(("steps", "samples_per_update"), (0, _MOST_COUNT)),
    "play_against_latest_model_ratio": (0, 1),
    "restarts_rate_limit_period_s": (1e-30, _MOST_FLOAT),
}
_ABOVE_ZERO = "init_entcoef", "epsilon"  # here, but not there
_INFINITY = re.compile(r"[-+]?\.?inf(inity)?", re.IGNORECASE)
_YAML_TRUE = re.compile("true|True|TRUE|yes|Yes|YES|on|On|ON")
_YAML_FALSE = re.compile("false|False|FALSE|no|No|NO|off|Off|OFF|0")
_OUR_FALSE = "false", "f", "no", "n", "off", "0"


def mend(data: dict[str, Any]) -> list[Remark]:
    """Changes a file's data to what ML-Agents makes of it."""
    remarks: list[Remark] = []
    for keys, section, kind in _sections(data, ()):
        for key in list(section):
            if kind and key not in kind.model_fields:
                del section[key]
                hint = advise((*keys, key), tuple(kind.model_fields))
                remarks.append(((*keys, key), f"is ignored, as in ML-Agents. {hint}"))
            elif reading := _reading(keys, key, section[key], data):
                section[key] = reading[0]
                remarks.append(((*keys, key), reading[1]))
    return remarks


def _sections(
    value: Any, keys: Keys
) -> Iterator[tuple[Keys, dict[str, Any], type[Settings] | None]]:
    """Each one with ML-Agents' keys in it, and its class if ML-Agents ignores any other key."""
    if isinstance(value, dict):
        named_by_user = keys[:-1] in (("behaviors",), ("environment_parameters",))
        kind = None if named_by_user or not keys else _LOOSE.get(keys[-1])
        if keys[:1] == ("environment_parameters",) and "sampler_type" in value:
            kind = None if "curriculum" in value else SamplerSettings
        if keys != ("behaviors",):
            yield keys, value, kind
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _sections(item, (*keys, key))


def _reading(keys: Keys, key: str, value: Any, data: dict[str, Any]) -> tuple[Any, str] | None:
    """What to take for `value`, and the words for that. None if it needs none."""
    if "hyperparameters" in keys and ":" in _trainer_type(keys, data):
        return None  # a user's learner has keys of its own
    if keys == ("environment_parameters",) or key in ("value", "threshold"):
        return _truth_as_number(value) or _as_finite(value)
    if key in ("run_id", "results_dir") and value is None:
        usual = CheckpointSettings.model_fields[key].default
        return usual, f"has no value, so it is `{usual}`, where ML-Agents would write `None`"
    if key == "keep_checkpoints":
        return _truth_as_number(value) or _as_number(key, value)
    if key == "env_args" and isinstance(value, str):
        return None, "is ignored: ML-Agents passes it letter by letter. Write a list, as in [a, b]"
    if key == "name" and "curriculum" in keys and not isinstance(value, str):
        return "", "isn't text, so the lesson has no name"
    if keys[-1:] == ("behavioral_cloning",) and key in ("batch_size", "num_epoch") and value == "0":
        return None, "is 0, which stands for the default"
    if _SWITCHES.fullmatch(key):
        return _as_switch(key, value)
    return _as_number(key, value)


def _trainer_type(keys: Keys, data: dict[str, Any]) -> str:
    own = data["behaviors"][keys[1]] if keys[:1] == ("behaviors",) else None
    for section in own, data.get("default_settings"):
        if isinstance(section, dict) and "trainer_type" in section:
            return str(section["trainer_type"])
    return "ppo"


def _truth_as_number(value: Any) -> tuple[int, str] | None:
    for number, words in enumerate([_YAML_FALSE, _YAML_TRUE]):
        if isinstance(value, Unquoted) and value.isalpha() and words.fullmatch(value):
            return number, f"counts as {number}"
    return None


def _as_finite(value: Any) -> tuple[float, str] | None:
    if not (isinstance(value, str) and _INFINITY.fullmatch(value)):
        return None
    meant = -_MOST_FLOAT if value.startswith("-") else _MOST_FLOAT
    return meant, f"counts as {meant:g}"


def _as_switch(key: str, value: Any) -> tuple[Any, str] | None:
    """ML-Agents takes any text for true, even "false" in quotes."""
    if value is None:
        return False, "has no value, so it is false"
    if is_true(value) or (isinstance(value, Unquoted) and _YAML_FALSE.fullmatch(value)):
        return None
    if str(value).lower() in _OUR_FALSE:
        return False, "is false here, though ML-Agents takes it for true. Write a plain `false`"
    if key == "force":  # a slip of the finger mustn't erase a run
        return None
    meaning = bool(value) and not re.fullmatch(r"[-+]?0+\.?0*", str(value))
    return meaning, f"is neither true nor false. ML-Agents takes it for {str(meaning).lower()}"


def _as_number(key: str, value: Any) -> tuple[Any, str] | None:
    if not isinstance(value, str):
        return None
    if _COUNTS.fullmatch(key) and isinstance(value, Unquoted):
        if re.fullmatch("0[0-7]+", value) and int(value) > 7:
            return value, f"is {int(value)} here, though ML-Agents takes it for {int(value, 8)}"
        if re.fullmatch("0x[0-9a-fA-F]{1,15}|0b[01]{1,60}", value):
            return int(value, 0), f"is {int(value, 0)}"
    with suppress(ValueError, OverflowError):  # validation has the words for what is no number
        number = meant = float(value)
        if key in ("summary_freq", "checkpoint_interval") and number <= -1:
            usual = BehaviorSettings.model_fields[key].default
            return usual, f"is below 0, so it is {usual}. ML-Agents would act at every trajectory"
        if _COUNTS.fullmatch(key):
            meant = int(min(int(number), _MOST_COUNT))
        if key in _RANGES:
            meant = min(max(meant, _RANGES[key][0]), _RANGES[key][1])
        if key in _ABOVE_ZERO and number == 0:
            meant = 1e-30
        if key == "time_scale" and number <= 0:
            meant = 1  # the least that Unity takes
        grouped = _COUNTS.fullmatch(key) and re.fullmatch(r"\d{1,3}\.000", value)
        if abs(meant - number) > 0 or grouped:
            words = f"which counts as {meant:g}, to the same effect as in ML-Agents"
            return meant, f"is '{value[:30]}', {words}"
    return None
