"""Reads an ONNX file that anybody may have written."""

import json
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper

from bridge import BehaviorSpec, InputError, SensorSpec
from bridge.specs import RewardPart
from bridge.wire.behaviors import MAX_SENSORS
from trainers.export.graph import Node

REWARD_PARTS = "reward_parts"  # in our metadata: the index of each input that is one, by its name
_M = TypeVar("_M", bound=Message)
_STANDARD_DOMAINS = "", "ai.onnx"
_FACTS = (
    *("version", "opset", "producer", "sensor_names", "observation_shapes", "continuous_size"),
    *("discrete_branches", "memory_size", "inputs", "outputs", "operators"),
)


class ModelFile:
    """What a model says of itself. None stands for a dynamic axis, or for a missing constant."""

    def __init__(self, model: bytes) -> None:
        self.proto = proto = parse_model(model)
        self.producer = str(proto.producer_name)
        self.channels_last = self.producer == "tf2onnx"  # ML-Agents used TensorFlow until 0.23
        if self.channels_last:
            _trim_names(proto)
        self.nodes = [_plain_node(each) for each in proto.graph.node]
        self.operators = sorted({_operator(each) for each in find_all(proto, NodeProto)})
        opsets = [each.version for each in proto.opset_import if each.domain in _STANDARD_DOMAINS]
        self.opset = max(opsets, default=None)

        weights = {each.name for each in proto.graph.initializer}  # old files list them as inputs
        inputs = [each for each in proto.graph.input if each.name not in weights]
        # protobuf gives bytes for a name that isn't UTF-8.
        self.inputs = {str(each.name): _declared_shape(each) for each in inputs}
        self.outputs = {str(each.name): _declared_shape(each) for each in proto.graph.output}

        self.version, self.memory_size = self._number("version_number"), self._number("memory_size")
        self.sensor_names = _sensor_names(self.inputs, self.version)
        self.observation_shapes = [self.sensor_shape(name) for name in self.sensor_names]
        continuous = self._number("continuous_action_output_shape") or 0
        branches = self._numbers("discrete_action_output_shape")
        if not continuous and not any(branches) and (size := self._number("action_output_shape")):
            is_continuous = self._number("is_continuous_control")
            continuous, branches = (size, []) if is_continuous else (0, [size])
        self.continuous_size, self.discrete_branches = continuous, branches

    def facts(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        return {name: getattr(self, name) for name in _FACTS}

    def spec(self, name: str) -> BehaviorSpec:
        """Of version 2, one vector stands for all of them, and one branch for all branches."""
        goals, package = self._goal_inputs(), "2.0" if self.barracuda_inputs() else ""
        shapes = zip(self.sensor_names, self.observation_shapes, strict=True)
        sensors = tuple(SensorSpec(it, tuple(shape), goal=it in goals) for it, shape in shapes)
        parts = self.reward_parts() if self.version != 2 else ()
        sensors = tuple(it for at, it in enumerate(sensors) if all(at != p.index for p in parts))
        branches = tuple(self.discrete_branches)
        return BehaviorSpec(name, sensors, self.continuous_size, branches, package, parts)

    def reward_parts(self) -> tuple[RewardPart, ...]:
        """Those that it declares as inputs, and ignores."""
        metadata = {each.key: each.value for each in self.proto.metadata_props}
        try:
            places = json.loads(metadata.get(REWARD_PARTS, "{}"))
            return tuple(RewardPart(name, int(index)) for name, index in places.items())
        except (AttributeError, OverflowError, RecursionError, TypeError, ValueError):
            return ()

    def sensor_shape(self, name: str) -> list[Any]:
        shape = self.inputs.get(name, [1, 0])[1:]
        return [shape[2], *shape[:2]] if len(shape) == 3 and self.channels_last else shape

    def buffer_sensors(self) -> set[str]:
        shapes = self.inputs.items()
        return {name for name, shape in shapes if len(shape) == 3 and name.startswith("obs_")}

    def barracuda_inputs(self) -> set[str]:
        """The BufferSensors whose values the graph expects in Barracuda's order.

        Such an input is read only by a Transpose, whose result is only reshaped.
        """

        def readers(name: str) -> list[Node]:
            return [node for node in self.nodes if name in node.inputs and node.operator != "Shape"]

        def undoes_the_order(node: Node) -> bool:
            swaps = node.operator == "Transpose" and node.attributes.get("perm") == [0, 2, 1]
            after = {each.operator for name in node.outputs for each in readers(name)}
            return swaps and after == {"Reshape"}

        found = {name: readers(name) for name in self.buffer_sensors()}
        return {it for it, first in found.items() if first and all(map(undoes_the_order, first))}

    def _goal_inputs(self) -> set[str]:
        """Those from which a hypernetwork generates its weights: a Gemm's result, reshaped and
        multiplied from the left."""
        makers = {name: node for node in self.nodes if node.inputs for name in node.outputs}
        sources = {name: {name} for name in self.inputs}
        for name, node in makers.items():
            operands = () if node.operator == "Shape" else node.inputs
            sources[name] = set[str]().union(*(sources.get(each, ()) for each in operands))
        for node in makers.values():
            reshape = makers.get(node.inputs[-1]) if node.operator == "MatMul" else None
            gemm = makers.get(reshape.inputs[0]) if reshape else None
            if reshape and gemm and (reshape.operator, gemm.operator) == ("Reshape", "Gemm"):
                return sources[gemm.outputs[0]]
        return set()

    def _number(self, name: str) -> int | None:
        return next(iter(self._numbers(name)), None)

    def _numbers(self, name: str) -> list[int]:
        """Those of an output, if it is a constant or an Identity of one."""
        if name not in self.outputs:
            return []
        tensors = {tensor.name: tensor for tensor in self.proto.graph.initializer}
        for node in reversed(self.proto.graph.node):
            if name in node.output and node.op_type == "Identity" and node.input:
                name = node.input[0]
            elif name in node.output and node.op_type == "Constant" and node.attribute:
                tensors[name] = node.attribute[0].t
        try:
            return [int(value) for value in np.ravel(numpy_helper.to_array(tensors[name]))]
        except (KeyError, OverflowError, TypeError, ValueError):
            return []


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


def _trim_names(proto: ModelProto) -> None:
    """TensorFlow's names end in `:0`, which Unity's importer takes off."""
    graph = proto.graph
    named: list[Any] = [*graph.input, *graph.output, *graph.initializer, *graph.value_info]
    for value in named:
        value.name = str(value.name).removesuffix(":0")
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [str(name).removesuffix(":0") for name in names]


def _plain_node(node: NodeProto) -> Node:
    """Of a tensor or a graph in an attribute, nothing is kept."""

    def value(given: AttributeProto) -> object:
        whole = given.i if given.type == given.INT else given.f
        return list(given.ints) if given.type == given.INTS else whole

    attributes = {each.name: value(each) for each in node.attribute}
    return Node(str(node.op_type), [*node.input], [*node.output], attributes)


def _operator(node: NodeProto) -> str:
    domain = "" if node.domain in _STANDARD_DOMAINS else f"{node.domain}."
    return f"{domain}{node.op_type}"


def _declared_shape(value: ValueInfoProto) -> list[int | None]:
    axes = value.type.tensor_type.shape.dim
    fixed = (axis.HasField("dim_value") and axis.dim_value >= 0 for axis in axes)
    return [axis.dim_value if known else None for axis, known in zip(axes, fixed, strict=True)]


def _sensor_names(inputs: Collection[str], version: int | None) -> list[str]:
    """Version 2 keeps the place of its BufferSensors alone. The rest fill the gaps between them."""
    numbered = [f"obs_{index}" for index in range(MAX_SENSORS)]
    if version != 2:
        return list(takewhile(inputs.__contains__, numbered))
    rest = [*(f"visual_observation_{index}" for index in range(len(inputs))), "vector_observation"]
    rest = [name for name in rest if name in inputs]
    names: list[str] = []
    while len(names) < MAX_SENSORS and (rest or set(inputs) & set(numbered[len(names) :])):
        own = numbered[len(names)]
        names.append(own if own in inputs or not rest else rest.pop(0))
    return names
