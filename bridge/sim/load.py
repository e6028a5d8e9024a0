"""From `--env` and `--env-args` to a scene."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from bridge import AgentList, InputError, catalog
from bridge.sim.engine import Engine
from bridge.sim.scene import Answer, Scene

_MOST = 100_000  # agents, copies or milliseconds
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def load_scene(env: str, arguments: Sequence[str] = ()) -> Scene:
    """The scene for a `builtin:`, `gym:` or `pettingzoo:` spec, with its flags applied."""
    parsed = catalog.parse(env)
    if parsed is None:
        raise InputError(f"Expected builtin:NAME, gym:ID or pettingzoo:MODULE, not {env!r}.")
    kind, name = parsed
    parser = _EnvArgsParser(prog=env, add_help=False, allow_abbrev=False)
    if kind == "builtin":
        parser.add_argument("--agents", type=_within(int, 1), metavar="N")
        parser.add_argument("--step-ms", type=_within(float, 0), default=0.0, metavar="MS")
    else:
        parser.add_argument("--copies", type=_within(int, 1), default=1, metavar="N")
        parser.add_argument(
            "--kwargs", type=_keywords, nargs="+", action="extend", default=[], metavar="KEY=VALUE"
        )
    flags, others = parser.parse_known_args(arguments)
    # Unity's own flags, such as -batchmode, have one dash and mean nothing here.
    if unknown := [each for each in others if each.startswith("--")]:
        parser.error(f"unknown flag {unknown[0]}")

    if kind == "builtin":
        make = getattr(import_module(f"bridge.sim.scenes.{name}"), name.title())
        scene: Scene = make(flags.agents) if flags.agents else make()
        return _Slowed(scene, flags.step_ms / 1000) if flags.step_ms else scene

    from bridge.sim.copies import Copies, GymCopy  # they need Gymnasium
    from bridge.sim.zoo import make_zoo, zoo_copy

    keywords = {key: value for each in flags.kwargs for key, value in each.items()}
    if kind == "gym":
        return Copies(lambda: GymCopy(name, keywords), flags.copies)
    return Copies(lambda: zoo_copy(make_zoo(name, keywords)), flags.copies)


class _Slowed:
    """Stands in for a heavy game, in benchmarks."""

    def __init__(self, scene: Scene, seconds: float) -> None:
        self.scene, self.seconds = scene, seconds

    def reset(self, engine: Engine) -> Sequence[AgentList]:
        return self.scene.reset(engine)

    def step(self, actions: Sequence[Answer], engine: Engine) -> Sequence[AgentList]:
        due = time.perf_counter() + self.seconds
        lists = self.scene.step(actions, engine)
        time.sleep(max(due - time.perf_counter(), 0))
        return lists


class _EnvArgsParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"Bad --env-args: {message}.\n{self.format_usage().strip()}")


def _within(kind: type[float], least: int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) <= _MOST:
            raise argparse.ArgumentTypeError(f"expected {least} to {_MOST}, not {text!r}")
        return kind(text)

    return number


def _keywords(text: str) -> dict[str, Any]:
    """A JSON object, or `key=value`, which needs no quoting in any shell."""
    key, equals, value = text.partition("=")
    if equals and key.isidentifier():
        try:  # Python's spellings too: as a string, "False" would be true
            return {key: json.loads(_PYTHON_WORDS.get(value, value))}
        except ValueError:
            return {key: value}
    with suppress(ValueError):
        if isinstance(keywords := json.loads(text), dict):
            return keywords
    raise argparse.ArgumentTypeError(f"expected KEY=VALUE or a JSON object, not {text!r}")
