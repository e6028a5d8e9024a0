"""A run's folder: what lies where, and which of its files are the trainer's own."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from bridge.errors import InputError, PlaybridgeError, explaining
from bridge.files import is_link, safe_name, with_room, write_file
from trainers.config.load import plain
from trainers.config.sections import CheckpointSettings

LATEST = "checkpoint.pt"
METRICS, REPORT = "metrics.csv", "report.html"
EPISODES = "run_logs/episodes.json"  # those that its report replays
EVENTS = "events.out.tfevents.*"
SWEEP = "sweep.json"  # which marks a folder as a sweep's
_RECORDS = METRICS, REPORT, "summary.json", "configuration.yaml"
_STATUS_FILES = "run_logs/timers.json", "run_logs/training_status.json", EPISODES
_ROOM = 48  # characters for the name of a file, such as an event file's


class NotInRunError(InputError):
    """A run lacks the behavior that was asked for."""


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

    def best_files(self, behavior: str) -> list[Path]:
        """Its best model and its best checkpoint, as far as they exist."""
        best = self.best(behavior)
        return [path for path in (best.with_suffix(".onnx"), best) if path.exists()]

    def behavior_folders(self) -> list[Path]:
        """Those that a trainer made. Links are not followed."""
        if not self.path.is_dir():
            return []
        return [home for home in sorted(map(_roomy, self.path.iterdir())) if _is_trainers(home)]

    def holds_results(self) -> bool:
        """Whether there is any file here that a new run might replace."""
        has_records = any((self.path / name).exists() for name in _RECORDS)
        return has_records or bool(self.behavior_folders()) or any(self.path.glob("*.onnx"))

    def holds_sweep(self) -> bool:
        return (self.path / SWEEP).is_file()

    def make(self, behavior: str) -> Path:
        return make_folder(self.of(behavior))

    def write_json(self, name: str, data: Any) -> None:
        """NaN and infinity become null, since JSON has neither."""
        finite = json.loads(json.dumps(plain(data), default=str), parse_constant=lambda _: None)
        self.write_text(name, json.dumps(finite, indent=2) + "\n")

    def write_text(self, name: str, text: str) -> None:
        write_file(self.path / name, text.encode())

    def trained_files(self) -> list[Path]:
        """Checkpoints, models, replay and events, under the names that a trainer gives them."""
        files = []
        for home in self.behavior_folders():
            endings = r"\d+|best|best-\d+-old-rewards"
            saved = re.compile(rf"{re.escape(home.name)}-({endings})\.(pt|onnx)|replay\.zip")
            files += [file for file in home.iterdir() if saved.fullmatch(file.name)]
            files += [home.with_name(f"{home.name}.onnx"), home / LATEST, *home.glob(EVENTS)]
        return files

    def own_files(self) -> list[Path]:
        """All that a run writes, except its logs. Some may not exist."""
        return [*(self.path / name for name in _RECORDS + _STATUS_FILES), *self.trained_files()]

    def clear(self) -> None:
        """Removes an earlier run's results, and leaves whatever else the user keeps here."""
        for file, error in remove_files(self.own_files()).items():
            if not file.match(EVENTS):  # TensorBoard has those open, and will hide what they hold
                raise PlaybridgeError(f"--force can't remove {file}: {error.strerror}.") from error


def remove_files(files: Iterable[Path]) -> dict[Path, OSError]:
    """Removes each, and its folder once that is empty. Returns those that it couldn't remove."""
    failures = {}
    for file in sorted(files, key=lambda each: len(each.parts), reverse=True):
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            failures[file] = error
        with suppress(OSError):
            file.parent.rmdir()
    return failures


def is_behavior_folder(place: Path) -> bool:
    return latest_checkpoint(place).is_file()


def latest_checkpoint(home: Path) -> Path:
    """That of a behavior's folder, which may not exist. A copied run may lack `LATEST`."""
    return home / LATEST if (home / LATEST).exists() else last_numbered(home, "pt") or home / LATEST


def last_numbered(home: Path, suffix: str) -> Path | None:
    """ML-Agents' --force leaves a longer run's higher numbers behind. Its status file tells where
    the newer run ended, unless an event file shows that it was started again and then killed."""
    files = _numbered(home, suffix)
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        status = json.loads((home.parent / "run_logs/training_status.json").read_bytes())
        end = status[home.name]["final_checkpoint"]
        started = max((int(file.name.split(".")[3]) for file in home.glob(EVENTS)), default=0)
        if "mlagents_version" in status["metadata"] and started <= end["creation_time"]:
            files = {step: it for step, it in files.items() if step <= end["steps"]} or files
    return files[max(files)] if files else None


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
        raise NotInRunError(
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
    wanted = "best checkpoint" if best else "checkpoint"
    raise InputError(f"There is no {wanted} in {' or '.join(map(str, places))}.")


def saved_policies(home: Path) -> tuple[list[Path], Path | None]:
    """A behavior's numbered files, oldest first, and its best. Each is a model if it has one."""
    files = {file.stem: file for suffix in ("pt", "onnx") for file in home.glob(f"*-*.{suffix}")}
    steps = {stem.rpartition("-")[2]: file for stem, file in files.items()}
    return [steps[it] for it in sorted(filter(str.isdecimal, steps), key=int)], steps.get("best")


def make_folder(path: Path) -> Path:
    with explaining(f"Can't create {path}"):
        if is_link(path):
            raise InputError(f"{path} is a link, and a run writes only in its own folder.")
        path.mkdir(parents=True, exist_ok=True)
    return path


def _is_trainers(home: Path) -> bool:
    if is_link(home) or not home.is_dir():
        return False
    return (home / LATEST).exists() or any(home.glob(EVENTS)) or bool(_numbered(home))


def _roomy(home: Path) -> Path:
    """The names of a behavior's files repeat that of its folder."""
    return with_room(home, len(home.name) + _ROOM)


def _best(home: Path) -> Path:
    return home / f"{home.resolve().name}-best.pt"


def _numbered(home: Path, suffix: str = "pt") -> dict[int, Path]:
    """A behavior's numbered checkpoints or models, by step."""
    steps = {it.stem.removeprefix(f"{home.name}-"): it for it in home.glob(f"*-*.{suffix}")}
    return {int(step): file for step, file in steps.items() if step.isdecimal()}
