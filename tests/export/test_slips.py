"""The slips of a weaker model, and what a model costs."""

from itertools import groupby

import numpy as np
import pytest
import torch

from bridge import BehaviorSpec, SensorSpec
from bridge.sim import agent_list
from trainers.config import NetworkSettings
from trainers.export.model_file import ModelFile
from trainers.export.onnx import export_onnx
from trainers.export.packages import suitability
from trainers.export.runtime import OnnxPolicy
from trainers.export.slips import Slips
from trainers.jobs.inspect.models import costs
from trainers.networks import Actor

SPEC = BehaviorSpec("B", (SensorSpec("floats", (3,)),), 2, (4, 2))


def actor_of(kind="squashed", **settings):
    torch.manual_seed(0)
    return Actor(SPEC, NetworkSettings(hidden_units=8, export_noise=False, **settings), kind)


def played(model, deterministic=True):
    """Continuous and discrete actions, [decisions, agents, ...], with the first choice masked."""
    policy, actions = OnnxPolicy(model, SPEC, deterministic), []
    steps = agent_list(SPEC, [np.ones((200, 3))]).steps
    steps.action_mask = np.tile(np.arange(6) > 0, (200, 1))
    for _ in range(100):
        actions.append(policy.act(steps))
        steps.memory = actions[-1].memory
    return np.array([it.continuous for it in actions]), np.array([it.discrete for it in actions])


@pytest.mark.parametrize("memory", [None, {"memory_size": 8}, {"traces": True}])
def test_slips_last_a_moment_and_leave_the_rest_of_play_alone(memory):
    actor = actor_of(memory=memory)
    right, _ = played(export_onnx(actor))
    weak, choices = played(export_onnx(actor, slips=Slips(0.2, 6)))

    slipping = (right != weak).any(axis=2)
    assert slipping.mean() == pytest.approx(0.2, abs=0.03)
    assert slipping[0].mean() == pytest.approx(0.2, abs=0.08)
    held = np.where(slipping, weak[:, :, 0], 0).T
    lengths = [len([*run]) for agent in held for action, run in groupby(agent) if action]
    assert np.median(lengths) == 6 and max(lengths) <= 8
    assert set(choices[slipping][:, 0]) == {1, 2, 3}


@pytest.mark.parametrize("kind", ["clipped", "squashed", "deterministic"])
def test_nothing_but_slips_of_one_decision_is_random_play(kind):
    model = export_onnx(actor_of(kind), "2.0.1", Slips(1 - 1e-6, 1))
    continuous, choices = played(model, deterministic=False)

    assert np.quantile(continuous, [0.1, 0.5, 0.75]) == pytest.approx([-0.8, 0, 0.5], abs=0.03)
    assert (choices[1:, :, 0] == choices[:-1, :, 0]).mean() == pytest.approx(1 / 3, abs=0.02)
    assert [name for name, why in suitability(ModelFile(model)).items() if why] == ["1.x"]


def test_costs_are_those_of_the_layers():
    spec = BehaviorSpec("B", (SensorSpec("camera", (3, 20, 20)),), 0, (2,))
    actor = Actor(spec, NetworkSettings(memory={"memory_size": 64}), "clipped")
    found = costs(export_onnx(actor))

    weights = sum(each.numel() for each in actor.parameters())
    convolutions = 4 * 4 * 16 * (3 * 8 * 8) + 32 * (16 * 4 * 4)
    products = convolutions + 32 * 128 + 2 * 128 * 128 + 4 * 32 * (128 + 32) + 32 * 2
    assert weights <= found["weights"] < weights + 10
    assert found["operations_per_decision"] == products
