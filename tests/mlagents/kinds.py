"""The networks that tests/fixtures/mlagents.tar.xz has a run of, and the rows that each was shown.

It imports nothing of ours, since `make_fixtures.py` runs where ML-Agents is installed.
"""

from typing import NamedTuple

import numpy as np

STEP, ROWS, GROUP = 1000, 6, 3
SIGNALS = "curiosity", "extrinsic"  # of the critics; not in the order in which we'd guess
MEMORY = {"memory_size": 8, "sequence_length": 4}


class Kind(NamedTuple):
    shapes: list
    network: dict
    trainer: str = "ppo"
    goals: tuple = ()
    continuous: int = 2
    branches: tuple = (2, 3)
    shared_critic: bool = False

    def settings(self):
        hyper = {"batch_size": 16, "buffer_size": 64}
        encoder = {key: it for key, it in self.network.items() if key == "vis_encode_type"}
        return {
            "trainer_type": self.trainer,
            "hyperparameters": hyper | ({"shared_critic": True} if self.shared_critic else {}),
            "network_settings": {"hidden_units": 8, **self.network},
            "reward_signals": {
                "curiosity": {"strength": 0.01, "network_settings": {"hidden_units": 4, **encoder}},
                "extrinsic": {},
            },
        }

    def rows(self):
        """Observations, allowed choices and memory. Rows have from no entities to the most."""
        rng, observations = np.random.RandomState(0), []
        for shape in self.shapes:
            rows = rng.rand(ROWS, *shape) if len(shape) == 3 else rng.normal(1, 2, (ROWS, *shape))
            if len(shape) == 2:
                rows[np.arange(shape[0]) >= np.arange(ROWS)[:, None] % (shape[0] + 1)] = 0
            observations.append(rows.astype("f"))
        mask = rng.rand(ROWS, sum(self.branches)) < 0.7
        mask[:, np.cumsum(self.branches, dtype=int) - 1] = True
        return observations, mask, rng.normal(0, 0.5, (ROWS, MEMORY["memory_size"])).astype("f")


NORMALIZE = {"normalize": True}
KINDS = {
    "plain": Kind([(5,)], {}, branches=()),
    "vectors": Kind([(3,), (4,)], {"num_layers": 1}, continuous=0),
    "normalized": Kind([(3,), (0,), (4,)], NORMALIZE | {"num_layers": 3}),
    "simple": Kind([(3, 20, 28), (2,)], {}),
    "nature_cnn": Kind([(1, 36, 44)], {"vis_encode_type": "nature_cnn"}),
    "resnet": Kind([(2,), (2, 15, 23)], NORMALIZE | {"vis_encode_type": "resnet"}),
    "match3": Kind([(2, 5, 6), (1, 6, 5)], {"vis_encode_type": "match3"}),
    "fully_connected": Kind([(2, 2, 3)], {"vis_encode_type": "fully_connected"}),
    "entities": Kind([(4, 3), (5,), (2, 6)], NORMALIZE),
    "entities-alone": Kind([(3, 2)], {}),
    "memory": Kind([(5,)], NORMALIZE | {"memory": MEMORY}),
    "goal": Kind([(5,), (2,)], NORMALIZE, goals=(1,)),
    "goal-alike": Kind([(3,), (3,)], NORMALIZE | {"num_layers": 1}, goals=(0,)),
    "goal-ignored": Kind([(5,), (2,)], {"goal_conditioning_type": "none"}, goals=(1,)),
    "everything": Kind([(3, 2), (1, 20, 20), (4,)], NORMALIZE | {"memory": MEMORY}, goals=(1,)),
    "shared": Kind([(5,)], NORMALIZE, shared_critic=True),
    "poca": Kind([(5,)], NORMALIZE, "poca"),
    "poca-memory": Kind([(5,)], {"memory": MEMORY}, "poca"),
    "sac": Kind([(3,), (4,)], NORMALIZE, "sac"),
    "sac-discrete": Kind([(5,)], {}, "sac", continuous=0),
    "sac-image": Kind([(1, 20, 20)], {}, "sac", branches=()),
}
RELEASES = {  # the kinds that are stored for each release of mlagents
    "1.1.0": list(KINDS),
    "0.28.0": ["entities", "goal", "fully_connected"],
    "0.25.0": ["plain", "vectors", "normalized", "resnet", "entities", "memory", "poca", "sac"],
}
