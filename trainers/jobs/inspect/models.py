"""ONNX models: Unity's loader checks, one trial decision, and what a decision costs a game."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from bridge import BehaviorSpec, PlaybridgeError
from bridge.sim.scene import agent_list
from trainers.export.loader_checks import check_model, misfits
from trainers.export.model_file import ModelFile, find_all
from trainers.export.packages import suitability
from trainers.export.runtime import UNFED_INPUTS, OnnxPolicy, open_session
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
        if not found.problems:
            found.facts |= costs(model)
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


def costs(model: bytes) -> dict[str, int]:
    """Of a model that runs. An operation is one of its layers' multiplications, with the addition.
    Many a graph computes its own shapes, so they are found by making one decision."""
    file = ModelFile(model)
    floats = (it for it in find_all(file.proto, TensorProto) if it.data_type == TensorProto.FLOAT)
    layers = [node for node in file.nodes if node.operator in ("Gemm", "MatMul", "Conv", "LSTM")]
    names = [*{it for node in layers for it in (*node.inputs[:3], node.outputs[0]) if it}]
    file.proto.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    shapes = {it: [1 if n is None else n for n in shape] for it, shape in file.inputs.items()}
    feed = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    results = open_session(file.proto.SerializeToString(), to_run=False).run(names, feed)
    tensors, operations = dict(zip(names, results, strict=False)), 0
    for node in layers:
        x, weight = (tensors[name] for name in node.inputs[:2])
        if node.operator == "LSTM":  # it has a weight for its state too
            operations += weight.size + tensors[node.inputs[2]].size
        else:
            terms = weight[0].size if node.operator == "Conv" else x.shape[-1]
            operations += terms * tensors[node.outputs[0]].size
    weights = sum(math.prod(each.dims) for each in floats)
    return {"weights": weights, "operations_per_decision": operations}
