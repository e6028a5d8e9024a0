"""Bad numbers, full disks and failed exports."""

import errno
import logging
import math
import os
from pathlib import Path

import pytest
import torch
from torch import nn

from bridge.errors import PlaybridgeError, PlayerError
from tests.run.commands import posix_only
from tests.run.helpers import Hooks, Paid, board, contents, latest, same
from tests.scenes import Identity
from tests.training import read_json, small
from trainers.results.checkpoints import Checkpoint

LONG = small(max_steps=6000, checkpoint_interval=500, keep_checkpoints=0)


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]


def all_saved_are_finite(folder):
    states = [Checkpoint.read(path).learner for path in folder.rglob("*.pt")]
    return states and all(each.isfinite().all() for state in states for each in state.values())


def spoiling(updates, tensor, states=None, error=None):
    """Puts a NaN in `tensor` at the end of these `updates`, counted from 1."""
    states = [] if states is None else states

    def wrap(run, behavior, team):
        learner, update = behavior.learner, behavior.learner.update

        def spoilt(*arguments):
            states.append({name: it.clone() for name, it in learner.state_dict().items()})
            before, metrics = learner.updates, update(*arguments)
            if len(states) in updates:
                learner.state_dict()[tensor].view(-1)[0] = math.nan
                if error:
                    learner.updates = before
                    raise error
            return metrics

        learner.update = spoilt

    return [Hooks(on_team=wrap)]


@pytest.fixture
def always_copy(monkeypatch):
    """These updates are so short that the guard would copy only every so many."""
    monkeypatch.setattr("trainers.run.guard._COPY_SHARE", 1e9)


@pytest.mark.parametrize("tensor", ["actor.mean_head.weight", "optimizer.moments"])
def test_a_non_finite_update_is_rolled_back_and_never_saved(run, caplog, always_copy, tensor):
    states = []
    result = run(LONG, callbacks=spoiling({3}, tensor, states))
    assert same(states[3], states[2])
    assert not same(states[4], states[3])
    assert len(warnings(caplog)) == 1
    assert result.behaviors["Identity"]["updates"] == 12 * (len(states) - 1)
    assert all_saved_are_finite(result.folder)


def test_bad_updates_with_good_ones_between_never_end_a_run(run, caplog):
    result = run(max_steps=8000, callbacks=spoiling(range(2, 99, 2), "actor.log_std"))
    assert result.status == "finished"
    assert (len(warnings(caplog)), result.behaviors["Identity"]["rollbacks"]) == (1, 7)


def test_an_update_that_breaks_off_is_not_saved_unless_finite(run, tmp_path):
    with pytest.raises(MemoryError):
        run(LONG, callbacks=spoiling({3}, "actor.log_std", error=MemoryError))
    assert all_saved_are_finite(tmp_path / "run")
    assert latest(tmp_path / "run").step > 1500


def test_updates_that_keep_blowing_up_end_the_run(run, tmp_path):
    with pytest.raises(
        PlaybridgeError, match=r"(?s)5 updates of 'Identity' in a row.*learning rate"
    ):
        run(small(LONG["default_settings"], hyperparameters={"learning_rate": 1e30}))
    assert all_saved_are_finite(tmp_path / "run")
    assert read_json(tmp_path / "run/summary.json")["status"] == "failed"


class Glitchy(Identity):
    """Every `period` steps, agent 5 sees a NaN at index 1."""

    def __init__(self, period):
        super().__init__(1, (2,), episode_length=4)
        self.period, self.steps, self.glitches = period, 0, 0

    def observe(self):
        (cue,) = super().observe()
        if self.age == 1 and self.steps // 4 % self.period == 0:
            cue[5 if self.period > 1 else slice(None), 1] = math.nan
        return [cue]

    def step(self, actions, engine):
        self.glitches += self.age == 0 and self.steps // 4 % self.period == 0
        lists = super().step(actions, engine)
        self.steps += 1
        return lists


def test_a_nan_from_the_game_costs_that_episode_alone(run, caplog):
    scene = Glitchy(period=10)
    result = run(small(max_steps=4000, network_settings={"normalize": True}), scene)
    entry = result.behaviors["Identity"]
    assert entry["dropped_episodes"] == scene.glitches > 5
    assert entry["training_steps"] == 4 * (entry["episodes"]["terminal"] - scene.glitches)
    assert "'Identity', agent 5 of player 0: nan in sensor 0 ('cue') at index 1" in caplog.text
    assert len(warnings(caplog)) < scene.glitches
    assert "rolled back" not in caplog.text
    assert all_saved_are_finite(result.folder)
    assert board(result.folder / "Identity").Scalars("Episodes/Dropped")[-1].value == scene.glitches


def test_a_game_that_keeps_sending_nans_ends_the_run(run, tmp_path):
    with pytest.raises(PlayerError, match="keeps sending numbers that aren't finite"):
        run(scene=Glitchy(period=1))
    assert all_saved_are_finite(tmp_path / "run")


def test_huge_rewards_and_odd_notes_leave_valid_json(run):
    def note(run, behavior, summary):
        run.notes["mine"] = [math.nan, torch.ones(2), Path("x")]

    folder = run(small(policy="zero"), Paid([3e38]), callbacks=[Hooks(on_summary=note)]).folder
    summary = read_json(folder / "summary.json")
    assert summary["mine"] == [None, [1, 1], "x"]
    assert summary["behaviors"]["Paid"]["mean_reward"] == pytest.approx(3e38)


def fill_disk():
    """From the second summary on, no file can grow. That needs no rights, unlike a small disk."""
    import resource
    import signal

    from trainers.run.callbacks.best import BestModel

    def on_summary(self, run, behavior, summary):
        if summary.step >= 2000:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    BestModel.on_summary = on_summary


@posix_only
def test_a_write_that_the_system_cuts_short_leaves_the_last_checkpoint(command, tmp_path):
    flags = "train", "small.yaml", "--env", "builtin:balance", "--checkpoint-seconds", 1e-6
    trainer = command(*flags, "--max-steps", 10**6, prepare=fill_disk)
    assert trainer.wait() == 1
    assert "Error: Can't write results/ppo/Balance/checkpoint.pt" in trainer.output
    assert 1000 < latest(tmp_path / "results/ppo", "Balance").step < 2000
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("full_at", [1000, 2000])
def test_a_full_disk_is_named_and_the_run_resumes(run, tmp_path, monkeypatch, full_at):
    before = {}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill(run, behavior, summary):
        if summary.step >= full_at and not before:
            before.update(contents(run.folder.path))
            patch.setattr(os, "fsync", full)

    message = r"Can't write .*\.pt: No space left on device.*intact. Free some space"
    with monkeypatch.context() as patch, pytest.raises(PlaybridgeError, match=message):
        run(small(checkpoint_interval=400), callbacks=[Hooks(on_summary=fill)])
    after = contents(tmp_path / "run")
    assert after.keys() == before.keys()
    assert after["metrics.csv"].startswith(before.pop("metrics.csv"))  # it only grows
    assert all(after[name] == before[name] for name in before if "tfevents" not in name)
    assert run(resume=True).behaviors["Identity"]["training_steps"] == 2000


def test_a_failed_last_save_is_no_finished_run(run, tmp_path):
    def block(run, behavior, summary):
        (run.folder.of("Identity") / "Identity-96.pt").mkdir()

    with pytest.raises(PlaybridgeError, match="Can't write"):
        run(max_steps=96, callbacks=[Hooks(on_summary=block)])
    assert read_json(tmp_path / "run/summary.json")["status"] == "failed"


def test_reports_and_models_that_cannot_be_written_cost_a_warning(run, tmp_path, caplog):
    def block(run):
        for name in ("summary.json", "Identity.onnx"):
            (run.folder.path / name).mkdir()

    result = run(small(checkpoint_interval=400), callbacks=[Hooks(on_start=block)])
    assert (result.status, latest(result.folder).step) == ("finished", 2000)
    assert len(warnings(caplog)) == 2


def test_a_file_that_another_program_holds_for_a_moment_is_waited_for(run, monkeypatch, caplog):
    replace, refusals = Path.replace, iter([True, True])

    def held(source, target):
        if target.name == "checkpoint.pt" and next(refusals, False):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    assert latest(run(max_steps=96).folder).step == 96
    assert not list(refusals)


class Unexportable(nn.Module):
    def __init__(self, sensors, settings):
        super().__init__()
        self.register_buffer("floor", torch.tensor(-math.inf))  # no fault of an update

    def forward(self, observations):
        return torch.special.bessel_j0(observations[0]).maximum(self.floor)


def test_a_failed_export_shows_at_step_0_and_never_ends_a_run(run, tmp_path, caplog):
    (tmp_path / "net.py").write_text("from tests.run.test_trouble import Unexportable")
    warned = []
    hooks = Hooks(on_harvest=lambda _, it: it.experience and warned.append(len(warnings(caplog))))
    network = {"custom_network": f"{tmp_path}/net.py:Unexportable"}
    result = run(small(network_settings=network, checkpoint_interval=500), callbacks=[hooks])
    assert set(warned) == {1}
    assert "can't be exported to ONNX" in warnings(caplog)[0]
    assert (result.status, result.models, latest(result.folder).updates) == ("finished", {}, 36)
