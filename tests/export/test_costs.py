"""What a model costs."""

import torch

from bridge import BehaviorSpec, SensorSpec
from trainers.config import NetworkSettings
from trainers.export.model_file import ModelFile
from trainers.export.onnx import export_onnx
from trainers.jobs.inspect.models import costs
from trainers.networks import Actor

SPEC = BehaviorSpec("B", (SensorSpec("floats", (3,)),), 2, (4, 2))


def actor_of(kind="squashed", **settings):
    torch.manual_seed(0)
    return Actor(SPEC, NetworkSettings(hidden_units=8, export_noise=False, **settings), kind)


def test_costs_are_those_of_the_layers():
    spec = BehaviorSpec("B", (SensorSpec("camera", (3, 20, 20)),), 0, (2,))
    actor = Actor(spec, NetworkSettings(memory={"memory_size": 64}), "clipped")
    found = costs(ModelFile(export_onnx(actor)))

    weights = sum(each.numel() for each in actor.parameters())
    convolutions = 4 * 4 * 16 * (3 * 8 * 8) + 32 * (16 * 4 * 4)
    products = convolutions + 32 * 128 + 2 * 128 * 128 + 4 * 32 * (128 + 32) + 32 * 2
    assert weights <= found["weights"] < weights + 10
    assert products < found["operations_per_decision"] < 1.02 * products
