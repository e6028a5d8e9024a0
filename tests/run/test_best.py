"""The best model, and stopping early."""

import shutil

import pytest

from tests.run.helpers import Paid, latest, same
from tests.training import small
from trainers.export.onnx import export_onnx
from trainers.results.checkpoints import Checkpoint


def best(result):
    return Checkpoint.read(result.folder / "Paid/Paid-best.pt")


def test_the_best_model_is_kept_beside_the_latest(run):
    result = run(small(max_steps=4000), Paid([1, 3, 2, 2]))
    assert result.behaviors["Paid"]["best"] == pytest.approx({"score": 3, "step": 2000})
    assert (best(result).step, latest(result.folder, "Paid").step) == (2000, 4000)
    assert not same(best(result).learner, latest(result.folder, "Paid").learner)
    model = (result.folder / "Paid/Paid-best.onnx").read_bytes()
    assert model == export_onnx(best(result).actor()) != result.models["Paid"].read_bytes()


@pytest.mark.parametrize(
    ("rewards", "flags", "step", "reason"),
    [
        ([1, 2, 3, 4], {"target_reward": 3}, 3000, "target_reward"),
        ([-3, -1], {"target_reward": -2}, 2000, "target_reward"),
        ([1, 1, 2, 1, 2, 9], {"patience": 2}, 5000, "plateau"),
        ([1, 1.25, 1.5, 9], {"patience": 2, "min_delta": 0.5}, 3000, "plateau"),
        ([1, 1.5, 2, 2.5, 3, 3.5], {"patience": 2, "min_delta": 0.75}, 6000, "max_steps"),
    ],
)
def test_a_run_stops_at_its_target_or_on_a_plateau(run, rewards, flags, step, reason):
    result = run(small(max_steps=6000), Paid(rewards), **flags)
    entry = result.behaviors["Paid"]
    assert (result.status, entry["finished"]) == ("finished", reason)
    assert entry["training_steps"] == latest(result.folder, "Paid").step == step
    assert entry["best"]["score"] == pytest.approx(max(rewards[: step // 1000]))


def test_one_behavior_stops_early_and_the_other_goes_on(run):
    config = small(max_steps=3000) | {"behaviors": {"A": {"early_stop": {"target_reward": 1}}}}
    entries = run(config, Paid([1], names="AB")).behaviors
    assert [entries[name]["training_steps"] for name in "AB"] == [1000, 3000]
    assert entries["A"]["steps"] == entries["B"]["steps"]


def test_a_plateau_is_counted_across_a_resume(run):
    run(small(max_steps=3000), Paid([2, 1]), patience=3)
    entry = run(small(max_steps=9000), Paid([1]), patience=3, resume=True).behaviors["Paid"]
    assert (entry["training_steps"], entry["best"]) == (
        4000,
        pytest.approx({"score": 2, "step": 1000}),
    )


def test_a_best_model_newer_than_the_latest_checkpoint_survives_a_resume(run):
    home = (
        run(small(max_steps=2000, checkpoint_interval=1000), Paid([1, 5], shown=True)).folder
        / "Paid"
    )
    shutil.copy(home / "Paid-1000.pt", home / "checkpoint.pt")  # as a crash would leave it
    assert best(run(small(max_steps=3000), Paid([2], shown=True), resume=True)).step == 2000
    assert Checkpoint.read(home / "Paid-best.pt").metrics["mean_reward"] == 5
    (home / "Paid-best.pt").unlink()
    assert best(run(small(max_steps=4000), Paid([1], shown=True), resume=True)).step == 4000


def test_the_few_episodes_just_after_a_resume_reach_no_target(run):
    run(small(max_steps=990), Paid([0]))
    result = run(small(max_steps=1000), Paid([100]), resume=True, target_reward=50)
    assert result.behaviors["Paid"]["finished"] == "max_steps"


def test_a_last_short_period_sets_no_record(run):
    entry = run(small(max_steps=1010), Paid([1, 9])).behaviors["Paid"]
    assert (entry["mean_reward"], entry["best"]["score"]) == pytest.approx((1, 1))


def test_an_easy_lesson_neither_ends_the_run_nor_keeps_the_record(run):
    criteria = {"measure": "progress", "behavior": "Paid", "threshold": 0.33}
    lessons = [
        {"name": "easy", "value": 1, "completion_criteria": criteria},
        {"name": "hard", "value": 2},
    ]
    config = small(max_steps=6000) | {"environment_parameters": {"size": {"curriculum": lessons}}}
    entry = run(config, Paid([9, 9, 1, 3]), target_reward=3).behaviors["Paid"]
    assert (entry["finished"], entry["best"]) == (
        "target_reward",
        pytest.approx({"score": 3, "step": 4000}),
    )
