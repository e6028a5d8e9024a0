"""Who plays against whom is seen from teams and rewards."""

import numpy as np
import pytest

from bridge import BehaviorSpec, SensorSpec
from tests.features.scenes import Duel
from tests.scenes import SpecScene
from tests.training import small, train_on
from trainers import Callback

BRIEF = small(
    hyperparameters={"buffer_size": 32, "batch_size": 32, "num_epoch": 1},
    max_steps=1200,
    time_horizon=1,
)
SPEC = BehaviorSpec("A", (SensorSpec("x", (2,)),), 1)


class Watch(Callback):
    def on_start(self, run):
        self.at_start = {name: each.rivals for name, each in run.behaviors.items()}

    def on_end(self, run):
        self.at_end = {name: each.rivals for name, each in run.behaviors.items()}


class Friends(Duel):
    """Both teams are paid alike."""

    def lists(self, result=0, done=False):
        lists = super().lists(result, done)
        lists[1].steps.reward *= -1
        return lists


class NoLosses(Duel):
    def lists(self, result=0, done=False):
        lists = super().lists(result, done)
        for each in lists:
            each.steps.reward = np.maximum(each.steps.reward, 0)
        return lists


@pytest.mark.parametrize(
    ("scene", "rivals"),
    [
        (Duel(), {"Duel": ("Duel",)}),
        (NoLosses(("Left", "Right")), {"Left": ("Right",), "Right": ("Left",)}),
        (SpecScene(SPEC, 16, teams=2, episode_length=10**6), {"A": ("A",)}),
        (Friends(), {"Duel": ()}),
        (SpecScene(SPEC, 16), {"A": ()}),
    ],
)
def test_rivals_are_known_from_the_start_of_a_resumed_run(scene, rivals, tmp_path):
    first, second = Watch(), Watch()
    train_on(scene, BRIEF, tmp_path, callbacks=[first])
    train_on(scene, BRIEF, tmp_path, callbacks=[second], resume=True, max_steps=1300)
    assert first.at_end == second.at_start == rivals


def test_a_fixed_policy_is_no_rival_since_the_reward_against_it_shows_progress(tmp_path):
    watch, config = Watch(), BRIEF | {"behaviors": {"Right": {"policy": "random"}}}
    train_on(Duel(("Left", "Right")), config, tmp_path, callbacks=[watch])
    assert watch.at_end == {"Left": (), "Right": ()}


def test_auto_says_so_and_changes_sides_with_no_reset(tmp_path, caplog):
    caplog.set_level("INFO")
    scene, config = Duel(), small(self_play={"team_change": 300}, trainer_type="ppo")
    train_on(scene, config, tmp_path, auto=True)
    assert "Duel plays against itself" in caplog.text and "Team 1 learns now" in caplog.text
    assert scene.resets == 1
