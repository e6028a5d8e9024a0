"""The kinds of earlier state that a new learner can begin with. Each has a `load_into`."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch.nn import Module

from bridge import Array, BehaviorSpec, Findings, InputError
from bridge.findings import Finding
from trainers.buffers import replay_of
from trainers.config import BehaviorSettings
from trainers.learner import Learner
from trainers.learning.teacher import teacher_of
from trainers.mlagents.checkpoint import open_checkpoint
from trainers.mlagents.sensors import UnknownSensors
from trainers.networks import Actor
from trainers.networks.growth import Growth, has_traces
from trainers.optim import load_named_moments, optimizers_of
from trainers.results.checkpoints import Checkpoint, listing, misfits_of, refuse_misfits
from trainers.rewards import RewardSignals
from trainers.run.devices import set_random_state
from trainers.run.trainer import CLONING

logger = logging.getLogger(__name__)

REWARD_FREE = Actor, RewardSignals  # the modules that hold no belief about the game's rewards


@dataclass
class Resumed:
    """All of a checkpoint, and the files beside it. A network that doesn't fit is an error."""

    checkpoint: Checkpoint
    path: Path

    def load_into(self, learner: Learner) -> None:
        saved = self.checkpoint
        fresh = _fresh_state(learner, saved.learner)
        moments = {f"{name}.moments" for name in optimizers_of(learner)}  # these are loaded below
        misfits = misfits_of(fresh, saved.learner)
        cloning = {name for name in misfits if name.startswith(f"{CLONING}.")}  # may come or go
        refuse_misfits({k: v for k, v in misfits.items() if k not in moments | cloning}, self.path)
        fitting = {name: value for name, value in saved.learner.items() if name not in misfits}
        learner.load_state_dict(fresh | fitting)
        load_named_moments(learner, saved.moments)
        learner.updates = saved.updates
        _anchor(learner, saved.anchor)
        if load_files := getattr(learner, "load_files", None):
            load_files(self.path.parent)
        elif replay := replay_of(learner):
            replay.load(self.path.parent)
        learner.policy.rng.bit_generator.state = json.loads(saved.random["policy"])
        set_random_state(learner.policy.actor.device, saved.random)


@dataclass
class Start:
    """The weights of another run, as far as they fit. Optimizers start afresh."""

    checkpoint: Checkpoint
    path: Path

    @classmethod
    def read(cls, path: Path, spec: BehaviorSpec, settings: BehaviorSettings) -> Self:
        """Ours or ML-Agents', for a behavior that may have changed since."""
        saved = open_checkpoint(path)
        if isinstance(saved, Checkpoint):
            saved.refuse_if_ruined(path)
            return cls(saved, path)
        for like in None, spec:  # its own run knows better than the game what it was trained on
            try:
                return cls(saved.converted(saved.spec(like), list(settings.reward_signals)), path)
            except UnknownSensors as error:
                unknown = error
        raise InputError(
            f"Neither {path} nor the game tells {unknown}. Put an .onnx of the behavior as it was "
            f"then beside it, as {path.with_suffix('.onnx').name}."
        )

    def actor_for(self, spec: BehaviorSpec) -> Actor | None:
        """Its actor, if that can play the behavior as it is now, and brings no code."""
        saved = self.checkpoint
        return None if saved.misfits(spec) or saved.network.get("custom_network") else saved.actor()

    def has_resized_vector(self, spec: BehaviorSpec) -> bool:
        """One that was normalized, so that its statistics can show where the old values are."""
        saved = self.checkpoint
        guessed = Growth(saved.spec, spec).guessed if saved.network.get("normalize") else []
        return any(len(spec.sensors[index].shape) == 1 for index in guessed)

    def load_into(self, learner: Learner, observations: Sequence[Array] = ()) -> None:
        """The game's first `observations` show where a changed sensor has its old values."""
        saved, findings = self.checkpoint, Findings()
        fresh, actor = _fresh_state(learner, saved.learner), learner.policy.actor
        goals = actor.settings.goal_conditioning_type != "none"
        growth = Growth(saved.spec, actor.spec, goals, saved.actor_weights(), observations)
        if growth.is_needed or has_traces(saved.actor_weights()) != has_traces(actor.state_dict()):
            saved.learner = growth.adapt(learner, saved.learner)
        if growth.is_needed:
            what = "\n".join([f"The behavior has changed since {self.path}:", *growth.account()])
            cure = "\nIf its old values or actions lie elsewhere now, the policy starts worse."
            findings.add(Finding("note", "changed-behavior", what + cure))
        if doubts := "\n".join(growth.doubts()):
            cure = "New observations belong at the end of CollectObservations, after the old ones."
            findings.add(Finding("note", "skill-unchecked", doubts, cure))

        loaded, left = _load_what_fits(learner, saved.learner)
        if not any(name.startswith("actor.") for name in loaded):
            raise InputError(f"Nothing in {self.path} fits this actor:\n{listing(left, 4)}")
        logger.info("It starts from %s.", self.path)
        lost = [it for it in saved.learner if it.startswith("actor.") and it not in fresh]
        if saved.learnt_offline and saved.kind != actor.kind:  # it has no Q, and a fixed noise
            left = {name: why for name, why in left.items() if name in saved.learner}
            lost = [name for name in lost if name != "actor.log_std"]
        if left:
            owners = " and ".join(dict.fromkeys(it.split(".")[0].replace("_", " ") for it in left))
            findings.warn("fresh-weights", f"Some weights of its {owners} start afresh.")
            logger.debug("%s", listing(left, len(left)))
        if lost:
            what = "This actor has no place for some of that one's weights, so it won't play alike."
            cure = "To keep all of it, use that run's `network_settings`."
            findings.warn("unused-weights", what, cure)
        if saved.learnt_offline:
            _anchor(learner, saved.actor_weights())


@dataclass
class Replaced:
    """The learner that has run until now: its replay, and those of its weights that fit."""

    learner: Learner
    kinds: tuple[type[Module], ...] = (Module,)  # of the modules whose weights may be kept
    most_rows: int | None = None  # of its replay

    @property
    def keeps_policy(self) -> bool:
        return issubclass(Actor, self.kinds)

    def load_into(self, learner: Learner) -> None:
        old, state = self.learner, dict[str, Any]()
        for name, module in old.named_modules():
            if isinstance(module, self.kinds):
                state |= module.state_dict(prefix=f"{name}." if name else "")
        before, now = old.policy.actor, learner.policy.actor
        if has_traces(before.state_dict()) != has_traces(now.state_dict()):
            state = Growth(before.spec, now.spec).adapt(learner, state)
        _, left = _load_what_fits(learner, state)
        if any(name in state and name.startswith("actor.") for name in left):
            what = "The new learner's policy has another shape, so part of it must be learnt again."
            Findings().warn("fresh-weights", what)
        if (old_replay := replay_of(old)) and (replay := replay_of(learner)):
            if self.most_rows is not None:
                old_replay.table.keep_newest(self.most_rows)
            replay.take_over(old_replay)
        if self.keeps_policy:
            _anchor(learner, anchor_of(old))
        learner.updates = old.updates
        learner.policy.version = old.policy.version + 1
        learner.policy.rng = old.policy.rng


def anchor_of(learner: Learner) -> dict[str, Any]:
    """The weights of the clone that it still stays near, if any."""
    return dict(getattr(teacher_of(learner), "anchor_weights", dict)())


def _anchor(learner: Learner, weights: Mapping[str, Any]) -> None:
    if weights and (anchor_to := getattr(teacher_of(learner), "anchor_to", None)):
        anchor_to(weights)


def _load_what_fits(learner: Learner, saved: Mapping[str, Any]) -> tuple[list[str], dict[str, str]]:
    """Returns the names that it loaded, and why each other one didn't fit. Skips optimizers."""
    fresh = _fresh_state(learner, saved)
    optimizers = tuple(f"{name}." for name in optimizers_of(learner))
    names = [name for name in fresh if not name.startswith(optimizers)]
    misfits = misfits_of(fresh, saved)
    loaded = [name for name in names if name not in misfits]
    learner.load_state_dict(fresh | {name: saved[name] for name in loaded})
    return loaded, {name: misfits[name] for name in names if name in misfits}


def _fresh_state(learner: Learner, saved: Mapping[str, Any]) -> dict[str, Any]:
    if grow_to_fit := getattr(learner, "grow_to_fit", None):
        grow_to_fit(saved)
    return dict(learner.state_dict())
