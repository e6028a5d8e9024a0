"""What a scene learns from its trainer, and tells it, besides agents and actions."""

from collections import deque

import numpy as np

from bridge.players import SAME_SEED, Aggregation, Sampler, Stat

MAX_WAITING_STATS = 100_000


class Engine:
    """Unity's Academy, in small. Draw from `rng`, and the run's seed repeats the scene."""

    def __init__(self, seed: int = 0, num_areas: int = 1, player: int = 0) -> None:
        self.seed = seed
        self.rng = _generator(seed)
        self.num_areas = num_areas  # how many times over the trainer wants the scene's agents
        self.time_scale = 1.0  # matters only to a scene that keeps pace with a clock
        self.player = player
        self._parameters: dict[str, float | tuple[Sampler, np.random.Generator]] = {}
        self._stats: deque[Stat] = deque(maxlen=MAX_WAITING_STATS)

    def parameter(self, name: str, default: float) -> float:
        """An environment parameter. One with a sampler is drawn afresh at every read."""
        value = self._parameters.get(name, default)
        return _draw(*value) if isinstance(value, tuple) else value

    def record(
        self, key: str, value: float, aggregation: Aggregation = Aggregation.AVERAGE
    ) -> None:
        """Sends a stat to the trainer's summaries, along with the next report."""
        self._stats.append(Stat(key, float(value), Aggregation(aggregation), self.player))

    def set_parameter(self, name: str, value: float | Sampler) -> None:
        if isinstance(value, Sampler):
            self._parameters[name] = value, _generator(value.seed)
        else:
            self._parameters[name] = float(value)

    def before_reset(self) -> None:
        if self.parameter(SAME_SEED, 0.0):
            self.rng.bit_generator.state = _generator(self.seed).bit_generator.state

    def take_stats(self) -> list[Stat]:
        stats = list(self._stats)
        self._stats.clear()
        return stats


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(seed % 2**32)  # seeds on the wire are signed


def _draw(sampler: Sampler, rng: np.random.Generator) -> float:
    if sampler.kind == "gaussian":
        mean, deviation = sampler.values
        return float(mean + deviation * rng.standard_normal())
    low, high = np.reshape(sampler.values, (-1, 2)).T
    lengths = np.abs(high - low)
    interval = rng.choice(len(low), p=lengths / lengths.sum() if lengths.any() else None)
    return float(low[interval] + rng.random() * (high - low)[interval])
