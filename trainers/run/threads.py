"""How many threads torch gets. Left alone it takes every core for everything, and its idle threads
spin on the cores that the games need."""

from __future__ import annotations

import torch

from bridge.system import available_cores
from trainers.config import BehaviorSettings, PPOSettings
from trainers.networks.actor import Actor

_MOST = 8


class Threads:
    """The counts follow from the config and the machine, never from timing: they change how sums
    are rounded, and a seed has to repeat a run."""

    def __init__(self, chosen: int | None) -> None:
        self._chosen = chosen
        self._cores = min(torch.get_num_threads(), available_cores(), _MOST)
        self.acting = chosen or max(self._cores // 4, 1)

    def learning(self, actor: Actor, settings: BehaviorSettings) -> int:
        if self._chosen:
            return self._chosen
        hyper, free = settings.hyperparameters, max(self._cores - settings.threaded, 1)
        if actor.is_large(getattr(hyper, "batch_size", 1)):
            return free
        # Too small to split a kernel, but a critic of its own can learn beside the actor.
        apart = isinstance(hyper, PPOSettings) and not hyper.shared_critic and actor.is_traceable
        return min(free, 2) if apart else 1
