"""What a look at one file or folder gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from bridge import BehaviorSpec, InputError


@dataclass
class Inspection:
    """A problem makes the file a bad one. A warning doesn't."""

    kind: str
    facts: dict[str, Any]  # for --json, and as an outline for the console
    specs: dict[str, BehaviorSpec] = field(default_factory=dict)  # for --against
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    fits: list[str] = field(default_factory=list)  # what --against found to fit
    # For a file that leaves some of a spec open, and so compares itself with another's.
    checks: dict[str, Callable[[BehaviorSpec], list[str]]] = field(default_factory=dict)
    brief: dict[str, Any] | None = None  # for the console, where all facts would be too many

    def misfits(self, name: str, other: BehaviorSpec) -> list[str]:
        return (self.checks.get(name) or self.specs[name].differences)(other)

    def pick(self, name: str) -> str:
        """That behavior, or else its only one."""
        if name not in self.specs and len(self.specs) != 1:
            known = ", ".join(map(repr, self.specs)) or "no sensors and actions"
            raise InputError(
                f"--against needs the behavior {name!r}, and that {self.kind} has {known}."
            )
        return name if name in self.specs else next(iter(self.specs))

    def to_dict(self) -> dict[str, Any]:
        remarks = {"problems": self.problems, "warnings": self.warnings}
        return {"kind": self.kind, **self.facts, **remarks}

    def lines(self) -> Iterator[str]:
        yield from _outline(self.facts if self.brief is None else self.brief, "  ")
        yield from self.fits


def _outline(facts: dict[Any, Any], indent: str) -> Iterator[str]:
    """A line for each value that is known. Of a finding, its message says it all."""
    for key, value in facts.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {number: each.get("message", each) for number, each in enumerate(value)}
        if isinstance(value, dict):
            yield f"{indent}{key}" if value else f"{indent}{key}: nothing"
            yield from _outline(value, indent + "  ")
        elif isinstance(value, list):
            yield f"{indent}{key}: {', '.join(map(str, value)) or 'none'}"
        elif isinstance(value, float):
            yield f"{indent}{key}: {value:g}"
        elif value is not None:
            yield f"{indent}{key}: {value}"
