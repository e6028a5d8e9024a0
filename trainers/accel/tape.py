"""A gradient step, recorded once and played again.

On a small network most of a step goes on Python, autograd and allocation, not on arithmetic. A tape
is the list of kernels that one step called, forward and backward, each with the tensors that it
read and wrote. Playing it calls those kernels and nothing else, so the numbers are the same. This
is the idea of a CUDA graph, on the CPU and with no compiler.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from trainers.accel.program import Kernel, Program, assemble
from trainers.networks.tensors import leaves, map_leaves

logger = logging.getLogger(__name__)

Input = TypeVar("Input")
Output = TypeVar("Output")

MOST_BYTES = 16_000_000  # a tape keeps every intermediate; past this, arithmetic dominates anyway
_recording: ContextVar[_Recorder | None] = ContextVar("recording", default=None)


class _Tape(NamedTuple):
    layout: object  # of the inputs
    chores: list[Callable[[], object]]
    program: Program
    output: Any  # as it was at the recording, for its nesting


class Taped(Generic[Input, Output]):
    """Calls `step`, or plays its tape. Input and output are tensors, in tuples, lists and dicts.

    Whatever else `step` reads is fixed as it was at the first call, but for the contents of
    tensors. So its Python must have no effects: see `before_each`. Nor may it read a tensor by
    `tolist` or `numpy`, which no recorder sees. An input of another shape gets a new tape. A step
    that can't be recorded, as one with an `if` on a tensor, is simply called.
    """

    def __init__(self, step: Callable[[Input], Output]) -> None:
        self.refusal: str | None = None  # why there is no tape
        self._step = step
        self._tape: _Tape | None = None

    def __call__(self, given: Input) -> Output:
        if self.refusal:
            return self._step(given)
        tensors, tape = leaves(given), self._tape
        if tape is None or tape.layout != _layout(tensors):
            return self._record(map_leaves(Tensor.clone, given))
        for chore in tape.chores:
            chore()
        results = iter(tape.program(*tensors))
        output: Output = map_leaves(lambda _: next(results), tape.output)
        return output

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_tape": None}  # it points at the original's tensors

    def _record(self, given: Input) -> Output:
        recorder, self._tape = _Recorder(), None
        token = _recording.set(recorder)
        try:
            with recorder:
                output = self._step(given)
        finally:
            _recording.reset(token)
        inputs, output = leaves(given), map_leaves(Tensor.detach, output)
        try:
            program = recorder.finish(inputs, leaves(output))
            self._tape = _Tape(_layout(inputs), recorder.chores, program, output)
        except Exception as error:  # a private API can change in any way
            self.refusal = str(error) or repr(error)
            logger.debug("A gradient step isn't taped: %s", self.refusal)
        copied: Output = map_leaves(Tensor.clone, output)
        return copied


def before_each(chore: Callable[[], object]) -> None:
    """Calls `chore`. If a step is being recorded, it stays Python, and precedes every playing."""
    if (recorder := _recording.get()) is None:
        chore()
        return
    recorder.chores.append(chore)
    recorder.paused = True
    try:
        chore()
    finally:
        recorder.paused = False


class _Recorder(TorchDispatchMode):
    """Sees each kernel below autograd. The mode is local to its thread."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.chores: list[Callable[[], object]] = []
        self.paused = False
        self._refusal: str | None = None
        self._kernels: list[Kernel] = []
        self._before: list[tuple[Tensor, Tensor]] = []  # what was changed in place, and from what
        self._random: Tensor | None = None  # the generator's state before the first draw
        self._bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first kernel imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A view needs no playing, since the memory that it looks at stays where it is.
        if self.paused or self._refusal or op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        named = {each.name: each.default_value for each in op._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | kwargs
        kernel = Kernel(op, map_leaves(Tensor.detach, named), None)
        self._before += [(each, each.clone()) for each in kernel.written]
        if self._random is None and _is_random(kernel):
            self._random = torch.get_rng_state()

        result = op(*args, **kwargs)
        if op._schema.is_mutable:
            self._kernels.append(kernel)
        elif not _storages(result) <= _storages(named):
            self._kernels.append(kernel._replace(results=map_leaves(Tensor.detach, result)))
            self._bytes += sum(each.nbytes for each in leaves(result))
        if _depends_on_data(kernel) or self._bytes > MOST_BYTES:
            self._refusal = "it is too large" if self._bytes > MOST_BYTES else f"it calls {op}"
            self._kernels, self._before = [], []
        return result

    def finish(self, inputs: list[Tensor], outputs: list[Tensor]) -> Program:
        """Undoes the step, and gives its tape if that does it again to the last bit."""
        if self._refusal:
            raise ValueError(self._refusal)
        kernels = _needed(self._kernels, outputs)
        program = assemble(kernels, inputs, outputs)
        effects = [*outputs, *(each for each, _ in self._before)]
        expected, random = [each.clone() for each in effects], torch.get_rng_state()
        try:
            for tensor, value in reversed(self._before):
                tensor.copy_(value)
            for tensor in leaves([kernel.results for kernel in kernels]):
                tensor.zero_()
            if self._random is not None:
                torch.set_rng_state(self._random)
            program(*inputs)
            if not all(map(torch.equal, effects, expected)):
                raise ValueError("its tape gives other numbers")
        finally:
            for tensor, value in zip(effects, expected, strict=True):
                tensor.copy_(value)
            if self._random is not None:
                torch.set_rng_state(random)
        return program


def _constants(kernels: list[Kernel]) -> set[int]:
    """The storages that come out the same every time, such as the loss's own gradient."""
    changing, constants = _storages([each.written for each in kernels]), set[int]()
    for kernel in kernels:
        name, made = kernel.op.overloadpacket.__name__, _storages(kernel.results)
        only_shapes = name.startswith("new_") or name.endswith("_like")
        fixed = only_shapes or _storages(kernel.arguments) <= constants
        if fixed and changing.isdisjoint(made) and not _is_random(kernel):
            constants |= made
    return constants


def _needed(kernels: list[Kernel], outputs: list[Tensor]) -> list[Kernel]:
    """Without those that give constants, or results that nobody reads, such as the summed loss."""
    constants, wanted, needed = _constants(kernels), _storages(outputs), []
    for kernel in reversed(kernels):
        has_effects = kernel.results is None or _is_random(kernel)
        if has_effects or (_storages(kernel.results) & wanted) - constants:
            wanted |= _storages(kernel.arguments)
            needed.append(kernel)
    return needed[::-1]


def _layout(tensors: list[Tensor]) -> object:
    return [(each.shape, each.dtype) for each in tensors]


def _is_random(kernel: Kernel) -> bool:
    return torch.Tag.nondeterministic_seeded in kernel.op.tags


def _depends_on_data(kernel: Kernel) -> bool:
    """Whether Python reads its result, or its result's shape varies."""
    if kernel.op is torch.ops.aten.index.Tensor:
        return any(each.dtype == torch.bool for each in leaves(kernel.arguments["indices"]))
    tags = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape
    return any(tag in kernel.op.tags for tag in tags)


def _storages(tree: Any) -> set[int]:
    return {each.untyped_storage().data_ptr() for each in leaves(tree) if each.numel()}
