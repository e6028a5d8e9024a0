"""What a look at one file or folder gives."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bridge.specs import BehaviorSpec


@dataclass
class Inspection:
    """A problem makes the file a bad one. A warning doesn't."""

    kind: str
    facts: dict[str, Any] = field(default_factory=dict)  # for --json
    lines: list[str] = field(default_factory=list)  # for people
    specs: dict[str, BehaviorSpec] = field(default_factory=dict)  # for --against
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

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
    kinds = [f"{spec.continuous_size} continuous"] * bool(spec.continuous_size)
    kinds += [f"discrete branches {list(spec.discrete_branches)}"] * bool(spec.discrete_branches)
    return ", ".join(kinds) or "none"
