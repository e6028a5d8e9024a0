"""`builtin:balance`: tilt a plate to keep a ball on it. A perfect episode returns 100."""

from collections.abc import Sequence

import numpy as np

from bridge import AgentList, Array, BehaviorSpec, SensorSpec
from bridge.sim import Answer, Engine, agent_list, with_restarts

SPEC = BehaviorSpec("Balance", (SensorSpec("state", (8,)),), continuous_size=2)

EPISODE_LENGTH = 1000
SECONDS = 0.1  # between decisions
HALF_WIDTH = 2.5  # of the plate, in meters
RADIUS = 0.25  # of the ball
MAX_TILT = 0.4  # radians
TURN_RATE = 1.5  # radians a second, at an action of 1
SAG = 0.05  # radians a second that the ball tips the plate, for each kilogram-meter
ROLLING = 9.81 * 5 / 7  # the acceleration of a solid ball, over the sine of its slope


class Balance:
    """Arrays are [agents, 2], for x and z. A positive tilt rolls the ball towards +x or +z."""

    def __init__(self, agents: int = 32) -> None:
        self.agents = agents

    def reset(self, engine: Engine) -> Sequence[AgentList]:
        count = self.agents * engine.num_areas
        self.tilt, self.position, self.velocity = np.zeros((3, count, 2))
        self.mass = np.zeros((count, 1))
        self.age = np.zeros(count, int)
        self._restart(np.arange(count), engine)
        return [agent_list(SPEC, self._observe())]

    def step(self, actions: Sequence[Answer], engine: Engine) -> Sequence[AgentList]:
        turn = TURN_RATE * actions[0].continuous.clip(-1, 1) + SAG * self.mass * self.position
        self.tilt = (self.tilt + SECONDS * turn).clip(-MAX_TILT, MAX_TILT)
        self.velocity += SECONDS * ROLLING * np.sin(self.tilt)
        self.position += SECONDS * self.velocity
        self.age += 1

        fell = ~(np.abs(self.position) <= HALF_WIDTH).all(axis=1)
        entries = agent_list(
            SPEC,
            self._observe(),
            reward=np.where(fell, -1.0, 0.1),
            done=fell,
            interrupted=self.age >= EPISODE_LENGTH,
        )
        if entries.steps.done.any():
            self._restart(np.flatnonzero(entries.steps.done), engine)
            entries = with_restarts(entries, self._observe())
        return [entries]

    def _restart(self, rows: Array, engine: Engine) -> None:
        self.tilt[rows] = engine.rng.uniform(-0.15, 0.15, (len(rows), 2))
        self.position[rows] = engine.rng.uniform(-1, 1, (len(rows), 2))
        self.velocity[rows] = self.age[rows] = 0
        self.mass[rows, 0] = [engine.parameter("mass", 1.0) for _ in rows]
        engine.record("Balance/Mass", self.mass[rows].mean())

    def _observe(self) -> list[Array]:
        """Tilt x and z, then the ball's position and velocity, with y pointing up."""
        slope = -np.sin(self.tilt)
        state = np.empty((len(slope), 8), np.float32)
        state[:, 0:2] = self.tilt
        state[:, 2:5:2] = self.position
        state[:, 3] = RADIUS + (slope * self.position).sum(axis=1)
        state[:, 5:8:2] = self.velocity
        state[:, 6] = (slope * self.velocity).sum(axis=1)
        return [state]
