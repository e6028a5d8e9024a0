"""The bridge between Python and running games. It needs numpy and grpcio, never torch."""

from typing import TYPE_CHECKING

from bridge.lazy import lazy_names

if TYPE_CHECKING:
    from bridge.adapters.base_env import ActionTuple
    from bridge.adapters.base_env_players import BaseEnvPlayers
    from bridge.adapters.gym_env import GymEnv as GymEnv
    from bridge.adapters.gym_env import GymVectorEnv as GymVectorEnv
    from bridge.adapters.pettingzoo_env import PettingZooEnv as PettingZooEnv
    from bridge.adapters.unity_environment import UnityEnvironment
    from bridge.collector import Collector, Harvest
    from bridge.errors import InputError, PlaybridgeError, PlayerError, PolicyError, ProtocolError
    from bridge.experience.intake import Intake, QueueLimits
    from bridge.experience.queues import TrajectoryQueues
    from bridge.experience.table import Ending, Experience
    from bridge.link.pool import PlayerPool
    from bridge.link.settings import PlayerSettings
    from bridge.players import AgentList, Break, Players, Report, Sampler, Stat
    from bridge.recordings.dataset import open_dataset
    from bridge.recordings.recorder import Recorder
    from bridge.specs import BehaviorSpec, SensorSpec
    from bridge.steps import Actions, Policy, Steps
    from bridge.wire.channels import (
        EngineConfig,
        EngineConfigurationChannel,
        EngineSettings,
        EnvironmentParametersChannel,
        FloatPropertiesChannel,
        RawBytesChannel,
        StatsAggregationMethod,
        StatsSideChannel,
    )
    from bridge.wire.side_channels import IncomingMessage, OutgoingMessage, SideChannel
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "adapters.base_env": ["ActionTuple"],
            "adapters.base_env_players": ["BaseEnvPlayers"],
            "adapters.gym_env": ["GymEnv", "GymVectorEnv"],
            "adapters.pettingzoo_env": ["PettingZooEnv"],
            "adapters.unity_environment": ["UnityEnvironment"],
            "wire.side_channels": ["IncomingMessage", "OutgoingMessage", "SideChannel"],
            "wire.channels": [
                "EngineConfig",
                "EngineConfigurationChannel",
                "EngineSettings",
                "EnvironmentParametersChannel",
                "FloatPropertiesChannel",
                "RawBytesChannel",
                "StatsAggregationMethod",
                "StatsSideChannel",
            ],
            "collector": ["Collector", "Harvest"],
            "errors": [
                "InputError",
                "PlaybridgeError",
                "PlayerError",
                "PolicyError",
                "ProtocolError",
            ],
            "recordings.dataset": ["open_dataset"],
            "recordings.recorder": ["Recorder"],
            "experience.intake": ["Intake", "QueueLimits"],
            "experience.queues": ["TrajectoryQueues"],
            "experience.table": ["Ending", "Experience"],
            "link.pool": ["PlayerPool"],
            "link.settings": ["PlayerSettings"],
            "players": ["AgentList", "Break", "Players", "Report", "Sampler", "Stat"],
            "specs": ["BehaviorSpec", "SensorSpec"],
            "steps": ["Actions", "Policy", "Steps"],
        },
    )

# Without the names that need an extra.
__all__ = [
    "ActionTuple",
    "Actions",
    "AgentList",
    "BaseEnvPlayers",
    "BehaviorSpec",
    "Break",
    "Collector",
    "Ending",
    "EngineConfig",
    "EngineConfigurationChannel",
    "EngineSettings",
    "EnvironmentParametersChannel",
    "Experience",
    "FloatPropertiesChannel",
    "Harvest",
    "IncomingMessage",
    "InputError",
    "Intake",
    "OutgoingMessage",
    "PlaybridgeError",
    "PlayerError",
    "PlayerPool",
    "PlayerSettings",
    "Players",
    "Policy",
    "PolicyError",
    "ProtocolError",
    "QueueLimits",
    "RawBytesChannel",
    "Recorder",
    "Report",
    "Sampler",
    "SensorSpec",
    "SideChannel",
    "Stat",
    "StatsAggregationMethod",
    "StatsSideChannel",
    "Steps",
    "TrajectoryQueues",
    "UnityEnvironment",
    "open_dataset",
]
