import pickle

import numpy as np
import pytest

from bridge.sim.scene import agent_list
from bridge.specs import BehaviorSpec, SensorSpec
from tests.off_policy.harness import Run, build, settings_for
from tests.scenes import SpecScene

HYBRID = BehaviorSpec("Hybrid", (SensorSpec("x", (3,)),), 2, (3, 2))
OU = {"exploration": "ornstein_uhlenbeck", "random_start": False}
KINDS = [
    ("sac", {}),
    ("td3", {}),
    ("td3", {"random_start": False}),
    ("ddpg", OU),
    ("maddpg", OU),
]


def decide(policy, count, mask=True):
    steps = agent_list(HYBRID, [np.zeros((count, 3))], action_mask=mask).steps
    steps.memory = np.zeros((count, policy.memory_size), np.float32)
    return policy.act(steps)


@pytest.mark.parametrize("count", [0, 1, 2, 7])
@pytest.mark.parametrize(("trainer", "options"), KINDS)
def test_n_decisions_give_n_different_actions(trainer, options, count):
    actions = decide(build(HYBRID, settings_for(trainer, **options)).policy, count)
    assert (actions.continuous.shape, actions.continuous.dtype) == ((count, 2), np.float32)
    assert (actions.discrete.shape, actions.discrete.dtype) == ((count, 2), np.int32)
    assert len(np.unique(actions.continuous)) == 2 * count


@pytest.mark.parametrize(("trainer", "options"), KINDS)
def test_exploration_tries_every_allowed_choice_and_no_other(trainer, options):
    policy = build(HYBRID, settings_for(trainer, **options)).policy
    actions = decide(policy, 200, mask=[False, True, True, True, False])
    assert {tuple(row) for row in actions.discrete.tolist()} == {(1, 0), (2, 0)}
    assert np.abs(actions.continuous).max() <= 1


@pytest.mark.parametrize(("trainer", "options"), KINDS)
def test_a_deterministic_policy_adds_no_noise(trainer, options):
    policy = build(HYBRID, settings_for(trainer, {"deterministic": True}, **options)).policy
    actions = decide(policy, 7)
    assert np.ptp(actions.continuous, axis=0).max() < 1e-6 and not np.ptp(actions.discrete, 0).any()


@pytest.mark.parametrize(("trainer", "options"), KINDS)
def test_a_pickled_policy_acts_the_same(trainer, options):
    policy = build(HYBRID, settings_for(trainer, **options)).policy
    copy = pickle.loads(pickle.dumps(policy))
    assert np.array_equal(decide(policy, 7).continuous, decide(copy, 7).continuous)


def test_the_random_start_ends_with_the_first_update_or_with_loaded_weights():
    updated, loaded = (build(HYBRID, settings_for("td3", exploration_noise=0.1)) for _ in range(2))
    assert decide(loaded.policy, 500).continuous.std() > 0.5
    updated.policy.version += 1
    loaded.load_state_dict(loaded.state_dict())
    for learner in (updated, loaded):
        assert decide(learner.policy, 500).continuous.std() == pytest.approx(0.1, rel=0.1)


def test_ornstein_uhlenbeck_noise_is_each_agents_own_and_ends_with_its_episode():
    settings = settings_for("ddpg", exploration_noise=0.05, exploration_theta=0.1, **OU)
    run = Run(SpecScene(HYBRID, agents=500, episode_length=6), settings)
    run.collect({})
    for weight in run.learner.actor.parameters():
        weight.data.zero_()  # so that an action is nothing but noise
    table = run.collect({"Hybrid": 500 * 12}).experience["Hybrid"]
    rows = table.transitions
    rows = rows[np.lexsort((table.agent_id[rows], table.tick[rows]))]
    noise = table.continuous[rows].reshape(12, -1)
    assert noise[[0, 6]].std(axis=1) == pytest.approx(0.05, rel=0.1)
    assert (noise[5] - 0.9 * noise[4]).std() == pytest.approx(0.05, rel=0.1)
    assert abs(np.corrcoef(noise[5], noise[6])[0, 1]) < 0.1
