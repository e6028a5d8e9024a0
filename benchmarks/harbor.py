"""A game that no setting was developed on: rays, continuous actions, and rare, large rewards.

A boat with a throttle and a rudder earns 100 at the buoy, and loses 20 on a rock. Either ends the
episode, as do 200 decisions. Nothing else is paid. Give this file to `--env`.
"""

import numpy as np

from bridge import BehaviorSpec, SensorSpec
from bridge.sim import agent_list, run, with_restarts

BOATS, RAYS, ROCKS, DECISIONS = 10, 16, 3, 200
SEA, RADIUS = 10.0, 1.0  # half the sea's width, and the size of a rock or the buoy
SPEC = BehaviorSpec("Boat", (SensorSpec("sonar", (2 * RAYS,)), SensorSpec("speed", (1,))), 2)


class Harbor:
    """Places are complex numbers. The first thing is the buoy, and the others are rocks."""

    def reset(self, engine):
        self.place, self.heading = np.zeros((2, BOATS), complex)
        self.things = np.zeros((BOATS, 1 + ROCKS), complex)
        self.speed, self.age = np.zeros((2, BOATS))
        self.restart(np.arange(BOATS), engine.rng)
        return [agent_list(SPEC, self.observe())]

    def step(self, actions, engine):
        throttle, rudder = actions[0].continuous.clip(-1, 1).T
        self.speed = 0.8 * self.speed + 0.1 * throttle
        self.heading *= np.exp(0.4j * rudder)
        moved = self.place + self.speed * self.heading
        self.place = moved.real.clip(-SEA, SEA) + 1j * moved.imag.clip(-SEA, SEA)
        self.age += 1
        touches = np.abs(self.things - self.place[:, None]) < RADIUS
        reward = np.where(touches[:, 0], 100.0, np.where(touches.any(axis=1), -20.0, 0.0))
        ended = {"done": touches.any(axis=1), "interrupted": self.age >= DECISIONS}
        entries = agent_list(SPEC, self.observe(), reward=reward, **ended)
        self.restart(np.flatnonzero(entries.steps.done), engine.rng)
        return [with_restarts(entries, self.observe())]

    def restart(self, rows, rng):
        turns = np.exp(2j * np.pi * rng.random((len(rows), 2 + ROCKS)))
        self.things[rows] = turns[:, 1:] * rng.uniform(4, 9, (len(rows), 1 + ROCKS))
        self.heading[rows] = turns[:, 0]
        self.place[rows] = self.speed[rows] = self.age[rows] = 0

    def observe(self):
        """For each sector around the boat, how near the buoy is, and the nearest rock."""
        seen = (self.things - self.place[:, None]) / self.heading[:, None]
        sector = np.round(np.angle(seen) * RAYS / (2 * np.pi)).astype(int) % RAYS
        nearness = (1 - np.abs(seen) / (3 * SEA))[..., None] * np.eye(RAYS)[sector]
        return [np.hstack([nearness[:, 0], nearness[:, 1:].max(axis=1)]), self.speed[:, None]]


if __name__ == "__main__":
    run(Harbor())
