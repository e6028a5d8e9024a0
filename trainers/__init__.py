"""Trainers for the bridge, and the `playbridge` command."""

from typing import TYPE_CHECKING

from bridge.lazy import lazy_names

if TYPE_CHECKING:
    from trainers.config import BehaviorSettings, RunConfig, load_config
    from trainers.learner import Context, Learner
    from trainers.networks.actor import Actor
    from trainers.networks.optimizer import Adam
    from trainers.networks.policy import ActorPolicy
    from trainers.run.callbacks import Callback
    from trainers.run.start import Result, train
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "config": ["BehaviorSettings", "RunConfig", "load_config"],
            "learner": ["Context", "Learner"],
            "networks.actor": ["Actor"],
            "networks.optimizer": ["Adam"],
            "networks.policy": ["ActorPolicy"],
            "run.callbacks": ["Callback"],
            "run.start": ["Result", "train"],
        },
    )

__all__ = [
    "Actor",
    "ActorPolicy",
    "Adam",
    "BehaviorSettings",
    "Callback",
    "Context",
    "Learner",
    "Result",
    "RunConfig",
    "load_config",
    "train",
]
