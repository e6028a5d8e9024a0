"""What a behavior's experience shows, in bounded memory."""

from collections import deque
from collections.abc import Iterable
from itertools import islice

import numpy as np

from bridge import Array, BehaviorSpec, Ending, Experience, SensorSpec
from bridge.experience.episodes import Episode
from bridge.specs import branch_slices
from trainers.auto.scene import SceneStatistics
from trainers.play.scores import Spread

MOST_LIVES = 50_000  # later ones count in the scores, but aren't followed
_MOST_FRAMES = 8


class Ranges:
    """Each value of a vector, or each feature of the entities that aren't padding."""

    def __init__(self, sensor: SensorSpec) -> None:
        self.sensor, self.rows = sensor, 0
        self.low, self.high = np.full(sensor.shape[-1], np.inf), np.full(sensor.shape[-1], -np.inf)

    def add(self, column: Array, rows: Array, pairs: Array) -> None:
        values = column[rows].reshape(-1, len(self.low)) if column.size else column[:0]
        if self.sensor.variable_length and len(values):
            values = values[values.any(axis=1)]
        if len(values):
            self.rows += len(values)
            self.low = np.minimum(self.low, values.min(axis=0))
            self.high = np.maximum(self.high, values.max(axis=0))

    @property
    def bounds(self) -> tuple[float, float]:
        return (float(self.low.min()), float(self.high.max())) if self.rows else (0.0, 0.0)

    @property
    def varies(self) -> bool:
        return bool((self.low < self.high).any())


class Camera:
    """An image sensor. `frames` has one from each of the last tables. In `bounds`, white is 1."""

    def __init__(self, sensor: SensorSpec) -> None:
        self.sensor = sensor
        self.rows = self.blank = 0  # frames, and those of one flat color
        self.pairs = self.changes = 0  # steps within episodes, and those that changed the frame
        self.varies = False
        self.frames: deque[Array] = deque(maxlen=_MOST_FRAMES)
        self._first: Array | None = None
        self._values = Spread()

    def add(self, column: Array, rows: Array, pairs: Array) -> None:
        if not len(rows) or not column.size:
            return
        pixels = column.reshape(len(column), column.shape[1], -1)
        low, high = pixels.min(axis=2)[rows], pixels.max(axis=2)[rows]
        self._values.add(np.array([low.min(), high.max()]))
        self.blank += int((low == high).all(axis=1).sum()) if pixels.shape[2] > 1 else 0
        self.pairs += len(pairs)
        self.changes += int((pixels[1:] != pixels[:-1]).any(axis=(1, 2))[pairs].sum())
        if self._first is None:
            self._first = column[0].copy()
        self.varies = self.varies or bool((column != self._first).any())
        self.rows += len(rows)
        self.frames.append(column[rows[-1]].copy())

    @property
    def bounds(self) -> tuple[float, float]:
        scale = 255 if self.sensor.dtype == "uint8" else 1
        return (self._values.low / scale, self._values.high / scale) if self.rows else (0.0, 0.0)


class Notes:
    """One behavior's."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec = spec
        self.scene = SceneStatistics(spec)
        self.sensors = [Camera(each) if each.is_image else Ranges(each) for each in spec.sensors]
        self.lives: list[Episode] = []  # as they ended, and last those that were still running
        self.reward, self.group_reward = Spread(), Spread()  # that followed an action
        self.first_reward = Spread()  # that came with a first decision, and so followed none
        self.longest_gap = 0  # ticks between two reports of one agent
        self.all_masked = np.zeros(len(spec.discrete_branches), int)  # decisions with all masked

    def add(self, table: Experience) -> None:
        self.scene.add(table)
        linked = table.next >= 0
        rows = np.flatnonzero(linked | (table.ending != Ending.OPEN))  # open tails come again later
        before = np.flatnonzero(linked)
        after = before + 1
        for notes, column in zip(self.sensors, table.observations, strict=True):
            notes.add(column, rows, before[~table.done[after]])
        self.reward.add(table.reward[after])
        self.group_reward.add(table.group_reward[after])
        self.first_reward.add(table.reward[rows[table.step[rows] == 0]])
        gaps = table.tick[after] - table.tick[before]
        self.longest_gap = int(gaps.max(initial=self.longest_gap))
        masks = table.action_mask[rows[~table.done[rows]]]
        for index, branch in enumerate(branch_slices(self.spec)):
            self.all_masked[index] += np.count_nonzero(~masks[:, branch].any(axis=1))

    def add_lives(self, episodes: Iterable[Episode]) -> None:
        self.lives += islice(episodes, MOST_LIVES - len(self.lives))
