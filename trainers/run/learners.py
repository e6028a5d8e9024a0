"""Building a learner: its seed, device, memory and threads, and what to say of its network."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import torch

from bridge import BehaviorSpec, Findings, InputError, Policy
from bridge.findings import Finding
from bridge.specs import NO_CHANNELS
from trainers.accel.kernels import has_bfloat16, onednn_products
from trainers.accel.tape import accelerated
from trainers.accel.threads import Threads, is_heavy
from trainers.config import BehaviorSettings, RunConfig
from trainers.export.graph import PackageError
from trainers.export.onnx import export_onnx
from trainers.export.packages import Package
from trainers.learner import Context, Learner, learner_class
from trainers.networks import Actor
from trainers.networks.layers import HyperLayer
from trainers.policy import ActorPolicy
from trainers.results.folder import RunFolder
from trainers.rewards.cloning import Cloning
from trainers.run.behavior import Behavior
from trainers.run.budget import Budget
from trainers.run.devices import batch_size, choose_device, device_for
from trainers.run.trainer import CLONING, LearningThread, ThreadedTrainer, Trainer, defer


class Learners:
    def __init__(self, config: RunConfig, folder: RunFolder, seed: int) -> None:
        self._config, self._folder, self._seed = config, folder, seed
        self._plain = config.torch_settings.plain_torch
        self._shared: dict[type, Any] = {}
        self.device = choose_device(config.torch_settings.device)
        self.threads = Threads(config.torch_settings.threads)
        self.thread = LearningThread()
        self.budget = Budget(config)
        self.process_settings = ExitStack()  # to be undone as the run ends

    def seed_of(self, spec: BehaviorSpec) -> int:
        """By name, so that it doesn't matter which behavior the game shows first."""
        return zlib.crc32(spec.name.encode(errors="replace"), self._seed)

    def build(self, behavior: Behavior, settings: BehaviorSettings) -> Learner:
        config, spec, device = self._config, behavior.spec, self.device
        self.thread.wait_for_rounds()
        if not config.torch_settings.device:
            device = device_for(spec, settings, device)
        context = Context(
            seed=self.seed_of(spec),
            device=device,
            progress=behavior.progress,
            memory_budget=self.budget.take(spec, settings),
            folder=self._folder.make(spec.name),
            lags=settings.threaded or bool(config.ray_settings.address),
            defer=defer,
            findings=behavior.findings,
            instances=self._shared,
            clip_outliers=settings.clip_outliers,
        )
        for each in self._shared.values():
            if isinstance(each, dict):
                each.pop(spec.name, None)  # what the behavior's last learner offered the others
        torch.manual_seed(context.seed)
        learner = learner_class(settings)(spec, settings, context)
        if not isinstance(learner, torch.nn.Module):
            raise InputError(f"{settings.trainer_type} has to be a subclass of torch.nn.Module.")
        learner.policy.plain_torch |= self._plain
        actor = learner.policy.actor
        note_network(actor, behavior.findings)
        if settings.behavioral_cloning:
            learner.add_module(CLONING, Cloning(actor, settings, context))
        if config.checkpoint_settings.inference:
            learner.policy.play_as_exported()
        return learner

    def trainer(self, behavior: Behavior, settings: BehaviorSettings, learner: Learner) -> Trainer:
        """For a learner that has its first weights."""
        actor, threaded = learner.policy.actor, settings.threaded
        threads = self.threads.plan(
            large=actor.is_large(batch_size(settings)),
            threaded=threaded,
            jobs=actor.is_traceable and not threaded and not self._plain,
        )
        accel = self._accel(actor, is_heavy(learner, batch_size(settings)), behavior.findings)
        learns_beside_game = threaded and not self._config.checkpoint_settings.inference
        kind = ThreadedTrainer if learns_beside_game else Trainer
        return kind(
            learner, settings.trainer.traits, behavior.findings, self.thread, threads, accel
        )

    def plainly(self, policy: Policy) -> Policy:
        """Has it keep to `--plain-torch`."""
        if isinstance(policy, ActorPolicy):
            policy.plain_torch |= self._plain
        return policy

    def _accel(
        self, actor: Actor, heavy: bool, findings: Findings
    ) -> Callable[[], AbstractContextManager[None]]:
        """The scope in which a learner updates."""
        bfloat16 = self._config.torch_settings.bfloat16
        if bfloat16 and (self._plain or not has_bfloat16(actor.device)):
            lacks = f"this {actor.device.type} doesn't have it"
            why = "--plain-torch turns it off" if self._plain else lacks
            what = f"It learns without bfloat16: {why}."
            findings.warn("no-bfloat16", what, "Leave out --bfloat16.")
            bfloat16 = False
        if self._plain:
            return nullcontext
        # A user's network acts in torch, on any number of rows, and oneDNN keeps a kernel for each.
        if heavy and actor.is_traceable and self.device.type == "cpu":
            self.process_settings.enter_context(onednn_products())
        return partial(accelerated, actor, findings, bfloat16 and heavy)


def refuse_what_the_package_gets_wrong(actor: Actor) -> None:
    """Before any time is spent on a model that would misbehave in this very game."""
    is_unusual = actor.settings.custom_network or actor.settings.fourier_frequency
    if is_unusual and Package.parse(actor.spec.unity_package).is_barracuda:
        try:
            export_onnx(actor)
        except PackageError:
            raise
        except Exception:  # the first save warns of it, and the run goes on
            return


def note_network(actor: Actor, findings: Findings) -> None:
    name = actor.spec.name
    for index, sensor in enumerate(actor.spec.sensors):
        if sensor.is_image and not sensor.shape[0]:
            what = f"Behavior {name!r}: sensor {index} ({sensor.name!r}) has 0 channels."
            findings.warn("empty-sensor", f"{what} It is ignored.", NO_CHANNELS, about=str(index))
    if any(isinstance(layer, HyperLayer) for layer in actor.modules()):
        what = f"{name!r} has a goal sensor, whose hypernetwork makes it large and slow to train."
        cure = "To do without, set `goal_conditioning_type: none` in `network_settings`."
        findings.add(Finding("note", "costly-goal", what, cure))
