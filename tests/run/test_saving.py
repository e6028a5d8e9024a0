"""What is saved when there isn't room for everything."""

import errno

import pytest

from bridge.errors import PlaybridgeError
from tests.run.helpers import Paid, latest
from tests.training import small
from trainers.buffers import ReplayBuffer
from trainers.run import saving

REPLAY = {"batch_size": 16, "steps_per_update": 50, "save_replay_buffer": True}
CONFIG = small(trainer_type="sac", hyperparameters=REPLAY, max_steps=200)


def test_a_replay_that_does_not_fit_costs_a_warning_and_no_checkpoint(run, monkeypatch, tmp_path):
    steps_saved = []

    def too_large(replay, folder):
        steps_saved.append([latest(folder.parent, name).step for name in "AB"])
        raise OSError(errno.EFBIG, "File too large")

    monkeypatch.setattr(ReplayBuffer, "save", too_large)
    result = run(CONFIG, Paid([1], names="AB"))
    assert result.status == "finished" and steps_saved[-2:] == [[200, 200]] * 2
    for name in "AB":
        assert "replay-not-saved" in [each["kind"] for each in result.behaviors[name]["health"]]
        assert result.models[name].exists()


def test_one_checkpoint_that_fails_does_not_cost_the_others(run, monkeypatch, tmp_path):
    write = saving.write_file

    def fail_for_a(path, data):
        if path.parent.name == "A" and path.exists():
            raise PlaybridgeError("No space left on device.")
        write(path, data)

    monkeypatch.setattr(saving, "write_file", fail_for_a)
    with pytest.raises(PlaybridgeError, match="No space"):
        run(small(max_steps=200), Paid([1], names="AB"))
    assert [latest(tmp_path / "run", name).step for name in "AB"] == [0, 200]
