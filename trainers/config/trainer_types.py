"""Each `trainer_type`: where its settings and its learner are, and what it can't be given."""

from typing import NamedTuple

from trainers.config.base import Settings
from trainers.config.imports import check_import_path, import_object


class TrainerType(NamedTuple):
    """The two classes are import paths, so that a run loads only its own."""

    settings: str
    learner: str
    memory: bool = True  # takes `network_settings.memory`
    offline: bool = False  # learns from `--data`, with no game

    def settings_class(self) -> type[Settings]:
        found: type[Settings] = import_object(self.settings)
        return found


def _ours(settings: str, learner: str, **traits: bool) -> TrainerType:
    return TrainerType(f"trainers.config.{settings}", f"trainers.algorithms.{learner}", **traits)


TRAINER_TYPES = {
    "ppo": _ours("on_policy:PPOSettings", "ppo:PPO"),
    "poca": _ours("on_policy:PPOSettings", "poca:POCA"),
    "sac": _ours("off_policy:SACSettings", "sac:SAC"),
    "td3": _ours("off_policy:TD3Settings", "td3:TD3", memory=False),
    "ddpg": _ours("off_policy:DDPGSettings", "td3:TD3", memory=False),
    "maddpg": _ours("off_policy:MADDPGSettings", "maddpg:MADDPG", memory=False),
    "marwil": _ours("offline:MARWILSettings", "marwil:MARWIL", offline=True),
    "bc": _ours("offline:BCSettings", "marwil:MARWIL", offline=True),
}


def trainer_type(name: str) -> TrainerType:
    """One of ours, or a user's `module:Class`. Raises ValueError for any other name."""
    if name in TRAINER_TYPES:
        return TRAINER_TYPES[name]
    if ":" not in name:
        raise ValueError(f"should be {', '.join(TRAINER_TYPES)}, or your own `file.py:Class`")
    return TrainerType("trainers.config.custom:CustomSettings", check_import_path(name))
