"""What the screen says of a run's time, and of what it is waiting for."""

import logging
import time

import pytest

from bridge.sim.local import LocalPlayers
from tests.scenes import Identity
from tests.training import small
from trainers import Callback, train


@pytest.fixture
def run(tmp_path, caplog):
    caplog.set_level(logging.INFO, "trainers")
    return lambda config, players, **flags: train(
        config, players=players, results_dir=tmp_path, run_id="run", seed=1, **flags
    )


def test_waiting_for_play_is_not_the_games_time(run):
    class Late(LocalPlayers):
        waiting_for = "Play"

        def poll(self, timeout):
            if self.waiting_for:
                time.sleep(timeout)
                return []
            return super().poll(timeout)

    class PressPlay(Callback):
        def on_harvest(self, run, harvest):
            spent.append(sum(run.seconds.values()))
            players.waiting_for = None

    players, spent = Late([Identity(continuous=1)]), []
    run(small(max_steps=100), players, callbacks=[PressPlay()])
    assert spent[0] == 0 < spent[-1]


def test_a_run_ends_by_saying_where_its_time_went(run, caplog):
    class Slow(Callback):
        def on_start(self, run):
            run.seconds["learning"] = 1e6

    run(small(max_steps=100), LocalPlayers([Identity(continuous=1)]), callbacks=[Slow()])
    assert "Time went to learning 100%." in caplog.text


def test_a_run_says_that_it_goes_on_for_a_behavior_that_has_left_the_scene(run, caplog):
    class StopWhenFinished(Callback):
        def on_harvest(self, run, harvest):
            if run.behaviors["Identity"].finished:
                run.stop()

    scenes = [Identity(continuous=1), Identity(continuous=1, name="Gone")]
    run(small(max_steps=100), LocalPlayers(scenes))
    players = LocalPlayers([Identity(continuous=1)])
    run(small(max_steps=200), players, resume=True, callbacks=[StopWhenFinished()])
    assert "The run goes on for 'Gone'." in caplog.text
