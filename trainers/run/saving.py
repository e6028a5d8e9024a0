"""What a run keeps on disk of each behavior: the latest, numbered and best checkpoints."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from bridge.errors import FileInUseError, PlaybridgeError
from bridge.files import atomic_write
from trainers.export.onnx import export_onnx
from trainers.learner import KeepsFiles
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import LATEST, RunFolder
from trainers.run.behavior import Behavior


class Saver:
    """A checkpoint that can't be written ends the run. A model can be made again, so it doesn't.

    Nor does a checkpoint that another program has open, since it can be saved under another name.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def save(self, behavior: Behavior, parts: dict[str, Any], numbered: bool) -> None:
        """The latest goes first, and the oldest last, so a death in between loses nothing."""
        home, earlier = self._folder.make(behavior.name), behavior.history
        stem = f"{home.name}-{behavior.step}"
        can_be_numbered = behavior.learner is not None and behavior.step > 0
        numbered = numbered and can_be_numbered
        checkpoint = behavior.checkpoint(parts)
        if numbered:
            checkpoint.history = _history_with(behavior, home / f"{stem}.onnx")
        data = checkpoint.to_bytes()
        if not _write_unless_in_use(behavior, home / LATEST, data) and can_be_numbered:
            numbered, checkpoint.history = True, _history_with(behavior, home / f"{stem}.onnx")
            data = checkpoint.to_bytes()
        models = [self._folder.model(behavior.name)] if behavior.step else []
        if numbered:
            _write(home / f"{stem}.pt", data)
            behavior.history = checkpoint.history
            models.append(home / f"{stem}.onnx")
        self._export(behavior, models)
        for step in {it["steps"] for it in earlier} - {it["steps"] for it in behavior.history}:
            for suffix in ("pt", "onnx"):
                with suppress(OSError):  # it is gone already, or open in another program
                    (home / f"{home.name}-{int(step)}.{suffix}").unlink()
        if isinstance(behavior.learner, KeepsFiles):
            behavior.learner.save_files(home)

    def save_best(self, behavior: Behavior, checkpoint: Checkpoint) -> None:
        self._folder.make(behavior.name)
        path = self._folder.best(behavior.name)
        _write_unless_in_use(behavior, path, checkpoint.to_bytes())
        self._export(behavior, [path.with_suffix(".onnx")])

    def _export(self, behavior: Behavior, paths: list[Path]) -> None:
        """The first save is at step 0, so a network that can't be exported shows at once."""
        if behavior.learner is None:
            return
        try:
            model = export_onnx(behavior.learner.policy.actor, behavior.spec.unity_package)
        except Exception as error:  # whatever went wrong, the run is worth more than the model
            _warn(behavior, "can't be exported to ONNX", error)
            return
        for path in paths:
            try:
                _write(path, model)
            except PlaybridgeError as error:
                _warn(behavior, "has a new model that can't be saved", error)


def _warn(behavior: Behavior, trouble: str, error: Exception) -> None:
    cure = "Training goes on, and `playbridge export` can write the model from a checkpoint later."
    behavior.findings.warn("no-model", f"{behavior.name!r} {trouble}: {error}", cure, about=trouble)


def _history_with(behavior: Behavior, model: Path) -> list[dict[str, Any]]:
    """The numbered checkpoints to keep, this step's among them, in ML-Agents' words."""
    entry = {
        "steps": behavior.step,
        "file_path": str(model),
        "reward": behavior.metrics.mean_reward,
        "creation_time": time.time(),
        "auxillary_file_paths": [str(model.with_suffix(".pt"))],
    }
    history = [each for each in behavior.history if each["steps"] != behavior.step] + [entry]
    keep = behavior.settings.keep_checkpoints
    return history[-keep:] if keep > 0 else history


def _write_unless_in_use(behavior: Behavior, path: Path, data: bytes) -> bool:
    try:
        _write(path, data)
    except FileInUseError as error:
        cure = "Close that program, and the next save mends it."
        if path.name == LATEST:
            cure += " Until then each save is a numbered one: to resume, copy the last over it."
        behavior.findings.warn("file-in-use", str(error), cure, about=path.name)
        return False
    return True


def _write(path: Path, data: bytes) -> None:
    with atomic_write(path) as file:
        file.write(data)
