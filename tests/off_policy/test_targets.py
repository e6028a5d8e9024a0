from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bridge.experience.table import Ending
from tests.off_policy.harness import SPEC, segments
from trainers.buffers.replay.batches import Draw
from trainers.buffers.replay.buffer import Replay, Stretches

# Two signals, both the game's reward. The second goes on past a terminal, as curiosity does.
SIGNALS = SimpleNamespace(
    gammas=np.array([0.5, 0.1], np.float32),
    endless=np.array([False, True]),
    learns=False,
    rewards=lambda batch: batch.reward[:, None].expand(-1, 2),
)


def hundred_times_the_row(rows, alive):
    return alive * 100 * rows.observations[0]


def draw_from(replay, slots, steps, n_step, weights=None):
    weights = np.ones(len(steps)) if weights is None else np.array(weights)
    stretches = Stretches(np.array(slots), np.array(steps), weights)
    return Draw(replay, stretches, n_step, torch.device("cpu"))


@pytest.mark.parametrize("ending", [each for each in Ending if each != Ending.ZERO_STEP])
def test_n_step_returns_stop_at_a_terminal_and_bootstrap_from_any_other_last_row(ending):
    replay = Replay(SPEC, 10)
    replay.add(segments([0, 1, 2, 3], ending=ending))
    draw = draw_from(replay, [[0, 1, 2], [1, 2, 3], [2, 3, 3]], [2, 2, 1], n_step=2)
    last = 0 if ending == Ending.TERMINAL else 300
    expected = [
        [1 + 0.5 * 2 + 0.25 * 200, 1 + 0.1 * 2 + 0.01 * 200],
        [2 + 0.5 * 3 + 0.25 * last, 2 + 0.1 * 3 + 0.01 * 300],
        [3 + 0.5 * last, 3 + 0.1 * 300],
    ]
    assert draw.targets(SIGNALS, hundred_times_the_row).numpy() == pytest.approx(np.array(expected))


def test_the_reward_includes_the_groups():
    replay, experience = Replay(SPEC, 10), segments([0, 1], ending=Ending.TERMINAL)
    experience.group_reward[1] = 10
    replay.add(experience)
    assert draw_from(replay, [[0, 1]], [1], 1).targets(SIGNALS, hundred_times_the_row)[0, 0] == 11


def test_a_sequence_starts_from_its_own_memory_and_its_padding_has_no_weight():
    replay = Replay(SPEC, 10, memory_size=2, stride=3)
    replay.add(segments(range(6), ending=Ending.TERMINAL, memory_size=2))
    draw = draw_from(replay, [[0, 1, 2, 3], [3, 4, 5, 5]], [3, 2], n_step=1)
    targets = draw.targets(SIGNALS, hundred_times_the_row)
    (batch,) = draw.batches(targets, 1)
    assert batch.target[:5, 0].tolist() == [51, 102, 153, 204, 5]
    assert batch.weight.ravel().tolist() == pytest.approx([0.2] * 5 + [0])
    assert batch.rows.memory.tolist() == [[0, 0], [3, 3]]


def test_a_large_error_makes_its_transition_likelier_and_lighter():
    replay = Replay(SPEC, 10, priority_alpha=1.0)
    replay.add(segments([0, 1, 2]))
    draw = draw_from(replay, [[0, 1], [1, 2]], [1, 1], n_step=1)
    draw.reprioritize([torch.tensor([[[1.0], [-9.0]]])])
    slots, _, weights = replay.sample(2000, 1, beta=1.0)
    assert np.mean(slots[:, 0] == 1) == pytest.approx(0.9, abs=0.03)
    assert weights.max() / weights.min() == pytest.approx(9, rel=1e-3)
