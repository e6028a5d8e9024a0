"""Hyperparameters of PPO and POCA."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from trainers.config.base import (
    Count,
    Fraction,
    Hyperparameters,
    NonNegative,
    Positive,
    Schedule,
    mistake,
)


class PPOSettings(Hyperparameters):
    beta: float = 0.005
    epsilon: Positive = 0.2
    lambd: Fraction = 0.95
    num_epoch: Count = 3
    shared_critic: bool = False
    anchor_strength: NonNegative = 0.3  # of the pull towards a clone that the run starts from
    anchor_updates: Count = 50  # buffers over which that fades
    beta_schedule: Schedule = "linear"
    epsilon_schedule: Schedule = "linear"

    @model_validator(mode="before")
    @classmethod
    def _follow_the_learning_rate(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and data.get("learning_rate_schedule") == "constant":
            return {"beta_schedule": "constant", "epsilon_schedule": "constant", **data}
        return data


class POCASettings(PPOSettings):
    @model_validator(mode="after")
    def _critic_is_its_own(self) -> Self:
        if self.shared_critic:
            problem = "doesn't work with poca, whose critic sees the whole group"
            raise mistake(problem, "shared_critic")
        return self
