"""ML-Agents' YAML, checked before anything launches. Nothing here imports torch."""

from trainers.config.behavior import BehaviorSettings as BehaviorSettings
from trainers.config.hyperparameters import BCSettings as BCSettings
from trainers.config.hyperparameters import DDPGSettings as DDPGSettings
from trainers.config.hyperparameters import Hyperparameters as Hyperparameters
from trainers.config.hyperparameters import MADDPGSettings as MADDPGSettings
from trainers.config.hyperparameters import MARWILSettings as MARWILSettings
from trainers.config.hyperparameters import POCASettings as POCASettings
from trainers.config.hyperparameters import PPOSettings as PPOSettings
from trainers.config.hyperparameters import ReplaySettings as ReplaySettings
from trainers.config.hyperparameters import SACSettings as SACSettings
from trainers.config.hyperparameters import SoftQSettings as SoftQSettings
from trainers.config.hyperparameters import TD3Settings as TD3Settings
from trainers.config.hyperparameters import XQCSettings as XQCSettings
from trainers.config.load import load_config as load_config
from trainers.config.network import NetworkSettings as NetworkSettings
from trainers.config.run import RunConfig as RunConfig
from trainers.config.trainer_types import Traits as Traits
