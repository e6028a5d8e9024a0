"""The bridge between Python and running games. It needs numpy and grpcio, never torch."""

from typing import TYPE_CHECKING

from bridge.lazy import lazy_names

if TYPE_CHECKING:
    from bridge.adapters.base_env import ActionTuple as ActionTuple
    from bridge.adapters.base_env_players import BaseEnvPlayers as BaseEnvPlayers
    from bridge.adapters.gym_env import GymEnv as GymEnv
    from bridge.adapters.gym_env import GymVectorEnv as GymVectorEnv
    from bridge.adapters.pettingzoo_env import PettingZooEnv as PettingZooEnv
    from bridge.adapters.unity_environment import UnityEnvironment as UnityEnvironment
    from bridge.collector import Collector as Collector
    from bridge.collector import Harvest as Harvest
    from bridge.errors import InputError as InputError
    from bridge.errors import PlaybridgeError as PlaybridgeError
    from bridge.errors import PlayerError as PlayerError
    from bridge.errors import PolicyError as PolicyError
    from bridge.errors import ProtocolError as ProtocolError
    from bridge.experience.intake import Intake as Intake
    from bridge.experience.intake import QueueLimits as QueueLimits
    from bridge.experience.queues import TrajectoryQueues as TrajectoryQueues
    from bridge.experience.table import Ending as Ending
    from bridge.experience.table import Experience as Experience
    from bridge.link.pool import PlayerPool as PlayerPool
    from bridge.link.settings import PlayerSettings as PlayerSettings
    from bridge.players import AgentList as AgentList
    from bridge.players import Break as Break
    from bridge.players import Players as Players
    from bridge.players import Report as Report
    from bridge.players import Sampler as Sampler
    from bridge.players import Stat as Stat
    from bridge.recordings.dataset import open_dataset as open_dataset
    from bridge.recordings.recorder import Recorder as Recorder
    from bridge.specs import BehaviorSpec as BehaviorSpec
    from bridge.specs import SensorSpec as SensorSpec
    from bridge.steps import Actions as Actions
    from bridge.steps import Policy as Policy
    from bridge.steps import Steps as Steps
    from bridge.wire.channels import EngineConfig as EngineConfig
    from bridge.wire.channels import EngineConfigurationChannel as EngineConfigurationChannel
    from bridge.wire.channels import EngineSettings as EngineSettings
    from bridge.wire.channels import EnvironmentParametersChannel as EnvironmentParametersChannel
    from bridge.wire.channels import FloatPropertiesChannel as FloatPropertiesChannel
    from bridge.wire.channels import RawBytesChannel as RawBytesChannel
    from bridge.wire.channels import StatsAggregationMethod as StatsAggregationMethod
    from bridge.wire.channels import StatsSideChannel as StatsSideChannel
    from bridge.wire.side_channels import IncomingMessage as IncomingMessage
    from bridge.wire.side_channels import OutgoingMessage as OutgoingMessage
    from bridge.wire.side_channels import SideChannel as SideChannel
else:
    _NAMES = {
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
        "errors": ["InputError", "PlaybridgeError", "PlayerError", "PolicyError", "ProtocolError"],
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
    }
    _NEED_AN_EXTRA = {"GymEnv", "GymVectorEnv", "PettingZooEnv"}
    __getattr__ = lazy_names(__name__, _NAMES)
    __all__ = sorted({name for names in _NAMES.values() for name in names} - _NEED_AN_EXTRA)
