"""The encoder for a grid around the agent, and how `auto` knows such a grid."""

import numpy as np
import pytest
import torch

from bridge import BehaviorSpec, Experience, SensorSpec
from bridge.experience.table import chain
from trainers.auto.scene import SceneStatistics, sees_grids_around_it
from trainers.config import NetworkSettings
from trainers.export.onnx import export_onnx
from trainers.export.runtime import open_session
from trainers.networks import Actor, update_normalizers
from trainers.networks.encoders.grid import GridEncoder
from trainers.networks.growth import Growth

GRID = NetworkSettings(vis_encode_type="grid", export_noise=False)


def spec_of(*shape):
    return BehaviorSpec("A", (SensorSpec("cells", shape),), 2)


def trained_actor(spec):
    actor, seen = Actor(spec, GRID, "squashed"), torch.rand(50, *spec.sensors[0].shape).round()
    update_normalizers([actor], [seen.numpy()])
    return actor, seen


def test_it_tells_cells_apart_nearby_and_misses_none_far_off():
    encoder = GridEncoder(SensorSpec("cells", (1, 20, 20)), 0)
    codes = encoder.blocks(torch.eye(400).view(400, 1, 20, 20))
    assert codes.shape == (400, 97) and codes.any(dim=1).all()
    assert len(codes.view(20, 20, 97)[7:13, 7:13].flatten(0, 1).unique(dim=0)) == 36


@pytest.mark.parametrize(("package", "shape"), [("2.0.1", (5, 20, 20)), ("4.0.0", (2, 13, 41))])
def test_the_model_acts_as_the_actor_does_and_without_its_noise(package, shape):
    actor, seen = trained_actor(spec_of(*shape))
    session = open_session(export_onnx(actor, package))
    (played,) = session.run(["continuous_actions"], {"obs_0": seen.numpy()})
    np.testing.assert_allclose(played, actor([seen], None)[0].mode().detach(), atol=1e-5)


def test_a_new_tag_keeps_the_skill():
    old, seen = trained_actor(spec_of(2, 20, 20))
    new = Actor(spec_of(3, 20, 20), GRID, "squashed")
    new.load_state_dict(Growth(old.spec, new.spec).adapt(new, old.state_dict()))
    more = torch.cat([seen, torch.rand(50, 1, 20, 20).round()], dim=1)
    torch.testing.assert_close(new([more], None)[0].mean, old([seen], None)[0].mean)


def scene_of(frames):
    spec, step = spec_of(*frames.shape[1:]), np.arange(len(frames))
    scene = SceneStatistics(spec)
    scene.add(Experience.from_columns(spec, {"obs_0": np.float32(frames)}, chain(step < step[-1])))
    return scene


def test_auto_takes_neither_a_camera_nor_a_map_nor_a_board_for_one():
    rng = np.random.default_rng(0)
    around = rng.random((100, 2, 16, 16)) < 0.02
    assert sees_grids_around_it(scene_of(around))
    assert not sees_grids_around_it(scene_of(around * 0.5))
    assert not sees_grids_around_it(scene_of(around[:, :, :6, :7]))
    around[:, 0] = np.eye(256)[rng.integers(256, size=100)].reshape(100, 16, 16)
    assert not sees_grids_around_it(scene_of(around))
