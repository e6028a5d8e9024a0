"""What the training loop asks of an algorithm, and what it gives in return."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar, cast, runtime_checkable

import torch

from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.findings import Findings
from trainers.policy import ActorPolicy

Job: TypeAlias = Callable[[], Mapping[str, float]]  # gives metrics by TensorBoard tag
Shared = TypeVar("Shared")


def run_now(job: Job) -> Mapping[str, float]:
    return job()


@dataclass
class DiskBudget:
    """The run's one account of the disk, so that two behaviors don't count on the same space."""

    promised: int = 0  # bytes


@dataclass(frozen=True)
class Context:
    """What a learner may know of the run around it.

    `defer(job)` hands the loop work on weights that nothing else is using, such as a critic's fit.
    It returns the job's metrics if it ran at once, and otherwise the loop reports them. The job
    has ended before `learn` is next given as many rows as it demands, and before any save
    but that of a best model, which takes all except the actor from before the job.
    """

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    memory_budget: int = 2_000_000_000  # this behavior's share, in bytes
    folder: Path | None = None  # this behavior's own, for what doesn't fit in memory
    peers: Mapping[str, Learner] = field(default_factory=dict)  # for older learners; use `shared`
    lags: bool = False  # whether an older policy plays while it learns: `threaded`, or a cluster
    defer: Callable[[Job], Mapping[str, float]] = run_now
    findings: Findings = field(default_factory=Findings)
    disk: DiskBudget = field(default_factory=DiskBudget)
    instances: dict[type, Any] = field(default_factory=dict)  # behind `shared`
    clip_outliers: bool = True  # for the data that it reads itself, such as demonstrations

    def shared(self, kind: type[Shared]) -> Shared:
        """The run's one instance of a class, for behaviors that learn together."""
        if kind not in self.instances:
            self.instances[kind] = kind()
        return cast(Shared, self.instances[kind])


class Learner(Protocol):
    """Takes experience; gives weights, through its policy, and metrics.

    It is built as `Learner(spec, settings, context)`. Its class may declare `Settings`, the class
    of its hyperparameters, and `traits`. Ours are torch modules, whose optimizers are modules too,
    so the last two methods come for free. The protocols below are the optional members.
    """

    policy: ActorPolicy  # acts on the live weights; `policy.actor` is what gets exported
    intake: Intake
    updates: int  # gradient steps so far; the loop saves and restores it

    def demand(self) -> int:
        """How many more transitions it wants before it is called again."""

    def learn(self, experience: Experience, step: int) -> Mapping[str, float]:
        """Takes new rows, and updates if that is due. `step` counts these rows already.

        Returns metrics by TensorBoard tag. After changing weights, it raises `policy.version`.
        """

    def state_dict(self) -> Mapping[str, Any]:
        """Tensors and plain data by name; the actor's are under `actor.`."""

    def load_state_dict(self, state: Mapping[str, Any], /) -> object: ...


@runtime_checkable
class KeepsFiles(Protocol):
    """A learner with state that is too large for a checkpoint, such as replay."""

    def save_files(self, folder: Path) -> None: ...

    def load_files(self, folder: Path) -> None: ...


@runtime_checkable
class Grows(Protocol):
    """A learner that adds networks as it runs."""

    def grow_to_fit(self, state: Mapping[str, Any]) -> None:
        """Builds those that a saved state has, before that is loaded."""


@runtime_checkable
class Anchored(Protocol):
    """A learner that stays near its first policy for a while, if that was learnt offline."""

    def anchor_to(self, weights: Mapping[str, Any]) -> None: ...

    def anchor_weights(self) -> Mapping[str, Any]:
        """That actor's, for a checkpoint; nothing once they are no longer needed."""
