import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bridge.errors import PlayerError
from bridge.experience.table import Ending
from bridge.players import Break
from bridge.sim.local import LocalPlayers
from bridge.sim.scenes.pixels import Pixels
from bridge.specs import SensorSpec
from bridge.steps import Steps
from tests.doctor.sick import SENSORS, SPEC, Sick, sets
from tests.scenes import Identity, SpecScene
from tests.training import read_json
from trainers.config import load_config
from trainers.jobs.doctor.examination import Examination
from trainers.jobs.doctor.playtest import Length
from trainers.play.policies import PolicyMap

BRIEF = "doctor --steps 400 --seconds 600 --seed 1 --compare-time-scale 0 --json -"
PICTURES = np.random.default_rng(0).integers(0, 256, (4, 3, 6, 8))


def kinds(done):
    return [(finding["level"], finding["kind"]) for finding in done.data["findings"]]


def frozen(steps, scene):
    steps.observations[1][:] = PICTURES[steps.agent_id]


def stillborn(steps, scene):
    ghost = replace(steps[:1], agent_id=np.int32([100 + scene.age]), done=np.array([True]))
    return Steps.concatenate([ghost, steps])


def rewarded_late(steps, scene):
    steps.reward[:] = np.isin(steps.agent_id, steps.agent_id[steps.done]) & ~steps.done
    steps.reward[steps.reward == 0] = -0.01


def grouped(steps, scene):
    steps.group_id[:], steps.group_reward[:], steps.reward[:] = 1, steps.reward, 0


def vanishes(steps, scene):
    return steps[(steps.agent_id != 2) | (scene.age < 5)]


@pytest.mark.parametrize(
    ("fault", "level", "kind", "said"),
    [
        (sets(0, 0), "warning", "constant-observation", "all zeros"),
        (sets(0, 3, np.s_[:, 2:]), "note", "constant-observation", "indices 2-3"),
        (sets(0, lambda x, _: x * 5e3, np.s_[:, 1]), "warning", "huge-observation", "index 1"),
        (sets(0, 3e38, np.s_[0, 1]), "error", "huge-observation", "3e+38"),
        (sets(0, np.nan, np.s_[:, 2]), "error", "non-finite-observation", "nan at index [2]"),
        (sets(0, -np.inf, np.s_[-1, 0]), "error", "non-finite-observation", "agent 3 sent -inf"),
        (sets(1, 128), "error", "blank-camera", "'camera'"),
        (sets(1, PICTURES[0]), "error", "frozen-camera", "never changed."),
        (frozen, "error", "frozen-camera", "within an episode"),
        (sets("reward", 0), "error", "no-reward", "No reward"),
        (sets("reward", np.nan), "error", "non-finite-reward", "sent nan"),
        (sets("reward", lambda x, _: x * 1e3), "warning", "reward-scale", "critic"),
        (sets("reward", lambda x, _: x * 1e-5), "warning", "reward-scale", "Exploration"),
        (rewarded_late, "warning", "late-reward", "up to 1 come"),
        (stillborn, "warning", "zero-step", "100 zero-step episodes"),
        (sets("action_mask", False, np.s_[-1, 2:]), "error", "all-masked", "1 is masked in 100 "),
        (grouped, "warning", "group-reward", "ppo would misuse"),
        (sets("group_id", 1), "warning", "group-reward", "may earn"),
    ],
)
def test_each_fault_is_named_and_nothing_else(command, fault, level, kind, said):
    done = command(BRIEF, on=Sick(fault))
    assert kinds(done) == [(level, kind)]
    assert said in done.data["findings"][0]["what"]
    assert done.status == (level == "error")


@pytest.mark.parametrize(
    "scene",
    [
        Sick(),
        Pixels(4),
        Identity(branches=(3,), image=True, masks=True),
        SpecScene(replace(SPEC, sensors=(SensorSpec("near", (5, 2), variable_length=True),))),
        Sick(spec=replace(SPEC, sensors=(*SENSORS, SensorSpec("empty", (0,))))),
    ],
)
def test_a_healthy_scene_raises_no_alarm(command, scene):
    assert kinds(command(BRIEF, on=scene)) == []


@pytest.mark.parametrize(("scene", "steps"), [("Balance", 6e3), ("Corridor", 3e3), ("Pixels", 2e3)])
def test_the_real_clients_healthy_scenes_raise_no_alarm(command, unity_builds, scene, steps):
    line = f"doctor --seconds 600 --timeout-wait 600 --seed 1 --json - --steps {steps} --env"
    done = command(line, unity_builds / f"{scene}.x86_64")
    assert (done.status, kinds(done)) == (0, [])
    assert done.data["behaviors"][scene]["time_scale"]["scales"] == [20, 1]


def test_an_agent_that_sees_nothing_change_cant_learn(command):
    done = command(BRIEF, on=Sick(sets(0, 1), replace(SPEC, sensors=SENSORS[:1])))
    assert kinds(done) == [("error", "constant-observation")]


def test_episodes_that_never_end_are_told_from_a_short_watch(command):
    assert kinds(command(BRIEF, on=Sick(ending_chance=0))) == [("note", "endless-episodes")]
    done = command(BRIEF.replace("--steps 400", ""), on=Sick(ending_chance=0))
    assert kinds(done) == [("warning", "endless-episodes")]
    assert done.data["behaviors"]["Patient"]["steps"] >= 4 * 6000


def test_an_agent_that_vanishes_is_told_from_one_that_waits_its_turn(command):
    done = command(f"{BRIEF} --steps 1000", on=Sick(vanishes, ending_chance=0.05))
    assert kinds(done) == [("warning", "vanished")]
    assert "such as agent 2" in done.data["findings"][0]["what"]
    slow = Sick(lambda steps, s: steps[(steps.agent_id != 2) | ~steps.done & (s.age % 250 == 0)])
    assert kinds(command(f"{BRIEF} --steps 1450", on=slow)) == []


@pytest.mark.parametrize(
    ("fault", "behavior"), [(lambda steps, _: steps[:0], None), (sets("done", True), "Patient")]
)
def test_no_decisions_are_named(command, fault, behavior):
    first = command(f"{BRIEF} --seconds 0.3", on=Sick(fault)).data["findings"][0]
    assert (first["kind"], first["behavior"]) == ("no-decisions", behavior)


def player_script(fault):
    root = str(Path(__file__).parents[2])
    Path("game.py").write_text(
        f"import sys\nsys.path.append({root!r})\nfrom bridge.sim.player import run\n"
        f"from tests.doctor.sick import Sick, sets\nrun(Sick({fault}))"
    )
    return "game.py"


def test_a_connected_player_that_never_asks_is_named(command):
    game = player_script("lambda steps, _: steps[:0]")
    done = command(f"{BRIEF} --seconds 0.3 --timeout-wait 600 --env", game)
    assert kinds(done) == [("error", "no-decisions")]


def test_a_score_that_depends_on_the_time_scale_is_named(command):
    game = player_script("sets('reward', lambda x, s: x / s.engine.time_scale)")
    done = command(
        "doctor --steps 1200 --seconds 600 --timeout-wait 600 --json - --seed 1 --env", game
    )
    assert kinds(done) == [("warning", "time-scale")]
    fast, slow = done.data["behaviors"]["Patient"]["time_scale"]["reward"]
    assert 12 < slow / fast < 32


class Cut(LocalPlayers):
    """After 100 reports, whatever `then` gives."""

    def __init__(self, then):
        super().__init__([Sick()], seed=1)
        self.then, self.left = then, 100

    def poll(self, timeout):
        self.left -= 1
        return super().poll(timeout) if self.left >= 0 else self.then()


def examine(players, length):
    examination = Examination(players, PolicyMap(["random"]), load_config())
    examination.playtest.play(length)
    return examination


def died():
    raise PlayerError("Player 0 exited.")


@pytest.mark.parametrize(
    ("then", "found"),
    [(lambda: [Break(0, "stop")], []), (died, ["game-failed"]), (list, ["no-decisions"])],
)
def test_a_game_that_ends_early_is_still_judged(monkeypatch, then, found):
    clock = iter(np.arange(0, 1000, 0.01))
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    result = examine(Cut(then), Length(seconds=30))
    assert [finding.kind for finding in result.findings] == found
    assert result.playtest.scores["Patient"].steps == 400


def test_the_config_says_what_counts_as_a_fault(command, tmp_path):
    def fault(steps, scene):
        steps.observations[0] *= 1000
        steps.reward *= 1000
        grouped(steps, scene)

    found = {kind for _, kind in kinds(command(f"{BRIEF} --write-config c.yaml", on=Sick(fault)))}
    assert found == {"huge-observation", "reward-scale", "group-reward"}
    assert kinds(command(f"{BRIEF} c.yaml", on=Sick(fault))) == []

    (tmp_path / "typo.yaml").write_text("behaviors: {Patent: {}}")
    done = command(f"{BRIEF} typo.yaml", on=Sick())
    assert kinds(done) == [("error", "config"), ("note", "config")]


def test_a_demo_that_doesnt_fit_shows_as_a_difference(command, tmp_path):
    command("play --steps 40 --record rec", on=Sick(spec=replace(SPEC, continuous_size=5)))
    (tmp_path / "c.yaml").write_text("default_settings: {behavioral_cloning: {demo_path: rec}}")
    assert command(f"{BRIEF} c.yaml --json d.json", on=Sick()).status == 1
    (finding,) = read_json(tmp_path / "d.json")["findings"]
    assert finding["kind"] == "demo" and "continuous actions: 1 vs 5" in finding["what"]


def test_notes_stay_bounded_and_whole(monkeypatch):
    monkeypatch.setattr("trainers.jobs.doctor.playtest.MOST_LIVES", 30)
    scene = SpecScene(SPEC, episode_length=70, reward=0.5)
    result = examine(LocalPlayers([scene]), Length(600, steps=4000))
    seen = result.playtest.notes["Patient"]
    assert (len(seen.lives), seen.reward.count) == (30, scene.decisions)
    assert 4 < len(seen.sensors[1].frames) <= 8
    lives = {(life.length, life.reward, life.ending) for life in seen.lives}
    assert lives == {(70, 35, Ending.TERMINAL)}
