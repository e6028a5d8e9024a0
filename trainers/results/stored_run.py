"""What a run's folder tells of it, be it ours or ML-Agents'. The run may be training meanwhile."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from bridge.errors import InputError
from bridge.findings import Finding
from bridge.text import printable
from trainers.config.load import load_quietly
from trainers.results.curves import read_curves
from trainers.results.folder import METRICS, RunFolder, saved_policies

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Settings that say where and how fast a run goes, and nothing of what it learns.
_INCIDENTAL = {
    *("run_id", "results_dir", "resume", "force", "checkpoint_seconds", "debug", "seed"),
    *("base_port", "editor_port", "host", "timeout_wait", "threads", "probe_steps"),
}


@dataclass(frozen=True)
class Scored:
    mean: float
    interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        reach = " ({:.3g} to {:.3g})".format(*self.interval) if self.interval else ""
        return f"{self.mean:.4g}{reach}"


class StoredRun:
    """Behaviors and tags are named as they are shown, with any control character spelt out."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self.folder, self.name = folder, name
        self.curves = read_curves(folder)
        self.status: str | None = None
        self.seed: int | None = None
        self.scores: dict[str, dict[str, Scored]] = {}  # by behavior, then by measure or `model`
        self.success: dict[str, str] = {}  # the stat, by behavior
        self.game: list[str] = []  # the flags that launch it
        self.health: dict[str, list[Finding]] = {}  # of those that were given a verdict
        self._names: dict[str, str] = {}
        self._is_damaged = False
        try:
            self._read_summary()
        except (OSError, ValueError, RecursionError):
            self._is_damaged = True
        if self._is_damaged:
            path = folder.path / "summary.json"
            logger.warning("%s is damaged, so the report has only the parts that are whole.", path)
        self.behaviors = list({**self._names, **self.curves})
        self.settings = self._read_settings()

    def models(self, behavior: str) -> tuple[str | None, str | None]:
        """The paths of the latest and the best."""
        name = self._names.get(behavior, behavior)
        numbered, best = saved_policies(self.folder.of(name))
        files = [*numbered, self.folder.model(name)]
        models = [str(each) for each in files if each.suffix == ".onnx" and each.is_file()]
        latest = models[-1] if models else None
        return latest, str(best) if best and best.suffix == ".onnx" else None

    def _read_summary(self) -> None:
        path = self.folder.path / "summary.json"
        summary = json.loads(path.read_bytes()) if path.is_file() else {}
        summary = self._whole(summary, dict) or {}
        self.status = self._whole(summary.get("status"), str)
        self.seed = self._whole(summary.get("seed"), int)
        for name, entry in (self._whole(summary.get("behaviors"), dict) or {}).items():
            self._names[printable(name)] = name
            self._read_behavior(printable(name), self._whole(entry, dict) or {})

    def _read_behavior(self, name: str, entry: dict[str, Any]) -> None:
        self.success[name] = self._whole(entry.get("success_stat"), str) or "Success"
        given = (self._whole(entry.get("recent"), dict) or {}) | {"model": entry.get("score")}
        self.scores[name] = {key: it for key in given if (it := self._whole(given[key], Scored))}
        if (listed := self._whole(entry.get("health"), list)) is None:
            return
        fields = (self._whole(each, dict) or {} for each in listed)
        rows = ([each.get(key) for key in ("level", "kind", "what", "cure")] for each in fields)
        findings = [found for row in rows if (found := self._whole(row, Finding))]
        has_trouble = any(each.level != "note" for each in findings)
        if has_trouble or len(findings) == len(listed):  # a lost finding may have been an error
            self.health[name] = findings

    def _whole(self, value: Any, kind: type[T]) -> T | None:
        """A value of summary.json, or None if it is missing or isn't of that kind."""
        try:
            return None if value is None else TypeAdapter(kind).validate_python(value)
        except ValidationError:
            self._is_damaged = True
            return None

    def _read_settings(self) -> dict[str, str]:
        """By dotted key, with the defaults filled in. Empty if they aren't known."""
        path = self.folder.path / "configuration.yaml"
        try:
            config = load_quietly(path)
        except InputError as error:
            if path.exists():
                logger.warning("The report lacks the settings of %s: %s", self.name, error)
            return {}
        env = config.env_settings
        if env.env_path:
            more = ["--env-args", *env.env_args] if env.env_args else []
            self.game = ["--env", env.env_path, *more]
        if self.seed is None and env.seed >= 0:
            self.seed = env.seed
        data = config.to_data()
        defaults, listed = data.pop("default_settings"), data.pop("behaviors")
        names = [self._names.get(each, each) for each in self.behaviors]
        used = {name: listed.get(name, defaults) for name in names}
        ours = self.status or (self.folder.path / METRICS).exists()
        data["trained by"] = "playbridge" if ours else "ML-Agents"
        return dict(flatten({**used, **data}))


def flatten(data: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The settings that bear on what is learnt, by dotted key."""
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        data = dict(enumerate(data))
    if isinstance(data, Mapping):
        for name, value in data.items():
            if name not in _INCIDENTAL or key == "environment_parameters":
                yield from flatten(value, f"{key}.{name}".removeprefix("."))
    elif data is not None:
        yield key, data if isinstance(data, str) else json.dumps(data)
