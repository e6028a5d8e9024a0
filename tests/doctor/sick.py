"""A healthy scene, and hooks to give it one fault at a time."""

import numpy as np

from bridge.sim.scene import agent_list, with_restarts
from bridge.specs import BehaviorSpec, SensorSpec

SENSORS = SensorSpec("eyes", (4,)), SensorSpec("camera", (3, 6, 8), "uint8")
SPEC = BehaviorSpec("Patient", SENSORS, 1, (2, 3))


class Sick:
    """`fault(steps, scene)` changes a report's `Steps` in place, or returns others."""

    def __init__(self, fault=None, spec=SPEC, ending_chance=0.1):
        self.fault, self.spec, self.ending_chance = fault, spec, ending_chance
        self.age = 0

    def reset(self, engine):
        self.engine = engine
        return self.show(agent_list(self.spec, self.observe()))

    def step(self, actions, engine):
        self.age += 1
        reward, done = engine.rng.random(4), engine.rng.random(4) < self.ending_chance
        entries = agent_list(self.spec, self.observe(), reward=reward, done=done)
        return self.show(with_restarts(entries, self.observe()))

    def observe(self):
        rng = self.engine.rng
        return [
            (rng.random((4, *each.shape)) * (255 if each.dtype == "uint8" else 1)).astype(
                each.dtype
            )
            for each in self.spec.sensors
        ]

    def show(self, entries):
        changed = self.fault and self.fault(entries.steps, self)
        return [entries if changed is None else entries._replace(steps=changed)]


def sets(column, value, at=np.s_[:]):
    """A fault that overwrites part of a sensor, given by its index, or of another column."""

    def fault(steps, scene):
        values = steps.observations[column] if isinstance(column, int) else getattr(steps, column)
        values[at] = value(values[at], scene) if callable(value) else value

    return fault
