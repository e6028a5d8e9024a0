"""What every section of a config shares."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticCustomError

from bridge.findings import Finding, Findings, Level, forwarding
from trainers.config.numbers import read_number, read_size

logger = logging.getLogger(__name__)

REMARK = "config"  # the kind of finding
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


def remark(what: str, level: Level = "warning") -> None:
    """A note is about a spelling or a flag, and changes nothing that is learnt."""
    Findings().add(Finding(level, REMARK, what))


@contextmanager
def gathering(said: Iterable[Finding] = (), quiet: bool = False) -> Iterator[list[Finding]]:
    """Adds the remarks made within it to those already `said`."""
    found = list(said)

    def hear(new: Finding, about: str) -> None:
        if new not in found:
            found.append(new)
            if not quiet:
                logger.warning("%s", new.message)

    with forwarding(hear):
        yield found


def mistake(message: str, *keys: str | int) -> PydanticCustomError:
    """For a validator to raise, blaming the line of `keys` within its own section."""
    return PydanticCustomError("mistake", "{message}", {"message": message, "keys": keys})


def trusts_code(info: ValidationInfo) -> bool:
    """Whether `load_config` may import the learners that the config names."""
    return bool(info.context and info.context["trust_code"])


def is_true(value: Any) -> bool:
    """For a switch that hasn't been validated yet."""
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def nearest(word: str, valid: Collection[str]) -> str:
    """A sentence that offers the closest valid word, or else all of them."""
    by_lower = {each.lower(): each for each in valid}
    if close := get_close_matches(word.lower()[:100], by_lower, n=1):
        return f"Did you mean `{by_lower[close[0]]}`?"
    return f"Choose from: {', '.join(valid)}." if valid else ""


class Settings(BaseModel):
    """A section. Unknown keys are errors, and `int` and `float` fields take `5e5` or `1,000`."""

    # Schemas are built at first use: a run needs few of them, and each delays the launch.
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    obsolete: ClassVar[Mapping[str, str]] = {}  # keys that are dropped with a warning, and why

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if data is None:  # a heading with nothing under it
            return {}
        if not isinstance(data, Mapping):
            return data
        kept = {}
        for key, value in data.items():
            if key in cls.obsolete:
                remark(f"`{key}` is ignored: {cls.obsolete[key]}.", "note")
            elif key in cls.model_fields or cls.model_config["extra"] == "allow":
                kept[key] = value
            else:
                kept[key] = Unknown(tuple(cls.model_fields))
        return kept

    @field_validator("*", mode="before")
    @classmethod
    def _read_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        kinds = _kinds(field.annotation, *field.metadata)
        if value is None or read_size in kinds or not (int in kinds or float in kinds):
            return value
        words = [kind for kind in kinds if isinstance(kind, str)]
        if value in words:
            return value
        try:
            return read_number(value, whole=float not in kinds)
        except ValueError as error:
            raise ValueError(", or ".join([str(error), *words])) from None

    def _derive(self, key: str, value: object) -> None:
        """For a validator: sets a field that follows from others, though the model is frozen."""
        self.__dict__[key] = value


class Unknown(tuple[str, ...]):
    """Replaces an unknown key's value, so that its error carries the section's valid keys."""


def _kinds(*annotations: Any) -> list[Any]:
    """The types, literal words and parsers that a field's annotation offers."""
    kinds = []
    for annotation in annotations:
        if get_origin(annotation) in (None, list, tuple, dict):
            kinds.append(getattr(annotation, "func", annotation))
        else:
            kinds += _kinds(*get_args(annotation))
    return kinds


def one_or_many(given: Any) -> list[Any]:
    """A list may be written as its only item."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]
