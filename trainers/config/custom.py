"""Hyperparameters of a user's own learner."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, model_validator

from trainers.config.base import Settings
from trainers.config.document import guess_types


class CustomSettings(Settings):
    """Any keys, read as attributes."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _guess_types(cls, data: Any) -> Any:
        return guess_types(data) if isinstance(data, Mapping) else data
