"""ONNX models: Unity's loader checks, and one trial decision."""

from functools import partial
from pathlib import Path

import numpy as np

from bridge import BehaviorSpec, PlaybridgeError
from bridge.sim.scene import agent_list
from trainers.export.loader_checks import check_model, misfits
from trainers.export.model_file import ModelFile
from trainers.export.packages import suitability
from trainers.export.runtime import UNFED_INPUTS, OnnxPolicy
from trainers.jobs.inspect.inspection import Inspection
from trainers.play.policies import read_model

_MOST_TRIAL_NUMBERS = 10_000_000


def inspect_model(path: Path, spec: BehaviorSpec | None = None) -> Inspection:
    """With `spec`, the model must also fit that behavior."""
    model = read_model(path)
    file = ModelFile(model)
    found = Inspection("model", file.facts(), problems=check_model(model, spec))
    own = file.spec(path.stem)
    if not found.problems and UNFED_INPUTS.isdisjoint(file.inputs) and own.sensors:
        found.specs[own.name] = own
        found.problems += _try_out(model, own, file.memory_size or 0)
        if file.version == 2:
            found.checks[own.name] = partial(misfits, file)
    if not found.problems and check_model(model, deterministic=True):
        found.warnings.append(
            f"{path.name} has no deterministic outputs. Leave Deterministic Inference off in Unity."
        )
    objections = suitability(file)
    suited = [name for name, reasons in objections.items() if not reasons]
    unsuited = {name: reasons for name, reasons in objections.items() if reasons}
    found.facts |= {"unity_packages": suited, "unsuited_packages": unsuited}
    found.facts["loader_checks"] = "failed" if found.problems else "passed"
    if not suited:
        found.warnings.append(f"{path.name} suits none of Unity's packages. Export it again.")
    return found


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
