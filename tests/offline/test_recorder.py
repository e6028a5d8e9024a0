import errno
import os
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bridge.errors import InputError, PlaybridgeError
from bridge.recordings.dataset import open_dataset
from bridge.recordings.recorder import Recorder
from bridge.recordings.shards import Shard
from bridge.sim.local import LocalPlayers
from tests.offline.data import EVERYTHING, VECTOR, check_segments, play, record, unique_rows
from tests.scenes import SpecScene


def shards(folder):
    return sorted(folder.rglob("*.parquet"))


def some_experience(spec=VECTOR, decisions=200):
    return list(play(LocalPlayers([SpecScene(spec, 3, episode_length=7)]), None, decisions))


@pytest.mark.parametrize("horizon, max_rows", [(None, 1000), (3, 7), (1, 50), (8, 1)])
def test_every_row_comes_back_once_and_linked(tmp_path, horizon, max_rows):
    scene = SpecScene(EVERYTHING, 2, episode_length=11, masks=True, group_size=2)
    played = record(tmp_path, scene, 90, horizon=horizon, max_rows=max_rows)
    dataset = open_dataset(tmp_path)
    parts = list(dataset.read("Everything"))

    check_segments(parts)
    np.testing.assert_equal(unique_rows(parts), unique_rows(played))
    assert dataset.specs == {"Everything": EVERYTHING}
    assert max(Shard.open(path).rows for path in shards(tmp_path)) <= max_rows
    assert dataset.describe()["steps"] == scene.decisions + 2  # the last two were never played
    assert not dataset.problems


def test_pandas_opens_a_behaviors_folder(tmp_path):
    pandas = pytest.importorskip("pandas")
    rows = unique_rows(record(tmp_path, SpecScene(EVERYTHING), 100, max_rows=64))
    record(tmp_path, SpecScene(EVERYTHING), 100, seed=1)
    (tmp_path / "Everything" / ".left-by-a-kill.parquet.partial").write_bytes(b"PAR1")

    frame = pandas.read_parquet(tmp_path / "Everything")
    assert len(frame) == 2 * len(rows["serial"])
    assert not frame.duplicated(["recording", "serial"]).any()
    first = frame[frame.obs_0.map(lambda cell: (cell == rows["obs_0"][0]).all())].iloc[0]
    frame = frame[frame.recording == first.recording].sort_values("serial")
    np.testing.assert_equal(frame.next_serial.to_numpy(), rows["to"])
    np.testing.assert_equal(np.stack(frame.continuous), rows["continuous"])
    np.testing.assert_equal(np.frombuffer(first.obs_2, "u1").reshape(3, 6, 5), rows["obs_2"][0])


def test_a_policys_extras_are_written_and_may_change(tmp_path):
    import pyarrow.parquet as pq

    first, *rest = some_experience(decisions=400)
    first.extras["log_prob"] = np.full((len(first), 2), 0.5, np.float32)
    with Recorder(tmp_path) as recorder:
        for part in [first, *rest]:
            recorder.write(part)
    assert pq.read_table(shards(tmp_path)[0])["log_prob"][0].as_py() == [0.5, 0.5]
    check_segments(list(open_dataset(tmp_path).read("Ball")))
    assert open_dataset(tmp_path).describe()["episodes"]["abandoned"] == 3


def test_files_keep_to_their_bytes_even_when_nothing_compresses(tmp_path):
    noise = replace(VECTOR, sensors=(replace(EVERYTHING.sensors[2], shape=(3, 32, 32)),))
    played = record(tmp_path, SpecScene(noise, 1), 50, max_bytes=20_000)
    assert max(path.stat().st_size for path in shards(tmp_path)) <= 20_000
    np.testing.assert_equal(unique_rows(open_dataset(tmp_path).read("Ball")), unique_rows(played))


def test_batches_far_larger_than_a_file_are_drained_and_nothing_stays(tmp_path):
    batch = max(play(LocalPlayers([SpecScene(VECTOR, 40)]), None, 1000), key=len)
    rows = len(unique_rows([batch])["serial"])
    recorder = Recorder(tmp_path, max_rows=rows // 10)
    recorder.write(batch)
    tracemalloc.start()
    for written in range(2, 7):
        recorder.write(batch)
        assert written * rows - recorder.rows_written < rows // 10
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    recorder.close()
    assert held < batch.nbytes
    assert sum(Shard.open(path).rows for path in shards(tmp_path)) == 6 * rows


def test_waiting_rows_are_written_in_time_though_the_game_is_paused(tmp_path):
    recorder = Recorder(tmp_path, max_seconds=0.05)
    for part in some_experience(decisions=400)[:2]:
        expected = recorder.rows_written + len(unique_rows([part])["serial"])
        recorder.write(part)
        while recorder.rows_written < expected:
            time.sleep(0.01)
    assert len(shards(tmp_path)) == 2


def test_an_interrupt_in_mid_write_loses_and_repeats_nothing(tmp_path, monkeypatch):
    part, replace_file = some_experience()[0], Path.replace

    def interrupted(path, target):
        monkeypatch.undo()
        replace_file(path, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), Recorder(tmp_path) as recorder:
        recorder.write(part)
        recorder.flush()
    assert [Shard.open(path).rows for path in shards(tmp_path)] == [
        len(unique_rows([part])["serial"])
    ]


def test_every_finished_shard_is_readable_after_a_kill(tmp_path):
    script = (
        "import sys; from tests.offline.data import *; from tests.scenes import SpecScene\n"
        "recorder = Recorder(sys.argv[1], max_rows=30)\n"
        "for part in play(LocalPlayers([SpecScene(VECTOR, episode_length=50)]), None, 1e9):\n"
        "    recorder.write(part)"
    )
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], cwd=root) as process:
        try:
            while len(shards(tmp_path)) < 10 and process.poll() is None:
                time.sleep(0.01)
        finally:
            process.kill()
    dataset = open_dataset(tmp_path)
    parts = list(dataset.read("Ball"))
    check_segments(parts)
    assert len(unique_rows(parts)["serial"]) == 30 * len(shards(tmp_path)) >= 300
    assert not dataset.problems


def test_a_second_recording_overwrites_nothing_and_stays_apart(tmp_path):
    first = record(tmp_path, SpecScene(VECTOR, episode_length=1000), 100, max_rows=50)
    before = {path: path.read_bytes() for path in shards(tmp_path)}
    record(tmp_path, SpecScene(VECTOR, episode_length=1000), 100, max_rows=50)  # the same serials

    assert all(path.read_bytes() == data for path, data in before.items())
    rows = unique_rows(open_dataset(tmp_path).read("Ball"))
    assert len(set(rows["serial"])) == 2 * len(unique_rows(first)["serial"])
    assert len(set(rows["episode"])) == np.sum(rows["to"] < 0) == 8


def test_a_changed_scene_is_not_recorded_into_the_same_folder(tmp_path):
    record(tmp_path, SpecScene(VECTOR), 20)
    with pytest.raises(InputError, match=r"(?s)another folder.*continuous actions: 3 vs 2"):
        record(tmp_path, SpecScene(replace(VECTOR, continuous_size=3)), 20)


def test_odd_names_stay_inside_the_folder(tmp_path):
    import pyarrow.parquet as pq

    names = [
        "../up",
        "/root",
        "..",
        ".",
        "",
        ".hidden",
        "_x",
        "a=b",
        "NUL",
        "C:\\x",
        "é\n",
        "x" * 300,
    ]
    part = some_experience(decisions=10)[0]
    with Recorder(tmp_path / "in") as recorder:
        for name in names:
            recorder.write(replace(part, spec=replace(VECTOR, name=name)))
    assert [path.parent.parent for path in shards(tmp_path)] == [tmp_path / "in"] * len(names)
    assert all(len(pq.read_table(path.parent)) for path in shards(tmp_path))
    assert set(open_dataset(tmp_path).describe()["behaviors"]) == set(names)


def test_a_full_disk_is_a_clear_error_and_the_rows_wait_for_room(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    first, second = some_experience(decisions=400)[:2]
    recorder = Recorder(tmp_path)
    recorder.write(first)
    monkeypatch.setattr(os, "fsync", full)
    recorder._flush_on_time()
    with pytest.raises(PlaybridgeError, match=r"No space left on device.*Free some space"):
        recorder.write(second)
    assert not list((tmp_path / "Ball").iterdir())
    monkeypatch.undo()
    recorder.close()
    assert recorder.rows_written == len(unique_rows([first])["serial"])


def test_a_folder_that_cannot_be_made_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Can't record into"):
        Recorder(tmp_path / "file")


def test_pyarrow_waits_until_it_is_needed():
    script = (
        "import sys, bridge.recordings.dataset, bridge.recordings.recorder\n"
        "sys.exit('pyarrow' in sys.modules or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
