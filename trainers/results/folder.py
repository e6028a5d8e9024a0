"""A run's folder: who may write it, what lies where, and what `--force` removes."""

import itertools
import json
import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bridge.errors import InputError, PlaybridgeError
from bridge.files import PARTIAL, atomic_write, is_link, safe_name, with_room
from trainers.config.sections import CheckpointSettings

logger = logging.getLogger(__name__)

LATEST = "checkpoint.pt"
METRICS, REPORT = "metrics.csv", "report.html"
EVENTS = "events.out.tfevents.*"
_REPORTS = METRICS, REPORT, "summary.json", "run_logs/timers.json", "run_logs/training_status.json"
_DEFAULT_ID = "ppo"
_ROOM = 48  # characters for the name of a file, such as an event file's


class RunFolder:
    """Laid out as ML-Agents lays it out."""

    def __init__(self, path: Path, run_id: str | None = None) -> None:
        self.path = with_room(path, _ROOM)
        self.run_id = run_id or path.name
        self.logs = path / "run_logs"

    def of(self, behavior: str) -> Path:
        return _roomy(self.path / safe_name(behavior))

    def find(self, behavior: str) -> Path:
        """Its folder for reading. ML-Agents names one after the behavior, whatever is in that."""
        theirs = [home for home in self.behavior_folders() if home.name == behavior]
        return theirs[0] if theirs and not self.of(behavior).is_dir() else self.of(behavior)

    def model(self, behavior: str) -> Path:
        return with_room(self.path / f"{safe_name(behavior)}.onnx", 0)

    def best(self, behavior: str) -> Path:
        return _best(self.of(behavior))

    def behavior_folders(self) -> list[Path]:
        """Those that a trainer made. Links are not followed."""
        return [
            folder
            for folder in (sorted(map(_roomy, self.path.iterdir())) if self.path.is_dir() else ())
            if not is_link(folder) and folder.is_dir()
            if (folder / LATEST).exists() or any(folder.glob(EVENTS)) or _numbered(folder)
        ]

    def holds_results(self) -> bool:
        return bool(self.behavior_folders()) or any(self.path.glob("*.onnx"))

    def make(self, behavior: str) -> Path:
        return _make(self.of(behavior))

    def write_json(self, name: str, data: Any) -> None:
        """NaN and infinity become null, since JSON has neither."""
        plain = json.loads(json.dumps(data, default=_as_json), parse_constant=lambda _: None)
        self.write_text(name, json.dumps(plain, indent=2) + "\n")

    def write_text(self, name: str, text: str) -> None:
        with atomic_write(self.path / name) as file:
            file.write(text.encode())

    def clear(self) -> None:
        """Removes an earlier run's results, and leaves whatever else the user keeps here."""
        files = [self.path / name for name in _REPORTS]
        for home in self.behavior_folders():
            saved = re.compile(rf"{re.escape(home.name)}-(\d+|best)\.(pt|onnx)|replay\.zip")
            files += [file for file in home.iterdir() if saved.fullmatch(file.name)]
            files += [home.with_name(f"{home.name}.onnx"), home / LATEST, *home.glob(EVENTS)]
        for file in files:
            try:
                file.unlink(missing_ok=True)
            except OSError as error:
                if file.match(EVENTS):  # TensorBoard has it open, and will hide what it holds
                    continue
                raise PlaybridgeError(f"--force can't remove {file}: {error.strerror}.") from error
            with suppress(OSError):
                file.parent.rmdir()  # once it is empty


@contextmanager
def claim(settings: CheckpointSettings) -> Iterator[RunFolder]:
    """The run's folder, locked against other trainers until the block ends or the process dies.

    The default run id never collides: it becomes `ppo-2`, `ppo-3` and so on.
    """
    try:
        folder, lock = _take(settings)
    except (OSError, ValueError) as error:  # such as a name that is too long, or holds a NUL
        reason = getattr(error, "strerror", None) or error
        place = Path(settings.results_dir, settings.run_id)
        raise InputError(f"Can't keep a run in {place}: {reason}.") from error
    try:
        for pattern in (f".*{PARTIAL}", f"*/.*{PARTIAL}"):  # from a trainer that died in mid-save
            for scrap in folder.path.glob(pattern):
                if scrap.parent == folder.path or not is_link(scrap.parent):
                    with suppress(OSError):
                        scrap.unlink()
        yield folder
    finally:
        lock.release()


def is_behavior_folder(place: Path) -> bool:
    return latest_checkpoint(place).is_file()


def latest_checkpoint(home: Path) -> Path:
    """That of a behavior's folder, which may not exist. A copied run may lack `LATEST`."""
    numbered = [] if (home / LATEST).exists() else _numbered(home)
    return numbered[-1] if numbered else home / LATEST


def earlier_path(settings: CheckpointSettings) -> Path | None:
    """What `--initialize-from` names: a run's folder, by its id or path, or else one checkpoint."""
    if settings.initialize_from is None:
        return None
    places = [Path(settings.results_dir, settings.initialize_from), Path(settings.initialize_from)]
    for place in places:
        if (found := _run_or_checkpoint(place.expanduser())).exists():
            return found
    raise InputError(
        f"--initialize-from: there is no run in {places[0]}. It takes a run's id or folder, or a "
        "checkpoint."
    )


def _run_or_checkpoint(place: Path) -> Path:
    """A behavior's folder stands for its latest checkpoint."""
    if (run := RunFolder(place)).behavior_folders():
        return run.path
    return latest_checkpoint(place) if place.is_dir() else place


def initial_checkpoint(
    settings: CheckpointSettings, behavior: str, init_path: str | None
) -> Path | None:
    """Where a new behavior's weights come from. A bare `init_path` is one in the earlier run."""
    earlier = earlier_path(settings)
    given = Path(init_path).expanduser() if init_path else None
    if given and given.is_dir():
        earlier, given = _run_or_checkpoint(given), None
    if not (earlier and earlier.is_dir()) or (given and len(given.parts) > 1):
        return given or earlier
    run = RunFolder(earlier)
    if not (home := run.find(behavior)).is_dir():
        known = ", ".join(repr(folder.name) for folder in run.behavior_folders())
        raise InputError(
            f"The run to start from, {run.path}, has {known}, but not {behavior!r}. "
            "Give that behavior a checkpoint as its `init_path`."
        )
    return home / given if given else latest_checkpoint(home)


def find_checkpoints(run: str, results_dir: str = "results", best: bool = False) -> list[Path]:
    """The checkpoints that a file, a behavior's folder, or a run's folder or id stands for."""
    places = dict.fromkeys([Path(run).expanduser(), Path(results_dir, run).expanduser()])
    for place in places:
        if place.is_file():
            return [place]
        homes = [place] if is_behavior_folder(place) else RunFolder(place).behavior_folders()
        paths = [_best(home) if best else latest_checkpoint(home) for home in homes]
        if found := [path for path in paths if path.is_file()]:
            return found
    raise InputError(f"There is no {'best ' * best}checkpoint in {' or '.join(map(str, places))}.")


def saved_policies(home: Path) -> tuple[list[Path], Path | None]:
    """A behavior's numbered files, oldest first, and its best. Each is a model if it has one."""
    files = {file.stem: file for suffix in ("pt", "onnx") for file in home.glob(f"*-*.{suffix}")}
    steps = {stem.rpartition("-")[2]: file for stem, file in files.items()}
    return [steps[it] for it in sorted(filter(str.isdecimal, steps), key=int)], steps.get("best")


def _take(settings: CheckpointSettings) -> tuple[RunFolder, FileLock]:
    results = Path(settings.results_dir).expanduser()
    fresh = not (settings.resume or settings.force)
    numbered = fresh and settings.run_id == _DEFAULT_ID
    for number in itertools.count(1):
        run_id = settings.run_id + (f"-{number}" if number > 1 else "")
        folder = RunFolder(results / run_id, run_id)
        if numbered and folder.holds_results():
            continue
        if settings.resume:
            _check_resume(folder)
        if settings.force:
            _check_force(folder, settings)
        lock = FileLock(_make(folder.logs) / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            _check_locks_work(folder.logs)
            refusal = f"Another trainer is using {folder.path}. Stop it,"
        else:
            if not (fresh and folder.holds_results()):
                break
            lock.release()
            refusal = (
                f"{folder.path} already holds a run. Add --resume to continue it or --force to "
                "overwrite it,"
            )
        if not numbered:
            raise InputError(f"{refusal} or choose another --run-id.")
    return folder, lock


def _check_locks_work(logs: Path) -> None:
    """Where a file system has no locks, an older filelock says that every one is taken."""
    trial = logs / f"lock-{secrets.token_hex(8)}"
    try:
        FileLock(trial).acquire(blocking=False).lock.release()
    except Timeout as error:
        raise InputError(
            f"Files can't be locked in {logs}. Give --results-dir a folder on another disk."
        ) from error
    finally:
        trial.unlink(missing_ok=True)


def _check_resume(folder: RunFolder) -> None:
    homes = folder.behavior_folders()
    if not (homes or (folder.logs.is_dir() and not folder.holds_results())):
        raise InputError(f"There is no run to resume in {folder.path}. Check --run-id.")
    for home in homes:
        if not (home / LATEST).exists() and (numbered := _numbered(home)):
            raise InputError(f"{home / LATEST} is missing. Copy {numbered[-1].name} to that name.")
    if not any((home / LATEST).exists() for home in homes):
        logger.warning("%s has no checkpoint yet, so the run starts at step 0.", folder.path)
    if folder.run_id == _DEFAULT_ID and folder.path.with_name(f"{_DEFAULT_ID}-2").is_dir():
        logger.warning(
            "This resumes %s, the first of several runs. For a later one, add --run-id %s-N.",
            folder.path,
            _DEFAULT_ID,
        )


def _check_force(folder: RunFolder, settings: CheckpointSettings) -> None:
    read = earlier_path(settings)
    if read and real_path(read if read.is_dir() else read.parent.parent) == real_path(folder.path):
        raise InputError(
            "--force would erase the run that --initialize-from reads. Choose another --run-id."
        )
    if not real_path(folder.path).is_relative_to(real_path(Path(settings.results_dir))):
        raise InputError(f"--force won't follow the link {folder.path} out of the results folder.")
    if settings.inference and any((home / LATEST).exists() for home in folder.behavior_folders()):
        raise InputError(
            f"--force would erase the run in {folder.path}, and --inference trains no other. "
            "To watch that run play, use --inference --resume."
        )


def real_path(path: Path) -> Path:
    """In one form, for comparing."""
    return with_room(path.expanduser().resolve())


def _roomy(home: Path) -> Path:
    """The names of a behavior's files repeat that of its folder."""
    return with_room(home, len(home.name) + _ROOM)


def _best(home: Path) -> Path:
    return home / f"{home.resolve().name}-best.pt"


def _numbered(home: Path) -> list[Path]:
    """A behavior's numbered checkpoints, oldest first."""
    steps = {file: file.stem.removeprefix(f"{home.name}-") for file in home.glob("*-*.pt")}
    return sorted((file for file in steps if steps[file].isdecimal()), key=lambda f: int(steps[f]))


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _make(path: Path) -> Path:
    try:
        if is_link(path):
            raise InputError(f"{path} is a link, and a run writes only in its own folder.")
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't create {path}: {error.strerror}.") from error
    return path
