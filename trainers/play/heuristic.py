"""A user's `NAME(steps, spec) -> Actions`, which follows its file as that is edited."""

import codecs
import inspect
import linecache
import logging
import secrets
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from bridge import Actions, Array, BehaviorSpec, Findings, InputError, Policy, PolicyError, Steps
from bridge.specs import branch_slices

logger = logging.getLogger(__name__)

CHECK_EVERY = 0.25  # seconds between looks at the file
MAX_BYTES = 10_000_000


class Script:
    """`function` is the latest version that loads. The one before it stays in reserve."""

    def __init__(self, file: Path, name: str) -> None:
        self.file, self.name = file.absolute(), name
        self._module_name = f"playbridge_heuristic_{secrets.token_hex(6)}"
        self._reserve: Callable[..., Any] | None = None
        self._stamp, self._checked = self._read_stamp(), time.monotonic()
        self.function = self._load()

    def __str__(self) -> str:
        return f"{self.file.name}:{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.name)

    def answer(self, ask: Callable[[], Actions]) -> Actions:
        """`ask` calls `function`. If an edit fails there, the version before it is asked."""
        self._refresh()
        try:
            return ask()
        except PolicyError as error:
            if self._reserve is None:
                raise
            logger.warning("%s\nThe version before the edit plays on.", error)
            self.function, self._reserve = self._reserve, None
            return ask()

    def _refresh(self) -> None:
        if time.monotonic() - self._checked < CHECK_EVERY:
            return
        stamp, self._checked = self._read_stamp(), time.monotonic()
        if stamp is None or stamp == self._stamp:  # some editors remove a file to save it
            return
        self._stamp = stamp
        try:
            self.function, self._reserve = self._load(), self.function
            logger.info("Reloaded %s.", self)
        except InputError as error:
            logger.warning("%s\nThe earlier version plays on.", error)

    def explain(self, error: BaseException) -> str:
        """The error, and the user's lines that led to it, innermost last."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            f"{Path(frame.filename).name}, line {frame.lineno}: {frame.line}"
            for frame in frames
            if Path(frame.filename).parent == self.file.parent
        ]
        return "\n".join([f"{type(error).__name__}: {error}", *own[-4:]])

    def _read_stamp(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self.file.stat()
            return status.st_mtime_ns, status.st_size
        return None

    def _load(self) -> Callable[..., Any]:
        code = compile_file(self.file)
        module = sys.modules[self._module_name] = ModuleType(self._module_name)
        module.__file__ = str(self.file)
        if str(self.file.parent) not in sys.path:
            sys.path.append(str(self.file.parent))  # it may import the files beside it
        try:
            exec(code, vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"Can't load {self.file}. {self.explain(error)}") from error
        function: Callable[..., Any] | None = getattr(module, self.name, None)
        if function is None or not callable(function):
            raise InputError(f"{self.file} has no function `{self.name}`.")
        try:
            with suppress(ValueError):  # a compiled function may have no signature
                inspect.signature(function).bind("steps", "spec")
        except TypeError:
            raise InputError(f"{self} must take two arguments: (steps, spec).") from None
        return function


def compile_file(file: Path) -> CodeType:
    """From the source each time: Python's cache would miss two edits within a second."""
    try:
        if file.exists() and (not file.is_file() or file.stat().st_size > MAX_BYTES):
            raise InputError(f"{file} isn't a Python file of up to {MAX_BYTES // 10**6} MB.")
        data = file.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # from PowerShell
        source = decode_source(data.decode("utf-16").encode() if is_wide else data)
    except OSError as error:
        raise InputError(f"Can't read {file.absolute()}: {error.strerror}.") from error
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise InputError(f"{file} isn't UTF-8 text. Save it again in that encoding.") from error
    linecache.checkcache(str(file))  # or a traceback would quote an earlier version
    try:
        return compile(source, str(file), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} isn't valid Python: {error}") from error


class HeuristicPolicy(Policy):
    """Holds a script to answers that the game can take."""

    keeps_state = True

    def __init__(self, script: Script, spec: BehaviorSpec) -> None:
        self._script, self._spec = script, spec
        self._branches = branch_slices(spec)
        self.findings = Findings(spec.name)

    def act(self, steps: Steps) -> Actions:
        return self._script.answer(lambda: self._ask(steps))

    def _ask(self, steps: Steps) -> Actions:
        try:
            given = self._script.function(steps, self._spec) if len(steps) else Actions()
        except Exception as error:
            raise self._fault(f"raised {self._script.explain(error)}") from error
        if not isinstance(given, Actions):
            raise self._fault(f"returned {type(given).__name__}. It must return bridge.Actions.")
        return Actions(self._continuous(given.continuous, steps), self._discrete(given, steps))

    def _continuous(self, given: Any, steps: Steps) -> Array:
        values = self._table("continuous", given, len(steps), self._spec.continuous_size)
        if not (np.abs(values) <= 1).all():
            if not (finite := np.abs(values) <= np.finfo(np.float32).max).all():
                row = int(finite.all(axis=1).argmin())
                raise self._fault(f"gave {values[row].tolist()} to agent {steps.agent_id[row]}.")
            self.findings.warn(
                "actions-out-of-range",
                f"{self._script} gives continuous actions beyond -1 to 1. They are sent as they "
                "are, but no trained policy can imitate them.",
            )
        return values.astype(np.float32)

    def _discrete(self, given: Actions, steps: Steps) -> Array:
        values = self._table("discrete", given.discrete, len(steps), len(self._branches))
        for index, branch in enumerate(self._branches):
            mask, choices = steps.action_mask[:, branch], values[:, index]
            chosen = choices[:, None] == np.arange(mask.shape[1])
            # Where everything is masked, any choice is as good as another.
            good = (chosen & (mask | ~mask.any(axis=1, keepdims=True))).any(axis=1)
            if not good.all():
                row = int(good.argmin())
                raise self._fault(
                    f"chose {choices[row]:g} in branch {index} for agent {steps.agent_id[row]}, "
                    f"which may take only {np.flatnonzero(mask[row]).tolist()}."
                )
        return values.astype(np.int32)

    def _table(self, kind: str, given: Any, count: int, width: int) -> Array:
        """float64 [count, width]. What is left out is zeros."""
        if given is None:
            return np.zeros((count, width))
        try:
            values = np.asarray(given, np.float64)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise self._fault(f"gave {kind} actions that aren't an array: {error}") from error
        if width == 1 and values.shape == (count,):
            return values[:, None]
        if values.shape != (count, width):
            need = f"{count} decisions need {(count, width)}" if width else "the behavior has none"
            raise self._fault(f"gave {kind} actions of shape {values.shape}, but {need}.")
        return values

    def _fault(self, what: str) -> PolicyError:
        return PolicyError(f"Playing {self._spec.name!r}, {self._script} {what}")
