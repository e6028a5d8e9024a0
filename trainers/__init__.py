"""Trainers for the bridge, and the `playbridge` command."""

from typing import TYPE_CHECKING

from bridge.lazy import lazy_names

if TYPE_CHECKING:
    from trainers.config import BehaviorSettings, RunConfig, load_config
    from trainers.learner import Context, Learner
    from trainers.networks.actor import Actor
    from trainers.networks.optimizer import Adam
    from trainers.networks.policy import ActorPolicy
    from trainers.run.behavior import Behavior
    from trainers.run.callbacks import Callback
    from trainers.run.loop import Run
    from trainers.run.metrics import Summary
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
            "run.behavior": ["Behavior"],
            "run.loop": ["Run"],
            "run.metrics": ["Summary"],
            "run.callbacks": ["Callback"],
            "run.start": ["Result", "train"],
        },
    )

__all__ = [
    "Actor",
    "ActorPolicy",
    "Adam",
    "Behavior",
    "BehaviorSettings",
    "Callback",
    "Context",
    "Learner",
    "Result",
    "Run",
    "RunConfig",
    "Summary",
    "load_config",
    "train",
]
