"""Each kind as a game shows it to us."""

import numpy as np

from bridge.sim.scene import agent_list
from bridge.specs import BehaviorSpec, SensorSpec, branch_slices
from tests.mlagents.kinds import KINDS, RELEASES
from tests.training import read_json

EVERY = [(release, kind) for release, kinds in RELEASES.items() for kind in kinds]


def spec_of(name):
    kind = KINDS[name]
    sensors = tuple(
        SensorSpec(f"sensor{n}", shape, goal=n in kind.goals, variable_length=len(shape) == 2)
        for n, shape in enumerate(kind.shapes)
    )
    return BehaviorSpec("A", sensors, kind.continuous, kind.branches)


def steps_of(name):
    observations, mask, memory = KINDS[name].rows()
    steps = agent_list(spec_of(name), observations, action_mask=mask).steps
    steps.memory = memory if "memory" in KINDS[name].network else None
    return steps


def answers_in(run):
    return {name: np.array(it) for name, it in read_json(run / "answers.json").items()}


def assert_acts_as_they_did(policy, name, answers, lacks_tanh=False):
    """`policy` is deterministic. What the game got of SAC is the tanh of its mean, which the
    deterministic output of ML-Agents' own model lacks."""
    actions, kind = policy.act(steps_of(name)), KINDS[name]
    if kind.continuous:
        mean = answers["mean"]
        squashed = mean if lacks_tanh else np.tanh(mean)
        expected = squashed if kind.trainer == "sac" else mean.clip(-3, 3) / 3
        np.testing.assert_allclose(actions.continuous, expected, atol=1e-5)
    for column, branch in enumerate(branch_slices(spec_of(name))):
        assert (actions.discrete[:, column] == answers["chances"][:, branch].argmax(axis=1)).all()
    if "memory" in answers:
        np.testing.assert_allclose(actions.memory, answers["memory"], atol=1e-5)
