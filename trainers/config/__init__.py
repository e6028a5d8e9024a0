"""ML-Agents' YAML, checked before anything launches. Nothing here imports torch."""

from trainers.config.behavior import (
    BehavioralCloningSettings,
    BehaviorSettings,
    EarlyStopSettings,
    SelfPlaySettings,
)
from trainers.config.load import load_config
from trainers.config.network import MemorySettings, NetworkSettings
from trainers.config.on_policy import PPOSettings
from trainers.config.parameters import CompletionCriteriaSettings, Lesson, ParameterSettings
from trainers.config.reward_signals import (
    CuriositySettings,
    GAILSettings,
    RewardSignalSettings,
    RNDSettings,
)
from trainers.config.run import RunConfig

__all__ = [
    "BehaviorSettings",
    "BehavioralCloningSettings",
    "CompletionCriteriaSettings",
    "CuriositySettings",
    "EarlyStopSettings",
    "GAILSettings",
    "Lesson",
    "MemorySettings",
    "NetworkSettings",
    "PPOSettings",
    "ParameterSettings",
    "RNDSettings",
    "RewardSignalSettings",
    "RunConfig",
    "SelfPlaySettings",
    "load_config",
]
