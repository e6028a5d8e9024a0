from dataclasses import astuple

import numpy as np
import pytest
from mlagents_envs import base_env as stock

from bridge.adapters.base_env_players import BaseEnvPlayers
from bridge.adapters.unity_environment import UnityEnvironment
from bridge.collector import Collector
from bridge.errors import InputError, ProtocolError
from bridge.players import Aggregation, Break, Sampler, Stat
from bridge.sim.local import LocalPlayers
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Actions, Policy
from bridge.wire.channels import (
    EnvironmentParametersChannel,
    StatsSideChannel,
    read_parameter,
    stat_frame,
)
from bridge.wire.side_channels import IncomingMessage
from tests.adapters.scripted import SWIM, Script, ask, use_scene
from tests.scenes import Identity, SpecScene


class Picture(stock.BaseEnv):
    """Somebody else's environment: no team in its name, float64, and channels last."""

    def __init__(self, axes, shape=(6, 8, 3)):
        sensor = stock.ObservationSpec(shape, axes, stock.ObservationType.DEFAULT, "eye")
        self.spec = stock.BehaviorSpec([sensor], stock.ActionSpec.create_discrete((2,)))
        self.image = np.random.default_rng(0).random((1, 6, 8, 3))

    behavior_specs = property(lambda self: {"Look": self.spec})
    step = reset = close = set_actions = set_action_for_agent = lambda *_: None

    def get_steps(self, behavior_name):
        zero = np.zeros(1)
        decisions = stock.DecisionSteps([self.image], zero, np.array([4]), None, zero, zero)
        return decisions, stock.TerminalSteps([[]], *[np.zeros(0)] * 5)


def test_steps_come_back_from_a_base_env_as_they_went_in(monkeypatch):
    sensors = (
        SensorSpec("goal", (2,), goal=True),
        SensorSpec("others", (4, 3), variable_length=True),
        SensorSpec("depth", (5, 4, 2)),
    )
    spec = BehaviorSpec("All", sensors, 1, (3, 2))

    def make():
        return SpecScene(
            spec, episode_length=2, interrupted=True, teams=2, group_size=2, masks=True
        )

    scene = use_scene(monkeypatch, make())
    both = BaseEnvPlayers(UnityEnvironment("scene")), LocalPlayers([make()])
    action = Actions(np.full((4, 1), 0.5, np.float32), np.ones((4, 2), np.int32))
    for tick in range(7):
        ours, direct = (players.poll(0) for players in both)
        assert ours[:-1] == direct[:-1] == [Break(0, "reset")] * (tick == 4)
        for a, b in zip(ours[-1].lists, direct[-1].lists, strict=True):
            assert (a.spec, a.team) == (b.spec, b.team)
            b.steps.action_mask[b.steps.done] = True  # a BaseEnv has no masks for endings
            np.testing.assert_equal(astuple(a.steps), astuple(b.steps))
        for players in both:
            assert players.poll(0) == []
            if tick == 3:
                players.reset()
            players.reply(0, [action, action])
    np.testing.assert_equal(scene.actions[1], (action.continuous, action.discrete))


@pytest.mark.parametrize("axes", [(2, 2, 1), (0, 0, 0)])
def test_images_with_channels_last_are_turned(axes):
    env = Picture(axes)
    [(_, [(spec, team, steps)])] = BaseEnvPlayers(env).poll(0)
    assert (spec.name, team, spec.sensors[0].shape) == ("Look", 0, (3, 6, 8))
    assert steps.observations[0][0, 2, 1, 5] == np.float32(env.image[0, 1, 5, 2])
    assert steps.action_mask.all()


def test_steps_that_belie_their_spec_are_refused():
    with pytest.raises(InputError, match=r"Look: the sensor .eye."):
        BaseEnvPlayers(Picture((2, 2, 1), shape=(8, 8, 3))).poll(0)


def test_a_unity_id_in_two_behaviors_is_refused(monkeypatch):
    use_scene(monkeypatch, Script([ask(0, 1), ask(0, 1, spec=SWIM)]))
    with pytest.raises(ProtocolError, match="same id"):
        BaseEnvPlayers(UnityEnvironment("scene")).poll(0)


@pytest.mark.parametrize("together", [True, False], ids=["together", "in turns"])
def test_behaviors_may_each_number_their_agents_from_zero(together):
    class TwoGames(Picture):
        tick = 0
        behavior_specs = property(lambda self: {"Even": self.spec, "Odd": self.spec})

        def step(self):
            self.tick += 1

        def get_steps(self, behavior_name):
            decisions, nobody = super().get_steps(behavior_name)
            if together or behavior_name == ("Even", "Odd")[self.tick % 2]:
                return decisions, nobody
            return stock.DecisionSteps.empty(self.spec), nobody

    class Wait(Policy):
        def act(self, steps):
            return Actions(discrete=np.zeros((len(steps), 1), np.int32))

    collector = Collector(BaseEnvPlayers(TwoGames(())), policy_for=lambda spec: Wait())
    for _ in range(10):
        collector.collect(timeout=0)
    experience = collector.finish().experience
    lengths = {name: [len(each.reward) for each in rows] for name, rows in experience.items()}
    assert lengths == {name: [10 if together else 5] for name in ("Even", "Odd")}


def test_parameters_and_stats_go_through_the_channels_given():
    parameters, stats = EnvironmentParametersChannel(), StatsSideChannel()
    players = BaseEnvPlayers(Picture(()), parameters=parameters, stats=stats)
    values = {"mass": 2.0, "wind": Sampler("uniform", (0.0, 1.0), 3)}
    players.set_parameters(values)
    assert dict(map(read_parameter, parameters.message_queue)) == values
    stats.on_message_received(IncomingMessage(stat_frame("Goals", 1, Aggregation.SUM)[1]))
    assert players.take_stats() == [Stat("Goals", 1, Aggregation.SUM, 0)]
    with pytest.raises(InputError, match="mass"):
        BaseEnvPlayers(Picture(())).set_parameters(values)


def test_a_base_env_can_be_trained_on(monkeypatch, tmp_path):
    from trainers import train

    scene = use_scene(monkeypatch, Identity(branches=(3,), masks=True))
    settings = {
        "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 3e-3},
        "network_settings": {"hidden_units": 32, "num_layers": 1},
        "max_steps": 6000,
    }
    players = BaseEnvPlayers(UnityEnvironment("scene"))
    train({"behaviors": {"Identity": settings}}, players=players, results_dir=tmp_path, seed=1)
    assert scene.score > 0.9
    assert scene.forbidden == 0
