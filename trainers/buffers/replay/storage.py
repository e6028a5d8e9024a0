"""Experience as linked rows in a ring, and random sequences of it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridge.experience.table import Ending, Experience
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Array
from trainers.buffers.replay.priorities import Priorities
from trainers.buffers.replay.ring import NO_LINK, Layout, Ring


class Sequences(NamedTuple):
    """K runs of one agent's consecutive rows. One that ends early repeats its last row."""

    slots: Array  # [K, length + 1]
    steps: Array  # [K]: transitions before it ends
    weights: Array  # [K]: they undo the bias of prioritized sampling


def replay_layout(spec: BehaviorSpec, memory_size: int = 0, max_mates: int = 0) -> Layout:
    """A row is an observation, the action taken on it, and what came of that action."""
    arriving = Experience.layout(spec, memory_size)
    copied = [*sensor_columns(spec), "action_mask", "continuous", "discrete", "memory", "step"]
    return {
        **{name: arriving[name] for name in copied},
        "terminal": (np.bool_, ()),  # this observation is the end of its episode
        "next": (np.int64, ()),  # a link, once the outcome is known
        "reward": (np.float32, ()),  # for this row's action: the agent's own plus its group's
        "mates": (np.int64, (max_mates,)),  # links, into this ring or other behaviors'
    }


def sensor_columns(spec: BehaviorSpec) -> list[str]:
    return [f"obs_{index}" for index in range(len(spec.sensors))]


def _as_stored(rows: Array, sensor: SensorSpec) -> Array:
    """A camera's compression may be switched on or off between a run and its resumption."""
    if rows.dtype == sensor.dtype:
        return rows
    scaled: Array = rows / 255 if rows.dtype == np.uint8 else np.rint(255 * rows.clip(0, 1))
    return scaled.astype(sensor.dtype)


class Storage:
    """Keeps the newest `capacity` rows of one behavior.

    Sequences begin where an episode's step is a multiple of `stride`, so that a recurrent network
    sees the first steps of an episode as often as the later ones.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        capacity: int,
        *,
        memory_size: int = 0,
        max_mates: int = 0,
        stride: int = 1,
        recency_bias: float = 1.0,
        priority_alpha: float | None = None,
        on_disk: bool = False,
        folder: Path | None = None,
        seed: int = 0,
    ) -> None:
        self.spec = spec
        self.sensors = sensor_columns(spec)
        layout = replay_layout(spec, memory_size, max_mates)
        self.ring = Ring(layout, capacity, dict.fromkeys(self.sensors if on_disk else (), folder))
        self.priorities = None if priority_alpha is None else Priorities(capacity, priority_alpha)
        self.transitions = 0  # taken so far, including those that have been overwritten
        self.rng = np.random.default_rng(seed)
        self.memory_size, self._stride, self._recency_bias = memory_size, stride, recency_bias

    def store(self, rows: Experience) -> Array:
        """Keeps the rows that are new, with no outcome yet. Returns a link to each row."""
        observations = map(_as_stored, rows.observations, self.spec.sensors)
        columns = {
            **dict(zip(self.sensors, observations, strict=True)),
            "action_mask": rows.action_mask,
            "continuous": rows.continuous,
            "discrete": rows.discrete,
            "memory": rows.memory[:, : self.memory_size],  # any more is exploration noise
            "step": rows.step,
            "terminal": rows.ending == Ending.TERMINAL,
        }
        links, written = self.ring.store(rows.serial, columns)
        if self.priorities:
            self.priorities.remove(written)
        return links

    def add(self, experience: Experience) -> Array:
        """Stores the rows, and joins each to its outcome. Returns a link to each row."""
        links = self.store(experience)
        heads = experience.transitions
        tails = experience.next[heads]
        reward = experience.reward[tails] + experience.group_reward[tails]
        self.admit(self.ring.amend(links[heads], next=links[tails], reward=reward))
        self.transitions += len(heads)
        return links

    def admit(self, slots: Array) -> None:
        """Lets prioritized sampling reach these rows."""
        if self.priorities:
            self.priorities.admit(self._starts_among(slots))

    def sequences(self, count: int, length: int, beta: float = 1.0) -> Sequences | None:
        """Random sequences of up to `length` transitions, or None if there is none yet."""
        if self.priorities:
            drawn = self.priorities.draw(count, beta, self.rng)
        else:
            drawn = self._draw_by_age(count)
        if drawn is None:
            return None
        ring, (here, weights) = self.ring, drawn
        path, steps = [here], np.zeros(count, np.int64)
        for _ in range(length):
            links = ring.columns["next"][here]
            goes_on = ring.holds(links)
            here = np.where(goes_on, ring.slots(links), here)
            path.append(here)
            steps += goes_on
        return Sequences(np.stack(path, axis=1), steps, weights)

    def _draw_by_age(self, count: int) -> tuple[Array, Array] | None:
        extent = max(1, min(self.ring.written, self.ring.capacity))
        starts = self._starts_among(self._random_slots(4 * count * self._stride, extent))
        if len(starts) < count:  # they are too rare to hit by chance
            everywhere = self._starts_among(np.arange(extent))
            if not len(everywhere):
                return None
            starts = self.rng.choice(everywhere, count)
        return starts[:count], np.ones(count)

    def _random_slots(self, count: int, extent: int) -> Array:
        """Uniform draws would show the first rows of a run many times, and the last hardly at all
        (Wang and Ross 2019). With a bias b, an age is u^b of the oldest, which gives even the
        oldest rows 1 / b of their uniform share."""
        if self._recency_bias == 1:
            return self.rng.integers(extent, size=count)
        ages = (extent * self.rng.random(count) ** self._recency_bias).astype(np.int64)
        slots: Array = (self.ring.written - 1 - ages) % self.ring.capacity
        return slots

    def _starts_among(self, slots: Array) -> Array:
        columns = self.ring.columns
        fit = (columns["next"][slots] != NO_LINK) & (columns["step"][slots] % self._stride == 0)
        starts: Array = slots[fit]
        return starts
