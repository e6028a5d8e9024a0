"""XQC learns in groups whose members die, join, or are of other behaviors."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bridge.sim.scene import agent_list, with_restarts
from tests.networks.samples import make_steps
from tests.off_policy.group_scenes import GROUPS, Gifts, Relay, Sacrifice
from tests.off_policy.harness import Run, build, settings_for
from trainers.networks.actor import Heads
from trainers.run.earlier import Replaced


def xqc(max_mates, **more):
    return settings_for("xqc", max_mates=max_mates, random_steps=200, **more)


class Luck(Gifts):
    """In pairs. The `paid` column of an agent is the sum of what both saw."""

    def __init__(self, paid="group_reward"):
        self.paid = paid

    def reset(self, engine):
        self.sign = engine.rng.choice([-1.0, 1.0], (16, 1))
        return [agent_list(self.spec, [self.sign], group_id=GROUPS // 2 + 1)]

    def step(self, actions, engine):
        both = {self.paid: self.sign.reshape(-1, 2).sum(axis=1).repeat(2)}
        ended = agent_list(self.spec, [self.sign], done=True, group_id=GROUPS // 2 + 1, **both)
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


@pytest.mark.parametrize(("paid", "count"), [("group_reward", 1), ("reward", 0)])
def test_a_mate_counts_as_far_as_rewards_are_the_groups(paid, count):
    learner = Run(Luck(paid), xqc(4, batch_size=16)).train(200).learner
    rows = learner.replay.sample(1, 0).rows
    learner.group.add_logits(rows, learner.returns.group_share, in_target=False)
    assert np.allclose(rows.columns["group"][..., 0], count)


def test_among_others_it_looks_a_quarter_of_an_episode_ahead():
    alone, together = (Run(Luck(), xqc(n, batch_size=16)).train(200).learner for n in (0, 4))
    assert (alone.returns.most_horizon, together.returns.most_horizon) == (np.inf, 0.25)


def test_a_group_explores_as_one_and_each_member_keeps_its_chances():
    policy = build(Sacrifice.spec, xqc(4)).policy
    groups = np.array([1, 1, 2, 0, 0], np.int32)
    steps = replace(
        make_steps(Sacrifice.spec, len(groups)), group_id=groups, action_mask=np.ones((5, 2), bool)
    )
    logits = np.tile(np.log([0.3, 0.7], dtype=np.float32), (len(groups), 1))
    heads = Heads(logits[:, :0], logits[:, :0], logits)
    drawn = np.array([policy.choose(steps, heads).discrete[:, 0] for _ in range(4000)])
    by_chance = 0.3**2 + 0.7**2
    assert drawn.mean(axis=0) == pytest.approx(0.7, abs=0.05)
    assert np.mean(drawn[:, 0] == drawn[:, 1]) == pytest.approx(0.75 + by_chance / 4, abs=0.05)
    for one, other in (0, 2), (3, 4):
        assert np.mean(drawn[:, one] == drawn[:, other]) == pytest.approx(by_chance, abs=0.05)
    assert np.mean(drawn[1:, 0] == drawn[:-1, 0]) > by_chance + 0.15


def test_a_group_that_plays_as_its_model_does_shares_no_noise():
    policy = build(Sacrifice.spec, xqc(4)).policy
    assert not policy.plays_as_exported
    policy.play_as_exported()
    steps = replace(make_steps(Sacrifice.spec, 2), group_id=np.ones(2, np.int32))
    assert all(np.not_equal(*policy.gumbel(steps, slice(0, 2))).all() for _ in range(50))


def test_critics_that_gain_memory_believe_what_they_did():
    network = {"fourier_frequency": 2}
    old = Run(Luck(), xqc(4, batch_size=16, network=network)).train(200).learner
    new = build(old.spec, xqc(4, batch_size=16, network={"memory": {}, **network}))
    Replaced(old).load_into(new)
    rows = new.replay.sample(1, 0).rows
    torch.testing.assert_close(old.own_logits(rows, False), new.own_logits(rows, False))


def test_mates_may_be_of_another_behavior():
    pilot = Run(Relay(), xqc(4, batch_size=16)).train(300).learners["Pilot"]
    rows = pilot.replay.sample(1, 0).rows
    pilot.group.add_logits(rows, pilot.returns.group_share, in_target=False)
    assert pilot.updates and np.allclose(rows.columns["group"][..., 0], 1)
