"""Stages, progress, and replacing a learner in mid-run."""

import copy
import gc
import weakref

import pytest
import torch

from bridge.errors import InputError
from bridge.specs import BehaviorSpec, SensorSpec
from tests.features.scenes import Duel
from tests.off_policy.group_scenes import Relay
from tests.run.helpers import Hooks, latest
from tests.scenes import Identity, SpecScene
from tests.training import small
from trainers.config import load_config
from trainers.learner import Progress
from trainers.run.behavior import Stage
from trainers.run.budget import Budget

REPLAY = {"batch_size": 32, "buffer_size": 2000, "buffer_init_steps": 100, "steps_per_update": 16}
XQC = {
    "auto": True,
    "hyperparameters": REPLAY | {"random_steps": 100},
    "summary_freq": 400,
    "max_steps": 1000,
}
WIDER = {"network_settings": {"hidden_units": 256}}
MEMORY = {"network_settings": {"memory": {"memory_size": 8, "sequence_length": 4}}}
LINEAR = small(hyperparameters={"learning_rate_schedule": "linear", "buffer_size": 128})


class Replace(Hooks):
    """Replaces the learner at the first summary, and notes how things stood on both sides."""

    def __init__(self, changes):
        self.changes, self.sides = changes, []

    def on_summary(self, run, behavior, summary):
        if not self.sides:
            behavior.catch_up()
            self.old = weakref.ref(behavior.learner)
            self.note(behavior.learner)
            self.replace(run, behavior)
            self.note(behavior.learner)

    def replace(self, run, behavior):
        run.replace_learner(behavior, self.changes)

    def note(self, learner):
        state = copy.deepcopy(learner.state_dict())
        rows = learner.replay.transitions if hasattr(learner, "replay") else None
        self.sides.append({"state": state, "rows": rows, "updates": learner.updates})


def test_a_running_xqc_gets_a_wider_network_and_keeps_its_replay_and_what_fits(run):
    config = {"default_settings": XQC}
    result = run(config, callbacks=[replace := Replace(WIDER)])
    before, after = replace.sides
    assert after["rows"] == before["rows"] > 300 and after["updates"] == before["updates"] > 0
    first = "actor.body.hidden.layers.0.weight"
    assert (len(before["state"][first]), len(after["state"][first])) == (128, 256)
    for name in "actor.body.encoder.sensor_0.mean", "actor.mean_head.bias", "log_alpha":
        assert torch.equal(after["state"][name], before["state"][name])
    assert "fresh-weights" in [it["kind"] for it in result.behaviors["Identity"]["health"]]
    learner = result.learners["Identity"]
    assert learner.updates == (learner.replay.transitions - 100) // 16 > before["updates"]
    gc.collect()
    assert replace.old() is None

    resumed = run(config, resume=True, max_steps=1200).learners["Identity"]
    assert resumed.actor.settings.hidden_units == 256
    assert resumed.replay.transitions == learner.replay.transitions + 1200 - 1008


def test_xqc_hands_over_to_a_recurrent_sac_while_agents_are_in_mid_episode(run):
    scene = SpecScene(BehaviorSpec("A", (SensorSpec("x", (3,)),), 1), episode_length=1000)
    config = {"default_settings": XQC | {"hyperparameters": REPLAY}}
    result = run(config, scene, callbacks=[replace := Replace(MEMORY | {"trainer_type": "sac"})])
    before, after = replace.sides
    learner = result.learners["A"]
    assert type(learner).__name__ == "SAC" and learner.policy.memory_size == 16
    assert after["rows"] == before["rows"] > 300
    assert learner.updates > before["updates"] > 0 and scene.resets == 1
    assert result.behaviors["A"]["rollbacks"] == 0
    resumed = run(config, scene, resume=True, max_steps=1100).learners["A"]
    assert (
        type(resumed).__name__ == "SAC" and resumed.replay.transitions > learner.replay.transitions
    )


def test_forgetting_rewards_keeps_the_actors_and_the_newest_rows_and_ends_a_settling(run):
    def forget(run, behavior):
        run.settle(behavior, 100)
        run.forget_rewards(behavior, keep_rows=64, keep_policy=True)

    replace = Replace({})
    replace.replace = forget
    config = small(trainer_type="td3", hyperparameters=REPLAY, summary_freq=400, max_steps=600)
    assert (
        run(config, Identity(1), callbacks=[replace]).behaviors["Identity"]["finished"]
        == "max_steps"
    )
    before, after = (side["state"] for side in replace.sides)
    assert replace.sides[1]["rows"] == 64
    weights = [name for name in after if name.endswith("weight")]
    kept = {name.split(".")[0] for name in weights if torch.equal(after[name], before[name])}
    assert kept == {"actor", "target_actor"}


def test_an_on_policy_learner_gets_none_of_the_rows_that_another_played(run):
    config = small(trainer_type="sac", hyperparameters=REPLAY, summary_freq=400, max_steps=1200)
    changes = {"trainer_type": "ppo", "hyperparameters": {"buffer_size": 128}}
    replace = Replace(changes)
    entry = run(config, Identity(1, episode_length=5), callbacks=[replace]).behaviors["Identity"]
    assert entry["step_accounts"]["replaced"] > 0 and entry["rollbacks"] == 0
    assert entry["updates"] > replace.sides[0]["updates"]


@pytest.mark.parametrize("threaded", [False, True])
def test_a_new_on_policy_learner_is_given_the_endings_of_episodes(run, threaded):
    config = small(threaded=threaded, summary_freq=400, max_steps=1200)
    entry = run(config, Identity(1), callbacks=[replace := Replace({})]).behaviors["Identity"]
    assert entry["step_accounts"]["replaced"] == 400 + 16  # that harvest, and the open episodes
    assert entry["updates"] > replace.sides[0]["updates"]


def test_a_new_learner_may_have_less_memory(run):
    more = {"network_settings": {"memory": {"memory_size": 16, "sequence_length": 4}}}
    config = small(more, hyperparameters={"buffer_size": 128}, summary_freq=200, max_steps=600)
    result = run(config, Identity(1, episode_length=4), callbacks=[replace := Replace(MEMORY)])
    assert result.behaviors["Identity"]["updates"] > replace.sides[0]["updates"]


def test_maddpg_goes_on_without_a_mate_that_has_changed_its_trainer(run):
    config = small(trainer_type="maddpg", hyperparameters=REPLAY, summary_freq=200, max_steps=400)
    result = run(config, Relay(), callbacks=[replace := Replace({"trainer_type": "td3"})])
    gc.collect()
    assert replace.old() is None
    kinds = [it["kind"] for entry in result.behaviors.values() for it in entry["health"]]
    assert kinds.count("unseen-mates") == 1


def test_self_play_goes_on_with_the_new_network(run):
    config = small(self_play={"save_steps": 200, "swap_steps": 100}, summary_freq=600)
    result = run(config, Duel(), max_steps=1500, callbacks=[Replace(WIDER)])
    pool = latest(result.folder, "Duel").parts["SelfPlay"]["pool"]
    assert {len(each["weights"]["actor.body.hidden.layers.0.bias"]) for each in pool} == {256}


def test_changes_that_are_wrong_leave_the_learner_as_it_was(run, tmp_path):
    with pytest.raises(InputError, match="hidden_units"):
        run(callbacks=[Replace({"network_settings": {"hidden_units": -1}})])
    saved = latest(tmp_path / "run")
    assert (saved.network["hidden_units"], saved.chosen) == (32, None) and saved.updates > 0


def test_a_replaced_learner_returns_its_share_of_memory():
    behaviors = {"A": {"trainer_type": "sac"}, "B": {"trainer_type": "sac"}}
    config = load_config({"behaviors": behaviors}, {"memory_budget": "4GB"})
    a, b = (BehaviorSpec(name, (SensorSpec("eye", (3, 256, 256), "uint8"),), 2) for name in "AB")
    budget = Budget(config)
    assert [budget.take(a, config.behaviors["A"]) for _ in range(3)] == [2 * 10**9] * 3
    budget.take(a, load_config(small()).default_settings)
    assert budget.take(b, config.behaviors["B"]) == 4 * 10**9


def test_a_behavior_probes_learns_and_then_plays(run):
    stages = []
    look = Hooks(on_harvest=lambda run, _: stages.append(run.behaviors["Identity"].stage))
    run(small(probe_steps=100, max_steps=300), callbacks=[look])
    assert list(dict.fromkeys(stages)) == [Stage.PROBING, Stage.LEARNING, Stage.PLAYING]


def test_a_behavior_that_is_finished_in_its_probe_gets_no_learner(run):
    def finish(run, harvest):
        if (behavior := run.behaviors["Identity"]).step >= 100:
            run.finish(behavior, "enough")

    result = run(small(probe_steps=100), callbacks=[Hooks(on_harvest=finish)])
    assert result.behaviors["Identity"]["finished"] == "enough" and not result.learners


def test_progress_follows_a_budget_or_else_the_settling():
    budget, free = Progress(1000), Progress()
    assert [budget.at(step) for step in (0, 250, 2000)] == [0, 0.25, 1]
    assert (free.at(10**9), free.end) == (0, float("inf"))
    for progress in budget, free:
        progress.settle(500, 100)
    assert [budget.at(step) for step in (400, 500, 550, 600)] == [0.4, 0.5, 0.75, 1]
    assert [free.at(step) for step in (500, 550, 700)] == [0, 0.5, 1]
    assert budget.end == free.end == 600


def test_without_a_budget_the_rate_holds_until_a_rule_has_it_settle(run):
    rates = {}

    def drop_the_budget(run, behavior, team):
        behavior.progress.budget = None

    def rule(run, behavior, summary):
        if summary.full:
            rates[summary.step // 1000] = summary.series["Policy/Learning Rate"].value
        if summary.step // 1000 == 3:
            run.settle(behavior, 2000)
        if summary.step // 1000 == 4 and summary.full:
            run.stop()

    hooks = [Hooks(on_team=drop_the_budget, on_summary=rule)]
    assert run(LINEAR, callbacks=hooks).status == "stopped"
    entry = run(LINEAR, callbacks=hooks, resume=True, max_steps=10**6).behaviors["Identity"]
    assert (entry["finished"], entry["training_steps"]) == ("settled", 5008)
    assert [rates[n] for n in (1, 2, 3)] == pytest.approx([5e-3] * 3)
    assert [rates[4], rates[5]] == pytest.approx([3.75e-3, 1.25e-3], abs=4e-4)
