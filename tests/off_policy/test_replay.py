from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.specs import BehaviorSpec, SensorSpec
from tests.off_policy.harness import SPEC, held, segments
from trainers.buffers.replay.priorities import Priorities
from trainers.buffers.replay.storage import Storage


def paths(replay, count=400, length=1):
    """The distinct stretches that sampling gives, as tuples of their rows' numbers."""
    slots, steps, _ = replay.sequences(count, length)
    numbers = replay.ring.columns["obs_0"][slots.ravel()][:, 0].reshape(slots.shape)
    return {tuple(map(int, row[: n + 1])) for row, n in zip(numbers, steps, strict=True)}


def test_a_tail_that_comes_again_as_a_head_is_stored_once():
    replay = Storage(SPEC, 100)
    replay.add(segments([0, 2], [1, 3], [2, 4]))
    replay.add(segments([3, 5], [4, 6]))
    assert held(replay) == [0, 1, 2, 3, 4, 5, 6]
    assert paths(replay, length=3) == {(0, 2, 4, 6), (2, 4, 6), (4, 6), (1, 3, 5), (3, 5)}
    assert replay.transitions == 5


def test_a_row_seen_first_as_a_mate_is_stored_once_and_joins_its_trajectory():
    replay = Storage(SPEC, 100)
    link = replay.store(segments([1]))
    assert replay.sequences(1, 1) is None
    assert replay.add(segments([0, 1, 2]))[1] == link
    assert held(replay) == [0, 1, 2]
    assert paths(replay, length=2) == {(0, 1, 2), (1, 2)}


def test_collectors_with_the_same_row_numbers_are_kept_apart():
    replay = Storage(SPEC, 500)
    for n in range(100):
        for origin in range(4):
            experience = segments([origin << 40 | n, origin << 40 | n + 1])
            experience.observations[0] += 1000 * origin
            replay.add(experience)
    assert replay.ring.written == 4 * 101
    assert all(np.all(np.diff(path) == 1) for path in paths(replay, length=5))


def test_a_slow_agent_whose_row_was_overwritten_keeps_its_next_transition():
    replay = Storage(SPEC, 8)
    replay.add(segments([0, 1]))
    replay.add(segments(range(2, 12)))
    replay.add(segments([1, 12]))
    assert paths(replay) == {(1, 12), *((n, n + 1) for n in range(6, 11))}


def test_a_link_to_an_overwritten_row_leads_nowhere():
    replay = Storage(SPEC, 4)
    replay.store(segments([1]))
    replay.add(segments([0, 1]))
    replay.store(segments([7], [8], [9]))
    assert paths(replay) == {(0,)}


@given(
    turns=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 6), st.booleans()), min_size=1),
    capacity=st.integers(2, 40),
    prioritized=st.booleans(),
    on_disk=st.booleans(),
)
def test_any_chunks_give_only_true_transitions(turns, capacity, prioritized, on_disk):
    replay = Storage(SPEC, capacity, priority_alpha=0.6 if prioritized else None, on_disk=on_disk)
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
    replay = Storage(SPEC, 5000, stride=4)
    replay.store(segments(*([n] for n in range(100, 4000))))
    replay.add(segments(range(7)))
    assert paths(replay, count=20, length=4) == {(0, 1, 2, 3, 4), (4, 5, 6)}


@pytest.mark.parametrize("capacity", [4, 5, 7])
def test_priorities_draw_in_proportion_and_weights_undo_that(capacity):
    priorities = Priorities(capacity, alpha=0.5)
    priorities.update(np.array([0, 1, 3]), np.array([1.0, 4.0, 25.0]))
    slots, weights = priorities.draw(20_000, 1.0, np.random.default_rng(0))
    assert np.bincount(slots) / 20_000 == pytest.approx([1 / 8, 2 / 8, 0, 5 / 8], abs=0.01)
    assert np.bincount(slots, weights) / 20_000 == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3], abs=0.02)


@pytest.mark.parametrize(
    ("then", "now", "sent", "kept"), [("uint8", "float32", 0.2, 51), ("float32", "uint8", 51, 0.2)]
)
def test_a_camera_whose_compression_was_switched_keeps_its_brightness(then, now, sent, kept):
    old, new = (BehaviorSpec("A", (SensorSpec("eye", (1, 2, 2), each),), 1) for each in (then, now))
    replay, experience = Storage(old, 2), segments([0, 1], spec=new)
    experience.observations[0][:] = sent
    replay.add(experience)
    assert replay.ring.columns["obs_0"] == pytest.approx(kept)


@pytest.mark.parametrize(("bias", "share"), [(1, 0.25), (2, 0.5)])
@pytest.mark.parametrize("written", [400, 1000])
def test_a_recency_bias_prefers_the_newest_quarter_and_reaches_every_row(bias, share, written):
    replay = Storage(SPEC, 400, recency_bias=bias)
    replay.add(segments(range(written)))
    ages = written - 1 - replay.ring.columns["obs_0"][replay.sequences(20_000, 1).slots[:, 0], 0]
    assert np.mean(ages <= 100) == pytest.approx(share, abs=0.04)
    assert set(ages) == set(range(1, 400))
