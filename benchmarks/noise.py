"""A game for --env that costs next to nothing: random observations, in episodes of 50 decisions.

After --env-args: --agents N (of each behavior), --behaviors N, and --camera SIDE.
"""

import argparse

import numpy as np

from bridge import BehaviorSpec, SensorSpec
from bridge.sim import agent_list, run, with_restarts


class Noise:
    def __init__(self, agents, behaviors, camera=0):
        self.agents = agents
        sensors = [SensorSpec("x", (8,))]
        if camera:
            sensors.append(SensorSpec("camera", (3, camera, camera), "uint8"))
        self.specs = [BehaviorSpec(f"B{n}", tuple(sensors), 2) for n in range(behaviors)]

    def reset(self, engine):
        self.age = -1
        return self.step((), engine)

    def step(self, actions, engine):
        self.age += 1
        done = np.full(self.agents, self.age % 50 == 49)
        lists = []
        for number, spec in enumerate(self.specs):
            seen = [engine.rng.normal(size=(self.agents, 8))]
            for camera in spec.sensors[1:]:
                seen.append(np.full((self.agents, *camera.shape), self.age % 256, np.uint8))
            ids = number * self.agents + np.arange(self.agents)
            entries = agent_list(spec, seen, agent_id=ids, reward=seen[0][:, 0], done=done)
            lists.append(with_restarts(entries, seen))
        return lists


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag, default in {"--agents": 16, "--behaviors": 1, "--camera": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    run(Noise(**vars(parser.parse_known_args()[0])))
