"""An ONNX graph under construction."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from bridge import Array, InputError

PRODUCER = "playbridge"
CLIPS_OUTLIERS = "clips_outliers"  # a key in the metadata of a model that does
_OPSET, _IR_VERSION = 9, 4


class ExportError(InputError):
    """The network does something that Unity's operators can't."""


class PackageError(ExportError):
    """The network does something that the runtime of an older package gets wrong."""

    def __init__(self, call: str, how: str, origin: str) -> None:
        super().__init__(
            f"The network can't be exported for this version of Unity's package: its runtime, "
            f"Barracuda, gets `{call}` wrong {how}, as at {origin}. Write that line in another "
            "way, or move to com.unity.ml-agents 3.0 or later."
        )


@dataclass(frozen=True)
class Value:
    """A tensor in the graph, with the shape that it had while we watched."""

    name: str
    shape: tuple[int, ...]
    is_bool: bool = False

    def axis(self, dim: int) -> int:
        """Counted from the front: opset 9 has no negative axes."""
        return dim % len(self.shape)


Input = Value | str | float  # a tensor, its name, or a number


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    origin: str = ""  # the line of Python that it came from
    call: str = ""  # and the torch function


def port(name: str, shape: Iterable[int | str], dtype: int = TensorProto.FLOAT) -> ValueInfoProto:
    """An input or output. An axis that varies has a name for a size."""
    return helper.make_tensor_value_info(name, dtype, list(shape))


class Graph:
    def __init__(self, for_barracuda: bool = False) -> None:
        self.for_barracuda = for_barracuda
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.origin = self.call = ""

    def constant(self, array: Array, name: str = "") -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants[name] = array
        return name

    def add(self, operator: str, *inputs: Input, **attributes: Any) -> str:
        """Appends a node, and returns the name of its output."""
        return self.add_many(1, operator, *inputs, **attributes)[0]

    def add_many(self, outputs: int, operator: str, *inputs: Input, **attributes: Any) -> list[str]:
        names = [f"{operator}_{len(self.nodes)}_{index}" for index in range(outputs)]
        operands = [self._name(each) for each in inputs]
        self.nodes.append(Node(operator, operands, names, attributes, self.origin, self.call))
        return names

    def output(self, name: str, source: str) -> None:
        self.nodes.append(Node("Identity", [source], [name], {}, self.origin))

    def reshape(self, x: Value | str, shape: Iterable[int]) -> str:
        return self.add("Reshape", x, self.constant(np.array([*shape], np.int64)))

    def _name(self, operand: Input) -> str:
        if isinstance(operand, Value):
            return operand.name
        return operand if isinstance(operand, str) else self.constant(np.array([operand], "f"))

    def free_batch_axis(self, other: "Graph") -> None:
        """Makes the graph fit any batch, given the same network's graph at another batch size.

        The two may differ only in one entry of each Reshape's shape, which becomes -1.
        """
        for node, twin in zip(self.nodes, other.nodes, strict=False):
            same = node == twin
            for name in node.inputs:
                if same and name in self.constants:
                    ours, theirs = self.constants[name], other.constants[name]
                    is_shape = node.operator == "Reshape" and ours.shape == theirs.shape
                    if is_shape and name == node.inputs[1] and np.sum(ours != theirs) == 1:
                        ours[ours != theirs] = -1
                    else:
                        same = np.array_equal(ours, theirs, equal_nan=True)
            if not same:
                raise ExportError(
                    f"The network can't be exported: what it does at {node.origin} changes with "
                    "the batch size, or from call to call. Treat each row alike, and let "
                    "constants broadcast."
                )

    def needed_by(self, outputs: list[ValueInfoProto]) -> list[Node]:
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def to_bytes(
        self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto], **metadata: str
    ) -> bytes:
        """A whole model. It leaves out whatever the outputs don't need."""
        kept = self.needed_by(outputs)
        needed = {name for node in kept for name in node.inputs}
        nodes = [
            helper.make_node(it.operator, it.inputs, it.outputs, it.outputs[0], **it.attributes)
            for it in kept
        ]
        constants = [
            numpy_helper.from_array(array, name)
            for name, array in self.constants.items()
            if name in needed
        ]
        model = helper.make_model(
            helper.make_graph(nodes, "policy", inputs, outputs, constants),
            producer_name=PRODUCER,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()
