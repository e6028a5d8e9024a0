"""The verdict of a run: in summary.json, on the console, and in `inspect`."""

import json
import re
from pathlib import Path

import pytest

from bridge.players import Aggregation
from bridge.specs import BehaviorSpec, SensorSpec
from tests.features.scenes import Duel
from tests.pages import Page
from tests.run.helpers import Hooks, Paid
from tests.scenes import Identity, SpecScene
from tests.training import read_json, small
from trainers import inspect, load_config, train
from trainers.jobs.inspect.runs import inspect_run

ROOT = Path(__file__).parents[2]
SPEC = BehaviorSpec("A", (SensorSpec("eye", (1,)),), 1)


def quick(steps, **more):
    return small({"hyperparameters": {"num_epoch": 1}, "max_steps": steps}, more)


def levels(result):
    [entry] = result.behaviors.values()
    return {each["kind"]: each["level"] for each in entry["health"]}


def test_a_run_that_is_good_by_its_first_summary_is_sound(run, caplog):
    result = run(small(max_steps=12_000, summary_freq=4000), Identity(branches=(2,), agents=64))
    assert read_json(result.folder / "summary.json")["behaviors"]["Identity"]["health"] == []
    assert caplog.messages[-1] == "Health: nothing looks wrong."


def test_a_collapse_is_said_as_it_lasts_and_at_the_end_with_the_best_model(run, caplog):
    seen = []
    hooks = Hooks(on_summary=lambda *_: seen.append(caplog.text.count("(collapsed)")))
    result = run(quick(6000), Paid([1, 9, 3]), callbacks=[hooks])
    [finding] = read_json(result.folder / "summary.json")["behaviors"]["Paid"]["health"]
    assert [finding] == result.behaviors["Paid"]["health"]
    assert (finding["kind"], finding["level"]) == ("collapsed", "warning")
    assert str(result.folder / "Paid/Paid-best.onnx") in finding["message"]
    assert seen == [0, 0, 1, 1, 1, 1]
    assert finding["message"] in caplog.messages[-1]
    assert inspect(result.folder)["behaviors"]["Paid"]["health"] == [finding]
    assert finding["message"] in [*inspect_run(result.folder).lines()][-1]


def test_the_history_survives_a_resume(run):
    run(quick(2000), Paid([1, 9], shown=True))
    for _ in range(2):  # the second has nothing left to play
        result = run(quick(3000), Paid([3], shown=True), resume=True)
        assert levels(result) == {"collapsed": "warning"}


@pytest.mark.parametrize("summary_freq", [100, 10**6])
def test_the_verdict_owes_nothing_to_summary_freq(run, summary_freq):
    result = run(quick(3000, summary_freq=summary_freq), Paid([1]))
    [finding] = result.behaviors["Paid"]["health"]
    assert finding["kind"] == "not-learning" and "to 1) at step 3,000" in finding["what"]


def test_a_run_that_began_trained_has_no_random_play_to_beat(run):
    run(quick(1000), Paid([1]))
    result = run(quick(3000), Paid([1]), run_id="next", initialize_from="run")
    assert levels(result) == {"too-short": "note"}
    page = Page(result.folder / "report.html").text
    assert "nothing looks wrong" not in page and "None has shown its worth" in page


def test_a_run_that_is_stopped_before_it_has_a_learner_is_not_called_sound(run):
    stop = Hooks(on_harvest=lambda run, harvest: run.behaviors and run.stop())
    result = run({"default_settings": {"auto": True}}, Paid([1]), callbacks=[stop])
    assert not result.learners and levels(result) == {"too-short": "note"}


def test_a_harder_lesson_is_no_collapse(run):
    criteria = {"measure": "progress", "behavior": "Paid", "threshold": 0.43}
    lessons = [
        {"name": "easy", "value": 1, "completion_criteria": criteria},
        {"name": "hard", "value": 2},
    ]
    config = quick(7000) | {"environment_parameters": {"size": {"curriculum": lessons}}}
    assert levels(run(config, Paid([1, 9, 9, 2], shown=True))) == {}


def test_a_run_without_an_update_is_an_error(run, caplog):
    assert levels(run(quick(300), Paid([1]))) == {"no-updates": "error"}
    assert caplog.records[-1].levelname == "WARNING"


def test_no_reward_is_said_in_place_of_not_learning(run):
    assert levels(run(quick(3000), Paid([0]))) == {"no-reward": "warning"}


def test_a_group_reward_is_a_reward(run):
    assert "no-reward" not in levels(run(quick(1000), SpecScene(SPEC, 20, reward=0, group_size=2)))


def test_running_episodes_stand_in_until_one_ends(run, caplog):
    result = run(quick(1000, time_horizon=10), SpecScene(SPEC, 10, episode_length=10**6))
    assert levels(result) == {"too-short": "note"}
    assert re.search(r"running episodes have [\d.]+ after 10\d decisions", caplog.text)
    assert "Max Step" not in caplog.text


def test_self_play_is_judged_by_the_rating(run):
    """The learning team wins every game, so the rating climbs while the reward stays."""
    self_play = {"save_steps": 500, "swap_steps": 250, "window": 1, "team_change": 10**6}
    result = run(quick(3000, self_play=self_play), Duel(rigged=1))
    assert result.behaviors["Duel"]["elo"] > 1300 and "not-learning" not in levels(result)


def test_all_other_findings_are_carried_even_by_a_behavior_that_only_plays(run, caplog):
    def warn(run, behavior, team):
        behavior.findings.warn("own", f"{behavior.name} is odd.")
        run.findings.warn("shared", "All is odd.")

    config = {"default_settings": {"policy": "random", "max_steps": 50}}
    result = run(config, Paid([1], names="AB"), callbacks=[Hooks(on_team=warn)])
    for name in "AB":
        messages = [each["message"] for each in result.behaviors[name]["health"]]
        assert messages == [f"{name} is odd.", "All is odd."]
    assert caplog.text.count("is odd.") == caplog.messages[-1].count("See above.") == 3


@pytest.mark.parametrize(("other", "level"), [("Paid", "note"), ("paid", "warning")])
def test_a_listed_behavior_that_never_appears_stands_in_the_summary(other, level, run):
    player = {"policy": "random", "max_steps": 50}
    config = {"default_settings": player, "behaviors": {"Late": player, other: player}}
    summary = read_json(run(config, Paid([1])).folder / "summary.json")
    found = {each["kind"]: each for each in summary["behaviors"]["Paid"]["health"]}
    kinds = {"never-appeared": level} | ({"unlisted": "note"} if other == "paid" else {})
    assert {kind: each["level"] for kind, each in found.items()} == kinds
    assert all("'Late'" in each["what"] for each in found.values())


@pytest.mark.parametrize("loaded_first", [False, True])
def test_the_configs_warnings_are_said_once_and_stand_in_the_summary(
    loaded_first, run, tmp_path, caplog
):
    (file := tmp_path / "slips.yaml").write_text(
        "behaviors:\n  Paid:\n    policy: random\n    max_steps: 9\n    max_steps: 50.5\n"
        "    game_speed: 100\n    network_settings: {hiden_units: 8}\n"
    )
    result = run(load_config(file) if loaded_first else file, Paid([1]), train=True)
    health = read_json(result.folder / "summary.json")["behaviors"]["Paid"]["health"]
    assert [(it["kind"], it["level"]) for it in health] == [
        *[("config", "warning")] * 4,
        ("config", "note"),
    ]
    for words in ("given twice", "counts as 50", "hiden_units", "without --auto", "--train"):
        assert sum(words in it["message"] for it in health) == caplog.text.count(words) == 1


def test_a_stat_that_is_not_finite_is_named(run):
    stats = [("Speed", float("nan"), Aggregation.AVERAGE, 0)]
    hooks = Hooks(on_team=lambda run, behavior, team: behavior.metrics.note_stats(stats))
    config = {"default_settings": {"policy": "random", "max_steps": 50}}
    [finding] = run(config, Paid([1]), callbacks=[hooks]).behaviors["Paid"]["health"]
    assert finding["level"] == "note" and "'Speed' was nan" in finding["what"]


def test_the_command_ends_with_every_finding_in_full(cli, tmp_path):
    (tmp_path / "alone.yaml").write_text(json.dumps(quick(200, self_play={"team_change": 50})))
    status, said = cli("train", "alone.yaml", "--env", "builtin:balance")
    [entry] = read_json(tmp_path / "results/ppo/summary.json")["behaviors"].values()
    assert status == 0 and {"no-updates", "no-opponent"} <= {it["kind"] for it in entry["health"]}
    assert all(it["message"] in said.partition("Health:")[2] for it in entry["health"])


@pytest.mark.parametrize(
    ("steps", "found"), [(200, {"too-short": "note"}), (4, {"no-updates": "error"})]
)
def test_an_offline_run_is_asked_for_updates_only(run, tmp_path, steps, found):
    player = {"default_settings": {"policy": "random", "max_steps": 200}}
    run(player, Paid([0]), record=tmp_path / "data")
    config = {"default_settings": {"trainer_type": "bc", "hyperparameters": {"batch_size": 16}}}
    result = train(config, data=tmp_path / "data", results_dir=tmp_path, max_steps=steps)
    assert levels(result) == found
