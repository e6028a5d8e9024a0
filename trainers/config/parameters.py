"""Environment parameters: constants, samplers and curricula."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from trainers.config.base import Settings, Text, mistake
from trainers.config.numbers import Natural, NonNegative, Number

if TYPE_CHECKING:
    from bridge.players import Sampler


Float32 = Annotated[float, Field(ge=-3.4e38, le=3.4e38)]  # what the wire carries
Seed = Annotated[int, Field(ge=-1, lt=2**31)]


class Seeded(Settings):
    seed: Seed = -1  # -1 is the run's seed plus a running index

    def numbers(self) -> tuple[float, ...]:
        return tuple(value for key, value in self if key != "seed")


class Constant(Seeded):
    value: Float32 = 0.0


class Uniform(Seeded):
    min_value: Float32 = 0.0
    max_value: Float32 = 1.0

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_value > self.max_value:
            raise mistake(f"is above `max_value`, {self.max_value:g}", "min_value")
        return self


class Gaussian(Seeded):
    mean: Float32 = 1.0
    st_dev: Annotated[NonNegative, Field(le=3.4e38)] = 1.0


class MultiRangeUniform(Seeded):
    intervals: list[list[Annotated[Number, Field(ge=-3.4e38, le=3.4e38)]]] = Field(
        [[0.0, 1.0]], min_length=1
    )

    @model_validator(mode="after")
    def _ordered_pairs(self) -> Self:
        for n, interval in enumerate(self.intervals):
            if len(interval) != 2 or interval[0] > interval[1]:
                raise mistake("should be [min, max]", "intervals", n)
        return self

    def numbers(self) -> tuple[float, ...]:
        return tuple(bound for interval in self.intervals for bound in interval)


_KINDS: list[type[Seeded]] = [Constant, Uniform, Gaussian, MultiRangeUniform]
SAMPLERS = {kind.__name__.lower(): kind for kind in _KINDS}


class SamplerSettings(Settings):
    """A bare number stands for a constant."""

    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    sampler_parameters: SerializeAsAny[Seeded]

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, data: Any) -> Any:
        if isinstance(data, Mapping | Settings):
            return data
        return {"sampler_type": "constant", "sampler_parameters": {"value": data}}

    @field_validator("sampler_parameters", mode="before")
    @classmethod
    def _samplers_own(cls, value: Any, info: ValidationInfo) -> Any:
        if "sampler_type" not in info.data:  # it is wrong, and has its own error
            return {}
        return SAMPLERS[info.data["sampler_type"]].model_validate(value)

    def resolve(self, seed: int) -> "float | Sampler":
        """What to send to players. `seed` serves unless the sampler states its own."""
        from bridge.players import Sampler  # which imports numpy

        given = self.sampler_parameters
        if self.sampler_type == "constant":
            return given.numbers()[0]
        return Sampler(self.sampler_type, given.numbers(), seed if given.seed < 0 else given.seed)


class CompletionCriteriaSettings(Settings):
    behavior: Text
    measure: Literal["reward", "group_reward", "progress", "elo", "stat"] = "reward"
    stat: Text | None = None
    threshold: float = 0.0
    min_lesson_length: Natural = 0
    signal_smoothing: bool = True
    require_reset: bool = False

    @model_validator(mode="after")
    def _fits_the_measure(self) -> Self:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise mistake("should be from 0 to 1, as a share of `max_steps`", "threshold")
        if self.measure == "stat" and self.stat is None:
            raise mistake("needs `stat: KEY`, the key that the game records", "measure")
        if self.measure != "stat" and self.stat is not None:
            raise mistake("counts only with `measure: stat`", "stat")
        return self


class Lesson(Settings):
    name: str = ""
    value: SamplerSettings
    completion_criteria: CompletionCriteriaSettings | None = None


class ParameterSettings(Settings):
    """A number or a sampler stands for a curriculum of one lesson."""

    curriculum: list[Lesson] = Field(min_length=1)

    @model_validator(mode="wrap")
    @classmethod
    def _from_value(cls, data: Any, handler: Any) -> Any:
        if isinstance(data, list):
            raise ValueError("should be a number, a sampler, or `curriculum:` and its lessons")
        is_value = not isinstance(data, cls)
        if isinstance(data, Mapping):
            is_value = "curriculum" not in data and any("sampler" in str(key) for key in data)
        return handler({"curriculum": [{"value": data}]} if is_value else data)

    @model_validator(mode="after")
    def _lessons_lead_on(self) -> Self:
        for n, lesson in enumerate(self.curriculum[:-1]):
            if lesson.completion_criteria is None:
                raise mistake("needs `completion_criteria`, or it never ends", "curriculum", n)
        return self
