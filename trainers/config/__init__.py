"""ML-Agents' YAML, checked before anything launches. Nothing here imports torch."""

from trainers.config.base import Hyperparameters
from trainers.config.behavior import BehaviorSettings
from trainers.config.hyperparameters import (
    BCSettings,
    DDPGSettings,
    MADDPGSettings,
    MARWILSettings,
    POCASettings,
    PPOSettings,
    ReplaySettings,
    SACSettings,
    SoftQSettings,
    TD3Settings,
    XQCSettings,
)
from trainers.config.load import load_config
from trainers.config.network import NetworkSettings
from trainers.config.run import RunConfig
from trainers.config.trainer_types import Traits

__all__ = [
    "BCSettings",
    "BehaviorSettings",
    "DDPGSettings",
    "Hyperparameters",
    "MADDPGSettings",
    "MARWILSettings",
    "NetworkSettings",
    "POCASettings",
    "PPOSettings",
    "ReplaySettings",
    "RunConfig",
    "SACSettings",
    "SoftQSettings",
    "TD3Settings",
    "Traits",
    "XQCSettings",
    "load_config",
]
