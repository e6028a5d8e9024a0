"""A group task from pictures, for the benchmarks beside it. Give this file to `--env`.

Each agent of a pair sees three doors, of which one is lit. In each of ten rounds the pair earns
0.1 if both pick their own lit door, and nothing otherwise: 1 at best, and 1/9 by chance.
"""

import argparse

import numpy as np

from bridge.sim import agent_list, run, with_restarts
from bridge.specs import BehaviorSpec, SensorSpec

DOORS, ROUNDS = 3, 10


class Doors:
    def __init__(self, pairs: int, side: int) -> None:
        self.spec = BehaviorSpec(
            "Doors", (SensorSpec("eye", (3, side, side), "uint8"),), 0, (DOORS,)
        )
        self.groups = 1 + np.arange(2 * pairs) // 2
        self.door_at = np.arange(side) * DOORS // side  # for each column of pixels

    def reset(self, engine):
        self.round = 0
        return [agent_list(self.spec, self.draw(engine.rng), group_id=self.groups)]

    def step(self, actions, engine):
        both = (actions[0].discrete[:, 0] == self.lit).reshape(-1, 2).all(axis=1)
        self.round = (self.round + 1) % ROUNDS
        pictures = self.draw(engine.rng)
        entries = agent_list(
            self.spec,
            pictures,
            group_id=self.groups,
            group_reward=both.repeat(2) / ROUNDS,
            done=self.round == 0,
        )
        return [with_restarts(entries, pictures)]

    def draw(self, rng):
        """The walls and the light have new colors every time."""
        count = len(self.groups)
        self.lit = rng.integers(DOORS, size=count)
        wall, light = (rng.integers(low, low + 96, (count, 3, 1, 1), np.uint8) for low in (0, 160))
        row = np.where(self.door_at == self.lit[:, None, None, None], light, wall)
        return [np.broadcast_to(row, (count, *self.spec.sensors[0].shape))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=8)
    parser.add_argument("--side", type=int, default=36, help="of a picture, in pixels")
    flags, _ = parser.parse_known_args()
    run(Doors(flags.pairs, flags.side))
