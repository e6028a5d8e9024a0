"""The one way to say that something was dropped, cut, ignored, or looks wrong."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

logger = logging.getLogger(__name__)

Level: TypeAlias = Literal["error", "warning", "note"]
LEVELS: tuple[Level, ...] = "error", "warning", "note"
MOST_FINDINGS = 200  # of one owner


class Finding(NamedTuple):
    """An error stops learning, a warning slows or misleads it, and a note may be intended."""

    level: Level
    kind: str  # a name for programs, such as `clipped-actions`
    what: str
    cure: str = ""
    behavior: str | None = None

    @property
    def message(self) -> str:
        return f"{self.what} {self.cure}".rstrip()


Listener: TypeAlias = Callable[[Finding, str], object]  # takes what `Findings.add` does
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def forwarding(listener: Listener | None) -> Iterator[None]:
    """Within it, this thread's new findings go to `listener` instead of the log.

    So a run hears from queues, players, policies and datasets, which know nothing of it.
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Findings:
    """Logs each finding the first time that it comes up, and keeps it and those already `said`."""

    def __init__(self, behavior: str | None = None, said: Iterable[Finding] = ()) -> None:
        self._behavior = behavior
        self._found = {(each.kind, each.what): each for each in islice(said, MOST_FINDINGS // 2)}

    def warn(self, kind: str, what: str, cure: str = "", *, about: str = "") -> None:
        """`about` tells apart findings of one kind that each need saying, such as two sensors'."""
        self.add(Finding("warning", kind, what, cure, self._behavior), about)

    def add(self, finding: Finding, about: str = "") -> None:
        key = finding.kind, about
        if key in self._found or len(self._found) >= MOST_FINDINGS:
            return
        self._found[key] = finding = finding._replace(behavior=finding.behavior or self._behavior)
        if listener := _listener.get():
            with forwarding(None):
                listener(finding, about)
        else:
            level = logging.INFO if finding.level == "note" else logging.WARNING
            logger.log(level, "%s", finding.message)

    def __iter__(self) -> Iterator[Finding]:
        return iter(list(self._found.values()))
