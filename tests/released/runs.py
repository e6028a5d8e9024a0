"""A small run of each kind of checkpoint, a sweep, and how their models acted.

It uses public names only. To store a release's runs, check that release out and run
`python -m tests.released.runs FOLDER [KIND...]`. Never write over the folder of an earlier one.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime

from bridge import BehaviorSpec, SensorSpec
from bridge.sim import LocalPlayers
from tests.scenes import SpecScene, random_observations
from trainers import Callback, sweep, train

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
BOARD = {"rows": 2, "columns": 5, "planes": 2, "planes_last": True, "moves": "columns"}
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
    "soft_q": _kind("soft_q", REPLAY, (SensorSpec("board", (21,)),), {"board": BOARD}),
    "marwil": _kind("marwil", OFFLINE),
    "bc": _kind("bc", OFFLINE),
    "auto": _kind("auto", {"steps_per_update": 4, "buffer_size": 400, "batch_size": 16}),
    "auto-probing": _kind("auto", {"steps_per_update": 4, "batch_size": 16}, probe_steps=100),
}


def spec_of(kind):
    actions = (0, (5,)) if kind == "soft_q" else (2, (2, 3))
    return BehaviorSpec("A", KINDS[kind][0], *actions)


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
    flags.setdefault("set", {"summary_freq": 50})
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


def sweep_of(trials, **flags):
    """In the working directory, as the sweep `run`."""
    config = {"default_settings": KINDS["ppo"][2] | {"max_steps": STORED_AT}}
    vary = {"hyperparameters.learning_rate": "1e-4,1e-3,3e-3"}
    flags = {"run_id": "run", "results_dir": ".", "seed": 1, "torch_threads": 1} | flags
    players = players_of("ppo")
    return sweep(config, vary=vary, trials=trials, retests=0, episodes=4, players=players, **flags)


class StopInTheProbe(Callback):
    def on_harvest(self, run, harvest):
        if any(behavior.step > 20 for behavior in run.behaviors.values()):
            run.stop()


def store(kind, home):
    home.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if kind in ("marwil", "bc", "ppo-images"):
            record_demos(kind)
            shutil.copytree("demos", home / "demos")
        left_out = ["*.onnx", "A-[0-9]*.pt", "*.html", "events.*", "run_logs"]
        if kind == "sweep":
            sweep_of(trials=2)
            left_out.remove("*.onnx")
            left_out.append("A-*.onnx")
        elif kind == "auto-probing":
            train_kind(kind, STORED_AT, callbacks=[StopInTheProbe()])
        else:
            model = train_kind(kind, STORED_AT).models["A"]
            np.savez_compressed(home / "answers.npz", **answers(model.read_bytes(), kind))
        shutil.copytree("run", home / "run", ignore=shutil.ignore_patterns(*left_out))


if __name__ == "__main__":
    for each in sys.argv[2:] or [*KINDS, "sweep"]:
        store(each, Path(sys.argv[1], each).absolute())
