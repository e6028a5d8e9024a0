"""XQC learns in groups whose members die, join, or are of other behaviors."""

import numpy as np
import pytest
import torch

from bridge.sim.scene import agent_list, with_restarts
from tests.off_policy.group_scenes import GROUPS, Gifts, Relay, Sacrifice
from tests.off_policy.harness import Run, build, settings_for
from trainers.run.earlier import Replaced


def xqc(max_mates, **more):
    return settings_for("xqc", max_mates=max_mates, random_steps=200, **more)


class Luck(Gifts):
    """In pairs. An agent's reward is what its mate saw."""

    def reset(self, engine):
        self.sign = engine.rng.choice([-1.0, 1.0], (16, 1))
        return [agent_list(self.spec, [self.sign], group_id=GROUPS // 2 + 1)]

    def step(self, actions, engine):
        theirs = self.sign.reshape(-1, 2)[:, ::-1].ravel()
        ended = agent_list(
            self.spec, [self.sign], reward=theirs, done=True, group_id=GROUPS // 2 + 1
        )
        self.reset(engine)
        return [with_restarts(ended, [self.sign])]


@pytest.mark.parametrize(("max_mates", "falls"), [(4, True), (0, False)])
def test_a_member_gives_its_life_for_a_mate_who_joins_later(max_mates, falls):
    run = Run(Sacrifice(), xqc(max_mates)).train(1200)
    policy, _ = run.learner.actor([torch.tensor([[1.0, 0, 0]])], None)
    assert policy.log_probs[0].exp()[0, int(falls)] > 0.8


def test_the_critics_see_what_a_mate_sees():
    blind, seeing = (Run(Luck(), xqc(n)).train(800).metrics["Losses/Value Loss"] for n in (0, 4))
    assert seeing < blind - 0.3


def test_critics_that_gain_memory_believe_what_they_did():
    old = Run(Luck(), xqc(4, batch_size=16)).train(200).learner
    new = build(old.spec, xqc(4, batch_size=16, network={"memory": {}}))
    Replaced(old).load_into(new)
    rows, values = new.replay.sample(1, 0).rows, []
    rows.columns["group"] = new.group.summary(rows)
    for each in old, new:
        values.append(each.critics[0].eval()(each.encode(rows), rows.continuous))
    torch.testing.assert_close(*values)


def test_mates_may_be_of_another_behavior():
    run = Run(Relay(), xqc(4, batch_size=16)).train(300)
    pilot = run.learners["Pilot"]
    summary = pilot.group.summary(pilot.replay.sample(1, 0).rows)
    assert pilot.updates and np.allclose(summary[:, 0], np.log(2))
