"""What a learner is paid in: the game's rewards, and those that models make up."""

from trainers.rewards.demonstrations import Demonstrations as Demonstrations
from trainers.rewards.novelty import Novelty as Novelty
from trainers.rewards.signals import RewardSignals as RewardSignals
