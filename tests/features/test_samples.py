"""Unity's example configs, each on a scene that is shaped like its own."""

import os
from pathlib import Path

import pytest
import torch
import yaml

from bridge import BehaviorSpec, SensorSpec
from tests.features.scenes import Together, record
from tests.scenes import SpecScene
from tests.training import train_on
from trainers.results.checkpoints import Checkpoint

CONFIGS = Path(os.environ.get("PLAYBRIDGE_UNITY_SAMPLES", "unset")) / "configs"


def vectors(*sizes):
    return tuple(SensorSpec(f"vector {n}", (size,)) for n, size in enumerate(sizes))


CAMERA = SensorSpec("camera", (3, 36, 36), "uint8")
SHAPES = {  # sensors, continuous size, branches
    "3DBall": (vectors(8), 2, ()),
    "3DBallHard": (vectors(27, 18), 2, ()),
    "Basic": (vectors(20), 0, (3,)),
    "Crawler": (vectors(126, 32), 20, ()),
    "DungeonEscape": (vectors(120, 1), 0, (7,)),
    "GridFoodCollector": ((SensorSpec("grid", (5, 20, 20)),), 3, (2,)),
    "GridWorld": ((CAMERA, SensorSpec("goal", (2,), goal=True)), 0, (5,)),
    "Hallway": (vectors(105, 3), 0, (5,)),
    "PushBlock": (vectors(105, 105), 0, (7,)),
    "PushBlockCollab": ((SensorSpec("grid", (6, 20, 20)),), 0, (7,)),
    "Pyramids": (vectors(56, 56, 56, 4), 0, (5,)),
    "SoccerTwos": (vectors(264, 72), 0, (3, 3, 3)),
    "VisualFoodCollector": ((CAMERA, *vectors(1)), 3, (2,)),
    "Walker": (vectors(243), 39, ()),
    "BigWallJump": (vectors(210, 210, 24), 0, (3, 3, 3, 2)),
    "SmallWallJump": (vectors(210, 210, 24), 0, (3, 3, 3, 2)),
    "Worm": (vectors(64), 9, ()),
}


def scene_for(name, settings):
    teams, group_size = 1 + ("self_play" in settings), 2 * (settings["trainer_type"] == "poca")
    spec = BehaviorSpec(name, *SHAPES[name])
    return SpecScene(spec, teams=teams, group_size=group_size, masks=True)


def shrink(name, settings, samples, folder):
    """Overrides the sizes and the demo path, and nothing else."""
    hyper = settings["hyperparameters"]
    hyper |= {"batch_size": 64, "buffer_size": 64 if settings["trainer_type"] != "sac" else 500}
    if hyper.get("buffer_init_steps"):
        hyper["buffer_init_steps"] = 100
    settings["max_steps"] = 80 if "memory" in settings["network_settings"] else 200
    for section in (*settings["reward_signals"].values(), settings.get("behavioral_cloning", {})):
        if "demo_path" in section and name == "Pyramids":
            section["demo_path"] = str(samples / "demos/ExpertPyramid.demo")
        elif "demo_path" in section:
            section["demo_path"] = record(scene_for(name, settings), folder, 100)
    if "behavioral_cloning" in settings:
        settings["behavioral_cloning"]["samples_per_update"] = 64


@pytest.mark.parametrize(
    "file", [path.relative_to(CONFIGS).as_posix() for path in sorted(CONFIGS.rglob("*.yaml"))]
)
def test_each_of_unitys_configs_trains_and_exports(file, unity_samples, tmp_path, caplog):
    config = yaml.safe_load((CONFIGS / file).read_text(encoding="utf-8"))
    for name, settings in config["behaviors"].items():
        shrink(name, settings, unity_samples, tmp_path / "demos")
    scenes = [scene_for(*each) for each in config["behaviors"].items()]
    result = train_on(scenes[0] if len(scenes) == 1 else Together(scenes), config, tmp_path)
    assert not [each.message for each in caplog.records if each.levelname != "INFO"]
    assert not any(scene.forbidden for scene in scenes)
    for name in config["behaviors"]:
        saved = Checkpoint.read(result.folder / name / "checkpoint.pt")
        steps = [value for key, value in saved.learner.items() if key.endswith("optimizer.step")]
        assert saved.updates >= 3 and torch.stack(steps).min() >= 3
        assert result.models[name].stat().st_size
