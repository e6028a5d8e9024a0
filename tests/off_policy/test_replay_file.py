import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from bridge.errors import InputError, PlaybridgeError
from bridge.experience.table import Ending
from bridge.specs import BehaviorSpec, SensorSpec
from tests.off_policy.harness import SPEC, segments
from tests.off_policy.test_replay import held
from trainers.buffers import Table
from trainers.buffers.replay.file import load_replay, save_replay
from trainers.buffers.replay.sampler import RowSampler

FIXTURE = Path(__file__).parents[1] / "fixtures" / "replay-v1.zip"


def wrapped():
    """Rows 4 to 11 of one episode."""
    replay = Table(SPEC, 8)
    replay.add(segments(range(12), ending=Ending.TERMINAL))
    return replay


def check_episode(replay, first):
    assert held(replay) == list(range(first, 12))
    assert replay.transitions == 11
    columns, (slots, steps) = replay.columns, replay.walk(RowSampler(replay).by_age(200), 1)
    here, later = (columns["obs_0"][each][:, 0] for each in slots.T)
    assert set(here) == set(range(first, 11)) and steps.all()
    assert (later == here + 1).all() and (columns["reward"][slots[:, 0]] == later).all()
    assert (columns["terminal"][slots[:, 1]] == (later == 11)).all()
    assert (replay.walk(slots[:, 1], 1, back=True)[0][:, 1] == slots[:, 0]).all()


@pytest.mark.parametrize("options", [{}, {"on_disk": True}, {"declared": {"team": ("int32", ())}}])
@pytest.mark.parametrize(("capacity", "first"), [(8, 4), (5, 7), (50, 4)])
def test_a_saved_replay_loads_into_any_size(tmp_path, monkeypatch, capacity, first, options):
    monkeypatch.setattr("trainers.buffers.replay.table.PIECE_BYTES", 24)
    save_replay(wrapped(), tmp_path / "a.zip")
    replay = Table(SPEC, capacity, **options)
    load_replay(replay, tmp_path / "a.zip")
    check_episode(replay, first)

    save_replay(replay, tmp_path / "b.zip")
    again = Table(SPEC, 8)
    load_replay(again, tmp_path / "b.zip")
    check_episode(again, first)


def test_version_1_still_loads():
    replay = Table(SPEC, 8)
    load_replay(replay, FIXTURE)
    check_episode(replay, 4)


def test_a_declared_column_is_kept_unless_its_shape_has_changed(tmp_path):
    saved = Table(SPEC, 8, {"version": ("int64", ()), "memory": ("float32", (2,))})
    experience = segments(range(8), memory_size=2)
    experience.version[:] = 5
    saved.add(experience)
    save_replay(saved, tmp_path / "a.zip")
    replay = Table(SPEC, 8, {"version": ("int64", ()), "memory": ("float32", (4,))})
    load_replay(replay, tmp_path / "a.zip")
    assert (replay.columns["version"] == 5).all() and not replay.columns["memory"].any()


def test_serials_that_start_again_are_not_taken_for_saved_rows():
    replay = Table(SPEC, 20)
    load_replay(replay, FIXTURE)
    replay.add(segments([10, 11]))
    assert held(replay) == [4, 5, 6, 7, 8, 9, 10, 10, 11, 11]


def test_links_into_a_replay_that_was_not_saved_lead_nowhere():
    links = Table(SPEC, 8).add(segments([0, 1]))
    successor = Table(SPEC, 8)
    successor.add(segments([0, 1]))
    assert not successor.holds(links).any()


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "replay.zip"
    save_replay(wrapped(), path)
    before = path.read_bytes()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Table, "pieces", full)
    with pytest.raises(PlaybridgeError, match="No space"):
        save_replay(wrapped(), path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_newer_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
        archive.writestr("header.json", json.dumps({"version": 3}))
    with pytest.raises(InputError, match="Upgrade playbridge"):
        load_replay(Table(SPEC, 8), tmp_path / "new.zip")


def test_other_sensors_are_refused():
    spec = BehaviorSpec("Rows", (SensorSpec("x", (3,)),), continuous_size=1)
    with pytest.raises(InputError, match=r"other sensors or settings \(obs_0"):
        load_replay(Table(spec, 8), FIXTURE)


def test_a_damaged_file_is_refused_or_unharmed(tmp_path):
    whole, path, refused = FIXTURE.read_bytes(), tmp_path / "damaged.zip", 0
    for at in range(0, len(whole), 7):
        flipped = np.frombuffer(whole, np.uint8) ^ (np.arange(len(whole)) == at)
        for data in (whole[:at], flipped.tobytes()):
            path.write_bytes(data)
            replay = Table(SPEC, 8)
            try:
                load_replay(replay, path)
            except InputError:
                refused += 1
            else:
                check_episode(replay, 4)
    assert refused > len(whole) // 7
