"""How each torch call is written in opset 9, by the operators of Unity's own models if possible.

A rule takes the graph, the call's result, and then the call's own arguments, with a `Value` for
each tensor. It returns the result's name. Its parameters carry torch's names, for keyword calls.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import TensorProto

from bridge.experience.ranges import LARGEST
from trainers.export import barracuda
from trainers.export.graph import Graph, PackageError, Value

Rule: TypeAlias = Callable[..., str | list[str]]
Operand: TypeAlias = Value | float
Sizes: TypeAlias = int | Sequence[int]
_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}


class Unsupported(Exception):
    """Its text, if any, completes the call's name: `max_pool2d` "with ceil_mode"."""


def rule(*calls: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(calls, function))
        return function

    return register


def _float(g: Graph, x: Operand) -> Operand | str:
    return g.add("Cast", x, to=TensorProto.FLOAT) if isinstance(x, Value) and x.is_bool else x


def _sizes(value: Sizes, count: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * count if len(values) == 1 else values


# Element by element


def _unary(operator: str) -> Rule:
    return lambda g, out, input, inplace=False: g.add(operator, input)


def _binary(operator: str, swapped: bool = False) -> Rule:
    def translate(g: Graph, out: Value, input: Operand, other: Operand) -> str:
        if out.is_bool and operator != "Less":
            raise Unsupported("on two masks")
        a, b = _float(g, input), _float(g, other)
        return g.add(operator, b, a) if swapped else g.add(operator, a, b)

    return translate


for _name in "Abs", "Cos", "Erf", "Exp", "Log", "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh":
    RULES[_name.lower()] = _unary(_name)
for _name in "Add", "Sub", "Mul", "Div", "Pow":
    RULES[_name.lower()] = _binary(_name)
for _name in "Sub", "Div", "Pow":  # with a number on the left
    RULES["r" + _name.lower()] = _binary(_name, swapped=True)
RULES |= {"lt": _binary("Less"), "gt": _binary("Less", swapped=True), "invert": _unary("Not")}
RULES["le"] = lambda g, out, a, b: g.add("Not", g.add("Less", b, a))
RULES["ge"] = lambda g, out, a, b: g.add("Not", g.add("Less", a, b))
RULES["neg"] = lambda g, out, x: g.add("Mul", x, -1)
RULES["square"] = lambda g, out, x: g.add("Mul", x, x)
RULES["rsqrt"] = lambda g, out, x: g.add("Div", 1, g.add("Sqrt", x))
RULES["masked_fill"] = lambda g, out, x, mask, value: g.add("Where", mask, value, x)
RULES["relu6"] = lambda g, out, x, inplace=False: g.add("Clip", x, min=0.0, max=6.0)
RULES["silu"] = lambda g, out, x, inplace=False: g.add("Mul", x, g.add("Sigmoid", x))
RULES["elu"] = lambda g, out, x, alpha=1, inplace=False: g.add("Elu", x, alpha=float(alpha))


@rule("leaky_relu")
def _leaky(
    g: Graph, out: Value, x: Value, negative_slope: float = 0.01, inplace: bool = False
) -> str:
    return g.add("LeakyRelu", x, alpha=float(negative_slope))


@rule("where")
def _where(g: Graph, out: Value, condition: Value, input: Operand, other: Operand) -> str:
    if not condition.is_bool and isinstance(input, Value):  # the method has the condition second
        condition, input = input, condition
    return g.add("Where", condition, input, other)


@rule("softplus")
def _softplus(g: Graph, out: Value, x: Value, beta: float = 1, threshold: float = 20) -> str:
    return g.add("Div", g.add("Softplus", g.add("Mul", x, beta)), beta)


@rule("hardtanh")
def _hardtanh(
    g: Graph, out: Value, x: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> str:
    return _clamp(g, out, x, min_val, max_val)


@rule("gelu")
def _gelu(g: Graph, out: Value, x: Value, approximate: str = "none") -> str:
    if approximate == "tanh":
        inner = g.add("Add", x, g.add("Mul", g.add("Mul", x, x), g.add("Mul", x, 0.044715)))
        step = g.add("Tanh", g.add("Mul", inner, math.sqrt(2 / math.pi)))
    else:
        step = g.add("Erf", g.add("Mul", x, math.sqrt(0.5)))
    return g.add("Mul", g.add("Mul", x, 0.5), g.add("Add", step, 1))


@rule("clamp", "clip")
def _clamp(
    g: Graph, out: Value, x: Value, min: float | None = None, max: float | None = None
) -> str:
    low, high = -LARGEST if min is None else min, LARGEST if max is None else max
    return g.add("Clip", x, min=float(low), max=float(high))


@rule(
    "float", "to", "type_as", "contiguous", "clone", "detach", "dropout", "dropout1d", "dropout2d"
)
def _same_values(g: Graph, out: Value, x: Value, *_: Any, **__: Any) -> str:
    to = TensorProto.BOOL if out.is_bool else TensorProto.FLOAT
    return x.name if x.is_bool == out.is_bool else g.add("Cast", x, to=to)


# Shapes


@rule("reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshape(g: Graph, out: Value, x: Value, *_: Any, **__: Any) -> str:
    return g.reshape(x, out.shape)


@rule("permute")
def _permute(g: Graph, out: Value, x: Value, *order: Any, dims: Any = None) -> str:
    dims = dims or (order[0] if isinstance(order[0], Sequence) else order)
    return g.add("Transpose", x, perm=[x.axis(dim) for dim in dims])


@rule("transpose", "swapaxes")
def _transpose(g: Graph, out: Value, x: Value, dim0: int, dim1: int) -> str:
    order = list(range(len(x.shape)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return g.add("Transpose", x, perm=order)


@rule("cat", "concat")
def _cat(g: Graph, out: Value, tensors: list[Value], dim: int = 0) -> str:
    parts = [x if out.is_bool else _float(g, x) for x in tensors if math.prod(x.shape)]
    return g.add("Concat", *parts, axis=out.axis(dim))


@rule("stack")
def _stack(g: Graph, out: Value, tensors: list[Value], dim: int = 0) -> str:
    shape = [1 if axis == out.axis(dim) else size for axis, size in enumerate(out.shape)]
    return g.add("Concat", *(g.reshape(x, shape) for x in tensors), axis=out.axis(dim))


@rule("split", "chunk")
def _split(g: Graph, out: list[Value], x: Value, _: Any, dim: int = 0) -> list[str]:
    edges = accumulate((part.shape[dim] for part in out), initial=0)
    return [g.add("Slice", x, axes=[x.axis(dim)], starts=[a], ends=[b]) for a, b in pairwise(edges)]


@rule("getitem")
def _index(g: Graph, out: Value, x: Value, index: Any) -> str:
    items = [item for item in (index if isinstance(index, tuple) else [index]) if item is not None]
    name, axis, shape = x.name, 0, list(x.shape)
    for item in items:
        if item is Ellipsis:
            axis += len(shape) - len(items) + 1
            continue
        if type(item) is int:
            item = slice(item, item + 1 or None)
        if not isinstance(item, slice) or item.step not in (None, 1):
            raise Unsupported("(indexing) by anything but whole numbers and plain slices")
        start, stop, _ = item.indices(shape[axis])
        if stop - start != shape[axis]:
            name = g.add("Slice", name, axes=[axis], starts=[start], ends=[stop])
        shape[axis], axis = stop - start, axis + 1
    only_sliced = all(isinstance(item, slice) or item is Ellipsis for item in items)
    return name if only_sliced and len(shape) == len(out.shape) else g.reshape(name, out.shape)


# Along axes


def _reduction(operator: str) -> Rule:
    def translate(g: Graph, out: Value, x: Value, dim: Sizes, keepdim: bool = False) -> str:
        axes = [x.axis(each) for each in _sizes(dim, 1)]
        return g.add(operator, x, axes=axes, keepdims=int(keepdim))

    return translate


RULES |= {"sum": _reduction("ReduceSum"), "mean": _reduction("ReduceMean")}
RULES |= {"amax": _reduction("ReduceMax"), "amin": _reduction("ReduceMin")}


def _softmax(operator: str) -> Rule:
    def translate(g: Graph, out: Value, x: Value, dim: int, **_: Any) -> str:
        # Opset 9 and Unity agree only about the last axis.
        last = len(x.shape) - 1
        if x.axis(dim) == last:
            return g.add(operator, x, axis=last)
        swapped = g.add(operator, _transpose(g, out, x, dim, last), axis=last)
        return _transpose(g, out, Value(swapped, x.shape), dim, last)

    return translate


RULES |= {"softmax": _softmax("Softmax"), "log_softmax": _softmax("LogSoftmax")}


# Layers


@rule("matmul", "bmm")
def _matmul(g: Graph, out: Value, input: Value, other: Value) -> str:
    if g.for_barracuda:
        return barracuda.matmul(g, out, input, other)
    return g.add("MatMul", input, other)


@rule("linear")
def _linear(g: Graph, out: Value, x: Value, weight: Value, bias: Value | None = None) -> str:
    if g.for_barracuda:
        return barracuda.linear(g, out, x, weight, bias)
    if len(x.shape) == 2 and bias is not None:
        return g.add("Gemm", x, weight, bias, alpha=1.0, beta=1.0, transB=1)
    if weight.name in g.constants:
        product = g.add("MatMul", x, g.constant(g.constants[weight.name].T))
    else:
        product = g.add("MatMul", x, g.add("Transpose", weight, perm=[1, 0]))
    return product if bias is None else g.add("Add", product, bias)


@rule("conv1d", "conv2d")
def _conv(
    g: Graph,
    out: Value,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> str:
    kernel = list(weight.shape[2:])
    strides, dilations = _sizes(stride, len(kernel)), _sizes(dilation, len(kernel))
    if padding == "valid":
        pads = [0, 0] * len(kernel)
    elif isinstance(padding, str):  # "same"
        spans = [d * (k - 1) for d, k in zip(dilations, kernel, strict=True)]
        pads = [span // 2 for span in spans] + [span - span // 2 for span in spans]
    else:
        pads = _sizes(padding, len(kernel)) * 2
    inputs = [x, weight] if bias is None else [x, weight, bias]
    options = {"kernel_shape": kernel, "pads": pads, "dilations": dilations, "group": groups}
    if g.for_barracuda and len(set(strides)) > 1:
        return barracuda.conv2d(g, out, inputs, strides, **options)
    return g.add("Conv", *inputs, strides=strides, **options)


def _window(kernel: Sizes, stride: Sizes | None, padding: Sizes) -> dict[str, Any]:
    strides, pads = _sizes(stride or kernel, 2), _sizes(padding, 2) * 2
    return {"kernel_shape": _sizes(kernel, 2), "strides": strides, "pads": pads}


@rule("max_pool2d")
def _max_pool(
    g: Graph,
    out: Value,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> str:
    if ceil_mode or _sizes(dilation, 2) != [1, 1]:
        raise Unsupported("with ceil_mode or dilation")
    return g.add("MaxPool", x, **_window(kernel_size, stride, padding))


@rule("avg_pool2d")
def _average_pool(
    g: Graph,
    out: Value,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> str:
    if ceil_mode or divisor_override or any(_sizes(padding, 2)):
        raise Unsupported("with padding, ceil_mode or a divisor")
    return g.add("AveragePool", x, **_window(kernel_size, stride, 0))


@rule("adaptive_avg_pool2d")
def _adaptive_pool(g: Graph, out: Value, x: Value, output_size: Any) -> str:
    kernel, rest = np.divmod(x.shape[2:], out.shape[2:])
    if rest.any():
        raise Unsupported("to a size that doesn't divide the image's")
    if g.for_barracuda and out.shape[2] != out.shape[3]:
        raise PackageError(g.call, "to a shape that isn't square", g.origin)
    if g.for_barracuda and out.shape[2] == 1 and kernel[0] != kernel[1]:
        return g.add("GlobalAveragePool", x)  # which has no window to get wrong
    return g.add("AveragePool", x, **_window(kernel.tolist(), None, 0))


@rule("layer_norm")
def _layer_norm(
    g: Graph,
    out: Value,
    x: Value,
    normalized_shape: Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> str:
    axes = list(range(len(x.shape)))[-len(normalized_shape) :]
    centered = g.add("Sub", x, g.add("ReduceMean", x, axes=axes, keepdims=1))
    variance = g.add("ReduceMean", g.add("Mul", centered, centered), axes=axes, keepdims=1)
    y = g.add("Div", centered, g.add("Sqrt", g.add("Add", variance, eps)))
    y = y if weight is None else g.add("Mul", y, weight)
    return y if bias is None else g.add("Add", y, bias)


@rule("batch_norm")
def _batch_norm(
    g: Graph,
    out: Value,
    x: Value,
    running_mean: Value,
    running_var: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> str:
    if training:
        raise Unsupported("without running statistics")
    scale = (1 if weight is None else _fixed(g, weight)) / np.sqrt(_fixed(g, running_var) + eps)
    shift = (0 if bias is None else _fixed(g, bias)) - _fixed(g, running_mean) * scale
    shape = [-1] + [1] * (len(x.shape) - 2)
    scaled = g.add("Mul", x, g.constant(scale.reshape(shape)))
    return g.add("Add", scaled, g.constant(shift.reshape(shape)))


@rule("lstm")
def _lstm(
    g: Graph, out: list[Value], x: Value, state: list[Value], weights: list[Value], *options: Any
) -> list[str]:
    *_, bidirectional, batch_first = options
    if len(weights) != 4 or bidirectional or not batch_first:
        raise Unsupported("unless it is batch_first, with biases, one layer and one direction")
    width = out[0].shape[2]
    # torch orders the gates input, forget, cell, output; ONNX input, output, forget, cell.
    order = np.arange(4 * width).reshape(4, width)[[0, 3, 1, 2]].ravel()
    w, r, *biases = (_fixed(g, each)[order][None] for each in weights)
    constants = map(g.constant, (w, r, np.concatenate(biases, axis=1)))
    steps = g.add("Transpose", x, perm=[1, 0, 2])
    y, h, c = g.add_many(3, "LSTM", steps, *constants, "", *state, hidden_size=width)
    return [g.add("Transpose", g.add("Squeeze", y, axes=[1]), perm=[1, 0, 2]), h, c]


def _fixed(g: Graph, weight: Value) -> Any:
    if weight.name not in g.constants:
        raise Unsupported("with weights that depend on the observations")
    return g.constants[weight.name]
