"""The command, on runs that are only files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

import trainers
from tests.pages import Page
from trainers.results.curves import HEADER, to_csv
from trainers.results.metrics import REWARD
from trainers.results.pages.parts import HTML_START


def stored(name, rewards, seed=0, more=(), behavior="A", **hyperparameters):
    folder = Path("results", name)
    folder.mkdir(parents=True)
    steps = list(enumerate(rewards, 1))
    rows = [(behavior, 1000 * n, n, tag, it) for n, it in steps for tag in (REWARD, *more)]
    (folder / "metrics.csv").write_bytes(to_csv([HEADER, *rows]))
    config = {
        "behaviors": {behavior: {"hyperparameters": hyperparameters}},
        "env_settings": {"seed": seed},
        "checkpoint_settings": {"run_id": name},
    }
    (folder / "configuration.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    return folder


def test_seeds_become_a_band_beside_the_settings_that_differ(command):
    stored("a", [1, 2, 3]), stored("b", [3, 6], seed=1), stored("c", [0, 1], beta=0.25)
    assert command("report a results/b c --output out/all.html").status == 0
    page = Page(Path("out/all.html"))
    assert page.charts["Reward"] == {
        "a, b": [[1000, 2000, 3000], [2, 4, 4.5], [1, 2, 3], [3, 6, 6]],
        "c": [[1000, 2000], [0, 1]],
    }
    assert "beta0.005a, bA.hyperparameters.beta0.25c" in page.text and "epsilon" not in page.text
    assert Page(trainers.report("results")).charts == page.charts


def test_a_run_of_ml_agents_is_read_from_its_event_files(command, unity_samples):
    home = Path("results/stock/3DBall")
    home.mkdir(parents=True)
    shutil.copy(unity_samples / "configs/ppo/3DBall.yaml", home.parent / "configuration.yaml")
    (home / "3DBall-499.onnx").touch()
    for start, steps in ((1000, [10, 20, 30]), (9000, [30, 40])):  # it was killed, and resumed
        with (home / f"events.out.tfevents.{start}.host.1.0").open("wb") as file:
            events = [Event(wall_time=start, file_version="brain.Event:2")]
            for n, step in enumerate(steps, 1):
                events.append(Event(wall_time=start + n, step=step))
                events[-1].summary.value.add(tag=REWARD, simple_value=start + step)
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
            file.write(b"\xff" * 30)
    assert command("report stock").status == 0
    page = Page(home.parent / "report.html")
    assert page.charts["Reward"] == {"stock": [[10, 20, 30, 40], [1010, 1020, 9030, 9040]]}
    assert page.charts["Reward against time"]["stock"][0] == [1, 2, 3, 4]
    assert "3DBall-499.onnx" in page.text and "3DBall.hyperparameters.lambd0.99" in page.text


@pytest.mark.parametrize(("summaries", "stats"), [(10_000, 5), (250, 700)])
def test_a_long_run_gives_a_small_page(command, summaries, stats):
    rewards = np.random.default_rng(0).normal(5, 1, summaries).tolist()
    path = trainers.report(stored("long", rewards, more=[f"Game/{n}" for n in range(stats)]))
    assert path.stat().st_size < 5_000_000
    page = Page(path)
    steps, values = page.charts["Reward"]["long"]
    assert steps[-1] == 1000 * summaries and np.mean(values) == pytest.approx(5, abs=0.2)
    assert ("100 more charts are left out" in page.text) == (stats == 700)


def test_rows_that_cannot_be_read_are_left_out_and_counted(command):
    file = stored("a", [1, 2]) / "metrics.csv"
    file.write_bytes(file.read_bytes() + b"\n,,,,\nA,3000,3,Tag,high\n\0\0\n")
    done = command("report a")
    assert done.status == 0 and "left out: 2." in done.err
    assert Page(file.with_name("report.html")).charts["Reward"]["a"][1] == [1, 2]


def test_it_replaces_only_a_report(command):
    stored("a", [1])
    Path("mine.html").write_text("mine")
    assert command("report a --output mine.html").status == 2
    assert Path("mine.html").read_text() == "mine"
    assert [command("report a").status for _ in range(2)] == [0, 0]
    done = command("report a b")
    assert done.status == 2 and "There is no run in b" in done.err


def test_a_behaviors_settings_are_compared_among_the_runs_that_have_it(command):
    stored("a", [1]), stored("b", [1], beta=0.25), stored("c", [1], behavior="B")
    Path("results/rates").mkdir(), Path("results/rates/sweep.json").touch()
    assert "rates is a sweep, and is left out" in command("report results").err
    text = Page(Path("report.html")).text
    assert "beta0.005aA.hyperparameters.beta0.25b" in text and "epsilon" not in text


@pytest.mark.parametrize(
    "summary", ['{"beh', "[]", '{"behaviors": [1]}', '{"behaviors": {"A": {"health": [{}]}}}']
)
def test_a_damaged_summary_costs_only_the_verdict(command, summary):
    (stored("a", [1, 2]) / "summary.json").write_text(summary)
    assert "summary.json is damaged" in command("report a").err
    page = Page(Path("results/a/report.html"))
    assert "No verdict" in page.text and page.charts["Reward"]["a"][1] == [1, 2]


def test_a_finding_with_no_level_costs_only_itself(command):
    whole = {"level": "error", "kind": "collapsed", "what": "It fell.", "cure": ""}
    broken = whole | {"level": None, "what": "Lost."}
    behaviors = {
        "A": {"recent": {"reward": {"mean": 7}}, "health": [broken, whole]},
        "B": {"health": [broken]},
    }
    (stored("a", [1]) / "summary.json").write_text(json.dumps({"behaviors": behaviors}))
    assert "summary.json is damaged" in command("report a").err
    text = Page(Path("results/a/report.html")).text
    assert "It fell." in text and "Mean reward 7" in text and "No verdict" in text
    assert "Lost." not in text and "nothing looks wrong" not in text


@pytest.mark.parametrize("damage", [b"\0" * 200_000, b"\0" * 200_000 + b"\n", b'A,"3\n'], ids=len)
def test_damage_in_the_metrics_costs_only_its_line(command, damage):
    file = stored("a", [1, 2]) / "metrics.csv"
    more = to_csv([("A", 3000, 3, REWARD, 3)]) if damage.endswith(b"\n") else b""
    file.write_bytes(file.read_bytes() + damage + more)
    assert "left out: 1." in command("report a").err
    rewards = Page(file.with_name("report.html")).charts["Reward"]["a"][1]
    assert rewards == ([1, 2, 3] if more else [1, 2])


def test_a_run_that_no_game_joined_is_called_that(command):
    Path("results/a/run_logs").mkdir(parents=True)
    done = command("report a")
    assert done.status == 2 and "No game has joined" in done.err


def test_a_comparison_replaces_only_one_of_the_same_runs(command, monkeypatch):
    folder, *_ = (stored(name, [1]) for name in "abc")
    names = [trainers.report(*runs).name for runs in ("ab", "bc", "ab")]
    assert names == ["report.html", "report-2.html", "report.html"]

    monkeypatch.chdir(folder.parent)
    Path("sweep.json").touch()
    Path("report.html").write_text(HTML_START)
    assert trainers.report("a", "b").name == "report-2.html"
    assert Path("report.html").read_text() == HTML_START
