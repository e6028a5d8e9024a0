"""How reward models see a transition."""

import torch
from torch import Tensor

from bridge.specs import BehaviorSpec
from trainers.buffers import Transitions
from trainers.config.reward_signals import RewardSignalSettings
from trainers.networks import Body, one_hot


def signal_body(spec: BehaviorSpec, settings: RewardSignalSettings, extra_size: int = 0) -> Body:
    """A signal's own network, which never has memory."""
    network = settings.network_settings.model_copy(update={"memory": None})
    return Body(spec.sensors, network, extra_size)


def flat_actions(spec: BehaviorSpec, batch: Transitions) -> Tensor:
    """[B, continuous size + sum of branches]"""
    return torch.cat([batch.continuous, one_hot(batch.discrete, spec.discrete_branches)], dim=1)
