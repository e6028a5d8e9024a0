"""ONNX models: Unity's loader checks, one trial decision, and what a decision costs a game."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from bridge import BehaviorSpec, PlaybridgeError
from bridge.sim.scene import agent_list
from trainers.export.graph import Node
from trainers.export.loader_checks import check_model, misfits
from trainers.export.model_file import ModelFile, find_all
from trainers.export.packages import suitability
from trainers.export.runtime import UNFED_INPUTS, OnnxPolicy, open_session
from trainers.jobs.inspect.inspection import Inspection
from trainers.play.policies import read_model

_MOST_TRIAL_NUMBERS = 10_000_000
_ONLY_MOVE = {"Cast", "Concat", "Constant", "Flatten", "Gather", "Identity", "Reshape", "Shape"}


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
            found.facts |= costs(file)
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


_ONLY_MOVE |= {"ConstantOfShape", "Expand", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}


def costs(file: ModelFile) -> dict[str, int]:
    """Of a model that runs. A multiplication and its addition are one operation."""
    floats = (it for it in find_all(file.proto, TensorProto) if it.data_type == TensorProto.FLOAT)
    shapes = _shapes(file)
    return {
        "weights": sum(math.prod(each.dims) for each in floats),
        "operations_per_decision": sum(_operations(node, shapes) for node in file.nodes),
    }


def _shapes(file: ModelFile) -> dict[str, tuple[int, ...]]:
    """Of every tensor, found by making one decision: many a graph computes its own shapes."""
    proto = ModelProto()
    proto.CopyFrom(file.proto)
    names = [name for node in file.nodes for name in node.outputs if name]
    del proto.graph.output[:]
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    feed = {
        it: np.ones([size or 1 for size in shape], np.float32) for it, shape in file.inputs.items()
    }
    results = open_session(proto.SerializeToString(), to_run=False).run(names, feed)
    tensors = feed | dict(zip(names, results, strict=True))
    weights = {each.name: tuple(each.dims) for each in proto.graph.initializer}
    return weights | {name: np.shape(each) for name, each in tensors.items()}


def _operations(node: Node, shapes: Mapping[str, tuple[int, ...]]) -> int:
    inputs = [shapes.get(name, ()) for name in node.inputs]
    size = math.prod(shapes.get(node.outputs[0], ()))
    match node.operator:
        case "Gemm" | "MatMul":
            return size * inputs[0][0 if node.attributes.get("transA") else -1]
        case "Conv":
            return size * math.prod(inputs[1][1:])
        case "LSTM":
            return math.prod(inputs[1]) + math.prod(inputs[2])
    return 0 if node.operator in _ONLY_MOVE else max([size, *map(math.prod, inputs)])
