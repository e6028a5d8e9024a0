"""Recording the kernels that a gradient step calls, forward and backward."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode


@dataclass(eq=False)
class Temporary:
    """Stands for a tensor that is new in each call of the step, or for a view of one."""

    shape: torch.Size
    stride: tuple[int, ...]
    offset: int
    whole: Temporary | None = None  # if it is a view


class Kernel(NamedTuple):
    """One call of an operator below autograd, such as `aten.mul.Tensor`."""

    op: Any
    arguments: list[Any]  # all that its schema names
    results: list[Temporary | None]  # None for any that isn't a new tensor
    has_effects: bool  # it changes an argument, or draws random numbers


class KernelLog(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Sees each kernel of its own thread. It keeps no temporary alive, so a step may be any size.

    A view isn't a kernel here. It shows in the shape and the strides of what a kernel is given.
    """

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.refusal: str | None = None  # why the kernels can't be played again
        self.changes: dict[object, Tensor] = {}  # outside the step, such as weights, by place
        self.draws = False  # random numbers
        self._kernels: list[Kernel] = []
        self._temporaries = WeakKeyDictionary[torch.UntypedStorage, Temporary]()
        self.inputs = [self._add_temporary(each) for each in inputs]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first kernel imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, schema = op(*args, **(kwargs := kwargs or {})), _schema(op)
        if schema.is_view or self.refusal:
            return result
        named = schema.defaults | dict(zip(schema.defaults, args, strict=False)) | kwargs
        by_mask = op is torch.ops.aten.index.Tensor and _has_mask(named["indices"])
        if schema.depends_on_data or by_mask:
            self.refusal = f"it calls {op}"
            return result
        for name in schema.operands:  # or each playing would turn the number into a tensor
            if isinstance(number := named[name], int | float):
                dtype = torch.result_type(next(_within([*named.values()], Tensor)), number)
                named[name] = torch.tensor(number, dtype=dtype, device="cpu")
        arguments = {name: self.noted(value) for name, value in named.items()}
        written = [arguments[name] for name in schema.written]
        if arguments.get("training") and op is torch.ops.aten.native_batch_norm.default:
            written += arguments["running_mean"], arguments["running_var"]  # its schema omits them
        self.changes |= {(it.data_ptr(), it.shape): it for it in _within(written, Tensor)}
        self.draws |= schema.draws
        given = [each.untyped_storage() for each in _within([*named.values()], Tensor)]
        results = [
            self._add_temporary(each)
            if isinstance(each, Tensor) and each.untyped_storage() not in given
            else None
            for each in (result if isinstance(result, tuple | list) else [result])
        ]
        has_effects = bool(written) or schema.draws
        self._kernels.append(Kernel(op, [*arguments.values()], results, has_effects))
        return result

    def noted(self, value: Any) -> Any:
        """With a `Temporary` for each tensor of the step's own."""
        if isinstance(value, list | tuple):
            return [self.noted(each) for each in value]
        if not isinstance(value, Tensor):
            return value
        if (whole := self._temporaries.get(value.untyped_storage())) is None:
            return value.detach()
        geometry = value.shape, value.stride(), int(value.storage_offset())
        is_whole = geometry == (whole.shape, whole.stride, whole.offset)
        return whole if is_whole else Temporary(*geometry, whole)

    def needed(self, outputs: list[Any]) -> list[Kernel]:
        """All but those whose results nobody reads."""
        wanted, needed = {it.whole or it for it in _within(outputs, Temporary)}, []
        for kernel in reversed(self._kernels):
            if kernel.has_effects or not wanted.isdisjoint(kernel.results):
                wanted.update(it.whole or it for it in _within(kernel.arguments, Temporary))
                needed.append(kernel)
        return needed[::-1]

    def _add_temporary(self, tensor: Tensor) -> Temporary:
        temporary = Temporary(tensor.shape, tensor.stride(), int(tensor.storage_offset()))
        self._temporaries[tensor.untyped_storage()] = temporary
        return temporary


class _Schema(NamedTuple):
    defaults: dict[str, Any]  # of all arguments, in order
    operands: list[str]  # those that may be a tensor or a number
    written: list[str]
    is_view: bool
    draws: bool
    depends_on_data: bool  # Python reads its result, or its result's shape varies


@cache
def _schema(op: Any) -> _Schema:
    arguments, tags = op._schema.arguments, set(op.tags)
    varies = Tag.dynamic_output_shape in tags and op is not torch.ops.aten.index.Tensor
    return _Schema(
        defaults={it.name: it.default_value for it in arguments},
        operands=[it.name for it in arguments if it.name == "other" or str(it.type) == "Tensor"],
        written=[it.name for it in arguments if it.alias_info and it.alias_info.is_write],
        is_view=op.is_view or Tag.inplace_view in tags,
        draws=Tag.nondeterministic_seeded in tags,
        depends_on_data=varies or Tag.data_dependent_output in tags,
    )


def _has_mask(indices: list[Tensor | None]) -> bool:
    return any(each.dtype == torch.bool for each in _within(indices, Tensor))


def _within(values: list[Any], kind: type) -> Iterator[Any]:
    """The values of that kind, in nested lists."""
    for value in values:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, list | tuple):
            yield from _within(value, kind)
