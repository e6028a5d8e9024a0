"""Resuming a run that ML-Agents began. Its checkpoints wait for the game to show their sensors."""

from collections.abc import Mapping

from bridge import BehaviorSpec, Findings, InputError
from bridge.findings import Finding
from trainers.buffers import replay_of
from trainers.config import BehaviorSettings, RunConfig
from trainers.learner import Learner
from trainers.mlagents.checkpoint import StockCheckpoint
from trainers.results.checkpoints import misfits_of, refuse_misfits

_PARTS = {  # of our learners, by the names of their tensors
    **dict.fromkeys(("critic", "group_critic", "value_head"), "the critic"),
    "critics": "the critics",
    "log_alpha": "the entropy coefficient, which ML-Agents doesn't save",
    "signals": "the networks of its reward signals",
}


def lessons_of(
    theirs: Mapping[str, StockCheckpoint], config: RunConfig, findings: Findings
) -> dict[str, int]:
    lessons = next(iter(theirs.values())).status.lessons
    curricula = [name for name, it in config.environment_parameters.items() if it.curriculum[1:]]
    if unknown := [name for name in curricula if name not in lessons]:
        what = f"ML-Agents' run_logs lack the lesson of {', '.join(unknown)}, so the first is next."
        findings.warn("not-carried-over", what, "To skip lessons, take them out of the config.")
    return lessons


class TakeOver:
    """All of their state that a learner of ours has a place for."""

    def __init__(
        self, theirs: StockCheckpoint, spec: BehaviorSpec, settings: BehaviorSettings
    ) -> None:
        if misfits := theirs.misfits(spec):
            heading = f"{spec.name!r} has changed since {theirs.path} (now vs then):"
            cure = "Undo the change, or start a new run with --initialize-from."
            raise InputError("\n".join([heading, *misfits, cure]))
        self._theirs, self._settings = theirs, settings
        self.checkpoint = saved = theirs.converted(spec, list(settings.reward_signals))
        network = {key: saved.network[key] for key in theirs.network.model_fields_set}
        saved.chosen = {"trainer_type": saved.trainer_type, "network_settings": network}
        self.elo = theirs.status.elo.get(theirs.name) if settings.self_play else None

    def load_into(self, learner: Learner) -> None:
        saved, name = self.checkpoint, self.checkpoint.spec.name
        learner.updates = saved.updates
        lost = ["the optimizer's state", *self._load_weights(learner)]
        if replay_of(learner):
            lost.append("its replay")
        if self._settings.self_play:
            lost.append("the earlier opponents, which ML-Agents doesn't save")
        if self._settings.self_play and self.elo is None:
            lost.append("the Elo rating, which its run_logs lack")
        what = f"{name!r} goes on from ML-Agents' checkpoint without {'; '.join(lost)}."
        cure = "The reward may dip for a while."
        Findings(name).add(Finding("note", "not-carried-over", what, cure))

    def _load_weights(self, learner: Learner) -> list[str]:
        """The actor has to fit. Returns the words for each other part that doesn't."""
        fresh, theirs = dict(learner.state_dict()), self.checkpoint.learner
        misfits = misfits_of(fresh, theirs)
        refuse_misfits({k: v for k, v in misfits.items() if _part(k) == "actor"}, self._theirs.path)
        unfit = {_part(name) for name in misfits}
        learner.load_state_dict(fresh | {k: v for k, v in theirs.items() if _part(k) not in unfit})
        left = [_part(name) for name in fresh if _part(name) in unfit]
        return [*dict.fromkeys(_PARTS[part] for part in left if part in _PARTS)]


def _part(name: str) -> str:
    return name.partition(".")[0]
