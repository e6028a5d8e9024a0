"""Reads an ONNX file that anybody may have written."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, ModelProto, TensorProto, ValueInfoProto, numpy_helper

from bridge.errors import InputError
from trainers.export.graph import Node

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
    if has_channels_last(proto):
        _trim_names(proto)
    return proto


def has_channels_last(proto: ModelProto) -> bool:
    """Whether it comes from TensorFlow, with which ML-Agents trained until 0.23."""
    return proto.producer_name == "tf2onnx"


def _trim_names(proto: ModelProto) -> None:
    """TensorFlow's names end in `:0`, which Unity's importer takes off."""
    graph = proto.graph
    named: list[Any] = [*graph.input, *graph.output, *graph.initializer, *graph.value_info]
    for value in named:
        value.name = str(value.name).removesuffix(":0")
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [str(name).removesuffix(":0") for name in names]


def nodes_of(proto: ModelProto) -> list[Node]:
    """As plain data. Of a tensor or a graph in an attribute, nothing is kept."""

    def value(given: AttributeProto) -> object:
        whole = given.i if given.type == given.INT else given.f
        return list(given.ints) if given.type == given.INTS else whole

    return [
        Node(str(it.op_type), [*it.input], [*it.output], {a.name: value(a) for a in it.attribute})
        for it in proto.graph.node
    ]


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
    fixed = (axis.HasField("dim_value") and axis.dim_value >= 0 for axis in axes)
    return [axis.dim_value if known else None for axis, known in zip(axes, fixed, strict=True)]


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
