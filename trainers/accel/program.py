"""A list of torch's kernels as one call that runs without Python.

This is all that we use of TorchScript: its interpreter, with no compiling and no optimizing.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from trainers.accel.kernel_log import Kernel, Temporary

Program: TypeAlias = Callable[..., list[Tensor]]

core: Any = torch._C  # it is private, so a tape tries what it gets
_MEMORY_FORMATS = torch.contiguous_format, torch.preserve_format, torch.channels_last  # by number


def assemble(kernels: Sequence[Kernel], inputs: list[Temporary], outputs: list[Any]) -> Program:
    """A function from `inputs` to copies of `outputs`. It frees each temporary after its last use,
    so the next finds that memory in the cache. Meanwhile other threads have the interpreter lock.
    """
    graph = _Graph()
    for each in inputs:
        graph.values[each] = graph.nodes.addInput()
    for kernel in kernels:
        found = graph.call(kernel.op, kernel.arguments)
        if any(kernel.results):
            graph.values.update(zip(kernel.results, found, strict=True))
    graph.nodes.registerOutput(graph.value(outputs, core.ListType.ofTensors()))
    return partial(_run, core._create_function_from_graph("tape", graph.nodes))


def _run(function: Program, *inputs: Tensor) -> list[Tensor]:
    # The optimizer would take the weights for constants. Inference mode skips autograd's layer of
    # each kernel, but an LSTM keeps what its backward pass needs only if gradients are enabled.
    optimizing: Any = torch.jit.optimized_execution  # type: ignore[attr-defined]
    with optimizing(False), torch.inference_mode(), torch.enable_grad():
        outputs = function(*map(Tensor.clone, inputs))
    return [each.clone() for each in outputs]


class _Graph:
    def __init__(self) -> None:
        self.nodes = core.Graph()
        self.values: dict[Temporary | None, Any] = {}

    def call(self, op: Any, arguments: Sequence[Any]) -> list[Any]:
        name, kinds, count = _signature(op)
        node = self._insert(name, [*map(self.value, arguments, kinds)], count)
        return [*map(node.outputsAt, range(count))]  # its iterator would end in a slow C++ throw

    def value(self, given: Any, kind: Any = None) -> Any:
        if isinstance(given, Temporary):
            if given not in self.values:
                view = given.whole, given.shape, given.stride, given.offset
                (self.values[given],) = self.call(torch.ops.aten.as_strided.default, view)
            return self.values[given]
        if isinstance(given, torch.memory_format):
            return self.nodes.insertConstant(_MEMORY_FORMATS.index(given))
        if not isinstance(given, list | tuple):
            return self.nodes.insertConstant(given)
        kind = kind.getElementType() if isinstance(kind, core.OptionalType) else kind
        items = [*map(self.value, given)]
        return self._insert("prim::ListConstruct", items, 1).output().setType(kind)

    def _insert(self, name: str, values: list[Any], outputs: int) -> Any:
        return self.nodes.insertNode(self.nodes.create(name, values, outputs))


@cache
def _signature(op: Any) -> tuple[str, list[Any], int]:
    """Its name, the types of its arguments, and the number of its results."""
    return op._schema.name, [each.type for each in op._schema.arguments], len(op._schema.returns)
