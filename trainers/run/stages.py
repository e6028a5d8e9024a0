"""How a behavior joins a run, from its folder or as the game shows it, and gets a learner.

A new run, the end of a probe, a resume, `--initialize-from`, a take-over from ML-Agents and a
replacement in mid-run differ only in the settings and the earlier state that they give `_build`.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge import BehaviorSpec, Findings, Harvest, InputError
from bridge.findings import forwarding
from trainers.auto.chooser import Earlier, choose, with_choices
from trainers.auto.resume import changed_settings, kept_choices, resumed_settings
from trainers.buffers import replay_of
from trainers.config import BehaviorSettings, RunConfig
from trainers.config.merging import merge
from trainers.learner import Settling, learner_class
from trainers.mlagents.checkpoint import StockCheckpoint
from trainers.mlagents.runs import back_up
from trainers.mlagents.take_over import TakeOver, lessons_of
from trainers.play.policies import RandomPolicy, load_policy
from trainers.policy import ActorPolicy
from trainers.results.checkpoints import Checkpoint, load_file
from trainers.results.folder import LATEST, RunFolder, initial_checkpoint
from trainers.run.behavior import Behavior, Stage
from trainers.run.earlier import Replaced, Resumed, Start
from trainers.run.learners import Learners, refuse_what_the_package_gets_wrong
from trainers.run.probe import VERSION, Probe

logger = logging.getLogger(__name__)

EarlierState = Probe | Resumed | TakeOver | Replaced

_NO_PARTS = "The game reports none: each is a sensor of one float, named reward/PART."


class Stages:
    def __init__(self, config: RunConfig, folder: RunFolder, learners: Learners) -> None:
        self.behaviors: dict[str, Behavior] = {}
        self.first_lessons: dict[str, int] = {}  # where ML-Agents left a run that we resume
        self._config, self._folder, self._learners = config, folder, learners
        self._inference = config.checkpoint_settings.inference
        self._probes: dict[str, Probe] = {}  # of the behaviors that are probing
        self._inherited: dict[str, StockCheckpoint] = {}  # until the game shows their behaviors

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

    def resume(self, findings: Findings) -> list[tuple[Behavior, dict[str, Any]]]:
        """Gives each saved behavior with its callbacks' state, the latest to be saved last."""
        config = self._config
        for name, copy in back_up(self._folder.path).items():  # there, its status is still its own
            self._inherited[name] = StockCheckpoint(copy, load_file(copy))
        homes = [it for it in self._folder.behavior_folders() if it.name not in self._inherited]
        paths = sorted(home / LATEST for home in homes if (home / LATEST).exists())
        if self._inherited and not paths:
            self.first_lessons |= lessons_of(self._inherited, config, findings)
        listed = []
        for path in paths:
            saved = Checkpoint.read(path)
            name = saved.spec.name
            if name in config.behaviors or config.default_settings:
                saved.refuse_if_ruined(path)
                settings = resumed_settings(config.for_behavior(name), saved)
                self._learners.budget.expect(saved.spec, settings)
                listed.append((saved, path))
            else:
                what = f"The config no longer has {name!r}, so it isn't resumed."
                findings.warn("not-resumed", what, "To train it, list it again.", about=name)
        listed.sort(key=lambda each: each[0].saved_at)
        return [(self._add(self._resume(saved, path)), saved.parts) for saved, path in listed]

    def expect(self, arrivals: Sequence[BehaviorSpec]) -> None:
        """Before any of them is admitted, since they share the memory budget and `--reward`."""
        specs = {it.name: it for it in [*(it.spec for it in self.behaviors.values()), *arrivals]}
        known = {part: None for spec in specs.values() for part in spec.reward_weights}
        for spec in arrivals:
            self._learners.budget.expect(spec)
            for part, weight in self._config.for_behavior(spec.name).reward_weights.items():
                if part not in known and weight != 1:
                    has = f"Its parts are {', '.join(known)}." if known else _NO_PARTS
                    raise InputError(
                        f"A weight is set for {part!r}, which is no part of the reward of "
                        f"{spec.name!r}. {has}\nCorrect the name. To drop a weight that a resumed "
                        f"run has kept, add --reward {part}=1."
                    )

    def admit(self, spec: BehaviorSpec) -> Behavior:
        """The behavior that the game has just shown, whether or not it is new."""
        spec = spec.weighted(self._config.for_behavior(spec.name).reward_weights)
        if spec.name in self._inherited:
            self._add(self._take_over(self._inherited.pop(spec.name), spec))
        elif spec.name not in self.behaviors:
            behavior = self._begin(spec)
            if self._config.checkpoint_settings.force and not self.behaviors:
                self._folder.clear()  # only now is it certain that there will be a new run
            self._add(behavior, resumed=False)
        behavior = self.behaviors[spec.name]
        if differences := behavior.spec.differences(spec):
            heading = f"{spec.name!r} has changed since its checkpoint (then vs now):"
            cure = "Undo the change, or start a new run with --initialize-from."
            raise InputError("\n".join([heading, *differences, cure]))
        behavior.spec = spec
        if behavior.learner:  # its model needs an input for each part that the game sends now
            actor = behavior.learner.policy.actor
            actor.spec = replace(actor.spec, reward_parts=spec.reward_parts)
        if replay := replay_of(behavior.learner):
            replay.table.repay(spec)
        return behavior

    def _add(self, behavior: Behavior, resumed: bool = True) -> Behavior:
        home = self._folder.of(behavior.name).name.casefold()
        for other in self.behaviors:
            if self._folder.of(other).name.casefold() == home:
                raise InputError(
                    f"The behaviors {other!r} and {behavior.name!r} would share a folder on "
                    "Windows and macOS. Rename one."
                )
        self.behaviors[behavior.name] = behavior
        behavior.summarized_at = behavior.numbered_at = behavior.step
        if resumed:
            logger.info("%s resumes at step %s.", behavior.name, f"{behavior.step:,}")
        return behavior

    def _begin(self, spec: BehaviorSpec, starts_from: str | None = None) -> Behavior:
        """A behavior that has learnt nothing in this run."""
        behavior, seed = self._new_behavior(spec), self._learners.seed_of(spec)
        if behavior.settings.policy is not None:
            return behavior
        with forwarding(behavior.findings.add):
            start = self._start_of(behavior, starts_from or behavior.settings.init_path)
            probe = Probe(behavior, self._config, start, seed)
        if start and start.checkpoint.spec.sensors == spec.sensors:
            behavior.ranges = start.checkpoint.ranges if behavior.settings.clip_outliers else None
        self._probes[spec.name] = probe
        if self._inference or self._config.data_settings.data or not probe.is_wanted:
            self._end_probe(behavior)
            return behavior
        behavior.stage = Stage.PROBING
        if start:
            behavior.starts_from = str(start.path.absolute())
            if actor := start.actor_for(spec):
                behavior.policy = self._learners.plainly(ActorPolicy(actor, seed))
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

    def _end_probe(self, behavior: Behavior) -> None:
        """Gives a behavior its first learner. The probe of one that needs none is empty."""
        probe = self._probes[behavior.name]
        self._build(behavior, self._first_settings(behavior, probe), probe)
        del self._probes[behavior.name]
        behavior.starts_from = None
        if behavior.learner and not self._inference:
            refuse_what_the_package_gets_wrong(behavior.learner.policy.actor)

    def _resume(self, saved: Checkpoint, path: Path) -> Behavior:
        if saved.kind is None:  # it was probing, or played a given policy
            behavior = self._begin(saved.spec, saved.starts_from)
            if behavior.settings.policy is not None:
                behavior.step = saved.step
        else:
            behavior = self._go_on_from(saved, path, Resumed(saved, path))
        behavior.metrics.restore(saved.metrics)
        return behavior

    def _take_over(self, theirs: StockCheckpoint, spec: BehaviorSpec) -> Behavior:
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
        settings, seed = self._config.for_behavior(spec.name), self._learners.seed_of(spec)
        if settings.policy is None:
            return Behavior(spec, settings, RandomPolicy(spec, seed))
        results_dir = self._config.checkpoint_settings.results_dir
        greedy = settings.network_settings.deterministic
        policy = load_policy(settings.policy, spec, results_dir, deterministic=greedy, seed=seed)
        return Behavior(spec, settings, self._learners.plainly(policy))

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

    def _start_of(self, behavior: Behavior, init_path: str | None) -> Start | None:
        """The weights that `init_path` or `--initialize-from` names."""
        name = behavior.name
        if path := initial_checkpoint(self._config.checkpoint_settings, name, init_path):
            return Start.read(path, behavior.spec, behavior.settings)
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
