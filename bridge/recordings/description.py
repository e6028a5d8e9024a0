"""What one behavior's recordings and demos hold, in figures."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from bridge.experience.table import Ending, Experience
from bridge.recordings.demo import Demo
from bridge.recordings.shards import Shard
from bridge.specs import BehaviorSpec, spec_facts


class Description:
    """`steps` are a demo's records and a recording's decisions. `mean_reward` is that of the whole
    episodes that the game ended, as in a run's summary."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._spec = spec
        self._demos: list[dict[str, Any]] = []
        self._recordings = self._shards = self._steps = self._transitions = self._returns = 0
        self._return_sum = 0.0
        self._endings: Counter[int] = Counter()

    def add(self, source: Demo | list[Shard], rows: Iterable[Experience]) -> None:
        so_far: dict[int, float] = {}
        decisions = sum(self._count(experience, so_far) for experience in rows)
        if isinstance(source, Demo):
            self._steps += source.records
            self._demos.append(_describe_demo(source))
        else:
            self._steps += decisions
            self._recordings += 1
            self._shards += len(source)

    def to_dict(self) -> dict[str, Any]:
        spec = self._spec
        endings = [each for each in Ending if each not in (Ending.OPEN, Ending.ZERO_STEP)]
        return {
            "behavior": spec.name,
            "steps": self._steps,
            "transitions": self._transitions,
            "episodes": {ending.name.lower(): self._endings[ending] for ending in endings},
            "mean_reward": self._return_sum / self._returns if self._returns else None,
            **spec_facts(spec),
            "recordings": self._recordings,
            "shards": self._shards,
            "demos": self._demos,
        }

    def _count(self, experience: Experience, so_far: dict[int, float]) -> int:
        """Gives the decisions. `so_far` has the return of each live episode seen from its start."""
        bounds = experience.segment_bounds()
        heads, tails = bounds[:-1], bounds[1:] - 1
        endings, done = experience.ending[tails], experience.done[tails]
        self._transitions += len(experience) - len(heads)
        self._endings.update(endings.tolist())
        earned = np.cumsum(experience.reward, dtype=float)
        columns = experience.episode[heads], experience.step[heads], earned[tails] - earned[heads]
        for episode, step, reward, ending, is_done in zip(*columns, endings, done, strict=True):
            if step and episode not in so_far:
                continue
            total = so_far.pop(episode, 0.0) + float(reward)
            if ending == Ending.OPEN:
                so_far[episode] = total
            elif is_done:
                self._returns += 1
                self._return_sum += total
        return len(experience) - int(np.sum(done | (endings == Ending.OPEN)))


def _describe_demo(demo: Demo) -> dict[str, Any]:
    """With the figures of its header, which count the unfinished last episode too."""
    mean_reward = demo.meta.mean_reward
    return {
        "path": str(demo.path),
        "name": demo.meta.demonstration_name,
        "layout": demo.layout.value,
        "steps": demo.meta.number_steps,
        "episodes": demo.meta.number_episodes,
        "mean_reward": mean_reward if np.isfinite(mean_reward) else None,
    }
