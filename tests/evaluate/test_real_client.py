"""Against Unity's own client."""

from pathlib import Path

import pytest

from bridge.link import builds
from tests.play.harness import heuristic
from tests.run.commands import free_port, press_play
from tests.training import read_json

BALANCE = """
seen = steps.observations[0]
return Actions((-4 * seen[:, [0, 1]] - 0.5 * seen[:, [2, 4]] - 0.8 * seen[:, [5, 7]]).clip(-1, 1))
"""
CHASE = """
way = steps.observations[0][:, 2:4]
return Actions(discrete=1 + (way > 0.05).astype(int) - (way < -0.05))
"""


@pytest.fixture
def launches(monkeypatch):
    launched, launch = [], builds.Build._launch
    monkeypatch.setattr(builds.Build, "_launch", lambda it: launched.append(it) or launch(it))
    return launched


def test_builds_launch_once_and_each_policy_starts_from_a_reset(command, unity_builds, launches):
    script = heuristic(Path("balance.py"), BALANCE)
    line = "evaluate --episodes 4 --num-envs 2 --seed 1 --parameter mass=3 --json - --env"
    more = "--env-args", "--agents", 2
    done = command(line, unity_builds / "Balance.x86_64", "random", script, "zero", *more)
    best, *rest = done.data["results"]
    assert best["policy"] == script and len(launches) == 2
    assert best["behaviors"]["Balance"]["mean_reward"] == pytest.approx(100, abs=0.2)
    assert all(each["score"] < 5 and each["stats"] == {"Balance/Mass": 3} for each in rest)


def test_with_relaunch_a_build_repeats_its_episodes(command, unity_builds, launches):
    line = "evaluate random random --relaunch --episodes 20 --json - --env"
    one, other = command(line, unity_builds / "Corridor.x86_64").data["results"]
    assert one == other and len(launches) == 2


def test_a_tournament_in_the_editor_counts_the_games_of_groups(command, unity_builds):
    port, script = free_port(), heuristic(Path("chase.py"), CHASE)
    editor = []

    def play(record):
        if not editor:
            editor.append(
                press_play(unity_builds / "Teams.x86_64", port, "--ledger", "ledger.json")
            )
        return True

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainers.play.playthrough.logger.filters", [play])  # "Waiting for Play"
        line = "evaluate --tournament --episodes 24 --seed 1 --json - --editor-port"
        done = command(line, port, "random", script)
    assert editor[0].wait(60) == 0
    (match,) = done.data["matches"]
    assert match["wins"] + match["draws"] + match["losses"] == 24 and match["losses"] >= 22
    scene = read_json(Path("ledger.json"))["scene"]
    assert scene["removed"] > 0 and min(scene["team_0_wins"], scene["team_1_wins"]) >= 10
    assert done.data["results"][0]["policy"] == script


def test_agents_that_switch_vanish_and_respawn_still_give_their_shares(command, unity_builds):
    line = "evaluate random --episodes 30 --seed 1 --silence-limit 500 --json - --env"
    (result,) = command(line, unity_builds / "Switch.x86_64").data["results"]
    assert [result["behaviors"][name]["episodes"] for name in ("SwitchA", "SwitchB")] == [30, 30]
