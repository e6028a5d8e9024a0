"""The episodes that pages replay."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

import trainers
from bridge import BehaviorSpec, Ending, Experience, SensorSpec
from bridge.experience.table import chain
from bridge.sim import LocalPlayers
from bridge.specs import RewardPart
from tests.scenes import Identity
from tests.training import train_on
from trainers.results import showreel
from trainers.results.pages.parts import page, viewer
from trainers.results.showreel import Showreel, showreels_json
from trainers.run.callbacks import reports

PARTS = RewardPart("goal", 1, weight=2.0), RewardPart("other")
SPEC = BehaviorSpec("B", (SensorSpec("floats", (100,)),), 1, reward_parts=PARTS)
STORED = Path(__file__).parents[1] / "fixtures/episodes-v1.json"


def segment(agent, first, decisions, pay=0.0, ending=Ending.TERMINAL):
    """Its observations count the steps, and each action is paid `pay`."""
    step = np.arange(first, first + decisions + 1)
    is_last = step == step[-1]
    columns = {"obs_0": np.outer(step, np.ones(100, "f")), "step": step, "ending": is_last * ending}
    columns |= {"agent_id": np.full_like(step, agent), "reward": np.where(step, pay, 99)}
    columns["reward/goal"] = columns["reward"] / 2
    columns["reward/other"] = np.zeros(len(step))
    return Experience.from_columns(SPEC, columns, chain(~is_last))


def shown(reel):
    (data,) = json.loads(showreels_json([(reel, "", lambda columns: None)]))["reels"]
    return data["episodes"]


def column(episode, name):
    packed = base64.b64decode(episode["columns"][name])
    return np.frombuffer(zlib.decompress(packed), "<f4").reshape(episode["shown"], -1)[:, 0]


def reels_on(path):
    stored = re.search('data-episodes="(.*?)"', path.read_text())[1]
    return json.loads(html.unescape(stored))["reels"]


@pytest.mark.parametrize(("extremes", "wanted"), [(True, [99, 50, 0]), (False, [99, 87, 76])])
def test_the_best_a_typical_and_the_worst_are_kept(extremes, wanted):
    reel, pays = Showreel(2, extremes), np.arange(100.0)
    for pay in np.random.default_rng(0).permutation(pays) if extremes else pays:
        reel.add(segment(1, 0, 1, pay))
    best, typical, worst = (each["reward"] for each in shown(reel))
    assert (best, worst) == (wanted[0], wanted[2])
    assert typical == pytest.approx(wanted[1], abs=15)
    assert len(reel._over) == showreel.KEPT


def test_each_decision_stands_beside_what_it_earned_and_one_with_a_gap_is_dropped():
    reel = Showreel(2, True)
    starts = [segment(agent, 0, 2, 1.0, Ending.OPEN) for agent in (1, 2, 3)]
    ends = [segment(1, 2, 1, 5.0), segment(2, 3, 1, 7.0), segment(3, 2, 1, 9.0)]
    for tables in starts, ends:
        reel.add(Experience.concatenate(tables))
    (episode,) = shown(reel)
    assert column(episode, "obs_0").tolist() == [0, 1, 2]
    assert column(episode, "reward").tolist() == [1, 1, 5]
    assert column(episode, "reward/goal").tolist() == [0.5, 0.5, 2.5]


def test_of_an_endless_episode_the_last_decisions_that_fit_are_shown(monkeypatch):
    monkeypatch.setattr(showreel, "MOST_BYTES", 50_000)
    monkeypatch.setattr(showreel, "MOST_PAGE_BYTES", 700)
    reel = Showreel(2, False)
    for first in range(0, 2000, 20):
        reel.add(segment(1, first, 20, 1.0, Ending.OPEN))
    (episode,) = shown(reel)
    assert len(reel.running[0, 1].rows) * 400 <= 50_000
    assert sum(map(len, episode["columns"].values())) <= 700
    assert episode["reward"] == episode["decisions"] == column(episode, "obs_0")[-1] + 1 == 2000


@pytest.mark.parametrize("trainer", ["ppo", "sac", "td3", "xqc", "poca"])
def test_a_run_and_its_evaluation_show_episodes_with_the_critics_value(
    trainer, tmp_path, monkeypatch, caplog
):
    """An episode is one decision. So Q is its reward, and PPO's V what it earns on average."""
    monkeypatch.setattr(reports, "_REELS_SHARE", 1e9)  # or the clock would choose the episodes
    hyperparameters = {"batch_size": 32, "buffer_size": 256, "learning_rate": 5e-3}
    if trainer not in ("ppo", "poca"):
        hyperparameters |= {"steps_per_update": 4, "buffer_init_steps": 0}
    settings = {"trainer_type": trainer, "hyperparameters": hyperparameters, "max_steps": 1000}
    if trainer == "ppo":
        settings["max_steps"] = 4000
    settings["network_settings"] = {"hidden_units": 16}
    run = train_on(Identity(1), {"default_settings": settings}, tmp_path).folder
    trainers.report(run)
    players, report = LocalPlayers([Identity(1)], 1), tmp_path / "evaluation.html"
    caplog.clear()
    with caplog.at_level("INFO"):
        trainers.evaluate(run / "Identity.onnx", players=players, episodes=16, report=report)
    assert "The report is" in caplog.text and "replay" not in caplog.text

    for (reel,) in reels_on(run / "report.html"), reels_on(report):
        best, typical, worst = reel["episodes"]
        assert best["reward"] >= typical["reward"] >= worst["reward"]
        error = column(typical, "continuous") - column(typical, "obs_0")
        assert column(typical, "reward") == pytest.approx(1 - abs(error))
        if trainer == "poca":
            assert "value" not in typical["columns"]
        else:
            expected = typical["reward"] if trainer == "ppo" else best["reward"]
            assert column(best, "value")[0] == pytest.approx(expected, abs=0.25)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_stored_episodes_and_names_stay_text(tmp_path):
    path = tmp_path / "page.html"
    path.write_text(page("", "", "", [viewer(STORED.read_text())], charts=True), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --virtual-time-budget=5000 --dump-dom"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags.split(), *as_root, f"--user-data-dir={tmp_path}", path.as_uri()]
    drawn = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    drawn = re.search("<section.*</section>", drawn, re.DOTALL)[0]
    assert drawn.count("<circle") == 3 and drawn.count("<canvas") == 1
    assert "&lt;b&gt;goal 1</span>" in drawn and "<b>" not in drawn
    assert "value 0.5</span>" in drawn
