"""Trainers for the bridge, and the `playbridge` command."""

from typing import TYPE_CHECKING

from bridge.lazy import lazy_names

if TYPE_CHECKING:
    from trainers.config import BehaviorSettings, RunConfig, load_config
    from trainers.jobs.doctor.examination import doctor
    from trainers.jobs.inspect.paths import inspect
    from trainers.jobs.train import Result, train
    from trainers.learner import Context, Learner
    from trainers.networks.actor import Actor
    from trainers.optim import Adam
    from trainers.policy.actor_policy import ActorPolicy
    from trainers.results.metrics import Summary
    from trainers.run.behavior import Behavior
    from trainers.run.callbacks import Callback
    from trainers.run.loop import Run
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "config": ["BehaviorSettings", "RunConfig", "load_config"],
            "learner": ["Context", "Learner"],
            "networks.actor": ["Actor"],
            "optim": ["Adam"],
            "policy.actor_policy": ["ActorPolicy"],
            "run.behavior": ["Behavior"],
            "run.loop": ["Run"],
            "results.metrics": ["Summary"],
            "run.callbacks": ["Callback"],
            "jobs.doctor.examination": ["doctor"],
            "jobs.inspect.paths": ["inspect"],
            "jobs.train": ["Result", "train"],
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
    "doctor",
    "inspect",
    "load_config",
    "train",
]
