"""Each `trainer_type`: its settings, its learner, and what sets it apart."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ConfigDict, model_validator

from trainers.config import hyperparameters as hyper
from trainers.config.base import Settings
from trainers.config.document import guess_types
from trainers.config.imports import check_import_path, import_object

AUTO = "auto"  # stands for the trainer that the run will choose


class CustomSettings(Settings):
    """Of a user's learner that declares none: any keys, read as attributes."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _guess_types(cls, data: Any) -> Any:
        return guess_types(data) if isinstance(data, Mapping) else data


class Traits(NamedTuple):
    """What the rest of a run has to know about an algorithm."""

    on_policy: bool = False  # it updates once for each `buffer_size` steps, and then forgets them
    memory: bool = True  # it takes `network_settings.memory`
    offline: bool | None = False  # it learns from `--data`, with no game; None if from either
    groups: bool = False  # its critic sees an agent's whole group
    scales_rewards: bool = False  # their size makes no difference to it
    traces: bool = False  # its memory is traces of the observations, and not an LSTM


class TrainerType(NamedTuple):
    learner: str  # an import path, so that a config is checked before torch is imported
    settings: type[Settings]
    traits: Traits


def _ours(learner: str, settings: type[Settings], **traits: bool) -> TrainerType:
    return TrainerType(f"trainers.algorithms.{learner}", settings, Traits(**traits))


# Each row repeats what its class declares, and a test keeps the two alike.
TRAINER_TYPES = {
    "ppo": _ours("ppo:PPO", hyper.PPOSettings, on_policy=True),
    "poca": _ours("poca:POCA", hyper.POCASettings, on_policy=True, groups=True),
    "sac": _ours("sac:SAC", hyper.SACSettings),
    "xqc": _ours("xqc:XQC", hyper.XQCSettings, scales_rewards=True, traces=True),
    "soft_q": _ours("soft_q:SoftQ", hyper.SoftQSettings, memory=False, scales_rewards=True),
    "td3": _ours("td3:TD3", hyper.TD3Settings, memory=False),
    "ddpg": _ours("td3:DDPG", hyper.DDPGSettings, memory=False),
    "maddpg": _ours("maddpg:MADDPG", hyper.MADDPGSettings, memory=False, groups=True),
    "marwil": _ours("marwil:MARWIL", hyper.MARWILSettings, offline=True),
    "bc": _ours("marwil:BC", hyper.BCSettings, offline=True),
}


def trainer_type(name: str, trust_code: bool = False) -> TrainerType:
    """One of ours, or a user's `file.py:Class`. Raises ValueError for any other name.

    With `trust_code` a user's class is imported, and counts as ours do if it declares `Settings`.
    Otherwise it takes any keys, from a game or from recordings.
    """
    if name in TRAINER_TYPES:
        return TRAINER_TYPES[name]
    if name == AUTO:
        return TrainerType("", hyper.AutoSettings, Traits())
    if ":" not in name:
        names = ", ".join([AUTO, *TRAINER_TYPES])
        raise ValueError(f"should be {names}, or your own `file.py:Class`")
    learner = import_object(name) if check_import_path(name) and trust_code else None
    settings = getattr(learner, "Settings", None)
    if isinstance(settings, type) and issubclass(settings, Settings):
        return TrainerType(name, settings, getattr(learner, "traits", Traits()))
    return TrainerType(name, CustomSettings, Traits(offline=None))
