"""What a stretch of play shows of one behavior."""

from collections import Counter

import numpy as np

from bridge import Array, BehaviorSpec, Experience
from bridge.steps import scaled

LEAST_STEPS = 1000  # that say enough of a scene
MOST_ROWS, MOST_BYTES = 50_000, 64_000_000  # later rows are left out
LEAST_SIDE = 12  # a smaller grid can be read whole
_MOST_ROWS = 500


class SceneStatistics:
    """Whoever watches the game adds its rows, and sets `agents`, `speed` and `has_rivals`."""

    def __init__(self, spec: BehaviorSpec, most_bytes: int = MOST_BYTES) -> None:
        self.spec, self.most_bytes = spec, most_bytes
        self.agents = 1  # the most that were alive at once
        self.speed: float | None = None  # decisions a second, over all its agents
        self.teams: set[int] = set()
        self.has_rivals = self.grouped = False
        self.steps = self.episodes = 0
        self._tables: list[Experience] = []
        self._rows = self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._rows >= MOST_ROWS or self._bytes >= self.most_bytes

    def add(self, table: Experience) -> None:
        self.teams.update(np.unique(table.team).tolist())
        self.grouped |= bool(table.group_id.any() or table.group_reward.any())
        self.steps += len(table.transitions)
        self.episodes += int(table.done.sum())

        if not self.is_full:
            self._tables.append(table)
            self._rows, self._bytes = self._rows + len(table), self._bytes + table.nbytes

    @property
    def experience(self) -> Experience | None:
        self._tables = [Experience.concatenate(self._tables)] if self._tables else []
        return self._tables[0] if self._tables else None

    @property
    def episode_length(self) -> float:
        """In decisions. Unfinished episodes count too, or only the short ones would."""
        return self.steps / self.episodes if self.episodes else np.inf

    @property
    def mates(self) -> int:
        """The most that have decided together with an agent of their group."""
        if (table := self.experience) is None:
            return 0
        rows = table.transitions[table.group_id[table.transitions] != 0]
        groups = table.player[rows], table.tick[rows], table.group_id[rows]
        together = Counter(zip(*groups, strict=True))
        return max(together.values(), default=1) - 1

    @property
    def rewards(self) -> Array:
        """What each action earned, with its group's reward."""
        if (table := self.experience) is None:
            return np.zeros(0)
        after = table.transitions + 1
        earned: Array = table.reward[after].astype(np.float64) + table.group_reward[after]
        return earned


def sees_grids_around_it(scene: SceneStatistics) -> bool:
    """Whether each image is a grid around the agent, and no camera or map of the level."""
    if (table := scene.experience) is None or not any(it.is_image for it in scene.spec.sensors):
        return False
    sensors = zip(scene.spec.sensors, table.observations, strict=True)
    rows = table.transitions[:: len(table.transitions) // _MOST_ROWS + 1]
    return all(_is_around_agent(scaled(seen[rows])) for sensor, seen in sensors if sensor.is_image)


def _is_around_agent(frames: Array) -> bool:
    """[N, C, H, W]. Its cells are on or off, and things come into view and leave it. On a map, the
    agent itself moves about and always stays in view."""
    if not len(frames) or min(frames.shape[2:]) < LEAST_SIDE or not np.isin(frames, (0, 1)).all():
        return False
    counts = frames.sum(axis=(2, 3))
    moves = np.ptp(frames, axis=0).any(axis=(1, 2))
    stays_in_view = (counts > 0).all(axis=0) & (counts.std(axis=0) < 0.1 * counts.mean(axis=0))
    return bool(moves.any() and not (moves & stays_in_view).any())
