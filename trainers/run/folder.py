"""A run's folder: who may write it, what lies where, and what `--force` removes."""

from __future__ import annotations

import itertools
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bridge.errors import InputError
from bridge.files import atomic_write, safe_name
from trainers.config.sections import CheckpointSettings

LATEST = "checkpoint.pt"
_DEFAULT_ID = "ppo"


class RunFolder:
    """Laid out as ML-Agents lays it out."""

    def __init__(self, path: Path, run_id: str | None = None) -> None:
        self.path = path
        self.run_id = run_id or path.name
        self.logs = path / "run_logs"

    def of(self, behavior: str) -> Path:
        return self.path / safe_name(behavior)

    def model(self, behavior: str) -> Path:
        return self.path / f"{safe_name(behavior)}.onnx"

    def behavior_folders(self) -> list[Path]:
        """Those that a trainer made. Links are not followed."""
        return [
            folder
            for folder in (sorted(self.path.iterdir()) if self.path.is_dir() else ())
            if not folder.is_symlink() and folder.is_dir()
            if (folder / LATEST).exists() or any(folder.glob("events.out.tfevents.*"))
        ]

    def make(self, behavior: str) -> Path:
        return _make(self.of(behavior))

    def write_json(self, name: str, data: Any) -> None:
        self.write_text(name, json.dumps(data, indent=2, allow_nan=False) + "\n")

    def write_text(self, name: str, text: str) -> None:
        with atomic_write(self.path / name) as file:
            file.write(text.encode())

    def clear(self) -> None:
        """Removes an earlier run's results, and leaves whatever else the user keeps here."""
        for folder in self.behavior_folders():
            shutil.rmtree(folder)
            folder.with_name(f"{folder.name}.onnx").unlink(missing_ok=True)


@contextmanager
def claim(settings: CheckpointSettings) -> Iterator[RunFolder]:
    """The run's folder, locked against other trainers until the block ends or the process dies.

    The default run id never collides: it becomes `ppo-2`, `ppo-3` and so on.
    """
    results = Path(settings.results_dir).expanduser()
    fresh = not (settings.resume or settings.force)
    numbered = fresh and settings.run_id == _DEFAULT_ID
    for number in itertools.count(1):
        run_id = settings.run_id + (f"-{number}" if number > 1 else "")
        folder = RunFolder(results / run_id, run_id)
        _check(folder, settings)
        lock = _lock(folder)
        taken = fresh and bool(folder.behavior_folders())
        if lock and not taken:
            break
        if lock:
            lock.release()
        if not numbered:
            raise InputError(
                f"{folder.path} already holds a run. Add --resume to continue it or --force to "
                "overwrite it, or choose another --run-id."
                if lock
                else f"Another trainer is using {folder.path}. Stop it, or choose another --run-id."
            )
    assert lock
    try:
        yield folder
    finally:
        lock.release()


def earlier_run(settings: CheckpointSettings) -> RunFolder | None:
    """The run that `--initialize-from` names, by its id or its path."""
    if settings.initialize_from is None:
        return None
    places = [Path(settings.results_dir, settings.initialize_from), Path(settings.initialize_from)]
    for place in places:
        if (folder := RunFolder(place.expanduser())).behavior_folders():
            return folder
    raise InputError(f"--initialize-from: there is no run in {places[0]}.")


def find_checkpoints(run: str, results_dir: str = "results", best: bool = False) -> list[Path]:
    """The checkpoints that a file, a behavior's folder, or a run's folder or id stands for."""
    for place in (Path(run).expanduser(), Path(results_dir, run).expanduser()):
        if place.is_file():
            return [place]
        homes = [place] if (place / LATEST).is_file() else RunFolder(place).behavior_folders()
        paths = [home / (f"{home.resolve().name}-best.pt" if best else LATEST) for home in homes]
        if found := [path for path in paths if path.is_file()]:
            return found
    raise InputError(
        f"There is no {'best ' * best}checkpoint in {run} or {Path(results_dir, run)}."
    )


def _check(folder: RunFolder, settings: CheckpointSettings) -> None:
    if settings.resume and not (folder.logs.is_dir() or folder.behavior_folders()):
        raise InputError(f"There is no run to resume in {folder.path}. Check --run-id.")
    source = earlier_run(settings)
    if not settings.force:
        return
    if source and source.path.resolve() == folder.path.resolve():
        raise InputError("--force would erase the run that --initialize-from reads.")
    if not folder.path.resolve().is_relative_to(Path(settings.results_dir).expanduser().resolve()):
        raise InputError(f"--force won't follow the link {folder.path} out of the results folder.")


def _lock(folder: RunFolder) -> FileLock | None:
    lock = FileLock(_make(folder.logs) / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    except OSError as error:
        raise InputError(f"Can't write in {folder.logs}: {error.strerror}.") from error
    return lock


def _make(path: Path) -> Path:
    try:
        if path.is_symlink():
            raise InputError(f"{path} is a link, and a run writes only in its own folder.")
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't create {path}: {error.strerror}.") from error
    return path
