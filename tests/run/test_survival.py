"""Stop, signals, crashes and freezes: the run goes on, or can be resumed."""

import random
import signal
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from bridge.errors import PlaybridgeError
from bridge.link.supervisor import Supervisor
from tests.link.helpers import pids, script
from tests.run.commands import (
    die_in_write,
    free_port,
    impatient_at,
    players_in,
    press_play,
    sends_ctrl_break,
)
from tests.run.helpers import Hooks, latest
from tests.training import read_json, small, wait_until
from trainers import train
from trainers.results.checkpoints import Checkpoint

ENDLESS = "train", "small.yaml", "--max-steps", 10**9
OTHER_SIGNAL = "SIGBREAK" if sys.platform == "win32" else "SIGTERM"


def balance(folder):
    return read_json(folder / "summary.json")["behaviors"]["Balance"]


@pytest.mark.parametrize(
    "names",
    [["SIGINT"], pytest.param([OTHER_SIGNAL], marks=sends_ctrl_break), ["SIGINT", "SIGINT"]],
)
def test_a_signal_saves_and_exits_with_0(command, tmp_path, names):
    trainer = command(*ENDLESS, "--env", "builtin:balance")
    trainer.until_said("Balance: step")
    assert players_in(tmp_path)
    trainer.send(*(getattr(signal, name) for name in names))  # a launcher may pass Ctrl-C on
    assert trainer.wait() == 0
    folder = tmp_path / "results/ppo"
    assert read_json(folder / "summary.json")["status"] == "stopped"
    assert latest(folder, "Balance").step == balance(folder)["training_steps"] >= 1000
    assert (folder / "Balance.onnx").exists()
    assert "--resume --run-id ppo" in trainer.output
    assert not players_in(tmp_path)


def test_a_second_ctrl_c_breaks_in_and_handlers_are_given_back(run, monkeypatch):
    monkeypatch.setattr("trainers.run.interrupts._ECHO", -1)
    before, reached = signal.getsignal(signal.SIGINT), []

    def press_twice(*_):
        for press in (1, 2):
            signal.raise_signal(signal.SIGINT)
            reached.append(press)

    result = run(callbacks=[Hooks(on_summary=press_twice)])
    assert (reached, result.status, latest(result.folder).step) == ([1], "stopped", 1008)
    assert signal.getsignal(signal.SIGINT) is before
    with pytest.raises(PlaybridgeError, match="cut the last save short"):
        run(resume=True, callbacks=[Hooks(state=press_twice)])
    assert latest(result.folder).step == 1008


def test_ctrl_c_before_play_leaves_the_run_id_free(command, tmp_path):
    for _ in range(2):
        trainer = command(*ENDLESS, "--editor-port", free_port(), "--run-id", "mine")
        trainer.until_said("Waiting for Play")
        trainer.send(signal.SIGINT)
        assert trainer.wait() == 0


def test_ten_rounds_of_play_and_stop_continue_one_run(command, tmp_path, unity_builds):
    port, folder, decisions = free_port(), tmp_path / "results/ppo", 0
    trainer = command(*ENDLESS, "--editor-port", port)
    trainer.until_said("Waiting for Play")
    for _ in range(10):
        flags = "--frames", 300, "--ledger", tmp_path / "ledger.json"
        assert press_play(unity_builds / "Balance.x86_64", port, *flags).wait(120) == 0
        decisions += read_json(tmp_path / "ledger.json")["behaviors"]["Balance?team=0"]["actions"]
        trainer.until(lambda n=decisions: latest(folder, "Balance").metrics["steps"] == n)
    trainer.until_said("Waiting for Play", times=2)
    trainer.send(signal.SIGINT)
    assert trainer.wait() == 0
    assert balance(folder)["steps"] == decisions
    assert balance(folder)["updates"] > 100
    assert [each.name for each in folder.parent.iterdir()] == ["ppo"]


def test_the_probe_of_auto_goes_on_across_stop_and_play(command, tmp_path, unity_builds):
    port, build = free_port(), unity_builds / "Balance.x86_64"
    trainer = command(
        "train", "--auto", "--game-speed", 500, "--max-steps", 1200, "--editor-port", port
    )
    trainer.until_said("Waiting for Play")
    assert press_play(build, port, "--frames", 20).wait(120) == 0
    trainer.until_said("Waiting for Play", times=2)
    assert "gets xqc" not in trainer.output
    press_play(build, port).wait(240)
    assert trainer.wait() == 0
    assert balance(tmp_path / "results/ppo")["updates"] > 0


def test_a_scene_that_comes_back_changed_says_how_and_loses_nothing(
    command, tmp_path, unity_builds
):
    port, build = free_port(), unity_builds / "Pixels.x86_64"
    trainer = command(*ENDLESS, "--editor-port", port)
    trainer.until_said("Waiting for Play")
    for sensor in ("gray", "rgb"):
        press_play(build, port, "--frames", 20, "--sensors", sensor).wait(120)
    assert trainer.wait() == 1
    assert "[1, 21, 28]" in trainer.output.partition("Error:")[2]
    assert "[3, 36, 48]" in trainer.output.partition("Error:")[2]
    assert latest(tmp_path / "results/ppo", "Pixels").step > 0


def test_of_four_players_one_killed_and_one_frozen_disturb_nobody(
    tmp_path, unity_builds, monkeypatch, caplog
):
    for grace in ("QUIT_GRACE", "LAST_STEP_GRACE"):  # for the ledgers, on however busy a machine
        monkeypatch.setattr(f"bridge.link.pool.{grace}", 60)
    before, heard, breaks = {}, set(), []
    frozen = impatient_at(
        "PLAYING", lambda it: it.number == 2 and before and (2, "crash") not in breaks
    )
    monkeypatch.setattr(Supervisor, "_overdue", frozen)

    def meddle(run, harvest):
        for experience in harvest.experience.values():
            heard.update(experience.player.tolist())
        for each in harvest.breaks:
            breaks.append(each)
            heard.clear()
        if len(heard) == 4 and not before:
            before.update(pids(run.source.players))
            psutil.Process(before[1]).kill()
            psutil.Process(before[2]).suspend()
        elif len(heard) == 4 and len(breaks) == 2:
            now = pids(run.source.players)
            assert [now[n] == before[n] for n in range(4)] == [True, False, False, True]
            run.stop()

    game = f'exec "{unity_builds}/Balance.x86_64" "$@" --ledger "$4.json"'
    result = train(
        small(max_steps=10**9),
        env=script(tmp_path / "game", game),
        num_envs=4,
        results_dir=tmp_path,
        callbacks=[Hooks(on_harvest=meddle)],
    )
    assert sorted(breaks) == [(1, "crash"), (2, "crash")]
    assert "Player 1 exited with signal SIGKILL" in caplog.text
    assert "Player 2 stalled" in caplog.text
    assert 12 < result.behaviors["Balance"]["episodes"]["abandoned"] <= 24
    for player in (0, 3):
        ledger = read_json(result.folder / f"run_logs/Player-{player}.log.json")
        assert ledger["behaviors"]["Balance?team=0"]["cut_by_reset"] == 0
    assert not players_in(tmp_path)


def be_impatient():
    Supervisor._overdue = impatient_at("PLAYING", lambda _: Path("frozen").exists())


def test_a_stall_past_the_restart_limit_ends_the_run_saved(command, tmp_path, unity_builds):
    flags = "--env", unity_builds / "Balance", "--max-lifetime-restarts", 0
    trainer = command(*ENDLESS, *flags, prepare=be_impatient)
    trainer.until_said("Balance: step")
    players_in(tmp_path)["Player-0.log"].suspend()
    (tmp_path / "frozen").touch()
    assert trainer.wait() == 1
    assert "Error: Player 0 stalled" in trainer.output
    folder = tmp_path / "results/ppo"
    assert latest(folder, "Balance").step == balance(folder)["training_steps"] >= 1000
    assert not players_in(tmp_path)


def test_twenty_sigkills_cost_no_run_and_leave_no_player(
    command, tmp_path, unity_builds, unity_configs
):
    flags = "train", unity_configs / "Balance.yaml", "--env", unity_builds / "Balance", "--seed", 1
    folder, rng, steps, torn = tmp_path / "results/ppo", random.Random(0), [0], 0

    def has_saved(step):
        time.sleep(0.1)
        path = folder / "Balance/checkpoint.pt"
        return path.exists() and Checkpoint.read(path).step >= step

    for kill in range(20):
        more = ["--checkpoint-seconds", 0.25] + ["--resume"] * (kill > 0)
        if kill % 3 == 2:
            trainer = command(*flags, *more, prepare=partial(die_in_write, rng.randint(1, 9)))
        else:
            trainer = command(*flags, *more)
            if kill % 6 == 4:  # while its player starts
                trainer.until_said("Results go to")
            else:  # by progress, so that a slow machine gets as far as a fast one
                trainer.until(partial(has_saved, steps[-1] + rng.choice([1, 1000, 4500])))
            time.sleep(rng.uniform(0, 0.1))
            trainer.send(signal.SIGKILL)
        assert trainer.wait() == -signal.SIGKILL, trainer.output
        assert kill == 0 or f"resumes at step {steps[-1]:,}." in trainer.output
        wait_until(lambda: not players_in(tmp_path))
        torn += any(folder.rglob("*.partial"))
        saved = {path.name: Checkpoint.read(path).step for path in folder.rglob("*.pt")}
        steps.append(saved["checkpoint.pt"])
    assert steps == sorted(steps)
    assert latest(folder, "Balance").updates > 0
    assert torn >= 6
    assert command(*flags, "--resume", "--target-reward", 95).wait() == 0
    assert balance(folder)["mean_reward"] >= 95
    assert not any(folder.rglob("*.partial"))


def test_four_runs_started_at_once_all_finish(command, tmp_path, unity_builds):
    trainers = [command("train", "small.yaml", "--env", unity_builds / "Balance") for _ in range(4)]
    assert [each.wait() for each in trainers] == [0] * 4
    for name in ("ppo", "ppo-2", "ppo-3", "ppo-4"):
        assert balance(tmp_path / "results" / name)["finished"] == "max_steps"
        assert (tmp_path / "results" / name / "Balance.onnx").exists()
