import json
import logging
import re
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

import trainers
from bridge import BehaviorSpec, SensorSpec
from bridge.errors import InputError, PlaybridgeError
from bridge.sim import agent_list, with_restarts
from bridge.sim.local import LocalPlayers
from tests.pages import Page, read_csv
from tests.run.commands import free_port, press_play
from tests.scenes import Identity
from tests.training import read_json, small, start, train_on, wait_until
from trainers.config.document import write_document

RATE = "hyperparameters.learning_rate"


@pytest.fixture
def sweep(tmp_path):
    def sweep(vary, scene=None, config=None, **flags):
        players = LocalPlayers([scene or Identity(0, (3,))])
        flags = {"results_dir": tmp_path, "seed": 1, "episodes": 200} | flags
        return trainers.sweep(config or small(max_steps=4000), vary=vary, players=players, **flags)

    return sweep


def column(folder, name):
    return [row[name] for row in read_csv(folder / "trials.csv")]


def test_it_prunes_retests_and_leaves_a_config_that_trains_as_it_is(sweep, tmp_path):
    result = sweep({RATE: "5e-3,1e-4,1e-7,0"}, trials=4, retests=1, max_steps=6000)
    folder = result.folder
    assert (result.status, result.best_values) == ("finished", {RATE: "5e-3"})
    rows = {row[RATE]: row for row in read_csv(folder / "trials.csv")}
    assert rows["0"]["state"] == rows["1e-7"]["state"] == "pruned"
    assert int(rows["0"]["steps"]) < 4000 and float(rows["5e-3"]["retest_score"]) > 0.9
    assert rows["5e-3"]["retest_seeds"] not in ("", rows["5e-3"]["seed"])
    leaders = {f"trial-{it['trial']}" for it in rows.values() if it["retest_seeds"]}
    assert {path.parts[-3] for path in folder.rglob("*.pt")} == leaders
    assert "The best is trial 1" in Page(folder / "report.html").text

    scene = Identity(0, (3,))
    again = trainers.train(result.best_config, players=LocalPlayers([scene]))
    assert again.folder == tmp_path / "ppo" and scene.score > 0.9
    assert 6000 <= again.behaviors["Identity"]["training_steps"] < 6100


def test_with_auto_the_best_config_holds_the_choices(sweep):
    config = small(hyperparameters={"beta": 0.01}, max_steps=1200)
    result = sweep(None, config=config, auto=True, trials=2, retests=0)
    assert column(result.folder, RATE)[0] == ""  # the config as it is
    best = trainers.load_config(result.best_config).behaviors["Identity"]
    assert (best.trainer_type, best.auto, best.network_settings.layer_norm) == ("ppo", False, True)
    assert best.game_speed == 500  # in every trial, and not as each would measure it


@pytest.mark.parametrize(("keys", "trainer"), [([], "xqc"), (["auto=false"], "ppo")])
def test_no_config_means_auto_as_it_does_for_train(tmp_path, keys, trainer):
    flags = {"results_dir": tmp_path, "max_steps": 100, "episodes": 16, "set": keys}
    result = trainers.sweep(players=LocalPlayers([Identity(0, (3,))]), trials=1, retests=0, **flags)
    used = trainers.load_config(result.folder / "trial-1/configuration.yaml")
    assert used.for_behavior("Identity").trainer_type == trainer


def test_a_failed_trial_is_recorded_and_the_rest_go_on(sweep, tmp_path):
    (tmp_path / "bad.py").write_text("def Net(*_):\n    raise ValueError('=no')", encoding="utf-8")
    vary = {"network_settings.custom_network": f"{tmp_path / 'bad.py'}:Net,null"}
    folder = sweep(vary, trials=2, retests=0, max_steps=100).folder
    assert column(folder, "state") == ["failed", "finished"]
    assert (folder / "trial-1/run_logs").is_dir()
    assert "=no" in column(folder, "trouble")[0] and "=no" in Page(folder / "report.html").text


def test_if_all_trials_fail_so_does_the_sweep_and_a_resume_tries_them_again(sweep):
    flags = {"vary": {RATE: "0,1e-3"}, "trials": 1, "retests": 0, "max_steps": 100}
    config = {"behaviors": {"Identity": {}}}
    with pytest.raises(PlaybridgeError, match=r"No trial finished.*'Other'"):
        sweep(scene=Identity(0, (3,), name="Other"), config=config, **flags)
    assert column(sweep(config=config, resume=True, **flags).folder, "state") == ["finished"]


def test_a_stopped_sweep_resumes_with_what_was_under_way(sweep, tmp_path):
    class Interrupted(Identity):
        def step(self, actions, engine):
            if (tmp_path / "sweep/trial-2").exists():
                signal.raise_signal(signal.SIGINT)
            return super().step(actions, engine)

    flags = {"vary": {RATE: "log:1e-4..1e-2"}, "retests": 0, "max_steps": 100}
    stopped = sweep(scene=Interrupted(0, (3,)), trials=3, **flags)
    before = read_csv(stopped.folder / "trials.csv")
    assert (stopped.status, column(stopped.folder, "state")) == ("stopped", ["finished", "waiting"])
    for changes, words in [
        ({}, "already holds a sweep"),
        ({"resume": True, "max_steps": 200}, "max_steps` was 100, and is now 200"),
        ({"resume": True, "env_args": ["--hard"]}, r'env_args` was not set.*"--hard"'),
        ({"resume": True, "time_scale": 1}, "time_scale` was 20"),
        ({"resume": True, "vary": {RATE: "0,1"}}, "--vary was another"),
    ]:
        with pytest.raises(InputError, match=words):
            sweep(**flags | changes)
    after = read_csv(sweep(resume=True, **flags).folder / "trials.csv")
    assert [row["trial"] for row in after] == ["1", "2", "3"]
    assert after[0] == before[0] and after[1][RATE] == before[1][RATE]

    mine = [stopped.folder / name for name in ("notes.txt", "trial-1/a.onnx", "trial-3/notes.txt")]
    for file in mine:
        file.touch()
    assert column(sweep(force=True, trials=1, **flags).folder, "state") == ["finished"]
    assert all(map(Path.exists, mine)) and not (stopped.folder / "trial-2").exists()


class PaysX:
    """Pays `rewards[x]`, for the parameter x."""

    spec = BehaviorSpec("A", (SensorSpec("floats", (1,)),), 0, (2,))
    seen = (np.zeros((8, 1)),)

    def __init__(self, rewards):
        self.rewards = rewards

    def reset(self, engine):
        return [agent_list(self.spec, self.seen)]

    def step(self, actions, engine):
        reward = self.rewards[int(engine.parameter("x", 0))]
        return [
            with_restarts(agent_list(self.spec, self.seen, reward=reward, done=True), self.seen)
        ]


@pytest.mark.parametrize("lost", [False, True], ids=["kept", "lost by an earlier release"])
def test_a_winner_has_its_models_after_more_trials_and_so_has_the_earlier_one(sweep, lost):
    flags = {"vary": {"environment_parameters.x": "0,1,2,3"}, "retests": 1, "episodes": 8}
    flags["config"] = small(max_steps=16, hyperparameters={"buffer_size": 8, "batch_size": 8})
    first = sweep(scene=PaysX([1, 2, 3, 4]), trials=4, **flags)
    if lost:
        (first.folder / "trial-2/A.onnx").unlink()
    before = set(first.folder.rglob("*.onnx"))
    second = sweep(scene=PaysX([0, 9, 0, 0]), trials=8, resume=True, **flags)
    assert [*first.best_values.values(), *second.best_values.values()] == ["3", "1"]
    assert before <= set(first.folder.rglob("*.onnx"))
    text = Page(second.folder / "report.html").text
    home = second.folder / re.search(r"Its models are in .*?(trial-\d+(-retest-1)?)", text)[1]
    assert (home / "A.onnx").is_file()


def test_a_key_that_is_newer_than_the_sweep_doesnt_stop_it_from_resuming(sweep):
    flags = {"vary": {RATE: "0,1e-3"}, "retests": 0, "max_steps": 100, "episodes": 8}
    file = sweep(trials=1, **flags).folder / "sweep.json"
    stored = read_json(file)
    del stored["settings"]["default_settings"]["clip_outliers"]
    file.write_text(json.dumps(stored), encoding="utf-8")
    assert column(sweep(trials=2, resume=True, **flags).folder, "trial") == ["1", "2"]


def test_force_doesnt_erase_the_trial_that_a_sweep_starts_from(sweep):
    flags = {"vary": {RATE: "0,1e-3"}, "trials": 1, "retests": 0, "max_steps": 100, "episodes": 8}
    trial = sweep(**flags).folder / "trial-1"
    for source in {"initialize_from": trial}, {"config": small(init_path=str(trial))}:
        with pytest.raises(InputError, match="would erase"):
            sweep(force=True, **flags, **source)
    assert (trial / "Identity/checkpoint.pt").is_file()


def test_it_leaves_a_training_run_alone(sweep, tmp_path):
    train_on(Identity(0, (3,)), small(max_steps=100), tmp_path, run_id="sweep")
    with pytest.raises(InputError, match="holds a training run"):
        sweep({RATE: "0,1"}, force=True)


def test_trials_take_turns_on_one_play_of_the_editor(tmp_path, unity_builds, caplog, monkeypatch):
    port, editor = free_port(), []

    def play(record):
        if "Waiting for Play" in record.getMessage():
            editor.append(press_play(unity_builds / "Balance.x86_64", port))
        return True

    caplog.set_level(logging.INFO, "trainers")
    monkeypatch.setattr("trainers.run.callbacks.display.logger.filters", [play])
    flags = {"results_dir": tmp_path, "editor_port": port, "episodes": 12, "retests": 0}
    vary = {"environment_parameters.mass": "2,3"}
    folder = trainers.sweep(small(max_steps=600), vary=vary, trials=2, **flags).folder
    assert [each.wait(60) for each in editor] == [0]
    for number, mass in ((1, "2"), (2, "3")):
        rows = read_csv(folder / f"trial-{number}/metrics.csv")
        assert {row["value"] for row in rows if row["tag"] == "Balance/Mass"} == {mass}


def test_trials_run_side_by_side_and_outlive_each_other_but_not_the_sweep(tmp_path):
    Path(tmp_path, "small.yaml").write_text(yaml.safe_dump(small(max_steps=10**9)))
    flags = "--env", "builtin:balance", "--vary", f"{RATE}=0,1e-3", "--trials", 3, "--jobs", 2
    sweep, state = start(tmp_path, "sweep", "small.yaml", *flags), tmp_path / "results/sweep"

    def is_worker(process):
        try:
            return "trainers.jobs.sweep.runners" in process.cmdline()
        except (OSError, psutil.Error):  # on Windows, one that is still starting has none
            return False

    def workers():
        return list(filter(is_worker, psutil.Process(sweep.pid).children()))

    try:
        wait_until(lambda: len(workers()) == 2)
        workers()[0].kill()
        wait_until(lambda: (state / "trial-3/trial.log").exists() and len(workers()) == 2)
        running = workers()
    finally:
        sweep.kill()
        sweep.communicate()
    wait_until(lambda: not any(it.is_running() and it.status() != "zombie" for it in running))
    trials = read_json(state / "sweep.json")["trials"]
    assert sorted(each["first"]["state"] for each in trials) == ["failed", "running", "running"]


def test_a_warning_of_the_file_or_of_a_value_is_said_once_and_kept(sweep, tmp_path, caplog):
    config = small(max_steps=100, network_settings={"hiden_units": 8})
    (file := tmp_path / "typed.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    result = sweep({"hyperparameters.batch_size": "600,700"}, config=file, trials=2, retests=0)
    summary = (result.folder / "trial-2/summary.json").read_text(encoding="utf-8")
    for words in ("hiden_units", "hyperparameters.batch_size is larger than"):
        assert caplog.text.count(words) == 1 and words in summary


def test_the_best_config_lacks_the_share_of_the_machine_that_its_trial_had(sweep):
    flags = {"trials": 1, "retests": 0, "max_steps": 100}
    folder = sweep({RATE: "0,1e-3"}, **flags).folder
    used = folder / "trial-1/configuration.yaml"
    shared = trainers.load_config(used, {"memory_budget": "9MB", "torch_threads": 3})
    used.write_text(write_document(shared.to_data()), encoding="utf-8")  # as with --jobs
    best = trainers.load_config(sweep({RATE: "0,1e-3"}, resume=True, **flags).best_config)
    assert (best.memory_budget, best.torch_settings.threads) == (None, None)
