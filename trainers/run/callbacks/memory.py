"""Giving memory to a behavior of `--auto`, once its play shows that it needs some."""

from bridge.collector import Harvest
from bridge.findings import Finding
from trainers.auto.memory_check import memory_changes, past_matters
from trainers.buffers import replay_of
from trainers.run.behavior import Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

FIRST_STEP, GROWTH = 1500, 1.3  # of the steps at which it checks
LAST_STEP, LAST_PROGRESS = 200_000, 0.6  # later, too little of the run is left to profit


class AddMemory(Callback):
    def __init__(self) -> None:
        self._due: dict[str, float] = {}

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        if harvest.early or run.status != "running":  # nothing learnt may depend on the clock
            return
        for name, behavior in run.behaviors.items():
            if behavior.step >= self._due.get(name, FIRST_STEP):
                self._due[name] = GROWTH * behavior.step
                if _may_get_memory(run, behavior):
                    _add_if_it_helps(run, behavior)


def _may_get_memory(run: Run, behavior: Behavior) -> bool:
    """Not in self-play, whose saved opponents have to fit the network."""
    written, settings = run.config.for_behavior(behavior.name), behavior.settings
    is_open = written.auto and "memory" not in written.network_settings.model_fields_set
    is_young = behavior.step <= LAST_STEP and behavior.progress.at(behavior.step) <= LAST_PROGRESS
    lacks_traces = settings.trainer.traits.traces and not settings.network_settings.memory
    learns_alone = behavior.stage is Stage.LEARNING and not settings.self_play
    return is_open and is_young and lacks_traces and learns_alone


def _add_if_it_helps(run: Run, behavior: Behavior) -> None:
    run.wait(run.behaviors.values())  # all of them, since they share torch's generator
    name, learner = behavior.name, behavior.learner
    replay = replay_of(learner)
    if not (learner and replay and past_matters(replay.table, learner.policy.actor)):
        return
    written = run.config.for_behavior(name)
    run.replace_learner(behavior, memory_changes(behavior.spec, behavior.settings, written))
    behavior.notes["memory_added_at"] = behavior.step
    what = f"{name} has memory from step {behavior.step:,}, since its past predicts its rewards."
    cure = "Its configuration.yaml has it from step 0. For a run without, set `memory: null` there."
    behavior.findings.add(Finding("note", "memory-added", what, cure, name))
