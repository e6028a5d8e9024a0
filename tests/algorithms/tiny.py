"""The shortest run of each algorithm that has enough updates to be taped."""

import shutil
from pathlib import Path

import torch

import trainers.algorithms
from bridge import BehaviorSpec, SensorSpec
from tests.networks.samples import NETWORKS
from tests.offline.data import record
from tests.scenes import SpecScene
from tests.training import small, train_on
from trainers import train
from trainers.config.trainer_types import TRAINER_TYPES

FOLDER = Path(trainers.algorithms.__file__).parent
ON_POLICY = {"batch_size": 8, "buffer_size": 96, "num_epoch": 3}
REPLAY = {"batch_size": 8, "buffer_init_steps": 40, "steps_per_update": 4}
BOARD = {"board": {"rows": 2, "columns": 3, "planes": 2, "moves": "columns"}, "num_layers": 1}


def scene_for(network="normalized"):
    if network == "board":
        return SpecScene(BehaviorSpec("A", (SensorSpec("x", (13,)),), 0, (3,)), 4, masks=True)
    sensors = [each for each in NETWORKS[network][0] if each.name != "bytes"]
    return SpecScene(BehaviorSpec("A", tuple(sensors), 2, (2, 3)), 4, group_size=2, masks=True)


def run(trainer, folder, network="normalized", *changes, steps=220, **flags):
    """With a config for `trainer`, which `changes` may give another `trainer_type`."""
    traits = TRAINER_TYPES[trainer].traits
    hyper = ON_POLICY if traits.on_policy else {"batch_size": 8} if traits.offline else REPLAY
    hyper = hyper | ({"random_steps": 60} if trainer == "xqc" else {})
    network, layers = ("board", BOARD) if trainer == "soft_q" else (network, NETWORKS[network][1])
    settings = {
        "trainer_type": trainer,
        "hyperparameters": hyper | {"learning_rate": 1e-3, "learning_rate_schedule": "linear"},
        "network_settings": {"hidden_units": 8, **layers},
        "max_steps": steps,
    }
    config, flags = small(settings, *changes), {"run_id": "run", **flags}
    if not traits.offline:
        return train_on(scene_for(network), config, folder, **flags)
    if not (data := folder / "data").exists():
        record(data, scene_for(network), 60)
    return train(config, data=str(data), results_dir=folder, seed=1, **flags)


def take_away(trainer, folder, *edits):
    """Copies its file, makes each `(old, new)` edit, and gives the settings that name the copy."""
    module, name = TRAINER_TYPES[trainer].learner.rpartition(".")[2].split(":")
    copy = Path(shutil.copy(FOLDER / f"{module}.py", folder / f"my_{module}.py"))
    text = copy.read_text("utf-8")
    for old, new in edits:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    copy.write_text(text, "utf-8")
    return {"trainer_type": f"{copy}:{name}"}


def assert_same_state(first, second, rtol=0.0, atol=0.0):
    states = [dict(each.learners["A"].state_dict()) for each in (first, second)]
    texts = [{k: it.pop(k) for k in list(it) if isinstance(it[k], str)} for it in states]
    for state in states if rtol else ():
        # Softmax ignores this bias, so its gradient is nothing but rounding, which Adam scales up.
        state.pop("group_critic.attention.key.bias", None)
    assert texts[0] == texts[1]
    assert first.learners["A"].updates == second.learners["A"].updates > 0
    torch.testing.assert_close(*states, rtol=rtol, atol=atol)
