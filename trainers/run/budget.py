"""Sharing a run's memory and disk among its behaviors."""

import math
from collections.abc import Iterable

from bridge.specs import BehaviorSpec
from bridge.system import memory_limit
from trainers.buffers import ShuffleBuffer
from trainers.buffers.replay.budget import replay_need
from trainers.config import BehaviorSettings, MARWILSettings, ReplaySettings, RunConfig
from trainers.learner import DiskBudget

_SPARE = 1 / 8  # of the free memory: the least that stays for unlisted behaviors yet to come


class Budget:
    """Gives each behavior what it needs of `--memory-budget`. If that is too much, those that
    need the most get equal shares.

    A share is never taken back, so some memory stays for the behaviors that may still appear.
    """

    def __init__(self, config: RunConfig) -> None:
        self.disk = DiskBudget()
        self._config = config
        self._total = self._free = config.memory_budget or memory_limit() // 2
        self._shares: dict[str, int] = {}
        self._shortages = 0

    def divide(self, specs: Iterable[BehaviorSpec]) -> None:
        """Among the behaviors that appear together."""
        config = self._config
        needs = {
            spec.name: _need(config.for_behavior(spec.name), spec)
            for spec in specs
            if spec.name not in self._shares
            and (spec.name in config.behaviors or config.default_settings)
        }
        known = needs.keys() | self._shares.keys()
        absent = [_need(it) for name, it in config.behaviors.items() if name not in known]
        wanted = [*needs.values(), *absent]
        even = self._total // max(len(self._shares) + len(wanted), 1)
        strangers = config.default_settings is not None and _need(config.default_settings) > 0
        if strangers and sum(wanted) > self._free * (1 - _SPARE):
            # Ever more stays, so that the shares of latecomers shrink slowly instead of halving.
            self._shortages += bool(needs)
            wanted += [math.inf] * self._shortages
        level = _level(wanted, self._free)
        for name, need in needs.items():
            self._free -= int(min(need, level))
            self._shares[name] = int(level if need > level else max(need, even))

    def share_for(self, spec: BehaviorSpec) -> int:
        """In bytes. One whose need is met may be told of more, which it has no use for."""
        self.divide([spec])
        return self._shares.get(spec.name, self._free)


def _need(settings: BehaviorSettings, spec: BehaviorSpec | None = None) -> float:
    """The least share with which nothing is cut. It is infinite where it isn't known."""
    hyper = settings.hyperparameters
    if settings.policy or (settings.trainer.traits.on_policy and not settings.demo_paths):
        return 0
    if spec and isinstance(hyper, ReplaySettings):
        return replay_need(spec, settings)
    if spec and isinstance(hyper, MARWILSettings):
        return ShuffleBuffer.bytes_for(spec, max(hyper.buffer_size, 2 * hyper.batch_size))
    return math.inf


def _level(needs: list[float], free: float) -> float:
    """The most that anybody can get, if all who need less get what they need."""
    for served, need in enumerate(sorted(needs)):
        if need > (level := free / (len(needs) - served)):
            return level
        free -= need
    return math.inf
