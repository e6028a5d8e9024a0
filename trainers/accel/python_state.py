"""The Python variables that a function uses, which a recording of its kernels would freeze."""

import gc
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

_LIBRARIES = {"torch", "numpy", "optree", "pydantic", *sys.stdlib_module_names}
# The last is where Python puts the `__new__` that it writes for a named tuple.
_OWN_LIBRARIES = "trainers.accel.", "trainers.optim", "namedtuple_"
_SCALARS = bool, int, float, str, bytes
_EFFECTS = "print", "breakpoint", "random", "tolist", "numpy"
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_MOST_ITEMS = 16  # of a longer list or dict, only the length and so many last items are watched
_MOST_BYTES = 4096  # of a watched array
_ONE_AT_A_TIME = threading.RLock()  # since all threads share the garbage collector


class PythonState:
    """Notes which Python functions run, and then watches the values that they name.

    Those are globals, variables of enclosing functions, and whatever attributes and items lead on
    from these and from the functions' arguments.
    """

    def __init__(self) -> None:
        self.effect: str | None = None  # something that it does, which no value shows
        self._calls: list[tuple[CodeType, dict[str, Any], dict[str, Any]]] = []
        self._places: dict[tuple[int, object], tuple[str, Callable[[], object]]] = {}
        self._values: list[object] = []

    @contextmanager
    def noting_calls(self) -> Iterator[None]:
        def note(frame: FrameType, event: str, _: object) -> None:
            if event == "return" and not _is_library(frame.f_globals.get("__name__", "")):
                # Holding its tensors would keep all of a large step's temporaries alive.
                own = {key: it for key, it in frame.f_locals.items() if not isinstance(it, Tensor)}
                self._calls.append((frame.f_code, frame.f_globals, own))

        other: Any = sys.getprofile()
        with _ONE_AT_A_TIME, ExitStack() as stack:
            stack.callback(gc.enable if gc.isenabled() else gc.disable)
            gc.disable()  # its callbacks and finalizers would pass for a part of the function
            # cProfile's isn't a function, and has its own way back.
            stack.callback(getattr(other, "enable", partial(sys.setprofile, other)))
            sys.setprofile(note)
            yield

    def watch(self, function: Callable[..., object]) -> None:
        """Remembers the present value of all that the calls, which began with `function`, named."""
        self._visit("", function, set(), set())
        for code, outer, own in self._calls:
            names, seen = set(code.co_names), set[int]()
            self.effect = next((name for name in _EFFECTS if name in names), self.effect)
            self._visit_attributes(outer, names, seen)
            for name, value in own.items():
                if name in code.co_freevars and isinstance(value, Iterator):
                    self.effect = name
                self._visit(name, value, names, seen)
        self._calls.clear()
        self._values = [read() for _, read in self._places.values()]

    def changed(self) -> str | None:
        """The name of a value that is no longer what it was."""
        for (name, read), then in zip(self._places.values(), self._values, strict=True):
            now = read()
            if now is not then and not (type(now) is type(then) in _SCALARS and now == then):
                return name
        return None

    def _visit(self, name: str, value: Any, names: set[str], seen: set[int]) -> None:
        if value is None or isinstance(value, (*_SCALARS, Tensor)) or id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value.__self__ if isinstance(value, MethodType) else value, _GENERATORS):
            self.effect = name
        elif isinstance(value, np.ndarray) and value.nbytes <= _MOST_BYTES:
            self._places[id(value), None] = name, value.tobytes
        elif isinstance(value, partial):
            self._visit(name, (value.func, *value.args), names, seen)
        elif isinstance(value, FunctionType):
            for free, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._places[id(cell), None] = free, partial(_contents, cell)
        elif isinstance(value, tuple):
            for item in value[:_MOST_ITEMS]:
                self._visit(name, item, names, seen)
        elif isinstance(value, list | dict | set | deque):
            self._visit_items(name, value, names, seen)
        elif not (isinstance(value, ModuleType) and _is_library(value.__name__)):
            for table in _attribute_tables(value):
                self._visit_attributes(table, names, seen)

    def _visit_items(self, name: str, items: Any, names: set[str], seen: set[int]) -> None:
        self._places[id(items), len] = name, partial(len, items)  # so it is read before any item
        if isinstance(items, set):
            return
        keys = list(items) if isinstance(items, dict) else range(-len(items), 0)
        read = items.get if isinstance(items, dict) else items.__getitem__
        for key in keys[-_MOST_ITEMS:]:
            self._places[id(items), key] = name, partial(read, key)
            self._visit(name, items[key], names, seen)

    def _visit_attributes(self, table: Mapping[str, Any], names: set[str], seen: set[int]) -> None:
        for name in sorted(names & table.keys()):
            value = table[name]
            self._places[id(table), name] = name, partial(table.get, name)
            if isinstance(value, Iterator):  # such as `itertools.count()`, which hides its place
                self.effect = name
            self._visit(name, value, names, seen)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES or module.startswith(_OWN_LIBRARIES)


def _attribute_tables(owner: Any) -> list[Mapping[str, Any]]:
    kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
    tables: list[Mapping[str, Any]] = [vars(it) for it in kinds if not _is_library(it.__module__)]
    if isinstance(owner, nn.Module):
        tables += [owner._modules, owner._parameters, owner._buffers]
    return [getattr(owner, "__dict__", {}), *tables]


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # it hasn't been assigned
        return None
