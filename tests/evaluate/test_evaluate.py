import math
from pathlib import Path

import pytest

import trainers
from bridge.sim.local import LocalPlayers
from tests.evaluate.scenes import Duel, Lives
from tests.play.harness import heuristic
from tests.run.helpers import Paid
from tests.scenes import Identity
from tests.training import read_json, small, train_on


def noise(agent, rng):
    return rng.integers(1, 4), rng.normal()


def first(data):
    return data["results"][0]["behaviors"]["Walker"]


def constant(value):
    return heuristic(Path(f"plus{value}.py"), f"return Actions(np.full(len(steps), {value}))")


@pytest.mark.parametrize("new_ids", [False, True])
def test_each_agent_gives_a_fixed_share_however_long_its_episodes(command, new_ids):
    def scene():
        return Lives(lambda agent, _: (50, 1.0) if agent % 2 else (2, 0.0), new_ids=new_ids)

    fair = first(command("evaluate zero --episodes 40 --json -", on=scene()).data)
    assert (fair["mean_reward"], fair["mean_length"], fair["episodes"]) == (0.5, 26, 40)
    hasty = command("play --policy zero --episodes 40 --json -", on=scene()).data
    assert hasty["behaviors"]["Walker"]["mean_reward"] == 0


def test_a_share_waits_for_the_long_episodes_of_equal_agents(command):
    scene = Lives(lambda _, rng: (100, 1.0) if rng.random() < 0.5 else (1, 0.0), agents=200)
    found = first(command("evaluate zero --episodes 301 --seed 1 --json -", on=scene).data)
    assert found["interval"][0] < 0.5 < found["interval"][1] < 0.65
    assert found["episodes"] == 301


def test_the_share_of_an_agent_that_leaves_goes_to_the_others(command):
    scene = Lives(lambda agent, _: (2, float(agent == 0)), leaving=[0])
    found = first(command("evaluate zero --episodes 20 --silence-limit 50 --json -", on=scene).data)
    assert (found["episodes"], found["mean_reward"]) == (20, 1 / 20)


def test_an_endless_episode_is_cut_and_that_is_said_once(command):
    line = "evaluate zero random --episodes 8 --max-episode-length 30 --json -"
    done = command(line, on=Lives(lambda *_: (math.inf, 0)))
    assert (first(done.data)["cut_episodes"], first(done.data)["mean_length"]) == (8, 30)
    assert done.err.count("--max-episode-length") == 1


def test_a_reward_that_is_no_number_is_left_out(command):
    scene = Lives(lambda _, rng: (2, math.nan if rng.random() < 0.3 else 1.0))
    done = command("evaluate zero --episodes 20 --seed 1 --json -", on=scene)
    assert (first(done.data)["mean_reward"], first(done.data)["episodes"]) == (1, 20)
    assert first(done.data)["lost_episodes"] > 0 and "have no return" in done.err


def test_policies_play_the_same_seeds_and_are_ranked(command):
    policies = constant(0.01), "zero", constant(1)
    done = command("evaluate --seed 3 --json out.json", *policies, on=[Lives(noise), Lives(noise)])
    results = read_json(Path("out.json"))["results"]
    assert [each["policy"] for each in results] == ["plus1.py:act", "plus0.01.py:act", "zero"]
    gains = [each["score"] - results[-1]["score"] for each in results]
    assert gains == pytest.approx([1, 0.01, 0], abs=1e-6)
    assert "plus1.py:act is clearly the best." in done.out
    assert "plus0.01.py:act and zero can't be told apart." in done.out


@pytest.mark.parametrize(("require", "status"), [("-1e-1", 0), (0.9, 0), (0.91, 1)])
def test_require_is_a_gate(command, require, status):
    done = command("evaluate zero --json - --require", require, on=Lives(lambda *_: (1, 0.9)))
    assert (done.status, done.data["passed"]) == (status, not status)


def test_ctrl_c_keeps_the_whole_rounds_and_passes_no_gate(command):
    stop = heuristic(
        Path("stop.py"),
        "from signal import SIGINT, raise_signal\nraise_signal(SIGINT)\nreturn Actions()",
    )
    done = command("evaluate --json - --require 5 zero", stop, "random", on=Lives(noise))
    assert [each["policy"] for each in done.data["results"]] == ["zero"]
    assert (done.status, done.data["complete"]) == (1, False)


def test_ctrl_c_keeps_the_episodes_of_the_round_under_way_but_gives_no_verdict(command):
    body = """
        from signal import SIGINT, raise_signal
        act.calls = getattr(act, "calls", 0) + 1
        if act.calls == 12:
            raise_signal(SIGINT)
        return Actions(np.ones(len(steps)))
    """
    line = "evaluate --json - --require 1 zero"
    done = command(line, heuristic(Path("stop.py"), body), on=Lives(lambda *_: (5, 0)))
    best = done.data["results"][0]
    assert (first(done.data)["episodes"], best["score"]) == (8, 1)
    assert (best["stopped"], best["tied_with"], done.status) == (True, ["zero"], 1)
    assert "only 8 of 100 episodes. The round was stopped" in done.err


def test_a_game_that_runs_on_without_agents_gives_the_episodes_that_it_had(command, monkeypatch):
    poll, polls = LocalPlayers.poll, iter(range(6))
    monkeypatch.setattr(
        LocalPlayers, "poll", lambda *args: poll(*args) if next(polls, None) is not None else []
    )
    done = command("evaluate zero --timeout-wait 0.2 --json -", on=Lives(lambda *_: (5, 1)))
    assert (done.status, first(done.data)["episodes"], done.data["complete"]) == (0, 4, True)
    assert "only 4 of 100 episodes. Then the game ran on with no agent asking" in done.err


@pytest.mark.parametrize("losing", [-1, 0])
def test_a_tournament_plays_both_sides(command, losing):
    policies = "zero", constant(0.1), constant(1)
    line = "evaluate --tournament --episodes 41 --json -"
    done = command(line, *policies, on=Duel(edge=0.5, losing=losing))
    assert [list(each.values())[2:] for each in done.data["matches"]] == [
        [21, 0, 20],  # whoever is team 0 wins
        [0, 0, 41],
        [0, 0, 41],
    ]
    best, second, third = done.data["results"]
    assert best["policy"] == "plus1.py:act" and best["rating"] > second["rating"] + 400
    assert (best["tied_with"], second["tied_with"]) == ([], [third["policy"]])


def test_two_teams_make_a_tournament_unless_each_plays_alone(command):
    line = "evaluate --episodes 10 --json - zero"
    [match] = command(line, constant(1), on=Duel()).data["matches"]
    assert (match["wins"], match["draws"], match["losses"]) == (0, 0, 10)
    alone = command(line, constant(1), "--alone", on=Duel()).data
    assert "matches" not in alone and [it["kind"] for it in alone["findings"]] == ["own-rival"]


def test_it_gives_how_far_continuous_actions_jump(command):
    flips = heuristic(Path("flips.py"), "return Actions(0.25 * (-1.0) ** steps.step)")
    done = command("evaluate --episodes 8 --json - zero", flips, on=Lives(lambda *_: (9, 0)))
    jumps = {it["policy"]: it["behaviors"]["Walker"]["action_jump"] for it in done.data["results"]}
    assert jumps == {"zero": 0, "flips.py:act": 0.5} and "action jump" in done.err


def test_with_success_policies_are_ranked_by_that_stat(command):
    class Careful(Lives):
        def step(self, actions, engine):
            engine.record("Calm", float(not actions[0].continuous.any()))
            return super().step(actions, engine)

    line = "evaluate --episodes 8 --success Calm --json - zero"
    results = command(line, constant(1), on=Careful(lambda *_: (2, 0))).data["results"]
    assert [(it["policy"], it["score"]) for it in results] == [("zero", 1), ("plus1.py:act", 0)]


def test_with_success_an_episode_that_is_cut_has_failed(command):
    line = "evaluate --episodes 4 --max-episode-length 9 --success Goal --json - zero"
    done = command(line, constant(1), on=Lives(lambda *_: (math.inf, 0)))
    assert first(done.data)["success"]["mean"] == done.data["results"][0]["score"] == 0


def test_a_game_with_no_end_is_cut_as_a_draw(command):
    class Endless(Duel):
        def step(self, actions, engine):
            return self.reset(engine)

    line = "evaluate --tournament --episodes 12 --max-episode-length 5 --json - zero random"
    assert command(line, on=Endless()).data["matches"][0]["draws"] == 12


def test_equal_last_rewards_are_a_draw(command):
    done = command("evaluate --tournament --episodes 10 --json - zero", constant(0), on=Duel())
    assert done.data["matches"] == [
        {"a": "zero", "b": "plus0.py:act", "wins": 0, "draws": 10, "losses": 0}
    ]


def test_an_opponent_given_by_policy_is_not_scored(command):
    done = command("evaluate --json - --policy Walker?team=1=zero", constant(1), on=Duel())
    assert first(done.data)["mean_reward"] == 1


def test_all_checkpoints_finds_the_one_to_ship(command, tmp_path):
    config = small(checkpoint_interval=1000, max_steps=3000)
    home = train_on(Identity(0, (3,)), config, "results", run_id="first").folder / "Identity"
    files = sorted(home.glob("*-*.onnx"))
    assert len(files) == 4
    line = "evaluate first --all-checkpoints --episodes 400 --seed 1 --json -"
    ranked = [each["policy"] for each in command(line, on=Identity(0, (3,))).data["results"]]
    assert sorted(ranked) == ["first", *map(str, files)]
    assert ranked.index(str(files[2])) < ranked.index(str(files[0]))

    done = command("evaluate random first", on=(scene := Identity(0, (4,))))
    assert (done.status, len(scene.returns)) == (2, 0)  # a misfit is refused before any round


def test_checkpoints_of_several_behaviors_play_together_under_a_short_name(command):
    train_on(Paid([1], names="AB"), small(max_steps=100), "results", run_id="a=b")
    done = command("evaluate a=b --all-checkpoints --json -", on=Paid([1], names="AB"))
    assert [it["policy"] for it in done.data["results"]] == ["a=b", "a=b: A-100.onnx + B-100.onnx"]


def test_a_behavior_that_only_some_policies_met_is_not_ranked_and_that_is_said(command):
    class Late(Paid):
        def reset(self, engine):
            self.specs = Paid([], names="AB" if self.steps else "A").specs
            return super().reset(engine)

    done = command("evaluate zero random --json -", on=Late([1]))
    assert [list(each["behaviors"]) for each in done.data["results"]] == [["A"], ["A", "B"]]
    assert [each["kind"] for each in done.data["findings"]] == ["not-compared"]
    assert done.err.count("Only some policies played 'B'") == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nothing", "There is no policy at 'nothing'"),
        ("zero --tournament", "two or more"),
        ("zero random --tournament --episodes 4", "needs two teams"),
        ("zero --all-checkpoints", "needs a run"),
        ("zero --policy random", "would play every behavior"),
        ("zero --require high", "should be a number"),
        ("zero --relaunch", "needs --env"),
    ],
)
def test_bad_usage_names_its_cause(command, line, words):
    done = command(f"evaluate {line}", on=Lives(noise))
    assert done.status == 2 and words in done.err


def test_the_function_returns_what_the_command_writes(command):
    written = command("evaluate zero random --seed 2 --episodes 9 --json -", on=Lives(noise)).data
    players = LocalPlayers([Lives(noise)], seed=2)
    assert trainers.evaluate(["zero", "random"], players=players, seed=2, episodes=9) == written


def test_the_json_has_all_that_its_first_version_had(command):
    def paths(data, path=()):
        if isinstance(data, list):
            return {it for each in data for it in paths(each, path)}
        items = data.items() if isinstance(data, dict) else ()
        return {path}.union(*(paths(value, (*path, key)) for key, value in items))

    stored = read_json(Path(__file__).parents[1] / "fixtures/evaluate-v1.json")
    line = "evaluate zero random --tournament --require 0 --episodes 10 --seed 1 --json -"
    assert paths(stored) <= paths(command(line, on=Duel()).data)
