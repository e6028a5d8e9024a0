"""What the training loop asks of an algorithm, and what it gives in return."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import torch

from bridge import Experience, Findings, Intake
from trainers.config import BehaviorSettings
from trainers.config.imports import import_object
from trainers.policy import ActorPolicy

Job: TypeAlias = Callable[[], Mapping[str, float]]  # gives metrics by TensorBoard tag
Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Settling:
    """The last stretch of learning, in which progress goes from `share` to 1."""

    start: int
    end: int
    share: float


@dataclass
class Progress:
    """How far a behavior's learning has come, from 0 to 1. Schedules follow it.

    A `budget` of steps moves it evenly. Without one it stays at 0, until a stop rule has it settle.
    Under `auto`'s stop rule the budget is only a far limit. It then moves as in a run of `planned`
    steps, and waits halfway: there choices are already sharp, and rates are still high.
    """

    budget: int | None = None
    settling: Settling | None = None
    start: int = 0  # the step at which it is 0: that of the last change of the rewards
    planned: int | None = None
    reserve: int = 0  # the budget's last steps, which are left for an exam

    @property
    def longest_search(self) -> float:
        """The steps after which the stop rule gives up on a behavior that has found nothing."""
        return 6 * self.planned if self.planned else math.inf

    @property
    def end(self) -> float:
        """The step at which learning ends. It is infinite while that isn't known."""
        by_budget = math.inf if self.budget is None else self.budget - self.reserve
        return min(by_budget, self.settling.end) if self.settling else by_budget

    def at(self, step: int) -> float:
        if self.settling and step >= self.settling.start:
            start, share = self.settling.start, self.settling.share
            return share + (1 - share) * min((step - start) / max(self.end - start, 1), 1.0)
        by_plan = min((step - self.start) / self.planned, 0.5) if self.planned else 0.0
        if self.budget is None:
            return by_plan
        by_budget = (step - self.start) / max(self.budget - self.reserve - self.start, 1)
        return min(max(by_plan, by_budget), 1.0)

    def settle(self, step: int, steps: int) -> None:
        self.settling = Settling(step, step + steps, self.at(step))

    def restart(self, step: int) -> None:
        self.start, self.settling = step, None


@dataclass(frozen=True)
class Context:
    """What a learner may know of the run around it.

    `defer(job)` hands the loop work on weights that nothing else is using, such as a critic's fit.
    It returns the job's metrics if it ran at once, and otherwise the loop reports them. The job
    runs beside the rest of `learn`, and the loop waits for it before it goes on.
    """

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    progress: Progress = field(default_factory=Progress)
    memory_budget: int = 2_000_000_000  # this behavior's share, in bytes
    folder: Path | None = None  # this behavior's own, for what doesn't fit in memory
    lags: bool = False  # whether an older policy plays while it learns: `threaded`, or a cluster
    defer: Callable[[Job], Mapping[str, float]] = operator.call
    findings: Findings = field(default_factory=Findings)
    instances: dict[type, Any] = field(default_factory=dict)  # behind `shared`
    clip_outliers: bool = True  # for the data that it reads itself, such as demonstrations

    def shared(self, kind: type[Shared]) -> Shared:
        """The run's one instance of a class, for behaviors that learn together. If it is a dict by
        behavior, an entry is removed when that behavior's learner is replaced."""
        if kind not in self.instances:
            self.instances[kind] = kind()
        return cast(Shared, self.instances[kind])


class Learner(torch.nn.Module):
    """A torch module that takes experience, and gives weights, through its policy, and metrics.

    Any module with these members will do. It is built as `Learner(spec, settings, context)`. Its
    `state_dict` is what gets saved, with the actor's part under `actor.`. Its class may declare:

    - `Settings`, the class of its hyperparameters, and `traits`;
    - `memory_need(spec, settings)`, the bytes of `memory_budget` in which it cuts nothing;
    - `update_cost(spec, network)`, its multiplications for each row of a batch from replay;
    - `warm_start_defaults`, settings for when it begins with earlier weights.

    These members are optional too:

    - `replay`, a `ReplayBuffer`, which is saved, and passes to the learner that replaces it;
    - `save_files(folder)` and `load_files(folder)`, for what else is too large for a checkpoint;
    - `grow_to_fit(state)`, to build the networks that a saved state has, before that is loaded;
    - `teach(demos, begin_as_clone)`, to take each teacher's `Demonstrations` before it learns;
    - `anchor_to(weights)` and `anchor_weights()`, for a clone that it stays near for a while;
    - `teacher`, a `Teacher` or an `Anchor`, which has those three in its place;
    - `episode_values(rows)`, its critic's [T, signals] for one episode, for a report to show.
    """

    policy: ActorPolicy  # acts on the live weights; `policy.actor` is what gets exported
    intake: Intake
    updates: int  # gradient steps so far; the loop saves and restores it

    @abstractmethod
    def demand(self) -> int:
        """How many more transitions it wants before it is called again."""

    @abstractmethod
    def learn(self, experience: Experience, step: int) -> Mapping[str, float]:
        """Takes new rows, and updates if that is due. `step` counts these rows already.

        Returns metrics by TensorBoard tag. After changing weights, it raises `policy.version`.
        """


def learner_class(settings: BehaviorSettings) -> Callable[..., Learner]:
    return cast(Callable[..., Learner], import_object(settings.trainer.learner))
