import pickle

import numpy as np
import pytest

from bridge.recordings.dataset import open_dataset
from bridge.sim.scenes.churn import Churn
from bridge.specs import BehaviorSpec, SensorSpec
from tests.docs import code_blocks
from tests.play.harness import heuristic
from tests.scenes import Identity, SpecScene
from tests.training import read_json, small, train_on
from trainers.play.policies import load_policy

SPEC = BehaviorSpec("Walker", (SensorSpec("eyes", (3,)),), 2, (3,))
CUE = "return Actions(discrete=steps.observations[0].argmax(axis=1))"


def test_a_heuristic_that_repeats_the_cue_is_perfect(command, tmp_path):
    scene = Identity(branches=(4,), masks=True)
    policy = heuristic(tmp_path / "cue.py", f"print(spec.name)\n{CUE}")
    done = command("play --steps 160 --json - --policy", policy, on=scene)
    assert done.data["behaviors"]["Identity"]["mean_reward"] == scene.score == 1
    assert "Identity\n" in done.err  # and not in the JSON


def test_the_cue_on_the_real_client_leaves_no_wrong_answers(command, tmp_path, unity_builds):
    body = """
        cue = steps.observations[0][:, :3].argmax(axis=1)
        return Actions(continuous=cue - 1) if spec.continuous_size else Actions(discrete=cue)
    """
    flags = "--env", unity_builds / "Switch.x86_64", "--policy", heuristic(tmp_path / "c.py", body)
    game = "--env-args", "--late", 100, "--ledger", tmp_path / "ledger.json"
    done = command("play --steps 5000 --seed 1 --timeout-wait 600 --json -", *flags, *game)
    ledger = read_json(tmp_path / "ledger.json")
    assert ledger["scene"]["right_answers"] > 4000
    assert "wrong_answers" not in ledger["scene"]  # it lists only what has happened
    for name in ("SwitchA", "SwitchB", "SwitchLate"):
        ours, theirs = done.data["behaviors"][name], ledger["behaviors"][f"{name}?team=0"]
        assert ours["steps"] == theirs["actions"] > 0
        assert ours["mean_reward"] > 0.5


def test_state_is_an_agents_own_and_goes_with_its_episode(command, tmp_path):
    body = """
        assert len(steps) and not steps.done.any()
        for state, step, agent in zip(steps.state, steps.step, steps.agent_id):
            assert state.get("asked", 0) == step and state.setdefault("id", agent) == agent
            state["asked"] = step + 1
        return Actions()
    """
    policy = heuristic(tmp_path / "count.py", body)
    done = command("play --steps 5000 --seed 1 --json - --policy", policy, on=[Churn(), Churn()])
    assert done.status == 0, done.err
    assert sum(each["episodes"]["terminal"] for each in done.data["behaviors"].values()) > 50


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("x = 1\nreturn 1 / 0", "division by zero\n  bad.py, line 5: return 1 / 0"),
        ("return np.zeros((4, 2))", "returned ndarray. It must return bridge.Actions"),
        ("return Actions(np.zeros((4, 3)))", "shape (4, 3), but 4 decisions need (4, 2)"),
        ("return Actions([[0, 0], [0]])", "aren't an array"),
        ("return Actions([[0, 0], [0, 0], [np.nan, 0], [0, 0]])", "[nan, 0.0] to agent 2"),
        ("return Actions([[0, 0], [1e39, 0], [0, 0], [0, 0]])", "to agent 1"),
        ("return Actions(discrete=[0, 3, 0, 0])", "chose 3 in branch 0 for agent 1"),
        ("return Actions(discrete=[0, 0, 0, 0.5])", "may take only [0, 1, 2]"),
    ],
)
def test_a_bad_answer_names_the_line_or_the_agent(command, tmp_path, body, said):
    done = command("play --policy", heuristic(tmp_path / "bad.py", body), on=SpecScene(SPEC))
    assert done.status == 1
    assert said in done.err and "Traceback" not in done.err


def test_a_masked_action_never_reaches_the_game(command, tmp_path):
    scene = SpecScene(SPEC, masks=True)
    policy = heuristic(tmp_path / "bad.py", "return Actions(discrete=steps.action_mask.argmin(1))")
    done = command("play --seed 1 --policy", policy, on=scene)
    assert (done.status, scene.forbidden) == (1, 0)
    assert "which may take only [" in done.err


@pytest.mark.parametrize(
    ("source", "name", "said"),
    [
        (b"def act(steps, spec)\n  pass", "h.py:act", "expected ':' (h.py, line 1)"),
        (b"def act(steps, spec): pass", "h.py:atc", "no function `atc`."),
        (b"def act(steps): pass", "h.py:act", "must take two arguments"),
        (b"\nimport nowhere", "h.py:act", "h.py, line 2: import nowhere"),
        (b"\n\n# caf\xe9", "h.py:act", "isn't UTF-8"),
        (b"", "h.py", "as in h.py:act"),
        (b"", "C:h.py", "as in C:h.py:act"),
        (b"", "other.py:act", "Can't read"),
        (b"", "randm", "There is no policy at 'randm'"),
    ],
)
def test_a_bad_policy_is_refused_before_the_game_starts(command, tmp_path, source, name, said):
    (tmp_path / "h.py").write_bytes(source)
    scene = SpecScene(SPEC)
    done = command("play --policy", name, on=scene)
    assert (done.status, scene.resets) == (2, 0)
    assert said in done.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_plays(command, tmp_path, encoding):
    scene = Identity(branches=(3,))
    policy = heuristic(tmp_path / "my cue=1.PY", f"x = 'é'\r\n{CUE}", encoding)
    assert command("play --steps 64 --policy", policy, on=scene).status == 0
    assert scene.score == 1


def test_edits_take_over_and_broken_ones_dont(command, tmp_path, monkeypatch):
    monkeypatch.setattr("trainers.play.heuristic.CHECK_EVERY", 0)
    path, seen = tmp_path / "live.py", []

    def gives(value):
        return f"return Actions(np.full((len(steps), 2), {value}))"

    edits = [gives(0.25), "return (", gives("1 / 0"), gives(0.125)]

    class Edited(SpecScene):
        def step(self, actions, engine):
            seen.append(float(actions[0].continuous[0, 0]))
            if edits:
                heuristic(path, edits.pop(0))
            return super().step(actions, engine)

    done = command("play --steps 24 --policy", heuristic(path, gives(1)), on=Edited(SPEC))
    assert seen == [1, 0.25, 0.25, 0.25, 0.125]
    assert "was never closed" in done.err and "ZeroDivisionError" in done.err


def test_a_seed_repeats_a_heuristic_that_draws(command, tmp_path):
    policy = heuristic(tmp_path / "h.py", "return Actions(np.random.rand(len(steps), 2))")
    scenes = [SpecScene(SPEC) for _ in range(3)]
    for scene, seed in zip(scenes, (1, 1, 2), strict=True):
        command(f"play --steps 20 --seed {seed} --policy", policy, on=scene)
    first, again, other = (scene.actions[0].continuous.tolist() for scene in scenes)
    assert first == again != other


def test_a_heuristic_can_be_sent_to_another_process(tmp_path):
    policy = load_policy(heuristic(tmp_path / "h.py", "return Actions(discrete=[2] * 4)"), SPEC)
    scene = SpecScene(SPEC)
    steps = scene.entries(0, np.random.default_rng(0)).steps
    assert pickle.loads(pickle.dumps(policy)).act(steps).discrete.tolist() == [[2]] * 4


class Pair:
    """Two scenes side by side."""

    def __init__(self, *scenes):
        self.scenes = scenes

    def reset(self, engine):
        return self.apart([scene.reset(engine) for scene in self.scenes])

    def step(self, actions, engine):
        pairs = zip(self.scenes, actions, strict=True)
        return self.apart([scene.step([answer], engine) for scene, answer in pairs])

    def apart(self, lists):
        lists[1][0].steps.agent_id += 1000
        return [each[0] for each in lists]


def test_a_heuristic_or_a_frozen_run_plays_beside_a_learner(tmp_path):
    def train(run_id, **behaviors):
        scenes = [Identity(branches=(3,), name=name) for name in "AB"]
        config = small(max_steps=4000) | {"behaviors": behaviors}
        return train_on(Pair(*scenes), config, tmp_path, run_id=run_id), scenes

    result, (a, b) = train("first", A={"policy": heuristic(tmp_path / "cue.py", CUE)})
    assert (a.score, result.behaviors["A"]["updates"], list(result.models)) == (1, 0, ["B"])
    assert b.score > 0.8

    result, (a, b) = train("second", B={"policy": str(tmp_path / "first")})
    assert (result.behaviors["B"]["updates"], list(result.models)) == (0, ["A"])
    assert min(a.score, b.score) > 0.8


def test_the_documented_examples_work(command, tmp_path):
    (tmp_path / "goalie.py").write_text(code_blocks("cli.md")[0], encoding="utf-8")
    (tmp_path / "c.yaml").write_text(code_blocks("cli.md", "yaml")[0], encoding="utf-8")
    scene = SpecScene(SPEC, episode_length=99)
    assert command("play --steps 200 --policy goalie.py:act --record rec", on=scene).status == 0
    for table in open_dataset("rec").read("Walker"):
        assert (table.discrete[table.transitions] != table.discrete[table.transitions + 1]).all()
    assert command("inspect c.yaml --json").data["warnings"] == []
