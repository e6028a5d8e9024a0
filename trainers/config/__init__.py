"""ML-Agents' YAML, checked before anything launches. Nothing here imports torch."""

from trainers.config.behavior import (
    BehavioralCloningSettings,
    BehaviorSettings,
    EarlyStopSettings,
    SelfPlaySettings,
)
from trainers.config.network import MemorySettings, NetworkSettings
from trainers.config.on_policy import PPOSettings
from trainers.config.reward_signals import (
    CuriositySettings,
    GAILSettings,
    RewardSignalSettings,
    RNDSettings,
)

__all__ = [
    "BehaviorSettings",
    "BehavioralCloningSettings",
    "CuriositySettings",
    "EarlyStopSettings",
    "GAILSettings",
    "MemorySettings",
    "NetworkSettings",
    "PPOSettings",
    "RNDSettings",
    "RewardSignalSettings",
    "SelfPlaySettings",
]
