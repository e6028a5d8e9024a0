"""What a run keeps on disk of each behavior: the latest, numbered and best checkpoints."""

import copy
import json
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from bridge.errors import FileInUseError, PlaybridgeError
from bridge.files import write_file
from bridge.specs import BehaviorSpec
from trainers.buffers import replay_of
from trainers.export.onnx import export_onnx
from trainers.optim import split_state
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import LATEST, RunFolder
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.devices import random_state
from trainers.run.earlier import anchor_of


class Candidate(NamedTuple):
    """A behavior at one moment, with the very model that would ship."""

    checkpoint: Checkpoint
    model: bytes

    @staticmethod
    def of(checkpoint: Checkpoint, spec: BehaviorSpec) -> "Candidate":
        """For the game as it is now, whose package or reward parts may have changed."""
        checkpoint = replace(checkpoint, spec=spec)
        return Candidate(checkpoint, export_onnx(checkpoint.actor(trust_code=True)))


class Saver:
    """A checkpoint that can't be written ends the run. A model or a replay costs a warning, and so
    does a checkpoint that another program has open, since it can be saved under another name."""

    def __init__(self, folder: RunFolder, callbacks: Sequence[Callback]) -> None:
        self._folder, self._callbacks = folder, callbacks

    def save(self, behaviors: Collection[Behavior], numbered: Collection[Behavior]) -> None:
        """What matters most goes first, in case the disk fills up or the process dies."""
        saved: dict[Behavior, Checkpoint | None] = {}
        failures = []
        for behavior in behaviors:
            try:
                saved[behavior] = self._save_latest(behavior, behavior in numbered)
            except PlaybridgeError as error:  # the next behavior's may still fit
                failures.append(error)
        for behavior, checkpoint in saved.items():
            if checkpoint:
                self._save_numbered(behavior, checkpoint)
            elif not behavior.standing.ships_best:
                _export(behavior, [self._folder.model(behavior.name)] if behavior.step else [])
        if failures:
            raise failures[0]
        for behavior in behaviors:
            self.save_files(behavior)

    def freeze(self, behavior: Behavior) -> Candidate | None:
        model = _export(behavior, [])
        return Candidate(copy.deepcopy(self._checkpoint(behavior)), model) if model else None

    def save_best(self, behavior: Behavior, candidate: Candidate | None) -> None:
        self._folder.make(behavior.name)
        path, checkpoint = self._folder.best(behavior.name), self._checkpoint(behavior)
        if candidate:  # with the callbacks' present state, which holds its score
            checkpoint = replace(candidate.checkpoint, parts=checkpoint.parts)
        _write_unless_in_use(behavior, path, checkpoint.to_bytes())
        shipped = [self._folder.model(behavior.name)] if behavior.standing.ships_best else []
        _export(behavior, [path.with_suffix(".onnx"), *shipped], candidate and candidate.model)

    def _save_latest(self, behavior: Behavior, numbered: bool) -> Checkpoint | None:
        """Returns the checkpoint if it is to have a numbered copy."""
        home, checkpoint = self._folder.make(behavior.name), self._checkpoint(behavior)
        can_be_numbered = behavior.learner is not None and behavior.step > 0
        history = _history_with(behavior, _numbered(home, behavior.step, "onnx"))
        if numbered and can_be_numbered:
            checkpoint.history = history
        is_written = _write_unless_in_use(behavior, home / LATEST, checkpoint.to_bytes())
        checkpoint.history = history
        return checkpoint if can_be_numbered and (numbered or not is_written) else None

    def _save_numbered(self, behavior: Behavior, checkpoint: Checkpoint) -> None:
        """The oldest copies go only once the new one is whole."""
        home, step = self._folder.of(behavior.name), behavior.step
        write_file(_numbered(home, step, "pt"), checkpoint.to_bytes())
        kept = {entry["steps"] for entry in checkpoint.history}
        dropped = {int(entry["steps"]) for entry in behavior.history} - kept
        if len(behavior.history) > len(checkpoint.history):
            dropped = set()  # an earlier config kept more, and nobody has asked to delete them
        behavior.history = checkpoint.history
        shipped = [] if behavior.standing.ships_best else [self._folder.model(behavior.name)]
        _export(behavior, [*shipped, _numbered(home, step, "onnx")])
        for old_step in dropped:
            for suffix in ("pt", "onnx"):
                with suppress(OSError):  # it is gone already, or open in another program
                    _numbered(home, old_step, suffix).unlink()

    def save_files(self, behavior: Behavior) -> None:
        try:
            if save_files := getattr(behavior.learner, "save_files", None):
                save_files(self._folder.of(behavior.name))
            elif replay := replay_of(behavior.learner):
                replay.save(self._folder.of(behavior.name))
        except (PlaybridgeError, OSError) as error:
            what = f"The replay of {behavior.name!r} can't be saved: {error}"
            cure = (
                "Its checkpoint is whole, and a resume takes the last replay that was saved, if "
                "any. Free some space, or lower buffer_size."
            )
            behavior.findings.warn("replay-not-saved", what, cure)

    def _checkpoint(self, behavior: Behavior) -> Checkpoint:
        """Of a behavior whose learner is at rest."""
        if behavior.trainer:
            behavior.trainer.guard.verify()
        states = {each.state_key: each.state(behavior) for each in self._callbacks}
        settling = behavior.progress.settling
        checkpoint = Checkpoint(
            spec=behavior.spec,
            trainer_type=behavior.settings.trainer_type,
            saved_at=time.time(),
            step=behavior.step,
            updates=behavior.updates,
            settling=asdict(settling) if settling else None,
            progress_start=behavior.progress.start,
            chosen=behavior.chosen,
            starts_from=behavior.starts_from,
            learnt_offline=bool(behavior.settings.trainer.traits.offline),
            ships_best=behavior.standing.ships_best,
            ranges=behavior.ranges,
            metrics=behavior.metrics.totals(),
            history=behavior.history,
            parts={key: state for key, state in states.items() if state is not None},
        )
        if (learner := behavior.learner) is not None:
            actor, rng = learner.policy.actor, json.dumps(learner.policy.rng.bit_generator.state)
            checkpoint.network, checkpoint.kind = actor.settings.model_dump(mode="json"), actor.kind
            checkpoint.learner, checkpoint.moments = split_state(learner)
            checkpoint.random = {"policy": rng, **random_state(actor.device)}
            checkpoint.anchor = anchor_of(learner)
        return checkpoint


def _export(behavior: Behavior, paths: list[Path], model: bytes | None = None) -> bytes | None:
    """The first save is at step 0, so a network that can't be exported shows at once."""
    if behavior.learner is None:
        return None
    try:
        model = model or export_onnx(behavior.learner.policy.actor, behavior.spec.unity_package)
    except Exception as error:  # whatever went wrong, the run is worth more than the model
        _warn(behavior, "can't be exported to ONNX", error)
        return None
    for path in paths:
        try:
            write_file(path, model)
        except PlaybridgeError as error:
            _warn(behavior, "has a new model that can't be saved", error)
    return model


def _numbered(home: Path, step: int, suffix: str) -> Path:
    return home / f"{home.name}-{step}.{suffix}"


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
        write_file(path, data)
    except FileInUseError as error:
        cure = "Close that program, and the next save mends it."
        if path.name == LATEST:
            cure += " Until then each save is a numbered one: to resume, copy the last over it."
        behavior.findings.warn("file-in-use", str(error), cure, about=path.name)
        return False
    return True
