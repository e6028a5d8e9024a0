"""What helps XQC while rewards are rare: the count of successes, their marks, and novelty."""

import numpy as np
import pytest
import torch

from bridge import Experience
from bridge.experience.table import chain
from tests.off_policy.harness import SPEC, settings_for
from trainers.buffers import ReplayBuffer, Transitions
from trainers.learner import Context
from trainers.learning import Successes
from trainers.rewards import Novelty


def replay_of(places):
    """One episode, in which the agent is at these places. Gives the links of its rows too."""
    replay = ReplayBuffer(
        SPEC, settings_for("xqc", buffer_size=5000), Context(), Successes.COLUMNS | Novelty.COLUMNS
    )
    step = np.arange(len(places))
    columns = {"obs_0": np.float32(places), "serial": step, "step": step}
    return replay, replay.add(Experience.from_columns(SPEC, columns, chain(step < step[-1])))


def successes_after(rewards):
    replay, links = replay_of(np.zeros((len(rewards) + 1, 2)))
    successes = Successes(replay.table)
    for part in np.array_split(np.arange(len(rewards)), 10):
        successes.add(links[part], np.array(rewards)[part])
    return successes, np.flatnonzero(replay.table.columns["success"])


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_cost_of_time_is_no_success_and_the_steps_before_a_goal_are_marked(unit):
    rewards = np.full(3000, -0.001 * unit)
    successes, marked = successes_after(rewards)
    assert (successes.rarity, len(marked), successes.share(0.25)) == (1, 0, 0)
    rewards[1000] = 5 * unit
    successes, marked = successes_after(rewards)
    assert successes.rarity == pytest.approx(100 / 101, rel=1e-3)
    assert marked.tolist() == list(range(951, 1001))
    assert successes.share(0.25) == pytest.approx(0.25, rel=0.02)


def test_marks_and_novelty_go_by_the_rows_that_are_left_when_older_ones_are_forgotten():
    replay, links = replay_of(np.random.default_rng(0).normal(size=(1000, 2)))
    replay.table.keep_newest(300)
    links, rows = links[-300:-1], np.arange(700, 999)
    successes, novelty = Successes(replay.table), Novelty(replay, lambda seen: seen[0], 2)
    successes.add(links, np.float32(rows == 900))
    novelty.add(links)
    assert successes.share(0.25) == pytest.approx(0.25, rel=0.02)
    assert abs(novelty(Transitions(replay.table.columns, rows - 1, rows, "cpu")).mean()) < 0.2
    assert replay.table.columns["novelty"][rows].mean() < 0.5


def test_a_far_larger_reward_unmarks_the_small_ones():
    rewards = np.zeros(3000)
    rewards[[100, 2000]] = 0.1, 0.9
    assert successes_after(rewards)[1].tolist() == list(range(1951, 2001))


def test_dense_rewards_end_it_and_so_do_costs_that_vary():
    assert successes_after(np.ones(3000))[0].rarity == 0
    assert successes_after(-np.random.default_rng(0).exponential(size=4000))[0].rarity < 0.2


def test_rewards_that_vary_are_common_unless_a_few_are_far_larger():
    rewards = np.random.default_rng(0).normal(size=4000)
    assert successes_after(rewards)[0].rarity < 0.1
    rewards[[1000, 3000]] = 100
    assert successes_after(rewards)[0].rarity > 0.7


def test_new_ground_pays_more_than_going_back_and_forth_in_any_units():
    rng = np.random.default_rng(0)
    places = np.concatenate([np.tile([[0, 0], [1, 1]], (100, 1)), 3 * rng.normal(size=(20, 2))])
    bonuses = []
    for unit in 1, 1000:
        replay, links = replay_of(unit * places)
        novelty = Novelty(replay, lambda observations: observations[0], 2)
        novelty.add(links)
        rows = np.arange(len(places) - 1)
        bonuses.append(novelty(Transitions(replay.table.columns, rows, rows + 1, "cpu")))
    assert bonuses[0][-20:].mean() > 1 > 0 > bonuses[0][100:199].max()
    assert abs(bonuses[0].mean()) < 0.2
    torch.testing.assert_close(*bonuses, atol=1e-3, rtol=1e-3)
