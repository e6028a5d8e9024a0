import io
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from bridge.recordings.dataset import open_dataset
from bridge.specs import BehaviorSpec, SensorSpec
from tests.evaluate.scenes import Lives
from tests.play.harness import heuristic
from tests.scenes import Identity, SpecScene
from tests.training import read_json, small, train_on
from trainers.play.scores import Spread

SPEC = BehaviorSpec("Walker", (SensorSpec("eyes", (3,)),), 2, (3, 2))


def test_the_scores_are_the_games(command):
    scene = SpecScene(SPEC, episode_length=5, reward=0.5, interrupted=True, masks=True)
    done = command("play --episodes 12 --seed 1 --json -", on=scene)
    score = done.data["behaviors"]["Walker"]
    assert (score["steps"], score["reward_sum"], score["mean_reward"]) == (64, 30, 2.5)
    assert (score["live_agents"], score["peak_live_agents"], score["updates"]) == (4, 4, 0)
    endings = {"terminal": 0, "interrupted": 12, "zero_step": 0, "switched": 0, "abandoned": 0}
    assert score["episodes"] == endings
    assert (score["length"]["mean"], scene.forbidden) == (5, 0)
    assert "4 live; ended: 12 interrupted" in done.err


@pytest.mark.parametrize(("asked", "played"), [(1, 4), (4, 4), (5, 8), (1000, 1000)])
def test_it_stops_with_the_exchange_that_reaches_the_steps(command, asked, played):
    done = command(f"play --steps {asked} --json -", on=SpecScene(SPEC))
    assert done.data["behaviors"]["Walker"]["steps"] == played


def test_the_score_counts_the_episodes_that_are_still_running(command):
    def played(steps):
        scene = Lives(lambda _, rng: (50, 1.0) if rng.random() < 0.5 else (2, 0.0), agents=100)
        done = command(f"play --policy zero --steps {steps} --seed 1 --json -", on=scene)
        return done.data["behaviors"]["Walker"]

    assert played(3000)["score"]["interval"] is None
    late = played(7000)
    assert late["mean_reward"] < late["score"]["interval"][0] < 0.5 < late["score"]["interval"][1]


def test_moments_agree_with_the_whole_sample():
    moments = Spread()
    for part in ([1e9 + 1], [], [1e9 + 2, 1e9 + 3], [1e9 + 4, 1e9 + 5]):
        moments.add(np.array(part))
    assert (moments.mean - 1e9, moments.std) == pytest.approx((3, 2.5**0.5))
    reach = 2.776 * 0.5**0.5  # Student's t for 4 degrees of freedom, from a table
    assert np.array(moments.interval) - 1e9 == pytest.approx([3 - reach, 3 + reach], abs=0.005)


def test_zero_takes_the_first_allowed_choice(command):
    scene = SpecScene(SPEC, masks=True)
    command("play --policy zero --steps 400 --seed 1", on=scene)
    assert (scene.forbidden, scene.actions[0].continuous.any()) == (0, False)


def test_each_team_can_have_its_policy(command):
    scene = SpecScene(SPEC, teams=2)
    line = "play --steps 80 --policy random --policy Walker?team=1=zero --policy Ghost=zero"
    done = command(line, on=scene)
    assert [bool(each.continuous.any()) for each in scene.actions] == [True, False]
    assert "team 1" in done.out and "'Ghost', but no such behavior" in done.err
    done = command("play --policy Ghost=zero", on=scene)
    assert done.status == 2 and "has the behavior 'Walker'" in done.err


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    scene = Identity(branches=(3,))
    return train_on(scene, small(max_steps=4000), tmp_path_factory.mktemp("results")).folder


@pytest.mark.parametrize(
    "policy",
    ["ppo", "ppo --best", "ppo/Identity", "ppo/Identity.onnx", "ppo/Identity/checkpoint.pt"],
)
def test_a_run_plays_in_every_form(command, trained, policy):
    scene = Identity(branches=(3,))
    line = f"play --steps 320 --deterministic --policy {policy} --results-dir"
    assert command(line, trained.parent, on=scene).status == 0
    assert scene.score == 1


@pytest.mark.parametrize("file", ["Identity.onnx", "Identity/checkpoint.pt"])
def test_a_policy_that_doesnt_fit_says_how(command, trained, file):
    done = command("play --policy", trained / file, on=Identity(branches=(4,)))
    assert done.status == 2
    assert "[3]" in done.err and "[4]" in done.err


@pytest.mark.parametrize("file", ["Identity.onnx", "Identity/checkpoint.pt"])
@pytest.mark.parametrize("line", ["play --policy", "doctor --policy", "train c.yaml"])
def test_a_damaged_policy_is_refused_before_any_game(command, trained, tmp_path, line, file):
    cut = tmp_path / "lr=0.1" / file
    cut.parent.mkdir(parents=True)
    cut.write_bytes((trained / file).read_bytes()[:300])
    (tmp_path / "c.yaml").write_text(f"behaviors: {{Identity: {{policy: 'lr=0.1/{file}'}}}}")
    words = [cut] if line.endswith("--policy") else []
    done = command(line, *words, "--env", "no-such-game")
    assert done.status == 2 and "lr=0.1" in done.err
    assert "cut short" in done.err or "is damaged" in done.err


@pytest.mark.parametrize("ended", [True, False])
def test_a_run_of_ml_agents_plays_and_is_described(command, trained, tmp_path, ended):
    """Its layout. The model beside the behavior's folder comes only when training ends well."""
    (tmp_path / "stock/run_logs").mkdir(parents=True)
    (tmp_path / "stock/Identity").mkdir()
    for name in ("checkpoint.pt", "Identity-999.pt", "Identity-999.onnx"):
        (tmp_path / "stock/Identity" / name).write_bytes(b"not to be read")
    latest = "Identity.onnx" if ended else "Identity/Identity-1999.onnx"
    shutil.copy(trained / "Identity.onnx", tmp_path / "stock" / latest)
    for path in ("stock", "stock/Identity"):
        scene = Identity(branches=(3,))
        assert command("play --steps 64 --deterministic --policy", path, on=scene).status == 0
        assert scene.score == 1
        assert command("inspect", path).status == 0
    data = command("inspect stock --json").data
    assert data["behaviors"]["Identity"]["discrete_branches"] == [3]
    assert "ML-Agents'" in data["warnings"][0]
    assert "Leave out --best" in command("play --best --policy stock", on=scene).err


def test_a_policy_without_its_flag_is_told_of_it(command):
    done = command("play results/first")
    assert done.status == 2 and "follows its flag" in done.err
    assert "needs quotes" in command("play --policy my first").err


def test_unitys_own_recurrent_model_plays(command, unity_samples):
    sensors = SensorSpec("rays", (105,)), SensorSpec("step", (3,))
    scene = SpecScene(BehaviorSpec("Hallway", sensors, 0, (5,)), masks=True)
    done = command("play --steps 200 --policy", unity_samples / "models/Hallway.onnx", on=scene)
    assert (done.status, scene.forbidden, scene.decisions) == (0, 0, 196)


def test_a_failure_loses_neither_rows_nor_scores(command, tmp_path):
    policy = heuristic(tmp_path / "h.py", "assert steps.step[0] < 10\nreturn Actions()")
    scene = SpecScene(SPEC, episode_length=50)
    assert command("play --record rec --json s.json --policy", policy, on=scene).status == 1
    assert open_dataset("rec").describe()["transitions"] == scene.decisions == 40
    assert read_json(tmp_path / "s.json")["behaviors"]["Walker"]["reward_sum"] == 40


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_play_with_everything_written(command, number):
    class Interrupted(SpecScene):
        def step(self, actions, engine):
            if self.decisions == 100:
                signal.raise_signal(number)
            return super().step(actions, engine)

    done = command("play --record rec --json -", on=Interrupted(SPEC))
    assert done.status == 0
    assert open_dataset("rec").describe()["steps"] == done.data["behaviors"]["Walker"]["steps"]


def test_json_replaces_only_its_own_kind(command, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    for line, status in (("", 2), ("--force", 0), ("", 0)):
        assert command(f"play --steps 8 --json mine.json {line}", on=SpecScene(SPEC))[0] == status
        assert (read_json(tmp_path / "mine.json") == {}) == (status == 2)


def test_single_stepping_follows_one_agent(command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n3\na\nwhat\nq\n"))
    spec = BehaviorSpec("Wal\x1b[2Jker", (SensorSpec("ey\nes", (3,)),), 2, (3,))
    scene = SpecScene(spec, episode_length=2, reward=0.5)
    done = command("play --agent 2 --policy zero", on=scene)
    assert (done.status, scene.decisions) == (0, 20)
    assert done.out.count("agent 2") == 7 and done.out.count("agent 3") == 1
    for text in ("ey\\nes [3]: [", "report: 0.5", "action: [0. 0.]", "takes 0 of [0, 1, 2]"):
        assert text in done.out
    assert "the episode ends: terminal" in done.out and "\x1b" not in done.out


def test_random_play_never_imports_torch(tmp_path):
    words = ["play", "--env", "builtin:balance", "--steps", "64", "--record", "rec"]
    code = f"import sys, trainers.cli\nassert trainers.cli.main({words}) == 0\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert {b"torch", b"pyarrow"} & set(done.stdout.split()) == {b"pyarrow"}
