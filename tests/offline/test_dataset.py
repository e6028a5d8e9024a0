import json
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.errors import InputError
from bridge.experience.table import Ending, Experience
from bridge.recordings import dataset as dataset_module
from bridge.recordings import shards as recording
from bridge.recordings.dataset import open_dataset, relink
from bridge.recordings.recorder import Recorder
from bridge.recordings.shards import Shard, row_bytes
from bridge.specs import BehaviorSpec, SensorSpec
from tests.offline.data import (
    EVERYTHING,
    VECTOR,
    check_segments,
    demo_file,
    demo_records,
    record,
    unique_rows,
)
from tests.scenes import SpecScene
from trainers.buffers import Table

FIXTURE = Path(__file__).parents[1] / "fixtures" / "recording-v1"


def shards(folder):
    return sorted(folder.rglob("*.parquet"))


def links(parts):
    rows = unique_rows(parts)
    return {pair for pair in zip(rows["serial"], rows["to"], strict=True) if pair[1] >= 0}


def test_format_1_still_opens():
    dataset = open_dataset(FIXTURE)
    description = dataset.describe()
    assert dataset.specs == {"Everything": EVERYTHING}
    assert (description["steps"], description["shards"], description["problems"]) == (8, 2, [])
    assert description["mean_reward"] == 3
    rows = unique_rows(dataset.read("Everything"))
    assert rows["step"].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert rows["obs_2"].shape == (10, 3, 6, 5)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "VERSION", 3)
    record(tmp_path, SpecScene(VECTOR), 10)
    monkeypatch.undo()
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        open_dataset(tmp_path)


def test_the_description_counts_episodes_across_shards(tmp_path):
    scene = SpecScene(EVERYTHING, 3, episode_length=13, interrupted=True, reward=0.5)
    record(tmp_path, scene, 100, horizon=4, max_rows=10)
    description = json.loads(json.dumps(open_dataset(tmp_path).describe()))
    assert description["mean_reward"] == 6.5
    assert description["transitions"] == scene.decisions
    assert description["episodes"]["interrupted"] == scene.episodes
    assert description["episodes"]["abandoned"] == 3
    assert description["observation_shapes"] == [[3], [4, 2], [3, 6, 5], [1, 4, 5], [0]]
    assert (description["continuous_size"], description["discrete_branches"]) == (2, [3, 2])


@pytest.mark.parametrize("fault", ["missing", "cut", "flipped", "foreign"])
def test_a_lost_shard_costs_only_its_own_rows(tmp_path, caplog, fault):
    played = record(tmp_path, SpecScene(VECTOR, episode_length=30), 400, max_rows=50)
    path = shards(tmp_path)[2]
    [chunk] = Shard.open(path).chunks()
    data = bytearray(path.read_bytes())
    data[200] ^= 1
    if fault == "missing":
        path.unlink()
    elif fault == "foreign":
        import pyarrow.parquet as pq

        pq.write_table(pq.read_table(path).replace_schema_metadata(), path)
    else:
        path.write_bytes(data[: len(data) // 2] if fault == "cut" else data)

    dataset = open_dataset(tmp_path)
    parts = list(dataset.read("Ball"))
    check_segments(parts)
    assert links(parts) == {pair for pair in links(played) if not set(pair) & set(chunk["serial"])}
    assert ("lacks 1 of its shards" if fault == "missing" else path.name) in dataset.problems[0]
    assert dataset.problems[0] in caplog.text


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=4))
def test_damage_anywhere_in_a_shard_is_no_crash(tmp_path, where, junk):
    first, second = shards(FIXTURE)
    data = bytearray(first.read_bytes())
    at = int(where * len(data))
    data[at : at + len(junk)] = junk
    (tmp_path / first.name).write_bytes(data)
    dataset = open_dataset([tmp_path, second])
    assert len(unique_rows(dataset.read("Everything"))["serial"]) == 10 or dataset.problems


def test_relinking_holds_a_bounded_number_of_rows(tmp_path):
    record(tmp_path, SpecScene(VECTOR, 20, episode_length=1000), 400, horizon=2, max_rows=40)
    chunks = (chunk for path in shards(tmp_path) for chunk in Shard.open(path).chunks())
    parts, waiting = list(relink(VECTOR, chunks, 5 * row_bytes(VECTOR))), set()
    check_segments(parts)
    for part in parts:
        waiting -= set(part.serial)
        waiting |= set(part.serial[(part.next < 0) & (part.ending == Ending.OPEN)])
        assert len(waiting) <= 5


def test_rows_with_bad_numbers_are_left_out(tmp_path):
    [part] = record(
        tmp_path / "good", SpecScene(EVERYTHING, 1, episode_length=50), 50, horizon=None
    )[:1]
    part.observations[0][10, 1], part.discrete[20, 1], part.reward[30] = np.nan, 2, np.inf
    with Recorder(tmp_path / "bad") as recorder:
        recorder.write(part)
    dataset = open_dataset(tmp_path / "bad")
    parts = list(dataset.read("Everything"))
    check_segments(parts)
    assert set(range(len(part))) - set(unique_rows(parts)["step"]) == {10, 20, 30}
    assert "NaN" in dataset.problems[0]


def test_demos_and_recordings_mix_and_nothing_is_read_twice(tmp_path):
    played = record(tmp_path / "runs", SpecScene(VECTOR), 40)
    (tmp_path / "a.demo").write_bytes(demo_file(demo_records([3, 4], "current"))[0])
    (tmp_path / "broken.demo").write_bytes(b"not a demo")
    dataset = open_dataset([tmp_path, tmp_path / "a.demo", tmp_path / "runs" / "Ball"])
    table = Experience.concatenate(list(dataset.read("Ball")))
    assert len(links([table])) == len(table.transitions) == len(links(played)) + 7
    assert "broken.demo" in dataset.problems[0]


def test_a_path_with_no_data_says_so(tmp_path):
    with pytest.raises(InputError, match="holds no recording"):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match="There is no recording"):
        open_dataset(tmp_path / "absent")


def test_data_that_does_not_fit_shows_as_a_difference(tmp_path):
    record(tmp_path / "old", SpecScene(VECTOR), 10)
    wider = replace(VECTOR, name="Wider", sensors=(SensorSpec("vector", (4,)),))
    with pytest.raises(InputError, match=r"sensor 0: 'vector' \[4\] float32 vs 'vector' \[3\]"):
        open_dataset(tmp_path).fitting(wider)
    record(tmp_path / "new", SpecScene(replace(wider, name="Ball")), 10)
    with pytest.raises(InputError, match=r"(?s)doesn't fit 'Ball'.*sensor 0"):
        open_dataset(tmp_path)


def test_data_is_fitted_to_another_name_and_dtype(tmp_path):
    as_bytes = BehaviorSpec("Eye", (SensorSpec("camera", (1, 2, 2), "uint8"),), 1)
    as_floats = BehaviorSpec("Other", (SensorSpec("raw", (1, 2, 2)),), 1)
    played = record(tmp_path, SpecScene(as_bytes), 10)
    record(tmp_path, SpecScene(VECTOR), 10)
    parts = list(open_dataset(tmp_path).fitting(as_floats).read("Other"))
    assert (parts[0].spec, parts[0].observations[0].dtype) == (as_floats, np.float32)
    np.testing.assert_allclose(unique_rows(parts)["obs_0"], unique_rows(played)["obs_0"] / 255)


def test_a_stream_gives_each_transition_once_a_pass(tmp_path):
    for reward in (1, 2, 3):
        played = record(tmp_path, SpecScene(VECTOR, reward=reward), 100, max_rows=30)
    parts, count = [], len(links(played))
    for part in open_dataset(tmp_path).stream("Ball", np.random.default_rng(0)):
        parts.append(part)
        if len(links(parts)) >= 6 * count:
            break
    rewards = np.concatenate([part.reward[part.next[part.transitions]] for part in parts])
    for one_pass in np.split(rewards, 2):
        assert np.bincount(one_pass.astype(int)).tolist() == [0, count, count, count]


def test_a_stream_reads_all_over_a_long_recording_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_module, "MIN_SPAN_BYTES", 1000)
    last = record(tmp_path, SpecScene(VECTOR), 3000, max_rows=50)[-1].tick.max()
    start = islice(open_dataset(tmp_path).stream("Ball", np.random.default_rng(0)), 15)
    assert {int(4 * part.tick.mean() / last) for part in start} == {0, 1, 2, 3}


def test_a_stream_of_nothing_is_an_error_not_a_hang(tmp_path):
    (tmp_path / "a.demo").write_bytes(demo_file(demo_records([0], "current"))[0])
    with pytest.raises(InputError, match="no action whose outcome is known"):
        list(open_dataset(tmp_path).stream("Ball", np.random.default_rng(0)))


def test_rows_of_a_game_and_of_two_datasets_all_stay_in_one_replay(tmp_path):
    played = record(tmp_path / "a", SpecScene(VECTOR), 40)
    record(tmp_path / "b", SpecScene(VECTOR), 40)  # with the very same serials
    table = Table(played[0].spec, 1000)
    for part in played:
        table.add(part)
    rows = table.written
    for name in "ab":
        for part in open_dataset(tmp_path / name).read(table.spec.name):
            table.add(part)
    assert table.written == 3 * rows
