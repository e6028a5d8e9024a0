"""`train --record`, on bad days."""

import errno
import os
import time
from pathlib import Path

import pytest
import yaml

from bridge.errors import PlaybridgeError
from bridge.recordings.dataset import open_dataset
from bridge.recordings.shards import Shard
from tests.offline.data import VECTOR, check_segments, unique_rows
from tests.scenes import SpecScene
from tests.training import small, start, train_on, wait_until
from trainers import Callback

AGENTS = 4


def shards(folder):
    return sorted(folder.rglob("*.parquet"))


def train_recorded(folder, scene, *changes, **flags):
    config = small({"time_horizon": 7, "max_steps": 600}, *changes)
    return train_on(
        scene, config, folder, record=str(folder / "data"), record_max_rows=100, **flags
    )


def check_complete(folder, scene):
    dataset = open_dataset(folder / "data")
    rows = unique_rows(dataset.read("Ball"))
    assert rows["serial"].tolist() == list(range(len(rows["serial"])))
    assert dataset.describe()["steps"] == scene.decisions + AGENTS  # the last were never played


@pytest.mark.parametrize("ending", ["max_steps", "stop", KeyboardInterrupt, RuntimeError])
def test_every_decision_is_recorded_however_the_run_ends(tmp_path, ending):
    class End(Callback):
        ended = ending == "max_steps"

        def on_harvest(self, run, harvest):
            if scene.decisions > 300 and not self.ended:
                self.ended = True
                if ending != "stop":
                    raise ending
                run.stop()

    scene = SpecScene(VECTOR, AGENTS, episode_length=30)
    if ending is RuntimeError:
        with pytest.raises(RuntimeError):
            train_recorded(tmp_path, scene, callbacks=[End()])
    else:
        train_recorded(tmp_path, scene, callbacks=[End()])
    assert (scene.decisions >= 600) == (ending == "max_steps")
    check_complete(tmp_path, scene)


@pytest.mark.parametrize("trainer", ["sac", "poca"])
def test_other_trainers_record_every_decision_too(tmp_path, trainer):
    scene = SpecScene(VECTOR, AGENTS, episode_length=30, group_size=2 * (trainer == "poca"))
    train_recorded(tmp_path, scene, {"trainer_type": trainer, "max_steps": 150})
    check_complete(tmp_path, scene)


def test_a_slow_disk_holds_the_game_back(tmp_path, monkeypatch):
    scene, backlog, sync = SpecScene(VECTOR, AGENTS, episode_length=30), [], os.fsync

    def slow_sync(descriptor):
        time.sleep(0.01)
        backlog.append(scene.decisions - 100 * len(shards(tmp_path)))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", slow_sync)
    train_recorded(tmp_path, scene, {"max_steps": 2000})
    assert max(backlog) < 400  # a shard, a harvest and the open segments
    check_complete(tmp_path, scene)


def test_a_full_disk_ends_the_run_with_a_save_and_it_resumes(tmp_path, monkeypatch):
    open_file = Path.open

    def open_unless_full(path, mode="r", *more, **options):
        if ".parquet" in path.name and "r" not in mode and len(shards(tmp_path)) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_file(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", open_unless_full)
    first, second = SpecScene(VECTOR, AGENTS), SpecScene(VECTOR, AGENTS)
    with pytest.raises(PlaybridgeError, match=r"No space left on device.*Free some space"):
        train_recorded(tmp_path, first)
    monkeypatch.undo()
    assert sum(Shard.open(path).rows for path in shards(tmp_path)) == 300

    result = train_recorded(tmp_path, second, resume=True)
    assert result.behaviors["Ball"]["steps"] == first.decisions + second.decisions + 2 * AGENTS
    dataset = open_dataset(tmp_path / "data")
    check_segments(list(dataset.read("Ball")))
    assert (dataset.describe()["recordings"], dataset.problems) == (2, [])


def test_a_killed_run_leaves_every_finished_shard_readable(tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(small(max_steps=10**9)))
    flags = "--env builtin:balance --record data --record-max-rows 50 --timeout-wait 600"
    with start(tmp_path, "train", "config.yaml", *flags.split(), stdout=None) as process:
        try:
            wait_until(lambda: len(shards(tmp_path)) >= 20 or process.poll() is not None)
        finally:
            process.kill()
    dataset = open_dataset(tmp_path / "data")
    parts = list(dataset.read("Balance"))
    check_segments(parts)
    rows = sum(Shard.open(path).rows for path in shards(tmp_path))
    assert len(unique_rows(parts)["serial"]) == rows > 500
    assert not dataset.problems
