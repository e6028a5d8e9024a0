"""Functions that are written to be read, and for which `accel` may have a faster equal."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from types import MappingProxyType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

equals: ContextVar[Mapping[Any, Callable[..., Any]]] = ContextVar(
    "equals", default=MappingProxyType({})
)


def replaceable(plain: Function) -> Function:
    """An equal may leave a call to the plain function, by returning `NotImplemented`."""

    @wraps(plain)
    def call(*arguments: Any) -> Any:
        equal = equals.get().get(call)
        result = equal(*arguments) if equal else NotImplemented
        return plain(*arguments) if result is NotImplemented else result

    return cast(Function, call)
