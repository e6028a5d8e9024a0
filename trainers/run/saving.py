"""What a run keeps on disk of each behavior: the latest, numbered and best checkpoints."""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import Any

from bridge.files import atomic_write
from trainers.export.onnx import export_onnx
from trainers.learner import KeepsFiles
from trainers.run.behavior import Behavior
from trainers.run.folder import LATEST, RunFolder

logger = logging.getLogger(__name__)


class Saver:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._unexportable: set[str] = set()

    def save(self, behavior: Behavior, parts: dict[str, Any], numbered: bool) -> None:
        """The latest goes first, and the oldest last, so a death in between loses nothing."""
        home = self._folder.make(behavior.name)
        stem = f"{home.name}-{behavior.step}"
        numbered = numbered and behavior.learner is not None and behavior.step > 0
        expired = self._enter_history(behavior, home / f"{stem}.onnx") if numbered else []
        data = behavior.checkpoint(parts).to_bytes()
        _write(home / LATEST, data)
        model = self._export(behavior)
        if behavior.step:
            _write(self._folder.model(behavior.name), model)
        if numbered:
            _write(home / f"{stem}.pt", data)
            _write(home / f"{stem}.onnx", model)
        for step in expired:
            for suffix in ("pt", "onnx"):
                (home / f"{home.name}-{int(step)}.{suffix}").unlink(missing_ok=True)
        if isinstance(behavior.learner, KeepsFiles):
            behavior.learner.save_files(home)

    def save_best(self, behavior: Behavior, parts: dict[str, Any]) -> None:
        home = self._folder.make(behavior.name)
        _write(home / f"{home.name}-best.pt", behavior.checkpoint(parts).to_bytes())
        _write(home / f"{home.name}-best.onnx", self._export(behavior))

    def _enter_history(self, behavior: Behavior, model: Path) -> list[int]:
        """Notes a numbered checkpoint in ML-Agents' words. Returns the steps of those to remove."""
        entry = {
            "steps": behavior.step,
            "file_path": str(model),
            "reward": behavior.metrics.mean_reward,
            "creation_time": time.time(),
            "auxillary_file_paths": [str(model.with_suffix(".pt"))],
        }
        history = [each for each in behavior.history if each["steps"] != behavior.step] + [entry]
        keep = behavior.settings.keep_checkpoints
        expired, behavior.history = (
            (history[:-keep], history[-keep:]) if keep > 0 else ([], history)
        )
        return [each["steps"] for each in expired]

    def _export(self, behavior: Behavior) -> bytes | None:
        """The first save is at step 0, so a network that can't be exported shows at once."""
        if behavior.learner is None:
            return None
        try:
            return export_onnx(behavior.learner.policy.actor)
        except Exception as error:  # whatever went wrong, the run is worth more than the model
            if behavior.name not in self._unexportable:
                self._unexportable.add(behavior.name)
                logger.warning(
                    "%r can't be exported to ONNX: %s\nTraining goes on, and `playbridge export` "
                    "can write the model from a checkpoint later.",
                    behavior.name,
                    error,
                )
            return None


def _write(path: Path, data: bytes | None) -> None:
    if data is not None:
        with atomic_write(path) as file:
            file.write(data)
