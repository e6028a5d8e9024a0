"""What the training loop asks of an algorithm."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import torch

from bridge.experience.intake import Intake
from bridge.experience.table import Experience

if TYPE_CHECKING:
    from trainers.policy.actor_policy import ActorPolicy


@dataclass(frozen=True)
class Context:
    """What a learner may know of the run around it."""

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    memory_budget: int = 2_000_000_000  # this behavior's share, in bytes
    folder: Path | None = None  # this behavior's own, for what doesn't fit in memory
    peers: Mapping[str, Learner] = field(default_factory=dict)  # all learners, as they appear
    lags: bool = False  # whether an older policy plays while it learns: `threaded`, or a cluster


class Learner(Protocol):
    """Takes experience; gives weights, through its policy, and metrics.

    It is built as `Learner(spec, settings, context)`. Ours are torch modules, whose optimizers are
    modules too, so the last two methods come for free.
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
class Lingers(Protocol):
    """A learner whose update may go on in the background, on weights that acting doesn't use."""

    lingering: object  # None while nothing does

    def settle(self) -> Mapping[str, float]:
        """Waits for it, and gives its metrics."""


@runtime_checkable
class KeepsFiles(Protocol):
    """A learner with state that is too large for a checkpoint, such as replay."""

    def save_files(self, folder: Path) -> None: ...

    def load_files(self, folder: Path) -> None: ...
