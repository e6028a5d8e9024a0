"""The bridge between Python and running games. It needs numpy and grpcio, never torch."""

from typing import TYPE_CHECKING

from bridge.lazy import lazy_names

if TYPE_CHECKING:
    from bridge.adapters.base_env import UnityEnvironment
    from bridge.collector import Collector, Harvest
    from bridge.errors import InputError, PlaybridgeError, PlayerError, PolicyError, ProtocolError
    from bridge.experience.intake import Intake, QueueLimits
    from bridge.experience.queues import TrajectoryQueues
    from bridge.experience.table import Ending, Experience
    from bridge.link.pool import PlayerPool
    from bridge.link.settings import PlayerSettings
    from bridge.players import Players
    from bridge.specs import BehaviorSpec, SensorSpec
    from bridge.steps import Actions, Policy, Steps
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "adapters.base_env": ["UnityEnvironment"],
            "collector": ["Collector", "Harvest"],
            "errors": [
                "InputError",
                "PlaybridgeError",
                "PlayerError",
                "PolicyError",
                "ProtocolError",
            ],
            "experience.intake": ["Intake", "QueueLimits"],
            "experience.queues": ["TrajectoryQueues"],
            "experience.table": ["Ending", "Experience"],
            "link.pool": ["PlayerPool"],
            "link.settings": ["PlayerSettings"],
            "players": ["Players"],
            "specs": ["BehaviorSpec", "SensorSpec"],
            "steps": ["Actions", "Policy", "Steps"],
        },
    )

__all__ = [
    "Actions",
    "BehaviorSpec",
    "Collector",
    "Ending",
    "Experience",
    "Harvest",
    "InputError",
    "Intake",
    "PlaybridgeError",
    "PlayerError",
    "PlayerPool",
    "PlayerSettings",
    "Players",
    "Policy",
    "PolicyError",
    "ProtocolError",
    "QueueLimits",
    "SensorSpec",
    "Steps",
    "TrajectoryQueues",
    "UnityEnvironment",
]
