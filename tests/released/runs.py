"""A small run of each kind of checkpoint, and what the release that stored it did next.

It uses public names only. To store a release's runs, check that release out and run
`python -m tests.released.runs FOLDER`. Never write over the folder of an earlier one.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from bridge import BehaviorSpec, SensorSpec
from bridge.sim import LocalPlayers
from tests.scenes import SpecScene, random_observations
from trainers import train

FLOATS = SensorSpec("floats", (3,))
CAMERA = SensorSpec("camera", (1, 20, 20), "uint8")
ENTITIES = SensorSpec("entities", (3, 2), variable_length=True)
GOAL = SensorSpec("goal", (2,), goal=True)

NETWORK = {"hidden_units": 8, "num_layers": 2, "normalize": True}
SIGNAL = {"strength": 0.1, "network_settings": {"hidden_units": 4, "num_layers": 1}}
ON_POLICY = {"batch_size": 16, "buffer_size": 64, "num_epoch": 2, "learning_rate": 3e-3}
REPLAY = {
    "batch_size": 16,
    "buffer_size": 400,
    "buffer_init_steps": 32,
    "steps_per_update": 4,
    "learning_rate": 3e-3,
    "save_replay_buffer": True,
}
OFFLINE = {"batch_size": 16, "learning_rate": 3e-3}
STORED_AT, RESUMED_TO = 200, 320  # steps


def _kind(trainer, hyper, sensors=(FLOATS,), network=(), scene=(), **more):
    settings = {"trainer_type": trainer, "hyperparameters": hyper, "time_horizon": 8, **more}
    return sensors, dict(scene), settings | {"network_settings": NETWORK | dict(network)}


KINDS = {
    "ppo": _kind("ppo", ON_POLICY),
    "ppo-memory": _kind(
        "ppo", ON_POLICY, network={"memory": {"memory_size": 8, "sequence_length": 4}}
    ),
    "ppo-attention": _kind("ppo", ON_POLICY | {"shared_critic": True}, (GOAL, ENTITIES, FLOATS)),
    "ppo-images": _kind(
        "ppo",
        ON_POLICY,
        (CAMERA, FLOATS),
        reward_signals={
            "extrinsic": {},
            "curiosity": SIGNAL,
            "rnd": SIGNAL,
            "gail": SIGNAL | {"demo_path": "demos", "use_actions": True, "use_vail": True},
        },
        behavioral_cloning={"demo_path": "demos", "num_epoch": 1, "strength": 0.5},
    ),
    "poca": _kind(
        "poca",
        ON_POLICY,
        scene={"teams": 2, "group_size": 2},
        self_play={"save_steps": 60, "swap_steps": 40, "team_change": 120, "window": 2},
    ),
    "sac": _kind("sac", REPLAY),
    "td3": _kind("td3", REPLAY | {"n_step": 3, "prioritized_replay": True}),
    "ddpg": _kind("ddpg", REPLAY | {"exploration": "ornstein_uhlenbeck"}),
    "maddpg": _kind("maddpg", REPLAY, scene={"group_size": 2}),
    "xqc": _kind("xqc", REPLAY | {"random_steps": 50}, auto=True),
    "marwil": _kind("marwil", OFFLINE),
    "bc": _kind("bc", OFFLINE),
}


def spec_of(kind):
    return BehaviorSpec("A", KINDS[kind][0], 2, (2, 3))


def players_of(kind):
    return LocalPlayers([SpecScene(spec_of(kind), 4, masks=True, **KINDS[kind][1])], 1)


def record_demos(kind):
    config = {"default_settings": {"policy": "random", "max_steps": 60}}
    with tempfile.TemporaryDirectory() as scratch:
        train(config, players=players_of(kind), results_dir=scratch, record="demos", seed=2)


def train_kind(kind, steps, changes=(), **flags):
    """In the working directory, as the run `run`."""
    source = {"data": "demos"} if kind in ("marwil", "bc") else {"players": players_of(kind)}
    config = {"default_settings": KINDS[kind][2] | dict(changes)}
    flags = {"run_id": "run", "results_dir": ".", "seed": 1, "torch_threads": 1} | flags
    return train(config, max_steps=steps, **source, **flags)


def answers(model, kind):
    """All of a model's outputs that involve no noise, for some fixed rows."""
    session = onnxruntime.InferenceSession(model)
    rng = np.random.default_rng(0)
    rows = random_observations(spec_of(kind), 16, rng)
    feed = {f"obs_{i}": x / 255 if x.dtype == np.uint8 else x for i, x in enumerate(rows)}
    feed |= {"action_masks": np.ones((16, 5)), "recurrent_in": rng.random((16, 1, 8))}
    feed = {each.name: feed[each.name].astype("f") for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    names = [name for name in names if name not in ("continuous_actions", "discrete_actions")]
    return dict(zip(names, session.run(names, feed), strict=True))


def sample_of(learner):
    """A few numbers from each of its tensors."""
    state = learner.state_dict().items()
    flat = {name: each.numpy().ravel() for name, each in state if torch.is_tensor(each)}
    return {name: each[:: each.size // 64 + 1] for name, each in flat.items()}


def store(kind, home):
    home.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if kind in ("marwil", "bc", "ppo-images"):
            record_demos(kind)
            shutil.copytree("demos", home / "demos")
        model = train_kind(kind, STORED_AT).models["A"]
        np.savez_compressed(home / "answers.npz", **answers(model.read_bytes(), kind))
        (home / "run/A").mkdir(parents=True)
        for name in ("configuration.yaml", "A/checkpoint.pt", "A/replay.zip"):
            if Path("run", name).exists():
                shutil.copy(Path("run", name), home / "run" / name)
        resumed = train_kind(kind, RESUMED_TO, resume=True).learners["A"]
        np.savez_compressed(home / "resumed.npz", **sample_of(resumed))


if __name__ == "__main__":
    for each in KINDS:
        store(each, Path(sys.argv[1], each).absolute())
