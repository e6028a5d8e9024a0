import json

import numpy as np
import pytest
import torch

from bridge.errors import InputError
from bridge.specs import BehaviorSpec, SensorSpec
from tests.off_policy.group_scenes import Gifts, Relay, Sacrifice
from tests.off_policy.harness import Run, build, settings_for
from tests.scenes import SpecScene
from trainers.learning.group import Roster

SPEC = BehaviorSpec("A", (SensorSpec("x", (2,)),), 1)


def test_behaviors_with_different_specs_and_timing_learn_a_task_from_pictures():
    settings = settings_for("maddpg", batch_size=32, learning_rate=2e-3)
    assert Run(Relay(), settings).train(3000).evaluate(200) > 0.9


@pytest.mark.parametrize(("groups", "falls"), [("scene", True), (1, False)])
def test_a_dead_member_bootstraps_from_a_mate_who_lives_on(groups, falls):
    scene = Sacrifice()
    run = Run(scene, settings_for("maddpg", groups=groups)).train(1200)
    policy, _ = run.learner.actor([torch.tensor([[1.0, 0, 0]])], None)
    assert policy.log_probs[0].exp()[0, int(falls)] > 0.8


@pytest.mark.parametrize(("groups", "knows"), [(2, True), ("scene", False)])
def test_the_critic_sees_what_the_mates_that_the_config_names_saw_and_did(groups, knows, caplog):
    settings = settings_for("maddpg", groups=groups, buffer_init_steps=800, learning_rate=5e-3)
    loss = Run(Gifts(), settings).train(1700).metrics["Losses/Q1 Loss"]
    assert loss < 0.01 if knows else loss > 0.05
    assert ("plain DDPG" in caplog.text) != knows


def test_mates_rows_are_stored_once_in_their_own_behaviors_replay():
    run = Run(Relay(), settings_for("maddpg", buffer_init_steps=10_000)).train(600)
    scouts, pilots = (run.learners[name].replay for name in ("Scout", "Pilot"))
    for replay in (scouts, pilots):
        assert replay.table.written == 2 * replay.transitions  # a decision and an ending
    mates = pilots.table.columns["mates"][: pilots.table.size]
    assert scouts.table.holds(mates[:, 0]).all() and not mates[:, 1:].any()


def test_a_group_larger_than_max_mates_trains_with_a_warning(caplog):
    settings = settings_for("maddpg", groups="player", max_mates=3)
    learner = Run(SpecScene(SPEC, agents=6), settings).train(200).learner
    table = learner.replay.table
    assert table.holds(table.columns["mates"][: table.size]).all() and learner.updates
    assert caplog.text.count("Raise max_mates") == 1


def test_mates_that_learn_in_another_way_are_left_out_with_a_warning(caplog):
    settings = {"Pilot": settings_for("maddpg"), "Scout": settings_for("maddpg")}
    run = Run(Relay(), settings)
    run.collect({})
    run.collect({})
    scout = run.instances[Roster].pop("Scout")
    table = run.collect({"Pilot": 200}).experience["Pilot"]
    assert np.isfinite(list(run.learners["Pilot"].learn(table, 200).values())).all()
    assert "mates in Scout have no such group critic" in caplog.text
    assert scout.replay.table.size == 0


def test_a_state_from_before_or_after_meeting_another_behavior_loads():
    run = Run(Relay(), settings_for("maddpg"))
    run.collect({})
    scout = run.learners["Scout"]
    alone = dict(scout.state_dict())
    met = dict(run.train(100).learners["Scout"].state_dict())
    assert met.keys() > alone.keys()
    for state in (alone, met):
        scout.load_state_dict(state)
        assert scout.state_dict().keys() == state.keys()


def test_a_checkpoint_cannot_name_code_to_run(tmp_path):
    code, witness = tmp_path / "planted.py", tmp_path / "ran"
    code.write_text(f"open({str(witness)!r}, 'w').close()\n", encoding="utf-8")
    scout = Run(Relay(), settings_for("maddpg")).train(100).learners["Scout"]
    state = scout.state_dict()
    ((spec, network),) = json.loads(state["_extra_state"])
    state["_extra_state"] = json.dumps([(spec, {**network, "custom_network": f"{code}:Network"})])
    fresh = build(Relay.scout, settings_for("maddpg"))
    fresh.load_state_dict(state)
    assert list(fresh.critics.others) == ["Pilot"] and not witness.exists()


def test_a_mate_with_a_network_of_its_own_trains_and_loads(tmp_path):
    code = tmp_path / "own.py"
    code.write_text(
        "import torch\n"
        "class Network(torch.nn.Module):\n"
        "    def __init__(self, sensors, settings): super().__init__()\n"
        "    def forward(self, observations): return observations[0].repeat(1, 3)\n",
        encoding="utf-8",
    )
    own = settings_for("maddpg", {"custom_network": f"{code}:Network"}, batch_size=8)
    settings = {"Scout": settings_for("maddpg", batch_size=8), "Pilot": own}
    scout = Run(Relay(), settings).train(300).learners["Scout"]
    fresh = build(Relay.scout, settings["Scout"])
    fresh.load_state_dict(scout.state_dict())
    assert scout.updates and all(map(torch.equal, fresh.parameters(), scout.parameters()))


@pytest.mark.parametrize("state", ["", "[1]", "[[{}, {}]]", None])
def test_a_damaged_list_of_mates_is_refused(state):
    with pytest.raises(InputError, match="damaged list of mates"):
        build(SPEC, settings_for("maddpg")).set_extra_state(state)
