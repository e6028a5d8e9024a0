import numpy as np
import pytest

from bridge.errors import InputError, PolicyError
from bridge.players import Aggregation, Break, Report, Sampler, Stat
from bridge.sim import Engine, LocalPlayers, agent_list, with_restarts
from bridge.sim.engine import MAX_WAITING_STATS
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Actions
from tests.scenes import Identity, SpecScene
from tests.sim.helpers import assert_same, column, play

SPEC = BehaviorSpec("A", (SensorSpec("v", (1,)),), 1, (2,))
IMAGE = BehaviorSpec("B", (SensorSpec("camera", (3, 4, 5), "uint8"),), 1)


class Fixed:
    def __init__(self, lists):
        self.lists, self.closed = lists, 0

    def reset(self, engine):
        return self.lists

    def step(self, actions, engine):
        self.actions = actions
        engine.record("mass", engine.parameter("mass", 1.0), Aggregation.SUM)
        return self.lists

    def close(self):
        self.closed += 1


def test_a_list_keeps_its_values_when_the_scene_reuses_an_array():
    values = np.zeros((2, 1), np.float32)
    entries = agent_list(SPEC, [values], reward=values[:, 0])
    values += 1
    assert not entries.steps.observations[0].any()
    assert not entries.steps.reward.any()


def test_a_true_ending_wins_over_a_time_limit():
    steps = agent_list(SPEC, [np.zeros((4, 1))], done=[0, 1, 0, 1], interrupted=[0, 0, 1, 1]).steps
    assert steps.done.tolist() == [False, True, True, True]
    assert steps.interrupted.tolist() == [False, False, True, False]


def test_restarts_send_endings_first_and_each_reward_once():
    ended = agent_list(SPEC, [[[0], [1], [2]]], reward=[1, 2, 3], group_reward=5, done=[0, 1, 0])
    steps = with_restarts(ended, [[[0], [9], [2]]]).steps
    assert steps.agent_id.tolist() == [1, 0, 1, 2]
    assert steps.done.tolist() == [True, False, False, False]
    assert steps.observations[0][:, 0].tolist() == [1, 0, 9, 2]
    assert steps.reward.tolist() == [2, 1, 0, 3]
    assert steps.group_reward.tolist() == [5, 5, 0, 5]


@pytest.mark.parametrize(
    ("spec", "observations", "columns", "words"),
    [
        (SPEC, np.zeros((3, 1)), {}, "got 3 observation arrays"),
        (SPEC, [np.zeros((3, 2))], {}, r"shape \[3, 2\]"),
        (SPEC, [np.zeros((3, 1))], {"reward": [1, 2]}, "reward must fit"),
        (SPEC, [np.zeros((3, 1))], {"action_mask": np.ones((3, 3))}, "action_mask must fit"),
        (IMAGE, [np.zeros((1, 4, 5, 3), np.uint8)], {}, "channels first"),
        (IMAGE, [np.zeros((1, 3, 4, 5))], {}, "0 to 255"),
        (IMAGE, [np.full((1, 3, 4, 5), 256)], {}, "0 to 255"),
    ],
)
def test_arrays_that_do_not_fit_are_named(spec, observations, columns, words):
    with pytest.raises(InputError, match=words):
        agent_list(spec, observations, **columns)


def test_empty_lists_are_hidden_from_the_trainer_and_answered_for_the_scene():
    scene = Fixed([agent_list(SPEC, [np.zeros((n, 1))], team=n) for n in (0, 2)])
    reports = play(LocalPlayers([scene]), 2, lambda spec, steps: Actions(np.ones((2, 1))))
    assert [each.team for each in reports[0].lists] == [2]
    assert [each.continuous.tolist() for each in scene.actions] == [[], [[1], [1]]]
    assert scene.actions[1].discrete.tolist() == [[0], [0]]


@pytest.mark.parametrize("shape", [lambda x: x, lambda x: None, lambda x: [x, x]])
def test_a_scene_that_returns_the_wrong_thing_is_told(shape):
    with pytest.raises(InputError, match="scene"):
        LocalPlayers([Fixed(shape(agent_list(SPEC, [[[0]]])))]).poll(0)


def test_too_few_actions_are_refused():
    with pytest.raises(PolicyError, match=r"\(1, 1\).* need \(4, 1\)"):
        play(LocalPlayers([SpecScene(SPEC)]), 2, lambda spec, steps: Actions(np.ones((1, 1))))


def test_a_player_waits_for_its_reply():
    players = LocalPlayers([SpecScene(SPEC), SpecScene(SPEC)])
    first = players.poll(0)
    assert column(first, "player").tolist() == [0] * 4 + [1] * 4
    assert players.poll(0) == []
    players.reply(1, [None])
    assert [report.player for report in players.poll(0)] == [1]


def test_a_reset_replaces_the_next_reply():
    scene = SpecScene(SPEC)
    players = LocalPlayers([scene])
    players.poll(0)
    players.reset()
    players.reply(0, [None])
    events = players.poll(0)
    assert events[0] == Break(0, "reset")
    assert isinstance(events[1], Report)
    assert (scene.resets, scene.decisions) == (2, 0)


def test_parameters_reach_a_scene_and_its_stats_come_back():
    scene = Fixed([])
    with LocalPlayers([scene]) as players:
        players.set_parameters({"mass": 3.0})
        play(players, 2)
        assert players.take_stats() == [Stat("mass", 3.0, Aggregation.SUM, 0)]
        assert players.take_stats() == []
    players.close()
    assert scene.closed == 1


def test_stats_that_nobody_takes_are_bounded():
    engine = Engine()
    for value in range(MAX_WAITING_STATS + 5):
        engine.record("x", value)
    assert len(engine.take_stats()) == MAX_WAITING_STATS


def test_a_seed_repeats_a_scene():
    runs = [play(LocalPlayers([SpecScene(SPEC)], seed=seed), 5) for seed in (1, 1, -1)]
    assert_same(runs[0], runs[1])
    with pytest.raises(AssertionError):
        assert_same(runs[0], runs[2])


@pytest.mark.parametrize(
    ("kind", "values", "mean", "deviation"),
    [
        ("uniform", (1, 3), 2, 3**-0.5),
        ("uniform", (2, 2), 2, 0),
        ("gaussian", (5, 2), 5, 2),
        ("multirangeuniform", (0, 1, 2, 5), 2.75, 1.507),  # three draws in four from the longer
    ],
)
def test_a_sampler_draws_at_every_read(kind, values, mean, deviation):
    engine = Engine()
    engine.set_parameter("x", Sampler(kind, values, seed=1))
    draws = [engine.parameter("x", 0) for _ in range(2000)]
    assert (np.mean(draws), np.std(draws)) == pytest.approx((mean, deviation), rel=0.05)


@pytest.mark.parametrize("remember", [False, True])
def test_repeating_the_cue_scores_one(remember):
    scene = Identity(2, (3,), masks=True, episode_length=3, remember=remember)
    cues = []

    def repeat(spec, steps):
        if steps.observations[0].any():
            cues.append(steps.observations[0])
        return Actions(cues[-1][:, :2], cues[-1][:, 2:].argmax(axis=1)[:, None])

    play(LocalPlayers([scene]), 12, repeat)
    assert (scene.score, scene.forbidden) == (pytest.approx(1), 0)
    assert len(cues) == (4 if remember else 12)
