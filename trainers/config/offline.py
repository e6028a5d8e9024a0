"""Hyperparameters of the trainers that learn from recordings."""

from typing import Literal

from pydantic import Field

from trainers.config.base import Settings


class MARWILSettings(Settings):
    batch_size: int = Field(256, gt=0)
    buffer_size: int = Field(500_000, gt=0)  # rows shuffled together; the memory budget may cut it
    learning_rate: float = Field(1e-3, gt=0)
    learning_rate_schedule: Literal["constant", "linear"] = "linear"
    beta: float = Field(1.0, ge=0)  # how much more an action that turned out well counts
    max_weight: float = Field(20.0, ge=1)  # the most that one sample counts
    min_std: float = Field(0.1, gt=0, le=1)  # of continuous actions, which span -1 to 1


class BCSettings(MARWILSettings):
    """MARWIL with every action counted alike."""

    beta: float = Field(0.0, ge=0, le=0)
