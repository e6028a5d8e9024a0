"""Runs a network, and writes down each torch call that touches its inputs."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trainers.export.graph import ExportError, Graph, Value
from trainers.export.operators import RULES, Unsupported

# Their results don't depend on a tensor's values.
_BLIND = {"shape", "size", "dim", "ndim", "len", "numel", "dtype", "device", "stride", "is_cuda"}
_BLIND |= {"is_contiguous", "is_floating_point", "is_nested", "requires_grad", "repr", "format"}
_BLIND |= {"new_empty", "new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}
_RANDOM = "rand", "normal", "uniform", "bernoulli", "multinomial", "poisson", "exponential"
_LIBRARIES = str(Path(torch.__file__).parent), __file__


class Trace(TorchFunctionMode):
    """While active, translates calls on bound tensors into `graph`. Other tensors are constants.

    The mode is local to its thread, so other threads may go on training.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        # By id. Holding the tensor keeps its id from being reused.
        self._known: dict[int, tuple[Tensor, str, int]] = {}

    def bind(self, tensor: Tensor, name: str) -> Tensor:
        """Says that `tensor` is the graph's `name`."""
        self._known[id(tensor)] = tensor, name, tensor._version
        return tensor

    def name(self, tensor: Tensor) -> str:
        _, name, version = self._known.get(id(tensor), (None, "", -1))
        if version != tensor._version:
            if self._is_traced(tensor):
                raise Unsupported("on a tensor that was changed in place through a view")
            array = tensor.numpy(force=True)
            name = self.graph.constant(array.copy() if array.dtype == bool else array.astype("f"))
            self.bind(tensor, name)
        return name

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        call = _call_name(func)
        if call in _BLIND or call == "version":
            return func(*args, **kwargs)
        if not call.startswith(_RANDOM) and not self._is_traced([*args, *kwargs.values()]):
            return func(*args, **kwargs)
        self.graph.origin, self.graph.call = _caller(), call
        try:
            return self._translate(call, func, args, kwargs)
        except Unsupported as reason:
            what = f"`{call}` {reason}".strip()
            raise ExportError(
                f"The network can't be exported: {what}, at {self.graph.origin}, has no "
                "translation to Unity's operators. Write that line with the operations that "
                "docs/reference/networks.md lists."
            ) from None

    def _translate(self, call: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        rule = RULES.get(call)
        if rule is None:
            raise Unsupported
        # Before the call, which may overwrite its arguments.
        values = self._values(args)
        options = {key: self._values(value) for key, value in kwargs.items()}
        if call.startswith("dropout") and options.get("training"):
            raise Unsupported("in training mode")
        is_view = bool(args) and isinstance(args[0], Tensor) and args[0]._base is not None
        slice_of_constant = is_view and not self._is_traced(args[0])
        result = func(*args, **kwargs)
        tensors = [result] if isinstance(result, Tensor) else list(result)
        if any(each.dtype not in (torch.float32, torch.bool) for each in tensors):
            raise Unsupported("with a result that is neither float32 nor bool")
        if slice_of_constant and result is args[0]:
            # The tensor under the view would keep this batch's values for ever.
            raise Unsupported("in place on a part of another tensor")
        outputs = [Value("", tuple(each.shape), each.dtype == torch.bool) for each in tensors]
        arguments = self.graph, outputs[0] if isinstance(result, Tensor) else outputs, *values
        try:
            names = rule(*arguments, **options)
        except TypeError:
            raise Unsupported("with these arguments") from None
        for tensor, name in zip(tensors, [names] if isinstance(names, str) else names, strict=True):
            self.bind(tensor, name)
        return result

    def _is_traced(self, argument: Any) -> bool:
        if isinstance(argument, list | tuple):
            return any(map(self._is_traced, argument))
        known = self._known.get(id(argument))
        return known is not None and known[1] not in self.graph.constants

    def _values(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            values = [self._values(each) for each in argument]
            return values if isinstance(argument, list) else tuple(values)
        if isinstance(argument, Tensor):
            return Value(self.name(argument), tuple(argument.shape), argument.dtype == torch.bool)
        return argument


def _call_name(func: Any) -> str:
    """`add` for torch.add, Tensor.add, Tensor.add_ and Tensor.__add__ alike."""
    name: str = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
    return name.strip("_")


def _caller() -> str:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"
