import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.experience.table import Ending, Experience, chain
from tests.offline.data import VECTOR
from trainers.buffers.shuffle_buffer import ShuffleBuffer

GAMMA = 0.9
ENDINGS = [Ending.TERMINAL, Ending.INTERRUPTED, Ending.ABANDONED]
EPISODES = st.lists(st.tuples(st.integers(1, 12), st.sampled_from(ENDINGS)), min_size=1, max_size=5)


def segments(episodes, horizon, rng):
    """Interleaved, a few to a table. An observation is (episode, step, 0); a reward is the step."""
    position, waiting = [0] * len(episodes), []
    while live := [e for e, (length, _) in enumerate(episodes) if position[e] < length]:
        episode = rng.choice(live)
        length, ending = episodes[episode]
        step = np.arange(position[episode], min(position[episode] + horizon, length) + 1)
        position[episode] = step[-1]
        columns = {
            "obs_0": np.stack([0 * step + episode, step, 0 * step], axis=1).astype(np.float32),
            "reward": step.astype(np.float32),
            "ending": np.where(step == length, ending, Ending.OPEN),
            "step": step,
            "serial": 1000 * episode + step,
        }
        waiting.append(Experience.from_columns(VECTOR, columns, chain(step < step[-1])))
        if rng.random() < 0.5:
            yield Experience.concatenate(waiting)
            waiting = []
    yield from waiting


def filled(episodes, horizon, capacity, window=1):
    buffer, rng = ShuffleBuffer(VECTOR, capacity, GAMMA, window), np.random.default_rng(0)
    for part in segments(episodes, horizon, rng):
        buffer.add(part, part.reward)
        if len(buffer):
            batch = buffer.sample(4, rng)
            buffer.returns(batch.slots[batch.counted])  # which rewires some rows, and not others
    return buffer


@settings(max_examples=60)
@given(EPISODES, st.integers(1, 6), st.integers(2, 80))
def test_returns_run_across_segments_and_bootstrap_unless_terminal(episodes, horizon, capacity):
    buffer = filled(episodes, horizon, capacity)
    slots = buffer.sample(200, np.random.default_rng(1)).slots[:, 0]
    seen = buffer.columns["obs_0"].astype(int)
    for slot, gain, discount, reach in zip(slots, *buffer.returns(slots), strict=True):
        episode, step, _ = seen[slot]
        length, ending = episodes[episode]
        assert np.isclose(gain, sum(GAMMA**k * (step + 1 + k) for k in range(length - step)))
        assert np.isclose(discount, GAMMA ** (length - step) * (ending != Ending.TERMINAL))
        assert seen[reach].tolist() == [episode, length, 0]


@settings(max_examples=60)
@given(EPISODES, st.integers(1, 6), st.integers(20, 200))
def test_a_window_is_one_episodes_steps_behind_the_window_before(episodes, horizon, capacity):
    buffer = filled(episodes, horizon, capacity, window=4)
    batch = buffer.sample(400, np.random.default_rng(1))
    for seen, counted in zip(buffer.columns["obs_0"][batch.slots], batch.counted, strict=True):
        episode, start, _ = seen[counted][0].astype(int)
        lead, stop = counted.argmax(), min(start + 4, episodes[episode][0])
        assert start % 4 == 0
        assert counted.sum() == stop - start
        assert lead == min(start, 4) or capacity < 120  # or it has left the ring
        expected = [[episode, step, 0] for step in range(start - lead, stop)]
        assert seen[: len(expected)].tolist() == expected


def test_every_transition_in_the_ring_is_drawn_and_no_other():
    buffer = filled([(100, Ending.TERMINAL)], horizon=9, capacity=30)
    drawn = buffer.columns["obs_0"][buffer.sample(2000, np.random.default_rng(0)).slots, 1]
    assert set(drawn.ravel()) == set(range(74, 100))


def test_tails_that_never_come_again_do_not_pile_up():
    buffer = ShuffleBuffer(VECTOR, 20, GAMMA)
    part = next(segments([(9, Ending.TERMINAL)], 1, np.random.default_rng(0))).take(np.arange(2))
    for _ in range(200):
        part.serial += 2
        buffer.add(part, part.reward)
    assert len(buffer._tails) == len(buffer) == 10


def test_row_bytes_cover_what_is_allocated():
    buffer = ShuffleBuffer(VECTOR, 100, GAMMA)
    arrays = [*buffer.columns.values(), *vars(buffer).values()]
    assert sum(getattr(each, "nbytes", 0) for each in arrays) <= 100 * buffer.row_bytes(VECTOR)
