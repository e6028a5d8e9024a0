"""A function in a user's file, which follows the file as it is edited."""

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

from bridge.errors import InputError

logger = logging.getLogger(__name__)

CHECK_EVERY = 0.25  # seconds between looks at the file
MAX_BYTES = 10_000_000


class Script:
    """`function` is the latest version that loads. After an edit, the last that played stays in
    reserve, for `fall_back`."""

    def __init__(self, file: Path, name: str) -> None:
        self.file, self.name = file.absolute(), name
        self.played = False  # whether `function` has given a good answer
        self._module_name = f"playbridge_heuristic_{secrets.token_hex(6)}"
        self._reserve: Callable[..., Any] | None = None
        self._stamp, self._checked = self._read_stamp(), time.monotonic()
        self.function = self._load()

    def __str__(self) -> str:
        return f"{self.file.name}:{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.name)

    def refresh(self) -> None:
        if time.monotonic() - self._checked < CHECK_EVERY:
            return
        stamp, self._checked = self._read_stamp(), time.monotonic()
        if stamp is None or stamp == self._stamp:  # some editors remove a file to save it
            return
        self._stamp = stamp
        try:
            function = self._load()
        except InputError as error:
            logger.warning("%s\nThe earlier version plays on.", error)
            return
        if self.played:
            self._reserve = self.function
        self.function, self.played = function, False
        logger.info("Reloaded %s.", self)

    def fall_back(self) -> bool:
        """Goes back to the version before the edit, if there is one."""
        if self._reserve is None:
            return False
        self.function, self._reserve, self.played = self._reserve, None, True
        return True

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
        try:
            status = self.file.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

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
            own = [
                name
                for name, value in vars(module).items()
                if getattr(value, "__module__", None) == self._module_name
            ]
            defined = ", ".join(own) or "none"
            raise InputError(f"{self.file} has no function `{self.name}`. It defines: {defined}.")
        try:
            with suppress(ValueError):  # a compiled function may have no signature
                inspect.signature(function).bind("steps", "spec")
        except TypeError:
            raise InputError(f"{self} must take two arguments: (steps, spec).") from None
        return function


def compile_file(file: Path) -> CodeType:
    """From the source each time: Python's cache would miss two edits within a second."""
    source = _read_source(file)
    try:
        code = compile(source, str(file), "exec", dont_inherit=True)
    except SyntaxError as error:
        line = f"\n{error.text.strip()}" if error.text else ""
        raise InputError(f"{file}, line {error.lineno or 1}: {error.msg}{line}") from error
    except ValueError as error:
        raise InputError(f"{file} isn't Python source: {error}.") from error
    # Tracebacks then quote what runs, whatever has become of the file.
    linecache.cache[str(file)] = len(source), None, source.split("\n"), str(file)
    return code


def _read_source(file: Path) -> str:
    try:
        if file.exists() and (not file.is_file() or file.stat().st_size > MAX_BYTES):
            raise InputError(f"{file} isn't a Python file of up to {MAX_BYTES // 10**6} MB.")
        data = file.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {file.absolute()}: {error.strerror}.") from error
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell writes
            data = data.decode("utf-16").encode()
        return decode_source(data)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise InputError(f"{file} isn't UTF-8 text. Save it again in that encoding.") from error
