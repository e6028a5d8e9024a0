"""From a config to a behavior that is ready to play: its learner, device, memory and weights."""

import logging
import zlib
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bridge.errors import InputError
from bridge.experience.table import Experience
from bridge.findings import Findings, forwarding
from bridge.specs import BehaviorSpec
from bridge.steps import Policy
from trainers.accel.kernels import has_bfloat16, onednn_products
from trainers.accel.scope import accelerated
from trainers.accel.threads import Threads, is_heavy
from trainers.auto.chooser import Earlier, choose, with_choices
from trainers.auto.resume import kept_choices, resumed_settings
from trainers.auto.scene import Scene
from trainers.config import BehaviorSettings, RunConfig, XQCSettings
from trainers.config.imports import import_object
from trainers.learner import Anchored, Context, Learner
from trainers.play.policies import load_policy
from trainers.play.simple import RandomPolicy
from trainers.policy import ActorPolicy
from trainers.results.checkpoints import START, Checkpoint
from trainers.results.folder import RunFolder, initial_checkpoint
from trainers.rewards.cloning import Cloning
from trainers.run.behavior import Behavior
from trainers.run.budget import Budget
from trainers.run.devices import batch_size, choose_device, device_for
from trainers.run.network_notes import note_network, refuse_what_the_package_gets_wrong
from trainers.run.probe import VERSION, Probe, start_normalizers, wants_probe
from trainers.run.trainer import ThreadedTrainer, Trainer
from trainers.run.weights import CLONING, Start, load_what_fits, read_to_start_from
from trainers.run.worker import Jobs, Worker

logger = logging.getLogger(__name__)


class Learners:
    """Builds a run's behaviors."""

    def __init__(self, config: RunConfig, folder: RunFolder, seed: int, worker: Worker) -> None:
        self._config, self._folder, self._seed, self._worker = config, folder, seed, worker
        self.device = choose_device(config.torch_settings.device)
        self._plain = config.torch_settings.plain_torch
        self.threads = Threads(config.torch_settings.threads)
        self.budget = Budget(config)
        self._built: dict[str, Learner] = {}
        self._instances: dict[type, Any] = {}
        self.process_settings = ExitStack()  # to be undone as the run ends

    def expect(self, saved: Checkpoint) -> None:
        """Tells the budget what a behavior that is about to resume has been given to learn with."""
        config, name = self._config, saved.spec.name
        if name in config.behaviors or config.default_settings:
            self.budget.expect(saved.spec, resumed_settings(config.for_behavior(name), saved))

    def build(self, spec: BehaviorSpec, saved: Checkpoint | None = None) -> Behavior:
        """`saved` is the checkpoint that it will resume from."""
        settings, findings = self._config.for_behavior(spec.name), Findings(spec.name)
        seed, trained = self._seed_of(spec), saved is not None and saved.kind is not None
        if settings.policy is not None:
            policy = load_policy(
                settings.policy,
                spec,
                deterministic=settings.network_settings.deterministic,
                seed=seed,
                results_dir=self._config.checkpoint_settings.results_dir,
            )
            return Behavior(spec, settings, self._plain_if_asked(policy), findings)

        plays = not (self._config.checkpoint_settings.inference or self._config.data_settings.data)
        behavior = Behavior(spec, settings, RandomPolicy(spec, seed), findings)
        if saved and trained:
            self._resume(behavior, saved)
            return behavior
        with forwarding(findings.add):
            behavior.start = self._start_of(behavior, saved)
            if wants_probe(settings) and plays:
                self._begin_probe(behavior)
            else:
                self._begin_learning(behavior, Scene(spec))
        return behavior

    def end_probe(self, behavior: Behavior) -> Experience | None:
        """Gives it its learner, and returns what it played."""
        assert behavior.probe
        scene = behavior.probe.scene
        behavior.probe.note_if_cut(behavior.findings)
        self._begin_learning(behavior, scene)
        if behavior.learner and (table := scene.experience):
            start_normalizers(behavior.learner, table)
        return scene.experience

    def _resume(self, behavior: Behavior, saved: Checkpoint) -> None:
        settings = behavior.settings
        behavior.chosen = kept_choices(settings, saved)
        if behavior.chosen and settings.game_speed not in (None, behavior.chosen.get("game_speed")):
            behavior.findings.warn(
                "game-speed-ignored",
                f"--game-speed is ignored for {behavior.name!r}: a resumed run keeps its choices.",
                "To change the number of updates, set `steps_per_update`."
                * (saved.trainer_type == "xqc"),
            )
        self._add_learner(behavior, resumed_settings(settings, saved))

    def _start_of(self, behavior: Behavior, saved: Checkpoint | None) -> Start | None:
        """What `init_path` or `--initialize-from` names, or named before a kill in the probe."""
        settings = behavior.settings
        if saved and START in saved.parts:
            path: Path | None = Path(saved.parts[START])
        else:
            run = self._config.checkpoint_settings
            path = initial_checkpoint(run, behavior.name, settings.init_path)
        return Start(path, read_to_start_from(path, behavior.spec, settings)) if path else None

    def _seed_of(self, spec: BehaviorSpec) -> int:
        """By name, so that it doesn't matter which behavior the game shows first."""
        return zlib.crc32(spec.name.encode(errors="replace"), self._seed)

    def _plain_if_asked(self, policy: Policy) -> Policy:
        if self._plain and isinstance(policy, ActorPolicy):
            policy.plain_torch = True
        return policy

    def _begin_probe(self, behavior: Behavior) -> None:
        """A model that it starts from plays the probe, if it can. Otherwise chance does."""
        behavior.probe = Probe(behavior.spec, behavior.settings)
        if behavior.start:
            saved = behavior.start.checkpoint
            if not (behavior.spec.differences(saved.spec) or saved.network.get("custom_network")):
                policy = ActorPolicy(saved.actor(), self._seed_of(behavior.spec))
                behavior.policy = self._plain_if_asked(policy)
        behavior.policy.version = VERSION

    def _begin_learning(self, behavior: Behavior, scene: Scene) -> None:
        """Builds a new behavior's learner, with the weights that it starts from."""
        learner = self._add_learner(behavior, self._settle(behavior, scene))
        if not self._config.checkpoint_settings.inference:
            refuse_what_the_package_gets_wrong(learner.policy.actor)
        if behavior.start:
            (path, saved), behavior.start = behavior.start, None
            saved.learner = load_what_fits(learner, saved, path)
            if isinstance(learner, Anchored) and saved.learnt_offline:
                learner.anchor_to(saved.actor_weights())

    def _settle(self, behavior: Behavior, scene: Scene) -> BehaviorSettings:
        """Its settings, with all that is left to us chosen."""
        settings, earlier = behavior.settings, None
        if behavior.start:
            saved = behavior.start.checkpoint
            earlier = Earlier(saved.network, on_policy=saved.kind == "clipped")
        if settings.auto:
            choices = choose(scene, settings, earlier, self.budget.share_for(behavior.spec))
            choices.pick("probe_steps", scene.steps)
            behavior.chosen = choices.chosen | {"game_speed": settings.game_speed}
            settings = with_choices(behavior.name, settings, choices.chosen)
            logger.info("%s", choices.account(scene))
            for hint in choices.hints:
                behavior.findings.add(hint)
        elif earlier and (chosen := _to_go_on_from(earlier, settings)):
            behavior.chosen, settings = chosen, with_choices(behavior.name, settings, chosen)
        return settings

    def _add_learner(self, behavior: Behavior, settings: BehaviorSettings) -> Learner:
        spec = behavior.spec
        trainer = self._trainer(spec, settings, self._seed_of(spec), behavior.findings)
        self._plain_if_asked(trainer.policy)
        behavior.set_trainer(settings, trainer)
        return trainer.learner

    def _trainer(
        self, spec: BehaviorSpec, settings: BehaviorSettings, seed: int, findings: Findings
    ) -> Trainer:
        config, jobs = self._config, Jobs(self._worker)
        device = self.device
        if not config.torch_settings.device:
            device = device_for(spec, settings, device)
        context = Context(
            seed=seed,
            device=device,
            memory_budget=self.budget.take(spec, settings),
            folder=self._folder.make(spec.name),
            peers=self._built,
            lags=settings.threaded or bool(config.ray_settings.address),
            defer=jobs.defer,
            findings=findings,
            disk=self.budget.disk,
            instances=self._instances,
            clip_outliers=settings.clip_outliers,
        )
        torch.manual_seed(seed)
        learner: Learner = import_object(settings.trainer.learner)(spec, settings, context)
        self._built[spec.name], actor, cloning = learner, learner.policy.actor, None
        note_network(actor, findings)
        if settings.behavioral_cloning:
            if not isinstance(learner, nn.Module):
                raise InputError("`behavioral_cloning` needs a learner that is a torch module.")
            learner.add_module(CLONING, cloning := Cloning(actor, settings, context))
        if config.checkpoint_settings.inference and actor.kind == "deterministic":
            learner.policy.deterministic = True  # its noise is for exploring, and no part of it

        large = actor.is_large(batch_size(settings))
        heavy = isinstance(learner, nn.Module) and is_heavy(learner, batch_size(settings))
        # A user's network acts in torch, on any number of rows, and oneDNN keeps a kernel for each.
        if heavy and actor.is_traceable and self.device.type == "cpu" and not self._plain:
            self.process_settings.enter_context(onednn_products())
        threads = self.threads.plan(
            large=large,
            heavy=heavy,
            threaded=settings.threaded,
            jobs=actor.is_traceable and not settings.threaded and not self._plain,
            outlasting=learner.policy.critic is None,  # or acting needs the critic
        )
        bfloat16 = self._takes_bfloat16(device, findings) and heavy
        accel = partial(accelerated, actor, findings, bfloat16)
        kind = ThreadedTrainer if settings.threaded else Trainer
        on_policy = settings.trainer.traits.on_policy
        scope = nullcontext if self._plain else accel
        return kind(spec.name, learner, jobs, threads, scope, cloning, findings, on_policy)

    def _takes_bfloat16(self, device: torch.device, findings: Findings) -> bool:
        if not self._config.torch_settings.bfloat16:
            return False
        if not self._plain and has_bfloat16(device):
            return True
        why = "--plain-torch turns it off" if self._plain else f"this {device.type} doesn't have it"
        findings.warn("no-bfloat16", f"It learns without bfloat16: {why}.", "Leave out --bfloat16.")
        return False


def _to_go_on_from(earlier: Earlier, settings: BehaviorSettings) -> dict[str, Any]:
    """Other defaults, for a config without `auto`, so that the earlier model plays as it did."""
    chosen: dict[str, Any] = {}
    usual = settings.network_settings.attention_size
    # ML-Agents has no such key, so its configs can't say what an early release chose.
    if (size := earlier.network.get("attention_size", usual)) != usual:
        chosen["network_settings"] = {"attention_size": size}
    if isinstance(settings.hyperparameters, XQCSettings):
        chosen["hyperparameters"] = {"random_steps": 0}
    return chosen
