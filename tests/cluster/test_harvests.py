import numpy as np

from bridge.collector import Collector, Harvest
from bridge.experience.intake import Intake
from bridge.sim.local import LocalPlayers
from bridge.specs import BehaviorSpec, SensorSpec
from tests.scenes import SpecScene
from trainers.cluster.harvests import merge
from trainers.play.policies import RandomPolicy

SPEC = BehaviorSpec("Crowd", (SensorSpec("x", (50,)),), 2)


def harvests(count):
    collector = Collector(LocalPlayers([SpecScene(SPEC, 8, episode_length=7, group_size=4)]))
    collector.assign(SPEC, 0, RandomPolicy(SPEC), Intake(3))
    return [collector.collect({"Crowd": 100}) for _ in range(count)]


def test_merging_adds_counts_but_not_live_agents():
    parts = harvests(3)
    tally, tallies = merge(parts).tallies["Crowd"], [part.tallies["Crowd"] for part in parts]
    assert tally.decisions == tally.team_decisions[0] == sum(each.decisions for each in tallies)
    assert tally.reward_sum == sum(each.reward_sum for each in tallies)
    assert tally.endings.total() == len(tally.episodes.reward) == 40
    assert tally.live_agents == tally.peak_live_agents == 8


def test_a_table_without_extras_joins_one_that_has_them():
    bare, full = (part.experience["Crowd"] for part in harvests(2))
    full.extras["log_prob"] = np.ones((len(full), 2), np.float32)
    joined = merge([Harvest({"Crowd": bare}), Harvest({"Crowd": full})]).experience["Crowd"]
    assert joined.extras["log_prob"][:, 0].tolist() == [0] * len(bare) + [1] * len(full)
