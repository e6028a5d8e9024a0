"""The one way to say that something was dropped, cut, ignored, or looks wrong."""

import logging
from collections.abc import Iterator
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


class Findings:
    """Logs each finding the first time that it comes up, and keeps it."""

    def __init__(self, behavior: str | None = None) -> None:
        self._behavior = behavior
        self._found: dict[tuple[str, str], Finding] = {}

    def warn(self, kind: str, what: str, cure: str = "", *, about: str = "") -> None:
        """`about` tells apart findings of one kind that each need saying, such as two sensors'."""
        self.add(Finding("warning", kind, what, cure, self._behavior), about)

    def add(self, finding: Finding, about: str = "") -> None:
        key = finding.kind, about
        if key not in self._found and len(self._found) < MOST_FINDINGS:
            self._found[key] = finding
            level = logging.INFO if finding.level == "note" else logging.WARNING
            logger.log(level, "%s", finding.message)

    def __iter__(self) -> Iterator[Finding]:
        return iter(list(self._found.values()))
