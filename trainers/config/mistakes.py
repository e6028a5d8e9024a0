"""Validation errors in the user's terms: the file, the line or flag, and the cure."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bridge.text import printable
from trainers.config.base import Settings, nearest
from trainers.config.behavior import BehaviorSettings
from trainers.config.document import Keys
from trainers.config.reward_signals import SIGNALS
from trainers.config.run import RunConfig
from trainers.config.trainer_types import TRAINER_TYPES

MAX_SHOWN = 8
_RENAMED = {"encoding_size": "hidden_units", "use_recurrent": "memory"}  # by ML-Agents


@dataclass
class Origins:
    """Where each value came from."""

    file: Path | None
    lines: Mapping[Keys, int]
    flags: dict[Keys, str] = field(default_factory=dict)

    def report(self, error: ValidationError, data: Mapping[str, Any]) -> str:
        found = set()
        for each in error.errors():
            blamed = each["ctx"]["keys"] if each["type"] == "mistake" else ()
            keys, value = _written(data, (*each["loc"], *blamed))
            keys += tuple(key for key in blamed if key not in keys)  # it is wrong by its default
            line = 0 if keys in self.flags else self._line(keys)
            found.add((line, self.sentence(keys, _words(each, value))))
        sentences = [sentence for _, sentence in sorted(found)]
        if len(sentences) > MAX_SHOWN:
            sentences[MAX_SHOWN:] = [f"... and {len(sentences) - MAX_SHOWN} more."]
        return "\n".join(sentences)

    def sentence(self, keys: Keys, words: str) -> str:
        """Such as "run.yaml:4: `beta` should be a number." """
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]
        if flag := self.flags.get(keys):
            subject = flag
        elif line := self._line(keys):
            start = max(n for n, key in enumerate(keys) if isinstance(key, str))
            name = str(keys[start]) + "".join(f"[{key}]" for key in keys[start + 1 :])
            subject = f"{self.file}:{line}: `{name[:60]}`"
        else:
            subject = f"`{name or 'The config'}`"
        sentence = printable(f"{subject} {words.rstrip()}")
        return sentence if sentence.endswith((".", "?")) else f"{sentence}."

    def _line(self, keys: Keys) -> int:
        inherited = ("default_settings", *keys[2:])
        if keys[:1] == ("behaviors",) and keys[2:] and keys not in self.lines:
            keys = inherited if inherited in self.lines else keys
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return self.lines.get(keys, 0)


def _written(data: Any, loc: Keys) -> tuple[Keys, Any]:
    """The part of `loc` that the user wrote, and its value. Shorthands and unions add the rest.

    What behaviors inherit is wrong in each of them, and is told once, in `default_settings`.
    """
    keys: Keys = ()
    value: Any = data
    for key in loc:
        is_item = isinstance(value, list) and key in range(len(value))
        if is_item or (isinstance(value, Mapping) and key in value):
            keys, value = (*keys, key), value[key]
    if loc[:1] == ("behaviors",):
        inherited, other = _written(data, ("default_settings", *loc[2:]))
        if len(inherited[1:]) > len(keys[2:]):
            return inherited, other
    return keys, value


def _words(error: ErrorDetails, value: Any) -> str:
    """Those of pydantic, but for where it speaks of Python's types."""
    kind = error["type"]
    if kind == "mistake":
        return error["msg"]
    if kind == "missing":
        return f"needs `{error['loc'][-1]}`"
    if kind == "extra_forbidden":
        return "isn't a key here. " + advise(error["loc"], error["input"])
    words = re.sub(r"^Value error, |^\w+ (?=should)|'", "", error["msg"])
    if kind in ("model_type", "dict_type"):
        words = "should be a section of `key: value` lines (a space after each colon), or `null`"
    elif kind.startswith("bool"):
        words = "should be true or false"
    if value is None:
        return f"has no value: it {words}"
    if isinstance(value, Mapping | list):
        return f"is a {'list' if isinstance(value, list) else 'section'}: it {words}"
    return f"is '{str(value)[:60]}': it {words}"


def advise(loc: Keys, valid: tuple[str, ...]) -> str:
    """For an unknown key: where it belongs, or else the nearest valid key."""
    key = str(loc[-1])
    if key in _RENAMED:
        return f"Newer configs have `{_RENAMED[key]}` for that."
    trainers = [name for name, it in TRAINER_TYPES.items() if key in it.settings.model_fields]
    if trainers and loc[-2:-1] == ("hyperparameters",):
        return f"It belongs to `trainer_type` {', '.join(trainers)}."
    if not (homes := [path[:-1] for path in key_paths() if path[-1] == key]):
        return nearest(key, valid)
    if home := max(homes, key=lambda each: len({*each} & {*loc})):  # the nearest to where it is
        return f"It belongs under `{': '.join(home)}`: check the indentation."
    place = "at the top level" if key in RunConfig.model_fields else "directly under a behavior"
    return f"It belongs {place}: check the indentation."


def key_paths() -> Iterator[tuple[str, ...]]:
    """Of every key, from a behavior or else from the top level. The usual ones come first."""
    for trainer in TRAINER_TYPES.values():
        yield from _paths(trainer.settings, "hyperparameters")
    yield from _paths(BehaviorSettings)
    for name, signal in SIGNALS.items():
        yield from _paths(signal, "reward_signals", name)
    yield from _paths(RunConfig)


def _paths(section: type[Settings], *home: str) -> Iterator[tuple[str, ...]]:
    for name, info in section.model_fields.items():
        yield *home, name
        for kind in info.annotation, *get_args(info.annotation):
            if isinstance(kind, type) and issubclass(kind, Settings) and kind != BehaviorSettings:
                yield from _paths(kind, *home, name)
