"""From a config to a behavior that is ready to play: its learner, device, memory and weights."""

from __future__ import annotations

import zlib

import torch
from torch import nn

from bridge.errors import InputError
from bridge.specs import BehaviorSpec
from bridge.system import memory_limit
from trainers.config import RunConfig
from trainers.config.imports import import_object
from trainers.learner import Context, Learner
from trainers.results.checkpoints import Checkpoint, load_what_fits
from trainers.results.folder import RunFolder, initial_checkpoint
from trainers.run.behavior import Behavior
from trainers.run.threads import Threads


class Learners:
    """Builds a run's behaviors."""

    def __init__(self, config: RunConfig, folder: RunFolder, seed: int) -> None:
        self._config, self._folder, self._seed = config, folder, seed
        self._device = choose_device(config.torch_settings.device)
        self.threads = Threads(config.torch_settings.threads)
        self._peers: dict[str, Learner] = {}
        # Listed behaviors share the budget evenly. The others, whose number isn't known, are
        # together worth one more: each takes half of what is left of that.
        listed = sum(each.policy is None for each in config.behaviors.values())
        shares = max(listed + (config.default_settings is not None), 1)
        self._share = self._spare = (config.memory_budget or memory_limit() // 2) // shares

    def build(self, spec: BehaviorSpec) -> Behavior:
        settings = self._config.for_behavior(spec.name)
        # By name, so that it doesn't matter which behavior the game shows first.
        seed = zlib.crc32(spec.name.encode(errors="replace"), self._seed)
        if settings.policy is not None:
            from trainers.play.policies import load_policy

            policy = load_policy(
                settings.policy,
                spec,
                deterministic=settings.network_settings.deterministic,
                seed=seed,
                results_dir=self._config.checkpoint_settings.results_dir,
            )
            return Behavior(spec, settings, policy, None)

        budget = self._share
        if spec.name not in self._config.behaviors:
            budget = self._spare = self._spare // 2
        lags = settings.threaded or bool(self._config.ray_settings.address)
        folder = self._folder.make(spec.name)
        context = Context(seed, self._device, budget, folder, self._peers, lags)
        torch.manual_seed(seed)
        learner: Learner = import_object(settings.trainer.learner)(spec, settings, context)
        if settings.behavioral_cloning:
            from trainers.rewards.cloning import Cloning

            if not isinstance(learner, nn.Module):
                raise InputError("`behavioral_cloning` needs a learner that is a torch module.")
            learner.add_module("cloning", Cloning(learner.policy.actor, settings, context))
        if (
            self._config.checkpoint_settings.inference
            and learner.policy.actor.kind == "deterministic"
        ):
            learner.policy.deterministic = True  # its noise is for exploring, and no part of it
        self._peers[spec.name] = learner
        threads = self.threads.learning(learner.policy.actor, settings)
        return Behavior(spec, settings, learner.policy, learner, threads)

    def initialize(self, behavior: Behavior) -> None:
        """Gives a new behavior the weights that `init_path` or `--initialize-from` names."""
        if behavior.learner is None:
            return
        settings = self._config.checkpoint_settings
        if path := initial_checkpoint(settings, behavior.name, behavior.settings.init_path):
            saved = Checkpoint.read(path)
            load_what_fits(behavior.learner, saved.learner, path)
            if behavior.anchor:
                behavior.anchor.start(saved)


def choose_device(name: str | None) -> torch.device:
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    try:
        torch.zeros(1, device=device)
    except Exception as error:  # each backend has its own way to say no
        reason = str(error).splitlines()[0][:200]
        raise InputError(f"--torch-device {device} can't be used here: {reason}") from error
    return device
