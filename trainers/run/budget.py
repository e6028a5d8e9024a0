"""Sharing a run's memory and disk among its behaviors."""

from bridge.system import memory_limit
from trainers.config import RunConfig
from trainers.learner import DiskBudget


class Budget:
    """Listed behaviors share `--memory-budget` evenly. The others, whose number isn't known, are
    together worth one more: each takes half of what is left of that."""

    def __init__(self, config: RunConfig) -> None:
        self.disk = DiskBudget()
        self._listed = config.behaviors
        learners = sum(each.policy is None for each in config.behaviors.values())
        shares = max(learners + (config.default_settings is not None), 1)
        self._share = self._spare = (config.memory_budget or memory_limit() // 2) // shares

    def share_for(self, behavior: str) -> int:
        """In bytes. Ask once for each behavior."""
        if behavior in self._listed:
            return self._share
        self._spare //= 2
        return self._spare
