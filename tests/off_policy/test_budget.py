import logging
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from bridge.errors import InputError
from bridge.specs import BehaviorSpec, SensorSpec
from tests.off_policy.harness import SPEC, Run, build, segments, settings_for
from tests.scenes import SpecScene
from trainers.buffers import Table

PICTURES = BehaviorSpec("Pictures", (SensorSpec("eye", (3, 36, 36), "uint8"),), 1)
PICTURE_BYTES = 3 * 36 * 36


@pytest.fixture
def traced():
    """The bytes that Python and numpy hold now."""
    Table(SPEC, 2).add(segments([0, 1]))  # numpy imports some of its parts on first use
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_an_image_takes_hardly_more_than_its_raw_bytes(traced):
    before = traced()
    replay = Table(PICTURES, 1000, {"mates": (np.int64, (8,))})
    for start in range(0, 999, 111):
        replay.add(segments(*([n, n + 1] for n in range(start, start + 111)), spec=PICTURES))
    assert replay.size == replay.written == 1000
    assert traced() - before < 1.1 * 1000 * PICTURE_BYTES


def test_a_full_replay_grows_no_more(traced):
    replay = build(SPEC, settings_for("td3", buffer_size=20_000, prioritized_replay=True)).replay
    sizes = []
    for start in range(0, 400_000, 10_000):
        replay.add(segments(*np.arange(start, start + 10_000).reshape(10, -1)))
        sizes.append(traced())
    assert max(sizes[2:]) < 1.05 * sizes[2]


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize("spec", [SPEC, PICTURES])
def test_a_buffer_that_does_not_fit_is_cut_with_the_numbers(spec, prioritized, caplog):
    caplog.set_level(logging.INFO)
    settings = settings_for("td3", buffer_size=10**9, batch_size=8, prioritized_replay=prioritized)
    replay = build(spec, settings, memory_budget=5_000_000).replay
    parts = [*vars(replay.table).values(), *replay.table.columns.values()]
    assert 3_000_000 < sum(each.nbytes for each in parts if isinstance(each, np.ndarray)) < 5e6
    warning, notice = caplog.messages
    assert all(
        each in warning for each in ("1,000,000,000", "5.0 MB", f"{replay.table.capacity:,}")
    )
    assert "a step" in notice and "in all" in notice


def test_a_buffer_that_fits_is_kept_whole_and_in_memory(caplog):
    settings = settings_for("sac", buffer_size=777, buffer_on_disk=True)
    table = build(PICTURES, settings).replay.table
    assert table.capacity == 777 and isinstance(table.columns["obs_0"], np.ndarray)
    assert not caplog.messages


def test_on_disk_the_whole_buffer_is_kept_in_little_memory(tmp_path, caplog):
    settings = settings_for("ddpg", buffer_size=5000, batch_size=8, buffer_on_disk=True)
    run = Run(SpecScene(PICTURES), settings, memory_budget=3_000_000, folder=tmp_path).train(150)
    table = run.learner.replay.table
    assert table.capacity == 5000 and not isinstance(table.columns["obs_0"], np.ndarray)
    assert run.learner.updates > 0 and not caplog.messages


def test_a_small_disk_cuts_the_buffer_too(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10_000_000))
    settings = settings_for("ddpg", buffer_size=5000, batch_size=8, buffer_on_disk=True)
    learner = build(PICTURES, settings, memory_budget=3_000_000, folder=tmp_path)
    assert 3e6 < learner.replay.table.capacity * PICTURE_BYTES < 1e7
    assert "10.0 MB free" in caplog.text


def test_a_hopeless_budget_is_refused():
    with pytest.raises(InputError, match="--memory-budget"):
        build(PICTURES, settings_for("sac"), memory_budget=20_000)


def test_batches_of_a_group_are_cut_to_their_share_of_the_budget(caplog):
    settings = settings_for("maddpg", batch_size=32, buffer_size=100)
    run = Run(SpecScene(PICTURES, group_size=4), settings, memory_budget=6_000_000).train(1)
    learner, sizes = run.learner, []
    step = learner.critic_step
    learner.critic_step = lambda batch: sizes.append(len(batch.target)) or step(batch)
    run.train(120)
    assert set(sizes) == {8}  # 2 MB for four pictures a row, at 16 times their bytes
    assert "It is cut to 8." in caplog.text


@pytest.mark.parametrize("saved", [False, True])
def test_all_behaviors_scratch_files_and_saves_fit_the_disk_together(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=40_000_000))
    disk = {"buffer_on_disk": True, "save_replay_buffer": saved}
    settings = settings_for("ddpg", buffer_size=2000 if saved else 6000, batch_size=8, **disk)
    context = {"memory_budget": 10**6, "folder": tmp_path, "instances": {}}
    rows = sum(build(PICTURES, settings, **context).replay.table.capacity for _ in range(2))
    assert 30e6 < rows * PICTURE_BYTES * (3 if saved else 1) <= 32e6


def test_a_buffer_smaller_than_a_round_still_trains_a_group(caplog):
    settings = settings_for("maddpg", buffer_size=40, batch_size=16)
    assert Run(SpecScene(SPEC, group_size=2), settings).train(160).learner.updates >= 15
    assert not caplog.messages


def test_a_buffer_too_small_for_its_agents_says_so_once(caplog):
    settings = settings_for("ddpg", buffer_size=40)
    assert not Run(SpecScene(SPEC, agents=50), settings).train(200).learner.updates
    assert caplog.text.count("raise buffer_size") == 1
