"""The steps that a behavior plays before its learner is built, to see what the scene is like."""

import logging
from dataclasses import replace
from pathlib import Path

from bridge import Experience, InputError, open_dataset
from trainers.auto.pace import Speedometer
from trainers.auto.scene import LEAST_STEPS, MOST_BYTES, SceneStatistics
from trainers.config import RunConfig
from trainers.learner import Context, Learner
from trainers.learning.teacher import teacher_of
from trainers.networks import Normalizer
from trainers.play.policies import load_policy, sort_teachers
from trainers.rewards import Demonstrations
from trainers.run.behavior import Behavior
from trainers.run.earlier import Start

logger = logging.getLogger(__name__)

VERSION = -1  # of the policy that plays them
STEPS_PER_AGENT = 20
TEACHER_EPISODES, MOST_TEACHER_STEPS = 20, 5000
MOST_SHARE = 0.1  # of `max_steps`, and of `--memory-budget`


class Probe:
    """What a behavior's first learner begins with: the scene, its teachers, and any weights.

    A teacher's recordings are read, and its script or model is the `teacher` that plays the probe.
    One that doesn't fit is refused at once.
    """

    def __init__(
        self, behavior: Behavior, config: RunConfig, start: Start | None, seed: int
    ) -> None:
        spec, settings, budget = behavior.spec, behavior.settings, config.memory_budget
        most_bytes = min(int(MOST_SHARE * budget), MOST_BYTES) if budget else MOST_BYTES
        self.scene, self.speedometer = SceneStatistics(spec, most_bytes), Speedometer()
        self.start, self._settings = start, settings
        self._context = Context(
            memory_budget=budget or Context.memory_budget,
            seed=seed,
            findings=behavior.findings,
            clip_outliers=settings.clip_outliers,
        )
        results = config.checkpoint_settings.results_dir
        names = [] if config.checkpoint_settings.inference else settings.teachers
        self._recordings, player = sort_teachers(names, results)
        try:
            for path in self._recordings:
                open_dataset(Path(path).expanduser()).fitting(spec)
            self.teacher = load_policy(player, spec, results, seed=seed) if player else None
        except InputError as error:
            cure = "If that teacher is for another behavior, write --teacher NAME=P."
            raise InputError(f"{error}\n{cure}") from error

    @property
    def is_wanted(self) -> bool:
        settings, start = self._settings, self.start
        if self.teacher or "probe_steps" in settings.model_fields_set:
            return bool(self.teacher or settings.probe_steps)
        # Its rows are compared with the old normalizer, to find the old values.
        return settings.auto or bool(start and start.has_resized_vector(self.scene.spec))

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
            if self.teacher and scene.episodes < TEACHER_EPISODES:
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
        sources: list[str | Experience] = [*self._recordings]
        if table and self.scene.steps and (self.teacher or is_clone):
            sources.append(table)
        if sources:
            self._teach(learner, sources, begin_as_clone=is_clone or not self.start)

    def _teach(
        self, learner: Learner, sources: list[str | Experience], begin_as_clone: bool
    ) -> None:
        if not (teach := getattr(teacher_of(learner), "teach", None)):
            raise InputError(f"{type(learner).__name__} takes no teacher. Use xqc, ppo or poca.")
        actor, spec = learner.policy.actor, self.scene.spec
        length = actor.settings.lstm.sequence_length if actor.settings.lstm else 1
        context = replace(self._context, device=actor.device)
        demos = [Demonstrations(each, spec, context, length) for each in sources]
        steps = sum(len(each.table.transitions) for each in demos)
        logger.info("%s learns from %s steps of its teacher.", spec.name, f"{steps:,}")
        teach(demos, begin_as_clone)
