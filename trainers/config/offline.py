"""Hyperparameters of the trainers that learn from recordings."""

from pydantic import Field

from trainers.config.base import Count, Hyperparameters, NonNegative


class MARWILSettings(Hyperparameters):
    batch_size: Count = 256
    buffer_size: Count = 500_000  # rows that are shuffled together; the memory budget may cut it
    learning_rate: NonNegative = 3e-3
    # How much more an action that turned out well counts. A few large advantages set the scale, so
    # at 1 nearly every weight is 1, and poor play is copied along with the good.
    beta: NonNegative = 5.0
    max_weight: float = Field(100.0, ge=1)  # the most that one sample counts
    action_std: float = Field(0.1, gt=0, le=1)  # of continuous actions, which span -1 to 1


class BCSettings(MARWILSettings):
    """MARWIL with every action counted alike."""

    learning_rate: NonNegative = 1e-3
    beta: float = Field(0.0, ge=0, le=0)
