"""The parts of an ONNX file, from Python's and numpy's types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bridge.steps import Array
from trainers.export import model_pb2 as pb

_OPSET, _IR_VERSION = 9, 4
_ELEMENTS = {"float32": pb.FLOAT, "int64": pb.INT64, "bool": pb.BOOL}


def port(name: str, shape: Iterable[int | str], element: pb.Element = pb.FLOAT) -> pb.Port:
    """An input or output. An axis that varies has a name for a size."""
    axes = [pb.Axis(name=size) if isinstance(size, str) else pb.Axis(size=size) for size in shape]
    tensor = pb.TensorType(element=element, shape=pb.Shape(axes=axes))
    return pb.Port(name=name, type=pb.Type(tensor=tensor))


def node(
    operator: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
) -> pb.Node:
    given = [_attribute(name, attributes[name]) for name in sorted(attributes)]
    return pb.Node(
        name=outputs[0], operator=operator, inputs=inputs, outputs=outputs, attributes=given
    )


def constant(name: str, array: Array) -> pb.Constant:
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return pb.Constant(name=name, shape=array.shape, element=_ELEMENTS[array.dtype.name], data=data)


def model(graph: pb.Graph) -> bytes:
    opsets = [pb.Opset(domain="", version=_OPSET)]
    whole = pb.Model(ir_version=_IR_VERSION, producer="playbridge", graph=graph, opsets=opsets)
    return whole.SerializeToString()


def _attribute(name: str, value: Any) -> pb.Attribute:
    if isinstance(value, float):
        return pb.Attribute(name=name, kind=pb.Attribute.REAL, real=value)
    if isinstance(value, Iterable):
        return pb.Attribute(name=name, kind=pb.Attribute.WHOLES, wholes=value)
    return pb.Attribute(name=name, kind=pb.Attribute.WHOLE, whole=int(value))
