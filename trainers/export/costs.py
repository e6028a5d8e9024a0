"""What a model costs a game: its weights, and the arithmetic of one decision."""

import math
from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, TensorProto, helper

from trainers.export.graph import Node
from trainers.export.model_file import ModelFile, find_all
from trainers.export.runtime import open_session

_ONLY_MOVE = {"Cast", "Concat", "Constant", "Flatten", "Gather", "Identity", "Reshape", "Shape"}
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
