from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bridge.specs import BehaviorSpec, SensorSpec
from tests.off_policy.harness import SPEC, segments, settings_for
from trainers.buffers import ReplayBuffer, Table
from trainers.buffers.replay.sampler import RowSampler
from trainers.learner import Context


def buffer(capacity=100, columns=None, length=None, **hyperparameters):
    network = {"memory": {"sequence_length": length, "memory_size": 2}} if length else {}
    settings = settings_for("sac", network, buffer_size=capacity, **hyperparameters)
    return ReplayBuffer(SPEC, settings, Context(), columns)


def held(table):
    """The numbers of the rows that `segments` made, as far as the table has them."""
    return sorted(int(row[0]) for row in table.columns["obs_0"][np.flatnonzero(table.links >= 0)])


def paths(table, count=400, length=1, sampler=None):
    """The distinct stretches that sampling gives, as tuples of their rows' numbers."""
    slots, steps = table.walk((sampler or RowSampler(table)).by_age(count), length)
    numbers = table.columns["obs_0"][slots.ravel()][:, 0].reshape(slots.shape)
    return {tuple(map(int, row[: n + 1])) for row, n in zip(numbers, steps, strict=True)}


def numbers(rows):
    return rows.observations[0][:, 0].int().numpy()


def test_a_tail_that_comes_again_as_a_head_is_stored_once():
    replay = Table(SPEC, 100)
    replay.add(segments([0, 2], [1, 3], [2, 4]))
    replay.add(segments([3, 5], [4, 6]))
    assert held(replay) == [0, 1, 2, 3, 4, 5, 6]
    assert paths(replay, length=3) == {(0, 2, 4, 6), (2, 4, 6), (4, 6), (1, 3, 5), (3, 5)}
    assert replay.transitions == 5


def test_a_row_seen_first_as_a_mate_is_stored_once_and_joins_its_trajectory():
    replay = Table(SPEC, 100)
    link = replay.store(segments([1]))
    assert not len(RowSampler(replay).by_age(1))
    assert replay.add(segments([0, 1, 2]))[1] == link
    assert held(replay) == [0, 1, 2]
    assert paths(replay, length=2) == {(0, 1, 2), (1, 2)}


def test_collectors_with_the_same_row_numbers_are_kept_apart():
    replay = Table(SPEC, 500)
    for n in range(100):
        for origin in range(4):
            experience = segments([origin << 40 | n, origin << 40 | n + 1])
            experience.observations[0] += 1000 * origin
            replay.add(experience)
    assert replay.written == 4 * 101
    assert all(np.all(np.diff(path) == 1) for path in paths(replay, length=5))


def test_a_slow_agent_whose_row_was_overwritten_keeps_its_next_transition():
    replay = Table(SPEC, 8)
    replay.add(segments([0, 1]))
    replay.add(segments(range(2, 12)))
    replay.add(segments([1, 12]))
    assert paths(replay) == {(1, 12), *((n, n + 1) for n in range(6, 11))}


def test_a_link_to_an_overwritten_row_leads_nowhere():
    replay = Table(SPEC, 4)
    replay.store(segments([1]))
    replay.add(segments([0, 1]))
    replay.store(segments([7], [8], [9]))
    assert paths(replay) == {(0,)}


@given(
    turns=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 6), st.booleans()), min_size=1),
    capacity=st.integers(2, 40),
    on_disk=st.booleans(),
)
def test_any_chunks_give_only_true_transitions(turns, capacity, on_disk):
    replay = Table(SPEC, capacity, on_disk=on_disk)
    last, true, serial, waiting = {}, set(), 0, []
    for agent, length, deliver in turns:
        run = [*last.get(agent, []), *range(serial, serial + length + 1)]
        last[agent], serial = run[-1:], run[-1] + 1
        true |= set(pairwise(run))
        waiting.append(run)
        if deliver:
            replay.add(segments(*waiting))
            waiting = []
    if waiting:
        replay.add(segments(*waiting))
    rows = held(replay)
    assert len(rows) == len(set(rows)) == min(serial, capacity)
    found = {path for path in paths(replay) if len(path) == 2}
    assert found and found <= true
    if serial <= capacity:
        assert found == true


def test_sequences_begin_at_multiples_of_their_length_however_rare():
    replay = Table(SPEC, 5000)
    replay.store(segments(*([n] for n in range(100, 4000))))
    replay.add(segments(range(7)))
    assert paths(replay, 20, 4, RowSampler(replay, 4)) == {(0, 1, 2, 3, 4), (4, 5, 6)}


@pytest.mark.parametrize("capacity", [5, 7])
def test_priorities_draw_in_proportion_and_weights_undo_that(capacity):
    replay = Table(SPEC, capacity, {"last_error": (np.float32, ())})
    replay.write(replay.add(segments([0, 1, 2], [3, 4])), last_error=np.array([1, 4, 9, 25, 9]))
    slots, weights = RowSampler(replay).by_priority(20_000, 0.5, 1.0)
    assert np.bincount(slots) / 20_000 == pytest.approx([1 / 8, 2 / 8, 0, 5 / 8], abs=0.01)
    assert np.bincount(slots, weights) / 20_000 == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3], abs=0.02)


@pytest.mark.parametrize(
    ("then", "now", "sent", "kept"), [("uint8", "float32", 0.2, 51), ("float32", "uint8", 51, 0.2)]
)
def test_a_camera_whose_compression_was_switched_keeps_its_brightness(then, now, sent, kept):
    old, new = (BehaviorSpec("A", (SensorSpec("eye", (1, 2, 2), each),), 1) for each in (then, now))
    replay, experience = Table(old, 2), segments([0, 1], spec=new)
    experience.observations[0][:] = sent
    replay.add(experience)
    assert replay.columns["obs_0"] == pytest.approx(kept)
    (successor := Table(new, 2)).take_over(replay)
    assert successor.columns["obs_0"] == pytest.approx(sent)


@pytest.mark.parametrize(("bias", "share"), [(1, 0.25), (2, 0.5)])
@pytest.mark.parametrize("written", [400, 1000])
def test_a_recency_bias_prefers_the_newest_quarter_and_reaches_every_row(bias, share, written):
    replay = Table(SPEC, 400)
    replay.add(segments(range(written)))
    ages = written - 1 - replay.columns["obs_0"][RowSampler(replay).by_age(20_000, bias), 0]
    assert np.mean(ages <= 100) == pytest.approx(share, abs=0.04)
    assert set(ages) == set(range(1, 400))


def test_a_new_row_has_the_highest_priority():
    replay = Table(SPEC, 10, {"last_error": (np.float32, ())})
    replay.write(replay.add(segments(range(4))), last_error=np.array([1, 4.5, 0, 0]))
    slots, _ = RowSampler(replay).by_priority(20_000, 1.0, 1.0)
    assert np.bincount(slots) / 20_000 == pytest.approx([0.1, 0.45, 0.45], abs=0.01)


def test_declared_columns_are_filled_from_experience_or_by_the_learner():
    columns = {"team": (np.int32, ()), "version": (np.int64, ()), "bonus": (np.float32, ())}
    replay, experience = buffer(20, columns), segments(range(30))
    experience.team[:], experience.version[:] = 7, np.arange(30) // 2
    links = replay.add(experience)
    assert not replay.sample(1, 0).rows.columns["bonus"].any()
    replay.table.write(links, bonus=-np.arange(30))
    for rows, _, _ in replay.sample(2, 0).batches(torch.zeros(128)):
        assert (rows.columns["team"] == 7).all()
        assert (rows.columns["version"].numpy() == numbers(rows) // 2).all()
        assert (rows.columns["bonus"].numpy() == -numbers(rows)).all()
    with pytest.raises(ValueError, match="reward"):
        buffer(20, {"reward": (np.float32, ())})


@pytest.mark.parametrize("prioritized", [False, True])
def test_each_batch_has_its_share_of_marked_rows(prioritized):
    replay = buffer(1000, {"good": (np.bool_, ())}, prioritized_replay=prioritized)
    links = replay.add(segments(range(900)))
    assert len(set(numbers(replay.sample(1, 0, favor=("good", 0.25)).rows))) > 50  # none yet

    before, _ = replay.table.walk(replay.table.slots(links[-1:]), 3, back=True)
    replay.table.columns["good"][before] = True
    sample = replay.sample(4, 0, favor=("good", 0.25))
    assert (numbers(sample.next_rows()) == numbers(sample.rows) + 1).all()
    assert (sample.transitions(0).reward.numpy() == numbers(sample.rows) + 1).all()
    for batch in sample.batches(torch.zeros(256)):
        drawn = numbers(batch.rows)
        assert 16 <= np.isin(drawn, [896, 897, 898]).sum() <= 18
    sample.reprioritize([torch.ones(1, 256, 1)])


@pytest.mark.parametrize(("capacity", "first"), [(20, 10), (16, 14), (50, 10)])
def test_another_learner_takes_over_the_rows_and_the_columns_that_both_declare(capacity, first):
    old = buffer(20, {"team": (np.int32, ()), "bonus": (np.float32, ())})
    experience = segments(range(30))
    experience.team[:] = 7
    links = old.add(experience)
    new = buffer(capacity, {"team": (np.int32, ())}, 2, prioritized_replay=True)
    new.take_over(old)
    assert held(new.table) == list(range(first, 30)) and new.loaded == 29
    assert new.holds(links[first:]).all() and not old.table.columns
    rows = new.sample(1, 0).rows
    assert (rows.columns["team"] == 7).all() and not rows.memory.any()

    new.add(segments([29, 30]))  # an agent goes on from its last row
    assert (27, 28, 29, 30) in paths(new.table, length=3)
