"""Writes down the kernels that a step calls, as a function that runs without Python.

This is all that we use of TorchScript: its interpreter, with no compiling and no optimizing.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Program: TypeAlias = Callable[..., list[Tensor]]

core: Any = torch._C  # it is private, so a tape tries what it gets
aten = torch.ops.aten
_MEMORY_FORMATS = torch.contiguous_format, torch.preserve_format, torch.channels_last  # by number


class Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Sees each kernel that its thread calls below autograd, such as `aten.mul.Tensor`.

    Tensors from outside the step, such as weights, go into the program themselves. Those that the
    step makes are temporaries. None of them is kept alive, so a step may be of any size.
    """

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._stopped: str | None = None  # why it records no more
        self.draws = False  # random numbers
        self._written: dict[object, Tensor] = {}  # outside the step, by place
        self._graph = core.Graph()
        self._without_effects: list[Any] = []  # nodes
        # By storage: the geometry that a temporary was made with, and its value in the graph.
        self._temporaries = WeakKeyDictionary[torch.UntypedStorage, tuple[object, Any]]()
        for each in inputs:
            copy = self._copy(self._graph.addInput())
            self._temporaries[each.untyped_storage()] = _geometry(each), copy

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first kernel imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        # A view shows in the geometry of what a later kernel is given.
        if not (self._stopped or op.is_view or Tag.inplace_view in op.tags):
            defaults, _, _ = _parameters(op)
            try:
                self._add(op, defaults | dict(zip(defaults, args, strict=False)) | kwargs, result)
            except Exception as error:  # the step itself must go on
                self._stopped = str(error) or repr(error)
        return result

    def program(self, outputs: list[Tensor]) -> Program:
        """From the inputs to copies of these. It frees each temporary after its last use, so the
        next finds that memory in the cache. Meanwhile, other threads have the interpreter lock."""
        if self._stopped:
            raise ValueError(self._stopped)
        self._stopped = "it has given its program"
        copies = self._node("prim::ListConstruct", [self._copy(self._value(it)) for it in outputs])
        self._graph.registerOutput(copies.output().setType(core.ListType.ofTensors()))
        for node in reversed(self._without_effects):
            if not node.hasUses():
                node.destroy()
        return partial(_run, core._create_function_from_graph("tape", self._graph))

    def state(self) -> list[Tensor]:
        """What another call may change: the tensors that this one did, and the bytes of any that
        it made and kept, such as a running total. One of a megabyte is taken for a batch."""
        kept = [torch.empty(0, dtype=torch.uint8).set_(each) for each in self._temporaries]
        return [*self._written.values(), *(each for each in kept if len(each) < 2**20)]

    def _add(self, op: Any, arguments: dict[str, Any], result: Any) -> None:
        if _depends_on_data(op, arguments):
            raise ValueError(f"it calls {op}")
        _, kinds, written = _parameters(op)
        if op is aten.native_batch_norm.default and arguments["training"]:
            written = ["running_mean", "running_var"]  # which its schema leaves out
        for tensor in _tensors([arguments[name] for name in written]):
            if tensor.untyped_storage() not in self._temporaries:
                self._written[tensor.data_ptr(), tensor.shape] = tensor.detach()
        self.draws |= (draws := Tag.nondeterministic_seeded in op.tags)

        tensors, values = [*_tensors([*arguments.values()])], []
        for (name, given), kind in zip(arguments.items(), kinds, strict=True):
            is_operand = name == "other" or isinstance(kind, core.TensorType)
            if is_operand and isinstance(given, int | float):  # or each playing would convert it
                given = torch.tensor(given, dtype=torch.result_type(tensors[0], given))
            values.append(self._value(given, kind))
        node = self._node(op._schema.name, values, len(op._schema.returns), bool(written) or draws)
        old = [each.untyped_storage() for each in tensors]
        for index, new in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(new, Tensor) and new.untyped_storage() not in old:
                self._temporaries[new.untyped_storage()] = _geometry(new), node.outputsAt(index)

    def _value(self, given: Any, kind: Any = None) -> Any:
        if isinstance(given, Tensor) and given.untyped_storage() in self._temporaries:
            made_with, whole = self._temporaries[given.untyped_storage()]
            if (geometry := _geometry(given)) == made_with:
                return whole
            return self._node("aten::as_strided", [whole, *map(self._value, geometry)]).output()
        if isinstance(given, Tensor):
            given = given.detach()
        elif isinstance(given, torch.memory_format):
            given = _MEMORY_FORMATS.index(given)
        elif isinstance(given, list | tuple) and {*map(type, given)} != {int}:
            kind = kind.getElementType() if isinstance(kind, core.OptionalType) else kind
            node = self._node("prim::ListConstruct", [*map(self._value, given)])
            return node.output().setType(kind or core.ListType.ofInts())
        return self._graph.insertConstant(list(given) if isinstance(given, tuple) else given)

    def _copy(self, value: Any) -> Any:
        return self._node("aten::clone", [value, self._value(None)]).output()

    def _node(self, name: str, values: list[Any], outputs: int = 1, effects: bool = False) -> Any:
        node = self._graph.insertNode(self._graph.create(name, values, outputs))
        if not effects:
            self._without_effects.append(node)
        return node


def _run(function: Program, *inputs: Tensor) -> list[Tensor]:
    # The optimizer would take the weights for constants.
    with torch.jit.optimized_execution(False), core._AutoDispatchBelowADInplaceOrView():  # type: ignore[attr-defined]
        return function(*inputs)


@cache
def _parameters(op: Any) -> tuple[dict[str, Any], list[Any], list[str]]:
    """Their defaults by name, their types, and the names of those that it writes to."""
    every = op._schema.arguments
    written = [each.name for each in every if each.alias_info and each.alias_info.is_write]
    return {each.name: each.default_value for each in every}, [each.type for each in every], written


def _depends_on_data(op: Any, arguments: dict[str, Any]) -> bool:
    """Whether Python reads its result, or its result's shape varies."""
    if op is aten.index.Tensor:
        return any(each.dtype == torch.bool for each in _tensors(arguments["indices"]))
    return Tag.data_dependent_output in op.tags or Tag.dynamic_output_shape in op.tags


def _geometry(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
