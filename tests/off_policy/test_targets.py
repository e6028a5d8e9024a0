import numpy as np
import pytest
import torch

from bridge.experience.table import Ending
from tests.off_policy.harness import SPEC, build, segments, settings_for
from trainers.buffers import Sample, Table
from trainers.buffers.replay.sampler import RowSampler
from trainers.learning import n_step_rewards


class TwoSignals:
    """Both are the game's reward. The second goes on past a terminal, as curiosity does."""

    gammas, endless = np.array([0.5, 0.1], np.float32), np.array([False, True])

    def __call__(self, batch):
        return batch.reward[:, None].expand(-1, 2)


def targets_of(sample):
    """Where a row is worth a hundred times its number."""
    reward, discount, alive = n_step_rewards(sample, TwoSignals())
    return reward + discount * alive * sample.at_horizon(100 * sample.next_rows().observations[0])


def sample_from(table, starts, n_step, length=1):
    return Sample(table, np.array(starts), np.ones(len(starts)), length, 1, n_step, "cpu")


@pytest.mark.parametrize("ending", [each for each in Ending if each != Ending.ZERO_STEP])
def test_n_step_returns_stop_at_a_terminal_and_bootstrap_from_any_other_last_row(ending):
    replay = Table(SPEC, 10)
    replay.add(segments([0, 1, 2, 3], ending=ending))
    sample = sample_from(replay, [0, 1, 2], n_step=2)
    last = 0 if ending == Ending.TERMINAL else 300
    # No critic learns a terminal row's value, so the sequence before lends its first row.
    onward = [0, 100] if ending == Ending.TERMINAL else [300, 300]
    expected = [
        [1 + 0.5 * 2 + 0.25 * 200, 1 + 0.1 * 2 + 0.01 * 200],
        [2 + 0.5 * 3 + 0.25 * last, 2 + 0.1 * 3 + 0.01 * onward[0]],
        [3 + 0.5 * last, 3 + 0.1 * onward[1]],
    ]
    assert targets_of(sample).numpy() == pytest.approx(np.array(expected))


def test_the_reward_includes_the_groups():
    replay, experience = Table(SPEC, 10), segments([0, 1], ending=Ending.TERMINAL)
    experience.group_reward[1] = 10
    replay.add(experience)
    assert targets_of(sample_from(replay, [0], 1))[0, 0] == 11


def test_a_sequence_starts_from_its_own_memory_and_its_padding_has_no_weight():
    replay = Table(SPEC, 10, {"memory": (np.float32, (2,))})
    replay.add(segments(range(6), ending=Ending.TERMINAL, memory_size=2))
    sample = sample_from(replay, [0, 3], n_step=1, length=3)
    targets = targets_of(sample)
    (batch,) = sample.batches(targets)
    assert batch.target[:5, 0].tolist() == [51, 102, 153, 204, 5]
    assert batch.weight.ravel().tolist() == pytest.approx([0.2] * 5 + [0])
    assert batch.rows.memory.tolist() == [[0, 0], [3, 3]]


def test_a_large_error_makes_its_transition_likelier_and_lighter():
    replay = Table(SPEC, 10, {"last_error": (np.float32, ())})
    replay.add(segments([0, 1, 2]))
    sample = sample_from(replay, [0, 1], 1)
    sample.reprioritize([torch.tensor([[[1.0], [-9.0]]])])
    slots, weights = RowSampler(replay).by_priority(2000, alpha=1.0, beta=1.0)
    assert np.mean(slots == 1) == pytest.approx(0.9, abs=0.03)
    assert weights.max() / weights.min() == pytest.approx(9, rel=1e-3)


@pytest.mark.parametrize("ending", [Ending.TERMINAL, Ending.INTERRUPTED])
@pytest.mark.parametrize("trainer", ["sac", "td3", "maddpg"])
def test_each_algorithms_target_is_n_rewards_and_then_the_lower_critic(trainer, ending):
    cold = {"init_entcoef": 1e-12} if trainer == "sac" else {"twin_critics": True}
    learner = build(SPEC, settings_for(trainer, gamma=0.5, n_step=2, **cold))
    target = learner.target if trainer == "sac" else learner.target_critics
    weight, bias = target.network.heads.layers[-1]
    weight.zero_()
    bias.copy_(torch.tensor([200.0, 100.0]).view_as(bias))
    learner.replay.add(segments([0, 1, 2, 3], ending=ending))
    sample = sample_from(learner.replay.table, [0, 1, 2], n_step=2)
    last = 0 if ending == Ending.TERMINAL else 100
    expected = [1 + 0.5 * 2 + 0.25 * 100, 2 + 0.5 * 3 + 0.25 * last, 3 + 0.5 * last]
    assert learner.bellman_target(sample).ravel().tolist() == pytest.approx(expected)
