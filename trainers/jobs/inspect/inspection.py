"""What a look at one file or folder gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from bridge import BehaviorSpec, InputError


@dataclass
class Inspection:
    """A problem makes the file a bad one. A warning doesn't."""

    kind: str
    facts: dict[str, Any] = field(default_factory=dict)  # for --json
    lines: list[str] = field(default_factory=list)  # for people
    specs: dict[str, BehaviorSpec] = field(default_factory=dict)  # for --against
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For a file that leaves some of a spec open, and so compares itself with another's.
    checks: dict[str, Callable[[BehaviorSpec], list[str]]] = field(default_factory=dict)

    def misfits(self, name: str, other: BehaviorSpec) -> list[str]:
        return (
            self.checks[name](other) if name in self.checks else self.specs[name].differences(other)
        )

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


def row(label: str, text: object) -> str:
    return f"  {label:<13} {text}"


def spec_rows(spec: BehaviorSpec) -> Iterator[str]:
    for index, sensor in enumerate(spec.sensors):
        yield row(f"sensor {index}", sensor)
    yield row("actions", actions_in_words(spec))


def actions_in_words(spec: BehaviorSpec) -> str:
    kinds = []
    if spec.continuous_size:
        kinds.append(f"{spec.continuous_size} continuous")
    if spec.discrete_branches:
        kinds.append(f"discrete branches {list(spec.discrete_branches)}")
    return ", ".join(kinds) or "none"
