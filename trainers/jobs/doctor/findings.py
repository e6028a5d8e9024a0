"""What a check says."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Level: TypeAlias = Literal["error", "warning", "note"]
LEVELS: tuple[Level, ...] = "error", "warning", "note"


class Finding(NamedTuple):
    """An error stops learning, a warning slows or misleads it, and a note may be intended."""

    level: Level
    kind: str  # docs/debugging.md lists them
    what: str
    cure: str
    behavior: str | None = None
