"""A reward in named parts: hidden from policies, shown, weighed, and paid anew on a resume."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import trainers
from bridge import BehaviorSpec, Collector, InputError, SensorSpec, open_dataset
from bridge.sim import LocalPlayers, agent_list, with_restarts
from bridge.steps import ZeroPolicy
from tests.training import small, train_on
from trainers.buffers.replay.file import load_replay
from trainers.buffers.replay.table import Table
from trainers.export.loader_checks import check_model
from trainers.play.policies import load_policy

SIZES = {"eye": 3, "state": 2}
ALL = "eye", "reward/aim", "reward/time", "state"


class Aim:
    """Episodes of 10 decisions. Each pays the action as `aim`, -0.1 as `time`, and 0.5 unnamed."""

    def __init__(self, names=ALL, group=0, sign=1):
        sensors = tuple(SensorSpec(name, (SIZES.get(name, 1),)) for name in names)
        self.spec, self.group, self.sign = BehaviorSpec("A", sensors, 1), group, sign

    def look(self, engine, aim, time):
        paid = {"reward/aim": aim[:, None], "reward/time": np.full((8, 1), time)}
        return [paid.get(it.name, engine.rng.random((8, *it.shape))) for it in self.spec.sensors]

    def reset(self, engine):
        self.age = 0
        return [agent_list(self.spec, self.look(engine, np.zeros(8), 0), group_id=self.group)]

    def step(self, actions, engine):
        self.age += 1
        aim, done = self.sign * actions[0].continuous[:, 0], self.age % 10 == 0
        seen = self.look(engine, aim, -0.1)
        entries = agent_list(self.spec, seen, reward=aim + 0.4, done=done, group_id=self.group)
        return [with_restarts(entries, seen)]  # as with Unity, a first decision may carry rewards


REPLAY = {
    "batch_size": 32,
    "buffer_init_steps": 0,
    "buffer_size": 2000,
    "steps_per_update": 8,
    "save_replay_buffer": True,
}
HYPER = {"ppo": {"batch_size": 32, "buffer_size": 128}, "xqc": REPLAY | {"random_steps": 100}}


def train(folder, steps, trainer="sac", scene=None, **flags):
    hyper = HYPER.get(trainer, REPLAY)
    config = small(trainer_type=trainer, hyperparameters=hyper, max_steps=steps, summary_freq=160)
    return train_on(scene or Aim(), config, folder, **{"run_id": "run", **flags})


def kinds(result):
    return [it["kind"] for it in result.behaviors["A"]["health"]]


def usual_action(result):
    feed = {"obs_0": np.full((1, 3), 0.5, "f"), "obs_3": np.full((1, 2), 0.5, "f")}
    feed |= dict.fromkeys(["obs_1", "obs_2"], np.full((1, 1), np.nan, "f"))
    session = onnxruntime.InferenceSession(result.models["A"])
    return session.run(["deterministic_continuous_actions"], feed)[0].item()


def test_the_queues_hide_weigh_and_sum_the_parts():
    collector = Collector(LocalPlayers([Aim()]))
    [(spec, team)] = collector.collect().arrivals
    assert [sensor.name for sensor in spec.sensors] == ["eye", "state"]
    assert spec.as_sent() == Aim().spec == BehaviorSpec.from_dict(spec.to_dict()).as_sent()
    collector.assign(spec.weighted({"time": 3, "other": 0}), team, ZeroPolicy(spec), None)
    episodes = collector.collect().tallies["A"].episodes
    assert len(episodes) >= 32 and episodes.reward == pytest.approx(-3)
    for parts in episodes.reward_parts:
        assert parts == pytest.approx({"aim": 0, "time": -3, "other": 0})


def test_a_part_that_is_reported_twice_is_refused():
    with pytest.raises(InputError, match="twice"):
        Aim((*ALL, "reward/aim")).spec.with_parts_split()


def test_weights_decide_what_is_learnt_and_scored(tmp_path):
    result = train(tmp_path, 1600, "ppo", reward=["aim=-1", "time=2"])
    report = result.behaviors["A"]
    assert usual_action(result) < -0.3 and report["reward_parts"]["aim"] > 3
    assert report["reward_parts"]["time"] == pytest.approx(-2)
    assert sum(report["reward_parts"].values()) == pytest.approx(report["mean_reward"])
    assert "Reward Parts/aim" in (result.folder / "metrics.csv").read_text(encoding="utf-8")
    assert not check_model(result.models["A"].read_bytes(), Aim().spec)


def test_an_unknown_part_is_refused_before_anything_is_changed(tmp_path):
    train(tmp_path, 160)
    for flags in {"resume": True}, {"force": True}:
        with pytest.raises(InputError, match=r"'aims'.* Its parts are aim, time, other"):
            train(tmp_path, 320, reward="aims=2", **flags)
    assert "aims" not in (tmp_path / "run/configuration.yaml").read_text(encoding="utf-8")
    assert "new-weights" not in kinds(train(tmp_path, 320, resume=True))


@pytest.mark.parametrize("trainer", ["xqc", "sac", "maddpg"])
def test_new_weights_are_learnt_from_replay_before_more_is_played(trainer, tmp_path):
    first = train(tmp_path, 800, trainer, Aim(group=1))
    before, updates = first.learners["A"].replay.table, first.learners["A"].updates
    assert usual_action(first) > 0.3
    result = train(tmp_path, 808, trainer, Aim(group=1), resume=True, reward="aim=-1")
    assert usual_action(result) < -0.3 and kinds(result).count("new-weights") == 1
    assert result.learners["A"].updates == pytest.approx(2 * updates + 2 * 8, abs=5)
    table = result.learners["A"].replay.table
    assert before.size <= table.size < before.size + 50
    rows = np.flatnonzero(table.holds(table.columns["next"]))
    assert table.columns["reward"][rows] == pytest.approx(
        0.4 - table.columns["continuous"][rows, 0], abs=1e-5
    )
    if trainer == "maddpg":
        assert (table.columns["mates"] == before.columns["mates"])[: before.size - 16].all()


def test_a_new_weight_is_no_change_of_the_game_and_a_later_edit_is(tmp_path):
    train(tmp_path, 800, "ppo")
    flags = {"resume": True, "reward": "aim=3"}
    assert "rewards-changed" not in kinds(train(tmp_path, 1600, "ppo", **flags))
    assert "rewards-changed" in kinds(train(tmp_path, 2400, "ppo", Aim(sign=-1), **flags))


def test_relearning_that_is_stopped_begins_again_at_the_next_resume(tmp_path):
    class Stop(trainers.Callback):
        def on_rewards_changed(self, run, behavior):
            run.stop()

    updates = train(tmp_path, 400).learners["A"].updates
    flags = {"resume": True, "reward": "aim=-1"}
    assert train(tmp_path, 408, callbacks=[Stop()], **flags).learners["A"].updates == updates
    assert train(tmp_path, 408, **flags).learners["A"].updates >= 2 * updates
    assert "new-weights" not in kinds(train(tmp_path, 480, **flags))


def test_relearning_skips_no_updates_to_keep_pace(tmp_path):
    updates = train(tmp_path, 1600).learners["A"].updates
    keys = {"threaded": True, "hyperparameters.keeps_pace": True}
    result = train(tmp_path, 1608, resume=True, reward="aim=-1", set=keys)
    assert result.learners["A"].updates >= 2 * updates


def test_a_run_goes_on_in_a_game_that_gains_and_loses_parts(tmp_path):
    plain, steps = Aim(("eye", "state")), 0
    for scene in plain, Aim(), Aim(("reward/time", "eye", "state")), plain:
        result = train(tmp_path, steps := steps + 160, scene=scene, resume=steps > 160)
        assert not check_model(result.models["A"].read_bytes(), scene.spec)
        assert result.learners["A"].replay.table.size >= steps
        for game in plain, Aim():  # its model plays either
            load = lambda spec, result=result: load_policy(str(result.models["A"]), spec)  # noqa: E731
            assert Collector(LocalPlayers([game]), policy_for=load).collect().tallies["A"].decisions
    warm = train(tmp_path, 160, run_id="next", initialize_from="run")
    assert not {"changed-behavior", "fresh-weights"} & set(kinds(warm))


def test_steps_that_dont_tell_of_a_reweighted_part_leave_replay(tmp_path):
    train(tmp_path, 320, scene=Aim(("eye", "state")))
    train(tmp_path, 480, resume=True)
    table = train(tmp_path, 488, resume=True, reward="aim=0").learners["A"].replay.table
    assert 140 < table.size < 220
    assert table.columns["reward"][table.holds(table.columns["next"])] == pytest.approx(0.4)


def test_a_recording_is_paid_by_the_weights_of_whoever_learns_from_it(tmp_path):
    train(tmp_path, 160, reward="time=5", record=tmp_path / "tape")
    dataset = open_dataset(tmp_path / "tape")
    for weights, rest in ({}, 0.4), ({"time": 0}, 0.5):
        [table, *_] = dataset.fitting(dataset.specs["A"].weighted(weights)).read("A")
        rows = table.transitions
        assert table.reward[rows + 1] - table.continuous[rows, 0] == pytest.approx(rest, abs=1e-5)
    [table, *_] = dataset.fitting(Aim(("eye", "state")).spec).read("A")
    assert len(table.observations) == 2 and not table.extras


def test_a_callback_can_be_named_by_its_file(tmp_path):
    file = tmp_path / "hooks.py"
    lines = (
        "import trainers",
        "class Stop(trainers.Callback):",
        "  on_start = lambda _, it: it.stop()",
    )
    file.write_text("\n".join([*lines, "other = 1"]), encoding="utf-8")
    assert train(tmp_path, 160, callback=f"{file}:Stop").status == "stopped"
    with pytest.raises(InputError, match=r"must be a trainers\.Callback"):
        train(tmp_path, 160, callback=[f"{file}:other"])


def test_replay_and_recordings_of_version_2_keep_their_parts():
    """Both were written under the weight `time: 5`."""
    stored = Path(__file__).parents[1] / "fixtures" / "parts-v2"
    spec = Aim().spec.with_parts_split().weighted({"time": 0})
    load_replay(table := Table(spec, 100), stored / "replay.zip")
    [replayed] = table.replayed(100)
    for steps in replayed, *open_dataset(stored / "A").fitting(spec).read("A"):
        rows = steps.transitions
        assert steps.reward[rows + 1] - steps.continuous[rows, 0] == pytest.approx(0.5, abs=1e-5)
    assert len(replayed.transitions) == 24
