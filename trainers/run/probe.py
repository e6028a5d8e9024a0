"""The steps that a behavior plays before its learner is built, to see what the scene is like."""

import numpy as np
from torch import nn

from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.findings import Finding, Findings
from bridge.specs import BehaviorSpec
from bridge.text import format_bytes
from trainers.auto.scene import LEAST_STEPS, MOST_BYTES, MOST_ROWS, Scene
from trainers.config import BehaviorSettings
from trainers.learner import Learner
from trainers.networks import Normalizer

INTAKE = Intake(horizon=1)
VERSION = -1  # of the policy that plays them
STEPS_PER_AGENT = 20
MOST_SHARE = 0.1  # of `max_steps`


class Probe:
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        self.scene, self._settings = Scene(spec), settings

    def is_over(self) -> bool:
        """The exchanges are the same whether `auto` or `probe_steps` sets the length, so the
        config that a run saves repeats it."""
        scene, settings = self.scene, self._settings
        if "probe_steps" in settings.model_fields_set:
            length = min(settings.probe_steps, settings.max_steps)
        else:
            enough = max(LEAST_STEPS, STEPS_PER_AGENT * scene.agents)
            length = min(enough, int(MOST_SHARE * settings.max_steps))
        return scene.steps >= length or scene.is_full

    def note_if_cut(self, findings: Findings) -> None:
        scene, asked = self.scene, min(self._settings.probe_steps, self._settings.max_steps)
        if scene.is_full and scene.steps < asked:
            what = (
                f"The probe of {scene.spec.name!r} ended after {scene.steps:,} of its {asked:,} "
                f"steps: it holds {MOST_ROWS:,} observations or {format_bytes(MOST_BYTES)} at most."
            )
            findings.add(Finding("note", "probe-cut", what, "Lower `probe_steps`."))


def wants_probe(settings: BehaviorSettings) -> bool:
    return settings.probe_steps > 0 if "probe_steps" in settings.model_fields_set else settings.auto


def start_normalizers(learner: Learner, table: Experience) -> None:
    modules = (
        learner.modules() if isinstance(learner, nn.Module) else learner.policy.actor.modules()
    )
    for each in modules:
        if isinstance(each, Normalizer):
            each.start_from(table.observations[each.sensor][table.transitions])


def can_learn_from_probe(learner: Learner, settings: BehaviorSettings) -> bool:
    """Not if it needs its own policy's actions or memory, or the rows of group mates."""
    policy = learner.policy
    on_policy = settings.trainer.traits.on_policy or policy.actor.kind == "clipped"
    return not (on_policy or policy.memory_size or learner.intake.mates)


def without_probe(table: Experience) -> Experience | None:
    """For a learner that can't use such rows. Some were still under way when it began."""
    if table.version.min(initial=0) > VERSION:
        return table
    rest = table.take(np.flatnonzero(table.version > VERSION))
    return rest if len(rest.transitions) else None
