"""ONNX models: Unity's loader checks, then one trial decision."""

from functools import partial
from pathlib import Path

import numpy as np

from bridge.errors import InputError, PlaybridgeError
from bridge.sim.scene import agent_list
from bridge.specs import BehaviorSpec
from bridge.text import format_bytes
from trainers.export.loader_checks import check_model, describe_model, misfits
from trainers.export.model_file import parse_model
from trainers.export.model_spec import model_spec
from trainers.export.runtime import UNFED_INPUTS, OnnxPolicy
from trainers.export.suitability import suitability
from trainers.jobs.inspect.inspection import Inspection, actions_in_words, row
from trainers.play.models import read_model

_MOST_TRIAL_NUMBERS = 10_000_000


def inspect_model(path: Path, spec: BehaviorSpec | None = None) -> Inspection:
    """With `spec`, the model must also fit that behavior."""
    model = read_model(path)
    try:
        facts = describe_model(model)
        found = Inspection("model", facts, problems=check_model(model, spec))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    own = model_spec(path.stem, model)
    if not found.problems and UNFED_INPUTS.isdisjoint(facts["inputs"]) and own.sensors:
        found.specs[own.name] = own
        found.problems += _try_out(model, own, facts["memory_size"])
        if facts["version"] == 2:
            found.checks[own.name] = partial(misfits, model)
    if not found.problems and check_model(model, deterministic=True):
        found.warnings.append(
            f"{path.name} has no deterministic outputs. Leave Deterministic Inference off in Unity."
        )
    size = format_bytes(len(model))
    found.lines += [
        row("format", f"version {facts['version']}, opset {facts['opset']}, {size}"),
        *(row("input", f"{name} {shape[1:]}") for name, shape in facts["inputs"].items()),
        row("actions", actions_in_words(own)),
        row("memory", facts["memory_size"] or "none"),
        row("operators", ", ".join(facts["operators"])),
        row("loader checks", "failed" if found.problems else "passed"),
    ]
    _add_packages(path, model, found)
    return found


def _add_packages(path: Path, model: bytes, found: Inspection) -> None:
    objections = suitability(parse_model(model))
    suited = [name for name, reasons in objections.items() if not reasons]
    unsuited = {name: reasons for name, reasons in objections.items() if reasons}
    found.facts |= {"unity_packages": suited, "unsuited_packages": unsuited}
    found.lines.append(row("suits", f"Unity's packages {', '.join(suited)}" if suited else "none"))
    found.lines += [row(f"not {name}", "; ".join(reasons)) for name, reasons in unsuited.items()]
    if not suited:
        found.warnings.append(f"{path.name} suits none of Unity's packages. Export it again.")


def _try_out(model: bytes, spec: BehaviorSpec, memory_size: int) -> list[str]:
    """Weights can be ruined in a graph that has the right inputs and outputs."""
    sizes = [spec.mask_size, memory_size, *(sensor.nbytes // 4 for sensor in spec.sensors)]
    if min(sizes) < 0 or sum(sizes) > _MOST_TRIAL_NUMBERS:
        return ["The model's inputs have sizes that no behavior has."]
    steps = agent_list(spec, [np.zeros((1, *sensor.shape)) for sensor in spec.sensors]).steps
    try:
        continuous = OnnxPolicy(model, spec).act(steps).continuous
    except PlaybridgeError as error:
        return [str(error)]
    if continuous is not None and not np.isfinite(continuous).all():
        return ["The model's actions aren't finite. Export an earlier checkpoint."]
    return []
