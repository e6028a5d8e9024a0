"""Runs and their checkpoints. Nothing here writes, so a run may be training meanwhile."""

import json
from contextlib import suppress
from pathlib import Path

from bridge.errors import InputError
from bridge.specs import BehaviorSpec, spec_facts
from trainers.jobs.inspect.inspection import Inspection
from trainers.jobs.inspect.models import inspect_model
from trainers.mlagents.checkpoint import StockCheckpoint, model_flaw, open_checkpoint
from trainers.mlagents.runs import is_stock_checkpoint, is_stock_run, latest_model
from trainers.mlagents.sensors import UnknownSensors
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import LATEST, RunFolder, latest_checkpoint


def inspect_checkpoint(path: Path) -> Inspection:
    saved = open_checkpoint(path)
    return _describe(saved, path) if isinstance(saved, Checkpoint) else _describe_stock(saved)


def _describe_stock(theirs: StockCheckpoint) -> Inspection:
    try:
        found = _describe(theirs.converted(theirs.spec()), theirs.path)
    except UnknownSensors as error:
        spec = BehaviorSpec(theirs.name, (), theirs.continuous_size, theirs.branches)
        found = _describe(theirs.converted(spec), theirs.path)
        sensors = [str(each) for each in theirs.sensors.traces()]
        found.facts |= {"observation_shapes": None, "sensor_names": None, "sensors": sensors}
        found.specs, found.checks = {}, {theirs.name: theirs.misfits}
        found.warnings.append(f"{theirs.path} doesn't tell {error}: `export` needs --against.")
    found.facts["written_by"] = f"mlagents {theirs.status.release}".strip()
    return found


def _describe(saved: Checkpoint, path: Path) -> Inspection:
    spec = saved.spec
    facts = {
        "behavior": spec.name,
        "trainer_type": saved.trainer_type if saved.kind else None,
        "training_steps": saved.step,
        "updates": saved.updates,
        "mean_reward": saved.metrics.get("mean_reward"),
        **spec_facts(spec),
        "network_settings": saved.network,
        "unity_package": spec.unity_package or None,
    }
    found = Inspection("checkpoint", facts, {spec.name: spec})
    try:
        saved.refuse_if_ruined(path, "actor.")
    except InputError as error:
        found.problems.append(str(error))
    return found


def inspect_run(path: Path) -> Inspection:
    found, file = Inspection("run", {}), path / "summary.json"
    try:
        summary = dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError, RecursionError):
        found.warnings.append(f"{file} is damaged. Resuming the run writes it again.")
        summary = {}
    found.facts = {"status": summary.get("status"), "seed": summary.get("seed"), "behaviors": {}}
    if stock := is_stock_run(path):
        found.warnings.append("This run is ML-Agents'. `train --resume` first copies its files.")
    for home in RunFolder(path).behavior_folders():
        own = _inspect_behavior(home, stock)
        name = own.facts.get("behavior", home.name)
        with suppress(KeyError, TypeError):  # an older run has none
            own.facts["health"] = summary["behaviors"][name]["health"]
        found.facts["behaviors"][name] = own.facts
        found.specs |= own.specs
        found.checks |= own.checks
        found.warnings += own.warnings
        found.problems += own.problems
    return found


def _inspect_behavior(home: Path, stock: bool) -> Inspection:
    own, model = Inspection("checkpoint", {}), latest_model(home)
    checkpoint = latest_checkpoint(home) if stock else home / LATEST
    try:
        own = inspect_checkpoint(checkpoint)
    except InputError as error:  # people share a run of ML-Agents for its model alone
        (own.warnings if stock and model.is_file() else own.problems).append(str(error))
    kept = sorted((each.name for each in home.glob("*.pt")), key=lambda name: (len(name), name))
    own.facts |= {"checkpoints": kept, "model": str(model) if model.is_file() else None}
    if model.is_file():
        _add_model(model, checkpoint, home.name, own)
    elif own.facts.get("trainer_type") and own.facts["training_steps"]:
        own.warnings.append(f"{model} is missing. `playbridge export` writes it.")
    return own


def _add_model(model: Path, checkpoint: Path, name: str, own: Inspection) -> None:
    """To the inspection of its behavior's checkpoint."""
    try:
        checked = inspect_model(model, next(iter(own.specs.values()), None))
    except InputError as error:
        own.problems.append(str(error))
        return
    if not own.specs and checked.specs:  # without a checkpoint, the model tells the shapes
        [spec] = checked.specs.values()
        own.specs = {name: spec}
        for check in checked.checks.values():
            own.checks = {name: check}
        own.facts |= spec_facts(spec)
    own.facts |= {key: checked.facts[key] for key in ("unity_packages", "loader_checks")}
    own.problems += [f"{model}: {problem}" for problem in checked.problems]
    if is_stock_checkpoint(checkpoint) and (flaw := model_flaw(model, checkpoint)):
        own.warnings.append(f"{flaw} `playbridge export` writes the checkpoint's model.")
