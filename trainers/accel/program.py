"""A list of torch's kernels, each with its tensors, as one call that runs without Python."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import optree
import torch
from torch import Tensor

Program: TypeAlias = Callable[..., list[Tensor]]

core: Any = torch._C  # TorchScript's interpreter. It is private, so a tape tries what it gets
aten = torch.ops.aten
_MEMORY_FORMATS = torch.contiguous_format, torch.preserve_format, torch.channels_last  # by number


def leaves(tree: Any) -> list[Tensor]:
    """The tensors in nested tuples, lists and dicts."""
    return [each for each in optree.tree_leaves(tree) if isinstance(each, Tensor)]


class Kernel(NamedTuple):
    """One call of an operator below autograd, such as `aten.mul.Tensor`."""

    op: Any
    arguments: dict[str, Any]  # all that its schema names
    results: Any  # the new tensors that it fills; None if it works in place

    @property
    def written(self) -> list[Tensor]:
        """The arguments that it changes."""
        names = [
            it.name for it in self.op._schema.arguments if it.alias_info and it.alias_info.is_write
        ]
        if self.arguments.get("training"):  # batch normalization's schema leaves these out
            names += ["running_mean", "running_var"]
        return leaves([self.arguments.get(name) for name in names])


def assemble(kernels: Sequence[Kernel], inputs: list[Tensor], outputs: list[Tensor]) -> Program:
    """A function that copies its arguments into `inputs`, runs the kernels on their very tensors,
    and gives copies of `outputs`. All that while, other threads have the interpreter lock."""
    graph = _Graph()
    for place in inputs:
        graph.call(aten.copy_.default, {"self": place, "src": graph.nodes.addInput()})
    for op, arguments, results in kernels:
        if results is None:
            graph.call(op, arguments)
        elif op in (aten.clone.default, aten._to_copy.default):
            graph.call(aten.copy_.default, {"self": results, "src": arguments["self"]})
        elif isinstance(results, Tensor) and (twin := _writing_twin(op)):
            graph.call(twin, arguments | {twin._schema.arguments[-1].name: results})
        else:
            places = [results] if isinstance(results, Tensor) else results
            for place, value in zip(places, graph.call(op, arguments), strict=True):
                if place is not None and place.numel():
                    graph.fresh[place.untyped_storage().data_ptr()] = place, value
    copies = [graph.call(aten.clone.default, {"self": each})[0] for each in outputs]
    graph.nodes.registerOutput(graph.value(copies, core.ListType.ofTensors()))
    return partial(_run, core._create_function_from_graph("tape", graph.nodes))


def _run(function: Program, *inputs: Tensor) -> list[Tensor]:
    # The optimizer would take the tensors for constants.
    with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        return function(*inputs)


@cache
def _writing_twin(op: Any) -> Any:
    """The overload that takes the same arguments and then a tensor to write to, if there is one."""
    wanted = [(each.name, each.type) for each in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        twin = getattr(op.overloadpacket, name)
        *inputs, last = twin._schema.arguments
        if last.is_out and [(each.name, each.type) for each in inputs] == wanted:
            # One that torch has generated computes a new tensor, and then copies it.
            return None if torch.Tag.generated in twin.tags else twin
    return None


class _Graph:
    def __init__(self) -> None:
        self.nodes = core.Graph()
        # By storage, the tensors that their kernel makes anew each time, having no way to fill one.
        self.fresh: dict[int, tuple[Tensor, Any]] = {}

    def call(self, op: Any, arguments: dict[str, Any]) -> list[Any]:
        schema, values = op._schema, []
        for each in schema.arguments:
            given = arguments.get(each.name, each.default_value)
            if isinstance(given, int | float) and isinstance(each.type, core.TensorType):
                dtype = torch.result_type(leaves([*arguments.values()])[0], given)
                given = torch.tensor(given, dtype=dtype, device="cpu")
            values.append(self.value(given, each.type))
        node = self._insert(schema.name, values, count := len(schema.returns))
        return [*map(node.outputsAt, range(count))]  # its iterator would end in a slow C++ throw

    def value(self, given: Any, kind: Any) -> Any:
        if isinstance(given, core.Value):
            return given
        if isinstance(given, Tensor) and given.untyped_storage().data_ptr() in self.fresh:
            return self._view(given, *self.fresh[given.untyped_storage().data_ptr()])
        if isinstance(given, torch.memory_format):
            return self.nodes.insertConstant(_MEMORY_FORMATS.index(given))
        if not isinstance(given, list | tuple):
            return self.nodes.insertConstant(given)
        kind = kind.getElementType() if isinstance(kind, core.OptionalType) else kind
        items = [self.value(each, None) for each in given]
        return self._insert("prim::ListConstruct", items, 1).output().setType(kind)

    def _view(self, view: Tensor, whole: Tensor, value: Any) -> Any:
        if view.is_set_to(whole):
            return value
        geometry = view.shape, view.stride(), view.storage_offset()
        given = zip(("self", "size", "stride", "storage_offset"), (value, *geometry), strict=True)
        return self.call(aten.as_strided.default, dict(given))[0]

    def _insert(self, name: str, values: list[Any], outputs: int) -> Any:
        return self.nodes.insertNode(self.nodes.create(name, values, outputs))
