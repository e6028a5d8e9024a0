"""How a behavior begins, and how it gets a learner.

A new run, the end of a probe, a resume, `--initialize-from`, a take-over from ML-Agents and a
replacement in mid-run differ only in the settings and the earlier state that they give `_build`.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge import BehaviorSpec, Harvest, InputError
from bridge.findings import forwarding
from trainers.auto.chooser import Earlier, choose, with_choices
from trainers.auto.resume import changed_settings, kept_choices, resumed_settings
from trainers.config import BehaviorSettings, RunConfig
from trainers.config.merging import merge
from trainers.learner import Settling, learner_class
from trainers.mlagents.checkpoint import StockCheckpoint
from trainers.mlagents.take_over import TakeOver
from trainers.play.policies import RandomPolicy
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import initial_checkpoint
from trainers.run.behavior import Behavior, Stage
from trainers.run.earlier import EarlierState, Replaced, Resumed, Start
from trainers.run.learners import Learners, refuse_what_the_package_gets_wrong
from trainers.run.probe import VERSION, Probe

logger = logging.getLogger(__name__)


class Stages:
    def __init__(self, config: RunConfig, learners: Learners) -> None:
        self._config, self._learners = config, learners
        self._inference = config.checkpoint_settings.inference
        self._probes: dict[str, Probe] = {}  # of the behaviors that are probing

    def _build(self, behavior: Behavior, settings: BehaviorSettings, earlier: EarlierState) -> None:
        """Builds a learner from settings and earlier state, and has it play and learn."""
        behavior.progress.budget = settings.max_steps
        behavior.progress.planned = settings.planned_steps
        with forwarding(behavior.findings.add):
            learner = self._learners.build(behavior, settings)
            earlier.load_into(learner)
        learner.policy.actor.ranges = behavior.ranges
        if behavior.ranges and (self._inference or behavior.step >= behavior.progress.end):
            learner.policy.clips_outliers = True  # the queues clip only for one that learns
        behavior.trainer = self._learners.trainer(behavior, settings, learner)
        behavior.settings, behavior.policy = settings, behavior.trainer.policy
        if not self._inference:
            behavior.stage = Stage.SETTLING if behavior.progress.settling else Stage.LEARNING

    def begin(self, spec: BehaviorSpec, starts_from: Path | None = None) -> Behavior:
        """A behavior that has learnt nothing in this run."""
        behavior = self._new_behavior(spec)
        if behavior.settings.policy is not None:
            return behavior
        with forwarding(behavior.findings.add):
            start = self._start_of(behavior, starts_from)
            probe = Probe(behavior, self._config, start, self._learners.seed_of(spec))
        if (
            start
            and behavior.settings.clip_outliers
            and start.checkpoint.spec.sensors == spec.sensors
        ):
            behavior.ranges = start.checkpoint.ranges
        self._probes[spec.name] = probe
        if self._inference or self._config.data_settings.data or not probe.is_wanted:
            self._end_probe(behavior)
            return behavior
        behavior.stage = Stage.PROBING
        if start:
            behavior.starts_from = start.path.absolute()
            if actor := start.actor_for(spec):
                behavior.policy = self._learners.policy_of(actor)
        behavior.policy = probe.teacher or behavior.policy
        behavior.policy.version = VERSION
        return behavior

    def advance(self, behavior: Behavior, harvest: Harvest) -> bool:
        """Whether this harvest has brought a behavior its first learner. If so, it is given all
        of the probe's rows, for that learner."""
        if (probe := self._probes.get(behavior.name)) is None:
            return False
        probe.speedometer.add(harvest, behavior.name)
        if harvest.early:
            return False
        probe.scene.agents = max(behavior.metrics.peak_live_agents, 1)
        if behavior.name in harvest.experience:
            probe.scene.add(harvest.experience[behavior.name])
        if not probe.is_over():
            return False
        self._end_probe(behavior)
        if table := probe.scene.experience:
            harvest.experience[behavior.name] = table
        return True

    def cut_short(self, behavior: Behavior) -> bool:
        """As the run ends. Whether a behavior that was probing has got a learner all the same,
        since the run must hold any weights that it starts from, for a resume."""
        if behavior.stage is not Stage.PROBING:
            return False
        behavior.accounts.set_aside(behavior.step, "probe")
        if behavior.starts_from:
            self._end_probe(behavior)
        return behavior.has_begun

    def _end_probe(self, behavior: Behavior) -> None:
        """Gives a behavior its first learner. The probe of one that needs none is empty."""
        probe = self._probes[behavior.name]
        self._build(behavior, self._first_settings(behavior, probe), probe)
        del self._probes[behavior.name]
        behavior.starts_from = None
        if behavior.learner and not self._inference:
            refuse_what_the_package_gets_wrong(behavior.learner.policy.actor)

    def resume(self, saved: Checkpoint, path: Path) -> Behavior:
        if saved.kind is None:  # it was probing, or played a given policy
            behavior = self.begin(
                saved.spec, Path(saved.starts_from) if saved.starts_from else None
            )
            if behavior.settings.policy is not None:
                behavior.step = saved.step
        else:
            behavior = self._go_on_from(saved, path, Resumed(saved, path))
        behavior.metrics.restore(saved.metrics)
        return behavior

    def take_over(self, theirs: StockCheckpoint, spec: BehaviorSpec) -> Behavior:
        """Resumes a behavior that ML-Agents trained."""
        earlier = TakeOver(theirs, spec, self._config.for_behavior(spec.name))
        behavior = self._go_on_from(earlier.checkpoint, theirs.path, earlier)
        behavior.elo = earlier.elo
        if behavior.finished:
            logger.info("%s has already reached its max_steps. Raise them to go on.", spec.name)
        return behavior

    def replace(self, behavior: Behavior, changes: Mapping[str, Any], earlier: Replaced) -> None:
        """The changes count as the run's choices, so that a resume keeps them."""
        name, old = behavior.name, behavior.settings
        if earlier.keeps_policy:
            changes = merge(_warm_start_defaults(changed_settings(name, old, changes)), changes)
        self._build(behavior, changed_settings(name, old, changes), earlier)
        behavior.chosen = merge(behavior.chosen or {}, changes) or None
        behavior.first_version = behavior.policy.version
        logger.info("%s has a new learner from step %s.", name, f"{behavior.step:,}")

    def _new_behavior(self, spec: BehaviorSpec) -> Behavior:
        settings = self._config.for_behavior(spec.name)
        if settings.policy is not None:
            return Behavior(spec, settings, self._learners.given_policy(spec, settings))
        return Behavior(spec, settings, RandomPolicy(spec, self._learners.seed_of(spec)))

    def _go_on_from(self, saved: Checkpoint, path: Path, earlier: EarlierState) -> Behavior:
        behavior = self._new_behavior(saved.spec)
        settings = resumed_settings(behavior.settings, saved)
        if settings.policy is not None:
            raise InputError(
                f"Resuming with a `policy` for {behavior.name!r} would overwrite its trained "
                "network. Start a new run with --initialize-from."
            )
        if settings.trainer_type != saved.trainer_type:
            raise InputError(
                f"{path} was trained by {saved.trainer_type}, and the config says "
                f"{settings.trainer_type}. To change over, use --initialize-from."
            )
        if settings.teachers and not saved.anchor:
            logger.info(
                "%s resumes with no teacher: one helps only as a run begins. To add one, start a "
                "new run with --initialize-from.",
                behavior.name,
            )
        behavior.chosen = kept_choices(behavior.settings, saved)
        speed = behavior.settings.game_speed
        if behavior.chosen and speed not in (None, behavior.chosen.get("game_speed")):
            what = f"--game-speed is ignored for {behavior.name!r}: a resume keeps its choices."
            behavior.findings.warn("game-speed-ignored", what, "Set `steps_per_update` instead.")
        behavior.step, behavior.history = saved.step, saved.history
        behavior.ranges = saved.ranges if settings.clip_outliers else None
        behavior.progress.start = saved.progress_start
        if saved.settling and saved.step < saved.settling["end"]:
            behavior.progress.settling = Settling(**saved.settling)
        self._build(behavior, settings, earlier)
        if behavior.step >= behavior.progress.end:
            behavior.stage, behavior.finished = Stage.PLAYING, "max_steps"
        return behavior

    def _start_of(self, behavior: Behavior, path: Path | None) -> Start | None:
        """The weights that `init_path` or `--initialize-from` names, unless `path` does."""
        name, settings = behavior.name, behavior.settings
        path = path or initial_checkpoint(
            self._config.checkpoint_settings, name, settings.init_path
        )
        if path:
            return Start.read(path, behavior.spec, settings)
        if self._inference:
            raise InputError(
                f"--inference has nothing to play for {name!r}: no trained network was loaded. "
                "Give it a run that has trained it, with --resume or --initialize-from, or give "
                "it a `policy`."
            )
        return None

    def _first_settings(self, behavior: Behavior, probe: Probe) -> BehaviorSettings:
        """A new behavior's settings, with all that is left to us chosen."""
        name, settings, scene = behavior.name, behavior.settings, probe.scene
        saved = probe.start.checkpoint if probe.start else None
        if settings.auto:
            on_policy = bool(saved and saved.kind == "clipped" and not probe.start_is_a_clone)
            earlier = Earlier(saved.network, on_policy) if saved else None
            scene.speed, scene.has_rivals = probe.speedometer.read(), bool(behavior.rivals)
            self._learners.thread.wait_for_rounds()  # choosing builds a network, which draws
            choices = choose(scene, settings, earlier, self._learners.budget.share_for(scene.spec))
            behavior.chosen = choices.chosen
            logger.info("%s", choices.account(scene))
            return with_choices(name, settings, choices.chosen)
        if saved is None and not settings.teachers:
            return settings
        defaults = _warm_start_defaults(settings)
        # ML-Agents has no such key, so its configs can't say what an early release of it chose.
        usual = settings.network_settings.attention_size
        if saved and (size := saved.network.get("attention_size", usual)) != usual:
            defaults = merge(defaults, {"network_settings": {"attention_size": size}})
        behavior.chosen = defaults or None
        return with_choices(name, settings, defaults) if defaults else settings


def _warm_start_defaults(settings: BehaviorSettings) -> dict[str, Any]:
    """What the learner's class wants when it begins with earlier weights."""
    return dict(getattr(learner_class(settings), "warm_start_defaults", {}))
