"""`trainers.train` as a library, and the examples of docs/reference/python.md."""

import operator
import threading
from concurrent.futures import ThreadPoolExecutor

import optuna
import psutil

from tests.docs import code_blocks, run_blocks
from tests.run.commands import players_in
from tests.run.helpers import Hooks, board, latest
from tests.training import read_json, small, wait_until
from trainers import train


def test_the_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reinforce.py").write_text(*code_blocks("python.md", "py"))
    names = run_blocks("python.md")
    assert names["longer"].behaviors["Balance"]["training_steps"] >= 4000
    assert (names["stopped"].status, len(names["watcher"].rewards)) == ("stopped", 2)
    assert names["threaded"].models["Balance"].exists()
    assert [len(trial.intermediate_values) for trial in names["study"].trials] == [3, 3]
    own = names["own"]
    rewards = board(own.folder / "Balance").Scalars("Environment/Cumulative Reward")
    assert rewards[-1].value > 1.5 * rewards[0].value
    assert own.models["Balance"].exists()
    resumed = train(
        names["mine"], env="builtin:balance", run_id=own.folder.name, resume=True, max_steps=23_000
    )
    learner = resumed.learners["Balance"]
    assert learner.optimizer.step == learner.updates >= own.behaviors["Balance"]["updates"] > 0
    assert not players_in(tmp_path)


def test_callbacks_are_called_in_order(run):
    calls = []
    names = "on_start", "on_team", "on_summary", "on_end"
    hooks = Hooks(**{name: lambda *_, name=name: calls.append(name) for name in names})
    run(max_steps=1500, callbacks=[hooks])
    assert calls == ["on_start", "on_team", "on_summary", "on_summary", "on_end"]


def test_a_pruned_trial_is_saved_and_frees_its_folder(run, tmp_path):
    def prune(*_):
        raise optuna.TrialPruned

    study = optuna.create_study()
    study.optimize(lambda _: run(callbacks=[Hooks(on_summary=prune)]), n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert latest(tmp_path / "run").step == 1008
    assert read_json(tmp_path / "run/summary.json")["status"] == "failed"
    assert run(resume=True).status == "finished"


def test_runs_in_two_threads_at_once_get_a_folder_each(run):
    together = threading.Barrier(2, timeout=240)
    hooks = Hooks(on_summary=lambda *_: together.wait())
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(run, run_id=None, callbacks=[hooks]) for _ in range(2)]
    assert {each.result().folder.name for each in futures} == {"ppo", "ppo-2"}
    assert all(each.result().models for each in futures)


def test_a_run_leaves_no_thread_file_or_process_behind(tmp_path):
    def held():
        us = psutil.Process()
        files = us.num_fds() if psutil.POSIX else len(us.open_files())
        return threading.active_count(), files, len(us.children())

    def run():
        train(small(max_steps=100), env="builtin:balance", results_dir=tmp_path, force=True)

    run()
    first = held()
    run(), run()
    # gRPC closes its sockets in threads of its own, which a busy machine may keep waiting.
    wait_until(lambda: all(map(operator.le, held(), first)), seconds=30)
