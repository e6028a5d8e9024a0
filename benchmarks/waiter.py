"""A game that no setting was developed on: memory, discrete moves, and tiny rewards.

A waiter hears one of three orders in its first two decisions, and walks to one of three tables. The
right one pays 0.01 and a wrong one nothing, and either ends the episode. A step costs 0.00005. The
best score is about 0.0097, and 0.003 without memory. Give this file to `--env`.
"""

import numpy as np

from bridge import BehaviorSpec, SensorSpec
from bridge.sim import agent_list, run, with_restarts

WAITERS, SIDE, DECISIONS = 6, 7, 80
TABLES = np.array([[0, 6], [6, 6], [6, 0]])
MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
SPEC = BehaviorSpec("Waiter", (SensorSpec("place and order", (5,)),), 0, (len(MOVES),))


class Waiter:
    def reset(self, engine):
        self.place = np.zeros((WAITERS, 2), int)
        self.order, self.age = np.zeros((2, WAITERS), int)
        self.restart(np.arange(WAITERS), engine.rng)
        return [agent_list(SPEC, self.observe())]

    def step(self, actions, engine):
        self.place = (self.place + MOVES[actions[0].discrete[:, 0]]).clip(0, SIDE - 1)
        self.age += 1
        at_table = (self.place[:, None] == TABLES).all(axis=2)
        reward = 0.01 * at_table[np.arange(WAITERS), self.order] - 0.00005
        ended = {"done": at_table.any(axis=1), "interrupted": self.age >= DECISIONS}
        entries = agent_list(SPEC, self.observe(), reward=reward, **ended)
        self.restart(np.flatnonzero(entries.steps.done), engine.rng)
        return [with_restarts(entries, self.observe())]

    def restart(self, rows, rng):
        self.place[rows], self.age[rows] = SIDE // 2, 0
        self.order[rows] = rng.integers(len(TABLES), size=len(rows))

    def observe(self):
        heard = np.eye(len(TABLES))[self.order] * (self.age < 2)[:, None]
        return [np.hstack([self.place / SIDE, heard])]


if __name__ == "__main__":
    run(Waiter())
