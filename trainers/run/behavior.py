"""One behavior in a run: who plays it, who learns from it, and how far it has come."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from bridge.errors import InputError
from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from bridge.steps import Policy
from trainers.config import BehaviorSettings
from trainers.learner import KeepsFiles, Learner, Lingers
from trainers.networks.tensors import torch_threads
from trainers.results.checkpoints import Checkpoint, load_exactly
from trainers.results.metrics import Metrics
from trainers.run.guard import Guard
from trainers.run.overlap import Overlap

if TYPE_CHECKING:
    from trainers.learning.anchor import Anchor
    from trainers.rewards.cloning import Cloning


class Behavior:
    """`step` counts as ML-Agents does: transitions as their segments reach the learner. A behavior
    that only plays counts its decisions."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        policy: Policy,
        learner: Learner | None,
        threads: int = 1,
    ) -> None:
        self.name = spec.name
        self.spec = spec
        self.settings = settings
        self.policy = policy
        self.learner = learner
        self.cloning: Cloning | None = getattr(learner, "cloning", None)
        self.anchor: Anchor | None = getattr(learner, "anchor", None)
        self.step = 0
        self.finished: str | None = None  # why it learns no more
        self.metrics = Metrics()
        self.teams: list[int] = []  # in the order in which they appeared
        self.opponents: dict[int, Policy] = {}  # teams that play, but teach nobody
        self.notes: dict[str, Any] = {}  # more for the screen and summary.json, such as a rating
        self.history: list[dict[str, Any]] = []
        self._threads = threads
        self._guard: Guard | None = None
        self._lingers = learner if isinstance(learner, Lingers) else None
        self._seconds = 0.0  # that the last update took
        self._overlap: Overlap | None = None

    @property
    def learning(self) -> bool:
        return self.learner is not None and self.finished is None

    def learn_in(self, worker: Executor) -> None:
        """From now on it learns in `worker`, and the game plays with a copy of the policy."""
        assert self.learner
        self._overlap = Overlap(self.learner, self._learn, worker, self.settings.threaded)
        self.policy = self._overlap.policy

    def demand(self) -> int:
        assert self.learner
        return (self._overlap or self.learner).demand()

    def learn(self, experience: Experience) -> None:
        if self._overlap:
            self._note(self._overlap.learn(experience, self.step))
            if self._overlap.ahead:
                self.notes["policy_lag"] = self._overlap.lag
                self.metrics.note({"Policy/Lag": self._overlap.lag})
        else:
            self._note([self._learn(experience, self.step)])

    def catch_up(self) -> None:
        """Ends whatever learning is under way or waiting, and plays with the result."""
        if self._overlap:
            self._note(self._overlap.finish())
        self.rest()

    def rest(self) -> None:
        """Waits until nothing changes the learner."""
        if self._overlap:
            self._overlap.wait()
        self._settle()

    def _settle(self) -> None:
        """Waits for the part of an update that lingers in the background, if there is one."""
        if self._guard and self._lingers and self._lingers.lingering:
            metrics = self._lingers.settle()
            if self._guard.accept(metrics, self._seconds):
                self._note([metrics])

    @property
    def _is_whole(self) -> bool:
        """Whether no part of the last update lingers."""
        return not (self._lingers and self._lingers.lingering)

    def _note(self, results: Iterable[Mapping[str, float]]) -> None:
        for metrics in results:
            self.metrics.note(metrics)

    def _learn(self, experience: Experience, step: int) -> Mapping[str, float]:
        assert self.learner
        self._guard = self._guard or Guard(self.name, self.learner)
        if self._lingers and self.learner.demand() <= len(experience):
            self._settle()  # so that the guard sees this update whole before the next begins
        before, began = self.learner.updates, time.perf_counter()
        with torch_threads(self._threads):
            metrics = dict(self.learner.learn(experience, step))
            if self.cloning and (made := self.learner.updates - before):
                metrics |= self.cloning.follow(self.learner.policy, made, step)
        if self.learner.updates == before:
            return metrics
        self._seconds = time.perf_counter() - began
        return metrics if self._guard.accept(metrics, self._seconds, self._is_whole) else {}

    def report(self) -> dict[str, Any]:
        """Its entry in summary.json."""
        return {
            **self.metrics.totals(),
            "updates": self.learner.updates if self.learner else 0,
            "training_steps": self.step,
            "finished": self.finished,
            **self.notes,
        }

    def checkpoint(self, parts: dict[str, Any]) -> Checkpoint:
        """Unless it has had a `rest`, a lingering critic is saved as it was before its fit."""
        if self._overlap:
            self._overlap.wait()
        if self._guard:
            self._guard.verify(self._is_whole)
        learner = self.learner
        return Checkpoint(
            spec=self.spec,
            trainer_type=self.settings.trainer_type,
            network=learner.policy.actor.settings.model_dump(mode="json") if learner else {},
            kind=learner.policy.actor.kind if learner else None,
            saved_at=time.time(),
            step=self.step,
            updates=learner.updates if learner else 0,
            learner=dict(learner.state_dict()) if learner else {},
            random=_random_state(learner) if learner else {},
            metrics=self.metrics.totals(),
            history=self.history,
            parts=parts | (self.anchor.parts() if self.anchor else {}),
        )

    def restore(self, saved: Checkpoint, path: Path) -> None:
        self.metrics.restore(saved.metrics)
        if self.learner is None:
            self.step = saved.step
        elif saved.kind is not None:  # or it only played until now, and begins to learn
            if saved.trainer_type != self.settings.trainer_type:
                raise InputError(
                    f"{path} was trained by {saved.trainer_type}, and the config says "
                    f"{self.settings.trainer_type}. To change over, use --initialize-from."
                )
            load_exactly(self.learner, saved.learner, path)
            if self.anchor:
                self.anchor.resume(saved)
            self.step, self.history, self.learner.updates = saved.step, saved.history, saved.updates
            if isinstance(self.learner, KeepsFiles):
                self.learner.load_files(path.parent)
            _restore_random_state(self.learner, saved.random)


def _random_state(learner: Learner) -> dict[str, Any]:
    device = learner.policy.actor.device
    return {
        "policy": json.dumps(learner.policy.rng.bit_generator.state),
        device.type: _generators(device).get_rng_state(),
        "cpu": torch.get_rng_state(),
    }


def _restore_random_state(learner: Learner, state: dict[str, Any]) -> None:
    learner.policy.rng.bit_generator.state = json.loads(state["policy"])
    for device in {torch.device("cpu"), learner.policy.actor.device}:
        if device.type in state:
            _generators(device).set_rng_state(state[device.type])


def _generators(device: torch.device) -> Any:
    return torch if device.type == "cpu" else getattr(torch, device.type)
