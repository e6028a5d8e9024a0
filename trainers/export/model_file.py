"""Reads an ONNX file that anybody may have written."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto, ValueInfoProto, numpy_helper

from bridge.errors import InputError

_M = TypeVar("_M", bound=Message)


def parse_model(model: bytes) -> ModelProto:
    """Refuses what isn't ONNX, and a model that would have other files opened."""
    proto = ModelProto()
    try:
        proto.ParseFromString(model)
    except DecodeError:
        proto.Clear()
    if not proto.graph.output:
        raise InputError("This isn't an ONNX model, or it is cut short. Export or copy it again.")
    for tensor in find_all(proto, TensorProto):
        if tensor.external_data or tensor.data_location == TensorProto.EXTERNAL:
            raise InputError(
                f"The model keeps its tensor {tensor.name!r} in another file, which we don't "
                "open. Save the model as one file, with its weights inside."
            )
    return proto


def find_all(message: Message, kind: type[_M]) -> Iterator[_M]:
    """Every part of that kind, however deep: in attributes, subgraphs and functions too."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for part in [value] if isinstance(value, Message) else value:
                    yield from find_all(part, kind)


def declared_shape(value: ValueInfoProto) -> list[int | None]:
    """None stands for a dynamic axis."""
    axes = value.type.tensor_type.shape.dim
    return [axis.dim_value if axis.HasField("dim_value") else None for axis in axes]


def input_shapes(proto: ModelProto) -> dict[str, list[int | None]]:
    weights = {tensor.name for tensor in proto.graph.initializer}  # old files list them as inputs
    return {v.name: declared_shape(v) for v in proto.graph.input if v.name not in weights}


def constant_output(proto: ModelProto, name: str) -> list[int] | None:
    """The numbers of a graph output, or None unless it is a constant or an Identity of one."""
    graph = proto.graph
    if all(output.name != name for output in graph.output):
        return None
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in reversed(graph.node):
        if name in node.output and node.op_type == "Identity" and node.input:
            name = node.input[0]
        elif name in node.output and node.op_type == "Constant" and node.attribute:
            tensors[name] = node.attribute[0].t
    try:
        return [int(value) for value in np.ravel(numpy_helper.to_array(tensors[name]))] or None
    except (KeyError, OverflowError, TypeError, ValueError):
        return None
