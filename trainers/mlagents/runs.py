"""Its run folders: telling them from ours, reading their status, and keeping their files safe.

Nothing here needs torch.
"""

import filecmp
import json
import logging
import math
import shutil
import zipfile
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from bridge.errors import PlaybridgeError, explaining
from bridge.files import PARTIAL, with_room
from trainers.results.folder import LATEST, RunFolder, last_numbered, latest_checkpoint

logger = logging.getLogger(__name__)

BACKUP = "mlagents-backup"
_REPLACEABLE = "*.onnx", "*.nn", "configuration.yaml", "run_logs/*"  # beside the checkpoints
_THEIR_NAMES = b"network_body.", b"action_model."
_MOST_INDEX_BYTES = 50_000_000


class Status(NamedTuple):
    """What training_status.json says. ML-Agents writes it only when it exits in order."""

    lessons: dict[str, int]  # by parameter
    elo: dict[str, float]  # by behavior
    release: str  # of mlagents

    @classmethod
    def read(cls, run: Path) -> "Status":
        try:
            data = json.loads((run / "run_logs/training_status.json").read_bytes())
            entries = {name: each for name, each in data.items() if isinstance(each, dict)}
        except (OSError, ValueError, AttributeError, RecursionError):
            entries = {}

        def numbers(key: str) -> dict[str, Any]:
            found: dict[str, Any] = {name: each.get(key) for name, each in entries.items()}
            return {k: v for k, v in found.items() if type(v) in (int, float) and abs(v) < math.inf}

        lessons = {name: max(int(number), 0) for name, number in numbers("lesson_num").items()}
        release = entries.get("metadata", {}).get("mlagents_version", "")
        return cls(lessons, numbers("elo"), str(release)[:20])


def is_stock_checkpoint(path: Path) -> bool:
    """By the names in its index, which is searched and never unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(each for each in archive.namelist() if each.endswith("data.pkl"))
            with archive.open(name) as file:
                index = file.read(_MOST_INDEX_BYTES)
    except Exception:  # its reader has the words for what is wrong with it
        return False
    return b"playbridge_checkpoint" not in index and any(it in index for it in _THEIR_NAMES)


def is_stock_run(run: Path) -> bool:
    """Without a checkpoint to tell: we write a summary when a run ends, and leave a lock if it is
    killed. ML-Agents doesn't."""
    folder = RunFolder(run)
    if any(is_stock_checkpoint(latest_checkpoint(home)) for home in folder.behavior_folders()):
        return True
    ours = (folder.logs / "lock").exists() or (run / "summary.json").exists()
    return folder.logs.is_dir() and not ours


def with_its_name(home: Path) -> Path:
    """A behavior's folder as the user wrote it, unless that hides its name, as `.` does."""
    if home.is_symlink():
        return home.resolve()
    name = home.resolve().name
    return home if home.name == name else home / ".." / name


def latest_model(home: Path) -> Path:
    """That of a behavior's folder, which may not exist. Until a run of ML-Agents ends well, it has
    only numbered ones."""
    model = home.with_name(f"{home.name}.onnx")
    if model.is_file() or not is_stock_run(home.parent):
        return model
    return last_numbered(home, "onnx") or model


def is_our_model(path: Path) -> bool:
    with path.open("rb") as file:
        return b"playbridge" in file.read(20)  # a model begins with its producer


def keep_their_model(model: Path) -> None:
    """Before `export` replaces it. One that ML-Agents wrote can't be made again."""
    with explaining(f"Can't keep a copy of {model}"):
        if not model.is_file() or is_our_model(model):
            return
        shutil.copyfile(model, copy := next(it for it in _kept_names(model) if not it.exists()))
    logger.info("The model that was there is kept as %s.", copy)


def _kept_names(model: Path) -> Iterator[Path]:
    return _numbered_names(model.with_name(f"{model.name}.mlagents"))


def _original(file: Path) -> Path | None:
    """What ML-Agents left under that name, if anything. `export` may have replaced a model."""
    if file.suffix != ".onnx" or not is_our_model(file):
        return file
    return [None, *takewhile(Path.exists, _kept_names(file))][-1]


def back_up(run: Path) -> dict[str, Path]:
    """Copies whatever a resumed run might replace to a folder within it, unless that has been done.

    Returns the copy of each checkpoint that is still ML-Agents', by its behavior.
    """
    homes = RunFolder(run).behavior_folders()
    theirs = {home.name: home / LATEST for home in homes if is_stock_checkpoint(home / LATEST)}
    if not theirs:
        return {}
    for backup in _numbered_names(run / BACKUP):
        copies = {name: with_room(backup / name / LATEST, 0) for name in theirs}
        if not backup.exists():
            _copy(run, homes, backup)
        if all(_same(theirs[name], copy) for name, copy in copies.items()):
            break
    return copies


def _numbered_names(path: Path) -> Iterator[Path]:
    """`path`, and then the same with -2, -3 and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def _same(one: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(one, other, shallow=False)


def _copy(run: Path, homes: list[Path], backup: Path) -> None:
    run, homes = with_room(run), list(map(with_room, homes))
    files = [file for pattern in _REPLACEABLE for file in run.glob(pattern)]
    files += [file for home in homes for file in home.iterdir() if file.suffix in (".pt", ".onnx")]
    partial = run / f".{backup.name}{PARTIAL}"
    try:
        for file in files:
            if file.is_file() and file != run / "run_logs/lock" and (original := _original(file)):
                copy = partial / file.relative_to(run)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(original, copy)
        partial.rename(backup)
    except OSError as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise PlaybridgeError(
            f"Can't copy ML-Agents' files to {backup}: {error.strerror or error}. The run is as it "
            "was. Free some space, or start a new run from it with --initialize-from."
        ) from error
    logger.info("This run is ML-Agents'. Its files are kept as they were in %s.", backup)
