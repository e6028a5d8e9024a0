import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.experience.table import Ending, Experience, chain
from tests.offline.data import VECTOR
from trainers.buffers.shuffle_buffer import ShuffleBuffer, shuffle_need
from trainers.learner import Context

GAMMA = 0.9
ENDINGS = [Ending.TERMINAL, Ending.INTERRUPTED, Ending.ABANDONED]
EPISODES = st.lists(st.tuples(st.integers(1, 12), st.sampled_from(ENDINGS)), min_size=1, max_size=5)


def segments(episodes, horizon, rng):
    """Interleaved, a few to a table. An observation is (episode, step, 0); a reward is the step."""
    position, waiting, serials = [0] * len(episodes), [], {}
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
            "serial": np.array([serials.setdefault((episode, n), len(serials)) for n in step]),
        }
        waiting.append(Experience.from_columns(VECTOR, columns, chain(step < step[-1])))
        if rng.random() < 0.5:
            yield Experience.concatenate(waiting)
            waiting = []
    yield from waiting


def filled(episodes, horizon, capacity, window=1):
    buffer = ShuffleBuffer(VECTOR, capacity, 2, GAMMA, window, Context())
    rng = np.random.default_rng(0)
    for part in segments(episodes, horizon, rng):
        buffer.add(part)
        if batch := buffer.sample(4):
            buffer.returns(batch.slots[batch.counted])  # which rewires some rows, and not others
    return buffer


@settings(max_examples=60)
@given(EPISODES, st.integers(1, 6), st.integers(2, 80))
def test_returns_run_across_segments_and_bootstrap_unless_terminal(episodes, horizon, capacity):
    buffer = filled(episodes, horizon, capacity)
    slots = buffer.sample(200).slots[:, 0]
    seen = buffer.table.columns["obs_0"].astype(int)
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
    batch = buffer.sample(400)
    for seen, counted in zip(
        buffer.table.columns["obs_0"][batch.slots], batch.counted, strict=True
    ):
        episode, start, _ = seen[counted][0].astype(int)
        lead, stop = counted.argmax(), min(start + 4, episodes[episode][0])
        assert start % 4 == 0
        assert counted.sum() == stop - start
        assert lead == min(start, 4) or capacity < 120  # or it has left the ring
        expected = [[episode, step, 0] for step in range(start - lead, stop)]
        assert seen[: len(expected)].tolist() == expected


def test_every_transition_in_the_ring_is_drawn_and_no_other():
    buffer = filled([(100, Ending.TERMINAL)], horizon=9, capacity=30)
    drawn = buffer.table.columns["obs_0"][buffer.sample(2000).slots, 1]
    assert set(drawn.ravel()) == set(range(71, 100))


def test_the_budget_covers_what_is_allocated():
    table = ShuffleBuffer(VECTOR, 100, 2, GAMMA, 1, Context()).table
    arrays = [*table.columns.values(), *vars(table).values()]
    assert sum(getattr(each, "nbytes", 0) for each in arrays) <= 0.75 * shuffle_need(VECTOR, 100)
