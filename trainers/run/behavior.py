"""One behavior in a run: who plays it, who learns from it, and how far it has come."""

import json
import time
from pathlib import Path
from typing import Any

from bridge.errors import InputError
from bridge.experience.table import Experience
from bridge.findings import Findings
from bridge.specs import BehaviorSpec
from bridge.steps import Policy
from trainers.config import BehaviorSettings
from trainers.learner import Anchored, KeepsFiles, Learner
from trainers.results.checkpoints import ANCHOR, CHOICES, OFFLINE, START, Checkpoint
from trainers.results.metrics import Metrics
from trainers.run.accounts import StepAccounts
from trainers.run.devices import random_state, set_random_state
from trainers.run.probe import Probe, can_learn_from_probe, without_probe
from trainers.run.trainer import Trainer
from trainers.run.weights import Start, load_exactly
from trainers.run.worker import Results


class Behavior:
    """`step` counts as ML-Agents does: transitions as their segments reach the learner. A behavior
    that only plays counts its decisions."""

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, policy: Policy, findings: Findings
    ) -> None:
        self.name = spec.name
        self.spec = spec
        self.settings = settings
        self.policy = policy
        self.findings = findings
        self.learner: Learner | None = None
        self.step = 0
        self.finished: str | None = None  # why it learns no more
        self.metrics = Metrics(findings)
        self.accounts = StepAccounts(spec.name, settings, findings)
        self.teams: list[int] = []  # in the order in which they appeared
        self.opponents: dict[int, Policy] = {}  # teams that play, but teach nobody
        self.notes: dict[str, Any] = {}  # more for summary.json
        self.history: list[dict[str, Any]] = []
        self.elo: float | None = None  # its rating, once it has had an opponent in self-play
        self.probe: Probe | None = None  # while it plays to see the scene, with no learner yet
        self.start: Start | None = None  # until there is a learner to take those weights
        self.chosen: dict[str, Any] | None = None  # the settings that `auto` gave it
        self._trainer: Trainer | None = None

    @property
    def learning(self) -> bool:
        return self.learner is not None and self.finished is None

    @property
    def updates(self) -> int:
        return self.learner.updates if self.learner else 0

    def rate(self, elo: float) -> None:
        self.elo = self.notes["elo"] = elo

    def set_trainer(self, settings: BehaviorSettings, trainer: Trainer) -> None:
        self.settings, self.learner, self.policy = settings, trainer.learner, trainer.policy
        self.probe, self._trainer, self.accounts.settings = None, trainer, settings

    def begin_learning(self) -> None:
        assert self._trainer
        self._trainer.begin()
        self.policy = self._trainer.policy

    def demand(self) -> int:
        assert self._trainer
        return self._trainer.demand()

    def learn(self, experience: Experience) -> None:
        assert self._trainer and self.learner
        takes_all = can_learn_from_probe(self.learner, self.settings)
        usable = experience if takes_all else without_probe(experience)
        if usable is not experience:
            kept = len(usable.transitions) if usable else 0
            self.accounts.set_aside(len(experience.transitions) - kept)
        if usable is None:
            return
        self._note(self._trainer.learn(usable, self.step))
        if self._trainer.lag is not None:
            self.note_lag(self._trainer.lag)

    def note_lag(self, updates: float) -> None:
        """The gradient steps by which the policy that played trailed the learner's."""
        self.notes.update(policy_lag=updates)
        self.metrics.note({"Policy/Lag": updates})

    def catch_up(self) -> None:
        """Ends whatever learning is under way or waiting, and plays with the result."""
        self._note(self._trainer.catch_up() if self._trainer else [])

    def wait(self) -> None:
        """Until nothing changes the learner."""
        self._note(self._trainer.wait() if self._trainer else [])

    def _note(self, results: Results) -> None:
        for metrics in results:
            self.metrics.note(metrics)

    def report(self) -> dict[str, Any]:
        """Its entry in summary.json."""
        return {
            **self.metrics.totals(),
            "updates": self.updates,
            "training_steps": self.step,
            "finished": self.finished,
            "step_accounts": self.accounts.report(self.metrics.steps),
            "clipped_outliers": self.accounts.clipped,
            "rollbacks": self._trainer.rollbacks if self._trainer else 0,
            **self.notes,
        }

    def state_beside_job(self) -> dict[str, Any] | None:
        return self._trainer.state_beside_job() if self._trainer else None

    def checkpoint(self, parts: dict[str, Any], state: dict[str, Any] | None = None) -> Checkpoint:
        """Unless it is given the learner's `state`, it waits for the learner to be at rest."""
        if self._trainer and not state:
            self.wait()
            self._trainer.verify()
        if isinstance(self.learner, Anchored) and (weights := self.learner.anchor_weights()):
            parts = parts | {ANCHOR: weights}
        if self.settings.trainer.traits.offline:
            parts = parts | {OFFLINE: True}
        if self.chosen is not None:
            parts = parts | {CHOICES: self.chosen}
        if self.start:
            parts = parts | {START: str(self.start.path.absolute())}
        learner = self.learner
        return Checkpoint(
            spec=self.spec,
            trainer_type=self.settings.trainer_type,
            network=learner.policy.actor.settings.model_dump(mode="json") if learner else {},
            kind=learner.policy.actor.kind if learner else None,
            saved_at=time.time(),
            step=self.step,
            updates=self.updates,
            learner=state or (dict(learner.state_dict()) if learner else {}),
            random=_random_state(learner) if learner else {},
            metrics=self.metrics.totals(),
            history=self.history,
            parts=parts,
        )

    def restore(self, saved: Checkpoint, path: Path, *, with_files: bool = True) -> None:
        self.metrics.restore(saved.metrics)
        if self.learner is None:
            self.step = 0 if self.probe else saved.step
        elif saved.kind is not None:  # or it only played until now, and begins to learn
            if saved.trainer_type != self.settings.trainer_type:
                raise InputError(
                    f"{path} was trained by {saved.trainer_type}, and the config says "
                    f"{self.settings.trainer_type}. To change over, use --initialize-from."
                )
            load_exactly(self.learner, saved.learner, path)
            if isinstance(self.learner, Anchored) and ANCHOR in saved.parts:
                self.learner.anchor_to(saved.parts[ANCHOR])
            self.step, self.history, self.learner.updates = saved.step, saved.history, saved.updates
            if with_files and isinstance(self.learner, KeepsFiles):
                self.learner.load_files(path.parent)
            _restore_random_state(self.learner, saved.random)


def _random_state(learner: Learner) -> dict[str, Any]:
    own = json.dumps(learner.policy.rng.bit_generator.state)
    return {"policy": own, **random_state(learner.policy.actor.device)}


def _restore_random_state(learner: Learner, state: dict[str, Any]) -> None:
    learner.policy.rng.bit_generator.state = json.loads(state["policy"])
    set_random_state(learner.policy.actor.device, state)
