"""The steps that a behavior plays before its learner is built, to see what the scene is like."""

import logging
from dataclasses import replace
from pathlib import Path

from bridge import BehaviorSpec, Experience, InputError, Policy, open_dataset
from trainers.auto.pace import Speedometer
from trainers.auto.scene import LEAST_STEPS, MOST_BYTES, SceneStatistics
from trainers.config import BehaviorSettings
from trainers.learner import Context, Learner
from trainers.learning.teacher import teacher_of
from trainers.networks import Normalizer
from trainers.play.policies import load_policy, sort_teachers
from trainers.rewards import Demonstrations
from trainers.run.earlier import Start

logger = logging.getLogger(__name__)

VERSION = -1  # of the policy that plays them
STEPS_PER_AGENT = 20
TEACHER_EPISODES, MOST_TEACHER_STEPS = 20, 5000
MOST_SHARE = 0.1  # of `max_steps`, and of `--memory-budget`


class Teachers:
    """Recordings are read, and a script or a model plays the probe. A misfit is refused at once."""

    def __init__(
        self, spec: BehaviorSpec, names: list[str], context: Context, results_dir: str
    ) -> None:
        self._spec, self._context = spec, context
        self.recordings, player = sort_teachers(names, results_dir)
        self.player: Policy | None = None
        try:
            for path in self.recordings:
                open_dataset(Path(path).expanduser()).fitting(spec)
            if player:
                self.player = load_policy(player, spec, seed=context.seed, results_dir=results_dir)
        except InputError as error:
            cure = "If that teacher is for another behavior, write --teacher NAME=P."
            raise InputError(f"{error}\n{cure}") from error

    def teach(self, learner: Learner, played: Experience | None, begin_as_clone: bool) -> None:
        """`played` is what a teacher has done in the game."""
        sources: list[str | Experience] = [*self.recordings, *([played] if played else [])]
        if not sources:
            return
        if not (teach := getattr(teacher_of(learner), "teach", None)):
            raise InputError(f"{type(learner).__name__} takes no teacher. Use xqc, ppo or poca.")
        actor = learner.policy.actor
        length = actor.settings.lstm.sequence_length if actor.settings.lstm else 1
        context = replace(self._context, device=actor.device)
        demos = [Demonstrations(each, self._spec, context, length) for each in sources]
        steps = sum(len(each.table.transitions) for each in demos)
        logger.info("%s learns from %s steps of its teacher.", self._spec.name, f"{steps:,}")
        teach(demos, begin_as_clone)


class Probe:
    """What a behavior's first learner begins with: the scene, its teachers, and any weights."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        start: Start | None,
        teachers: Teachers,
        memory_budget: int | None,
    ) -> None:
        most_bytes = (
            min(int(MOST_SHARE * memory_budget), MOST_BYTES) if memory_budget else MOST_BYTES
        )
        self.scene, self.speedometer = SceneStatistics(spec, most_bytes), Speedometer()
        self.start, self._teachers, self._settings = start, teachers, settings

    @property
    def start_is_a_clone(self) -> bool:
        """Whether it was learnt from recordings, and can play the probe."""
        start = self.start
        return bool(start and start.checkpoint.learnt_offline and start.actor_for(self.scene.spec))

    def is_over(self) -> bool:
        """The exchanges are the same whether `auto` or `probe_steps` sets the length, so the
        config that a run saves repeats it."""
        scene, settings = self.scene, self._settings
        if "probe_steps" in settings.model_fields_set:
            length = min(settings.probe_steps, settings.max_steps)
        else:
            enough = max(LEAST_STEPS, STEPS_PER_AGENT * scene.agents)
            if self._teachers.player and scene.episodes < TEACHER_EPISODES:
                enough = max(enough, MOST_TEACHER_STEPS)
            length = min(enough, int(MOST_SHARE * settings.max_steps))
        return scene.steps >= length or scene.is_full

    def load_into(self, learner: Learner) -> None:
        table = self.scene.experience
        seen = [sensor[table.transitions] for sensor in table.observations] if table else []
        if self.start:
            self.start.load_into(learner, seen)
        for each in learner.modules():
            if seen and isinstance(each, Normalizer):
                each.start_from(seen[each.sensor])
        # A clone for another kind of actor teaches like any model: its weights mean something else.
        is_on_policy = learner.policy.actor.kind == "clipped"
        can_be_taught = hasattr(teacher_of(learner), "teach")
        is_clone = self.start_is_a_clone and can_be_taught and not is_on_policy
        played = table if self.scene.steps and (self._teachers.player or is_clone) else None
        self._teachers.teach(learner, played, begin_as_clone=is_clone or not self.start)


def wants_probe(settings: BehaviorSettings, spec: BehaviorSpec, start: Start | None) -> bool:
    if "probe_steps" in settings.model_fields_set:
        return settings.probe_steps > 0
    if start and start.checkpoint.network.get("normalize") and start.has_resized_vector(spec):
        return True  # to compare its rows with the old normalizer, and so find the old values
    return settings.auto
