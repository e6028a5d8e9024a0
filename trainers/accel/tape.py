"""A gradient step, recorded once and played again.

On a small network most of a step goes on Python, autograd and allocation, not on arithmetic. A tape
is the list of kernels that one step called, forward and backward. Playing it calls those kernels
and nothing else, so the numbers are the same. This is the idea of a CUDA graph, on the CPU and with
no compiler. docs/reference/measurements.md compares it with onnxruntime and `torch.compile`.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import optree
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from bridge.findings import Findings
from trainers.accel.kernels import FAST_PATHS, LinearInBfloat16, fused_adam_step
from trainers.accel.python_state import PythonState
from trainers.accel.recorder import Program, Recorder, core
from trainers.accel.threads import current_share
from trainers.networks import Actor
from trainers.networks.layers import fast_paths
from trainers.optim import step_function

logger = logging.getLogger(__name__)

Step = TypeVar("Step", bound=Callable[..., Any])

CHECK_PERIOD = 256  # playings between comparisons with plain torch
_WORTH_TAPING = 32  # calls
_MOST_RECORDINGS = 8

# While steps may be taped, this holds the place to say why one isn't.
taping: ContextVar[Findings | None] = ContextVar("taping", default=None)


@contextmanager
def accelerated(actor: Actor, findings: Findings, bfloat16: bool = False) -> Iterator[None]:
    """Turns on tapes and special kernels, in this thread, for the learner whose actor this is."""
    can_tape = actor.is_traceable and hasattr(core, "Graph")
    with ExitStack() as stack:
        stack.callback(step_function.reset, step_function.set(fused_adam_step))
        stack.callback(taping.reset, taping.set(findings if can_tape else None))
        stack.callback(fast_paths.reset, fast_paths.set(FAST_PATHS))
        if bfloat16:
            stack.enter_context(LinearInBfloat16())
        yield


def taped(step: Step, calls: int | None = None) -> Step:
    """A faster `step`, for a run that has `accel` on. Its arguments and its result are tensors, in
    tuples, lists and dicts. `calls` says how often it will be called, if that is known.

    A tape doesn't run the step's Python. So a step that uses a Python value that changes, or has
    an `if` on a tensor, is simply called. To keep the speed, pass what changes as a tensor.
    """
    tape, seldom = Taped(step), calls is not None and calls < _WORTH_TAPING
    tape.refusal = "it is called too seldom" if seldom else None
    return cast(Step, tape)


class _Tape(NamedTuple):
    layout: object  # of the arguments
    program: Program
    nesting: optree.PyTreeSpec  # of the result
    recorder: Recorder
    python: PythonState


class Taped:
    """Records the first call. The second, one in `CHECK_PERIOD`, and any after a hook has been
    registered, run both ways."""

    def __init__(self, step: Callable[..., Any]) -> None:
        self.refusal: str | None = None  # why there is no tape
        self._step = step
        self._tape: _Tape | None = None
        self._playings = self._recordings = self._hooks = 0

    def __call__(self, *arguments: Any) -> Any:
        if share := current_share.get():
            share.follow()
        if self.refusal or (findings := taping.get()) is None:
            return self._step(*arguments)
        tensors, nesting = optree.tree_flatten(cast("optree.PyTree[Tensor]", arguments))
        if not all(isinstance(each, Tensor) for each in tensors):
            self._fall_back("it takes an argument that isn't a tensor", findings)
            return self._step(*arguments)
        tape, layout = self._tape, (nesting, [(it.shape, it.stride(), it.dtype) for it in tensors])
        if tape is None or tape.layout != layout:
            return self._record(_cloned(arguments), layout, findings)
        if name := tape.python.changed():
            self._fall_back(f"it uses `{name}`, a Python value that changes", findings)
            return self._step(*arguments)
        self._playings += 1
        hooks, self._hooks = self._hooks, RemovableHandle.next_id
        if self._playings % CHECK_PERIOD == 1 or hooks != self._hooks:
            return self._check(tape, _cloned(arguments), findings)
        return tape.nesting.unflatten(tape.program(*tensors))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_tape": None}  # it points at the original's tensors

    def _record(self, arguments: Any, layout: object, findings: Findings) -> Any:
        self._tape, self._playings, self._recordings = None, 0, self._recordings + 1
        if self._recordings > _MOST_RECORDINGS:
            self._refuse("the shapes of its arguments keep changing")
            return self._step(*arguments)
        recorder, python = Recorder(optree.tree_leaves(arguments)), PythonState()
        with recorder, python.noting_calls():
            result = self._step(*arguments)
        try:
            outputs, nesting = optree.tree_flatten(result)
            program, result = recorder.program(outputs), _cloned(result)
            python.watch(self._step)
        except Exception as error:  # a private API can change in any way
            self._refuse(str(error) or repr(error))
            return result
        self._tape = _Tape(layout, program, nesting, recorder, python)
        if python.effect:
            self._fall_back(f"it uses `{python.effect}`, which a tape would skip", findings)
        return result

    def _check(self, tape: _Tape, arguments: Any, findings: Findings) -> Any:
        """Plays the tape, undoes that, and takes the step in plain torch, which is what counts."""
        changes = tape.recorder.state()
        before, random = _cloned(changes), torch.get_rng_state()
        try:
            played = tape.program(*optree.tree_leaves(arguments)) + _cloned(changes)
        except Exception as error:
            self._refuse(str(error) or repr(error))
        for tensor, value in zip(changes, before, strict=True):
            tensor.copy_(value)
        if tape.recorder.draws:
            torch.set_rng_state(random)
        with tape.recorder:  # it has stopped, but some formulas round otherwise under any such mode
            result = self._step(*arguments)
        if self.refusal:
            return result
        if name := tape.python.changed():
            self._fall_back(f"it changes `{name}`, a Python value", findings)
        elif not _same(played, optree.tree_leaves(result) + changes):
            late = f", and may have for up to {CHECK_PERIOD} steps" if self._playings > 1 else ""
            self._fall_back(f"its tape gives other numbers than its code{late}", findings)
        return result

    def _refuse(self, reason: str) -> None:
        self.refusal, self._tape = reason, None
        logger.debug("A gradient step isn't taped: %s", reason)

    def _fall_back(self, reason: str, findings: Findings) -> None:
        """A refusal that the step's author can do something about."""
        self._refuse(reason)
        name = getattr(self._step, "func", self._step).__qualname__.rpartition("<locals>.")[2]
        findings.warn(
            "untaped-step",
            f"{name} runs as plain torch from here on, which is slower: {reason}.",
            "To keep the speed, hold what changes in a tensor, and update that in place.",
            about=name,
        )


def _cloned(tree: Any) -> Any:
    return optree.tree_map(lambda tensor: tensor.detach().clone(), tree)


def _same(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    return len(ours) == len(theirs) and all(
        torch.equal(a, b) or torch.equal(a.nan_to_num(), b.nan_to_num())
        for a, b in zip(ours, theirs, strict=True)
    )
