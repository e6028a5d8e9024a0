"""The format from before ML-Agents 0.17: a flat section for each behavior, over one `default`."""

from collections.abc import Iterator
from typing import Any

from trainers.config.base import is_true
from trainers.config.behavior import BehaviorSettings
from trainers.config.document import Document, Keys, Remark
from trainers.config.merging import look_up, put
from trainers.config.network import MemorySettings, NetworkSettings
from trainers.config.run import RunConfig
from trainers.config.trainer_types import TRAINER_TYPES

_CURIOSITY = "reward_signals", "curiosity"
_HOMES: dict[str, Keys] = {
    **{key: (key,) for key in BehaviorSettings.model_fields},
    **{key: ("network_settings", key) for key in NetworkSettings.model_fields},
    **{key: ("network_settings", "memory", key) for key in MemorySettings.model_fields},
    "trainer": ("trainer_type",),
    "pretraining": ("behavioral_cloning",),
    "gamma": ("reward_signals", "extrinsic", "gamma"),
    "curiosity_strength": (*_CURIOSITY, "strength"),
    "curiosity_enc_size": (*_CURIOSITY, "network_settings", "hidden_units"),
}
_SWITCHED = {"use_recurrent": ("network_settings", "memory"), "use_curiosity": _CURIOSITY}
_HYPERPARAMETERS = {key for it in TRAINER_TYPES.values() for key in it.settings.model_fields}


def is_old_format(data: dict[str, Any]) -> bool:
    if data.keys() & RunConfig.model_fields.keys():
        return False
    sections = [each for each in data.values() if each is not None]
    if not all(isinstance(each, dict) for each in sections):
        return False
    is_new = any(each.keys() & {"trainer_type", "hyperparameters"} for each in sections)
    return not is_new and (bool(data.get("default")) or any("trainer" in it for it in sections))


def convert(old: Document) -> Document:
    """Each key keeps its line, so a mistake is still reported where it was made."""
    data: dict[str, Any] = {}
    lines, remarks = dict(old.lines), list(old.remarks)
    for name in old.data:
        home: Keys = ("default_settings",) if name == "default" else ("behaviors", name)
        data = put(data, home, {"network_settings": {"memory": None}})
        lines[home] = old.lines[name,]
        for source, target in _moves(old.data, name, remarks):
            data = put(data, (*home, *target), look_up(old.data, source) if source else {})
            moved = {k[2:]: line for k, line in old.lines.items() if source and k[:2] == source}
            lines |= {(*home, *target, *k): line for k, line in moved.items()}

    # A behavior's signals replaced the default's, where `default_settings` would add to them.
    inherited = _signals(data.get("default_settings", {}))
    if any(inherited - _signals(each) for each in data.get("behaviors", {}).values()):
        data.pop("default_settings", None)
    return Document(old.path, data, lines, remarks)


def _moves(data: dict[str, Any], name: str, remarks: list[Remark]) -> Iterator[tuple[Keys, Keys]]:
    """Where each of a behavior's values is, and where it goes. No source is an empty section."""
    owners = {key: owner for owner in ("default", name) for key in data.get(owner) or {}}
    values = {key: data[owner][key] for key, owner in owners.items()}
    trainer = TRAINER_TYPES.get(str(values.get("trainer")), TRAINER_TYPES["ppo"])
    off = [home for key, home in _SWITCHED.items() if not is_true(values.get(key))]
    for home in _SWITCHED.values():
        if home not in off:
            yield (), home
    if _CURIOSITY not in off:
        yield (), ("reward_signals", "extrinsic")
    for key, owner in owners.items():
        if key in trainer.settings.model_fields:
            yield (owner, key), ("hyperparameters", key)
        elif key in _HOMES:
            if _HOMES[key][:2] not in off:
                yield (owner, key), _HOMES[key]
        elif key not in _SWITCHED and owner == name:
            why = "belongs to another trainer" if key in _HYPERPARAMETERS else "no longer exists"
            remarks.append(((owner, key), f"is ignored: it {why}"))


def _signals(behavior: dict[str, Any]) -> set[str]:
    signals = behavior.get("reward_signals")
    return set(signals) if isinstance(signals, dict) else {"extrinsic"}
