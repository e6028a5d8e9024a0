"""Sharing a run's memory among its behaviors."""

import math

from bridge.specs import BehaviorSpec
from bridge.system import memory_limit
from trainers.config import BehaviorSettings, RunConfig
from trainers.config.trainer_types import AUTO
from trainers.learner import learner_class

_SPARE = 1 / 8  # of the free memory: the least that stays for unlisted behaviors yet to come


class Budget:
    """Gives each behavior what it needs of `--memory-budget`. If that is too much, those that
    need the most get equal shares.

    A behavior keeps its share for as long as it keeps its learner. So some memory is held back
    for the behaviors that may still appear.
    """

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._total = self._free = config.memory_budget or memory_limit() // 2
        self._needs: dict[str, float] = {}  # of all that have appeared; 0 once they have a share
        self._taken: dict[str, int] = {}

    def expect(self, spec: BehaviorSpec, settings: BehaviorSettings | None = None) -> None:
        """For each of the behaviors that appear together, before any of them takes its share."""
        config, name = self._config, spec.name
        if name not in self._needs and (name in config.behaviors or config.default_settings):
            self._needs[name] = _need(settings or config.for_behavior(name), spec)

    def share_for(self, spec: BehaviorSpec) -> int:
        """In bytes. One whose need is met may be told of more, which it has no use for."""
        self.expect(spec)
        config, need = self._config, self._needs[spec.name]
        absent = [_need(it) for name, it in config.behaviors.items() if name not in self._needs]
        wanted = [*self._needs.values(), *absent]
        even = self._total // len(wanted)
        more_may_come = config.default_settings is not None and _need(config.default_settings) > 0
        if more_may_come and sum(wanted) > self._free * (1 - _SPARE):
            wanted.append(math.inf)  # one share stays for them
        level = _level(wanted, self._free)
        return int(level if need > level else max(need, even))

    def take(self, spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        """The share for a new learner. That of the behavior's last one is returned first."""
        name = spec.name
        self.expect(spec)
        self._free += self._taken.get(name, 0)
        self._needs[name] = need = _need(settings, spec)
        share = self.share_for(spec)
        self._needs[name], self._taken[name] = 0, int(min(need, share))
        self._free -= self._taken[name]
        return share


def _need(settings: BehaviorSettings, spec: BehaviorSpec | None = None) -> float:
    """The least share with which nothing is cut. It is infinite where it isn't known."""
    if settings.policy or (settings.trainer.traits.on_policy and not settings.demo_paths):
        return 0
    if spec is None or settings.trainer_type == AUTO:
        return math.inf
    declared = getattr(learner_class(settings), "memory_need", None)
    return float(declared(spec, settings)) if declared else math.inf


def _level(needs: list[float], free: float) -> float:
    """The most that anybody can get, if all who need less get what they need."""
    for served, need in enumerate(sorted(needs)):
        if need > (level := free / (len(needs) - served)):
            return level
        free -= need
    return math.inf
