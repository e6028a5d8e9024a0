"""Whole runs on a cluster in this process: every trainer, and every part of a run."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from bridge.errors import InputError
from bridge.recordings.dataset import open_dataset
from bridge.sim.local import LocalPlayers
from bridge.specs import BehaviorSpec, SensorSpec
from tests.cluster.threads import Nodes, PromptActor
from tests.docs import code_blocks
from tests.features.scenes import Duel
from tests.features.test_curriculum import School, lessons
from tests.scenes import Identity, SpecScene
from tests.training import read_json, small
from trainers import Callback, train
from trainers.algorithms.ppo import PPO
from trainers.cluster import worker
from trainers.cluster.messages import pack_policy, unpack_policy
from trainers.config import NetworkSettings
from trainers.jobs import train as start
from trainers.networks.actor import Actor
from trainers.policy.actor_policy import ActorPolicy
from trainers.run import loop

SPEC = BehaviorSpec("Crowd", (SensorSpec("x", (3,)),), 1, (2,))
OFF_POLICY = {"batch_size": 32, "buffer_init_steps": 100, "steps_per_update": 50}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Trains on actors that each play a `scene()`. Gives summary.json, and the scenes.

    Neither threads nor clocks decide which rows arrive together, so the seed fixes the outcome.
    """
    for module, name in (loop, "_PATIENCE"), (worker, "LONGEST_CALL"):
        monkeypatch.setattr(module, name, 600)
    monkeypatch.setattr("trainers.cluster.source.GRACE", 120)

    def run(scene, config, actors=2, **flags):
        nodes = Nodes(lambda _: scene(), PromptActor)

        def open_source(config, players, folder, seed, stack):
            return stack.enter_context(closing(nodes.cluster(actors, seed=seed)))

        monkeypatch.setattr(start, "_open_source", open_source)
        flags |= {"env": "unused", "ray_address": "local", "actors": actors, "seed": 1}
        result = train(config, results_dir=tmp_path, **flags)
        return read_json(result.folder / "summary.json"), nodes.scenes

    return run


@pytest.mark.parametrize("threaded", [False, True])
def test_ppo_learns_and_the_summary_lists_each_actor(run, threaded):
    summary, scenes = run(lambda: Identity(0, (3,)), small(max_steps=8000, threaded=threaded))
    entry, steps = summary["behaviors"]["Identity"], [it["steps"] for it in summary["actors"]]
    assert min(scene.score for scene in scenes) > 0.85
    assert len(steps) == 2
    assert min(steps) > 0
    assert sum(steps) == entry["steps"]
    assert entry["live_agents"] == entry["peak_live_agents"] == 32
    assert "policy_lag" in entry


def test_ppo_clips_around_its_own_policy_and_not_the_older_one_that_played(run, monkeypatch):
    drifts, update = [], PPO.update

    def watched(learner, rollout, step):
        metrics = update(learner, rollout, step)
        drifts.append(rollout.columns["drift"][rollout.experience.transitions].log().abs().mean())
        return metrics

    monkeypatch.setattr(PPO, "update", watched)
    run(lambda: Identity(0, (3,)), small())
    assert drifts[0] < 1e-5 < 0.01 < drifts[1]


@pytest.mark.parametrize("trainer", ["poca", "sac", "td3", "ddpg", "maddpg", "recurrent ppo"])
def test_every_trainer_updates_its_actors(run, trainer):
    class Versions(Callback):
        newest = 0

        def on_harvest(self, run, harvest):
            for table in harvest.experience.values():
                self.newest = max(self.newest, table.version.max())

    settings = small(max_steps=3000)["default_settings"] | {"trainer_type": trainer.split()[-1]}
    if trainer == "recurrent ppo":
        settings["network_settings"] = {"memory": {"memory_size": 8, "sequence_length": 4}}
    elif trainer != "poca":
        settings["hyperparameters"] = OFF_POLICY
    versions = Versions()
    summary, scenes = run(
        lambda: SpecScene(SPEC, 8, group_size=2, masks=True),
        {"default_settings": settings},
        callbacks=[versions],
    )
    assert summary["behaviors"]["Crowd"]["updates"] > 10
    assert versions.newest > 1
    assert not any(scene.forbidden for scene in scenes)


def test_a_resumed_run_counts_on_even_with_fewer_actors(run):
    before, _ = run(lambda: SpecScene(SPEC), small(max_steps=3000), actors=3)
    goal = before["behaviors"]["Crowd"]["training_steps"] + 1000
    after, _ = run(lambda: SpecScene(SPEC), small(max_steps=goal), resume=True)
    steps = [[actor["steps"] for actor in each["actors"]] for each in (before, after)]
    assert sum(steps[1]) == after["behaviors"]["Crowd"]["steps"] > sum(steps[0])
    assert steps[1][2] == steps[0][2]
    assert after["behaviors"]["Crowd"]["updates"] > before["behaviors"]["Crowd"]["updates"]


def test_a_recording_holds_every_decision_once(run, tmp_path):
    summary, scenes = run(lambda: SpecScene(SPEC), small(), record=str(tmp_path / "tape"))
    dataset = open_dataset(tmp_path / "tape")
    assert dataset.describe()["steps"] == summary["behaviors"]["Crowd"]["steps"]
    transitions = sum(len(table.transitions) for table in dataset.read("Crowd"))
    assert transitions == sum(scene.decisions for scene in scenes)


def test_returns_from_one_lesson_never_pass_the_next(run):
    criteria = {"measure": "reward", "threshold": 0.5, "min_lesson_length": 16}
    summary, scenes = run(
        lambda: School(pay=lambda level, step: level == 0),
        small(max_steps=4000) | lessons(criteria, criteria),
    )
    assert summary["lessons"]["level"]["number"] == 1
    assert [scene.seen[-1] for scene in scenes] == [1, 1]


def test_stats_come_from_every_actor(run):
    class Marks(Callback):
        def __init__(self):
            self.players = []

        def on_harvest(self, run, harvest):
            self.players += [stat.player for stat in harvest.stats]

    marks = Marks()
    _, scenes = run(lambda: School(mark=lambda *_: 1.0), small(), callbacks=[marks])
    assert sorted(np.bincount(marks.players)) == sorted(len(scene.seen) for scene in scenes)


def test_in_self_play_teams_take_turns_and_opponents_improve_too(run):
    class Watched(Duel):
        def judge(self, ours, theirs):
            self.best_share = min(np.mean(ours == 4), np.mean(theirs == 4))
            return super().judge(ours, theirs)

    turns = {"save_steps": 500, "swap_steps": 200, "team_change": 2000, "window": 2}
    config = small(self_play=turns, max_steps=9000)
    summary, scenes = run(Watched, config)
    assert min(scene.resets for scene in scenes) >= 3
    assert min(scene.best_share for scene in scenes) > 0.8
    assert summary["behaviors"]["Duel"]["elo"] > 1200
    assert run(Duel, config, force=True)[0]["behaviors"] == summary["behaviors"]


def test_a_heuristic_plays_on_the_actors(run, tmp_path):
    (tmp_path / "rule.py").write_text(
        "import bridge\n"
        "def act(steps, spec):\n"
        "    return bridge.Actions(continuous=steps.observations[0])\n"
    )
    policy = f"{tmp_path / 'rule.py'}:act"
    summary, _ = run(
        lambda: Identity(2), {"default_settings": {"policy": policy, "max_steps": 900}}
    )
    assert summary["behaviors"]["Identity"]["mean_reward"] == pytest.approx(1)


def test_a_custom_network_is_found_by_its_path_where_it_was_never_imported(tmp_path, monkeypatch):
    file = tmp_path / "net.py"
    file.write_text(next(it for it in code_blocks("networks.md") if "class Residual" in it))
    policy = ActorPolicy(Actor(SPEC, NetworkSettings(custom_network=f"{file}:Residual"), "clipped"))
    data, module = pack_policy(policy), type(policy.actor.body.encoder.custom).__module__
    del sys.modules[module]
    np.testing.assert_equal(unpack_policy(data, policy.rng).weights(), policy.weights())
    file.unlink()
    with pytest.raises(InputError, match="there is no file"):
        unpack_policy(data, policy.rng)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "needs --env"),
        ({"env": "builtin:balance", "players": LocalPlayers([])}, "players of this process"),
        ({"data": "tape"}, "leave out --ray-address"),
    ],
)
def test_what_cannot_be_played_on_a_cluster_is_refused(flags, message, tmp_path):
    config = {"default_settings": {"trainer_type": "bc" if "data" in flags else "ppo"}}
    with pytest.raises(InputError, match=message):
        train(config, ray_address="local", results_dir=tmp_path, **flags)


def test_without_ray_the_error_says_what_to_install(tmp_path):
    code = "import sys; sys.modules['ray'] = None; from trainers.cli import main; sys.exit(main())"
    words = "train", "--env", "builtin:balance", "--ray-address", "local"
    done = subprocess.run(
        [sys.executable, "-c", code, *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "pip install ray" in done.stderr


def test_one_module_imports_ray():
    root = Path(__file__).parents[2]
    importers = {
        file.name
        for package in ("bridge", "trainers")
        for file in (root / package).rglob("*.py")
        for line in file.read_text(encoding="utf-8").splitlines()
        if line.replace(".", " ").split()[:2] in (["import", "ray"], ["from", "ray"])
    }
    assert importers == {"on_ray.py"}


def test_a_crowd_on_actors_learns_on_time_and_its_findings_reach_its_behavior(run, caplog):
    class Wild(SpecScene):
        def step(self, actions, engine):
            [entries] = super().step(actions, engine)
            entries.steps.observations[0][0, 1] += 1e6 * (self.age == 5)
            return [entries]

    class Listener(Callback):
        def on_end(self, run):
            kinds.extend(each.kind for each in run.behaviors["Crowd"].findings)

    kinds, config = [], small(time_horizon=1000, max_steps=4000)
    summary, _ = run(lambda: Wild(SPEC, 30, episode_length=1000), config, callbacks=[Listener()])
    entry = summary["behaviors"]["Crowd"]
    assert kinds.count("outlier") == caplog.text.count("at index 1 was 1e+06") == 1
    assert entry["clipped_outliers"] == 2 and entry["updates"] >= 4 * 12
    assert "not_delivered" not in entry["step_accounts"]


@pytest.mark.parametrize("network", [{}, {"memory": {"memory_size": 8}}])
def test_auto_changes_over_from_its_probe_while_the_actors_play_on(run, network):
    settings = {"network_settings": {"hidden_units": 8, **network}, "max_steps": 4000}
    settings["game_speed"] = 9000
    summary, _ = run(lambda: SpecScene(SPEC), {"default_settings": settings}, auto=True)
    assert summary["behaviors"]["Crowd"]["updates"] > 0


def test_actors_hold_exams(run):
    entry = run(lambda: Identity(0, (2,)), small(exams=True, max_steps=6000))[0]
    entry = entry["behaviors"]["Identity"]
    assert entry["step_accounts"]["exams"] > 0 and entry["recent"]["reward"]["mean"] > 0.6
