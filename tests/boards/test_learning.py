"""The board's network, whose move answers whose, and what is learnt from that."""

import numpy as np
import onnxruntime
import pytest
import torch

from bridge import BehaviorSpec, SensorSpec
from bridge.sim.scenes.lines import Lines
from tests.boards.games import Hands, random_play
from tests.scenes import random_observations
from tests.training import train_on
from trainers.config.network import BoardSettings, NetworkSettings
from trainers.export.onnx import export_onnx
from trainers.jobs.inspect.models import inspect_model
from trainers.learning import Turns
from trainers.networks import Actor
from trainers.networks.board import move_places

LINES = BoardSettings(rows=6, columns=6, moves="cells")


def test_edges_are_in_the_order_of_the_match_3_actuator():
    places = move_places(BoardSettings(rows=2, columns=3, moves="edges"), 7)
    cells = [np.flatnonzero((places == move).any(axis=0)).tolist() for move in range(7)]
    assert cells == [[0, 1], [1, 2], [3, 4], [4, 5], [0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("package", ["2.0.1", "4.0.0"])
@pytest.mark.parametrize(
    ("shapes", "choices", "network"),
    [
        ([(3, 4, 5), (1, 4, 5), (2,)], 31, {"moves": "edges"}),
        ([(43,)], 21, {"planes": 2, "planes_last": True, "start": 1, "moves": "cells"}),
        ([(20,)], 3, {"moves": "other"}),
        ([(3, 4, 5)], 3, None),
        ([(5,), (2,)], 3, None),
    ],
)
def test_a_model_suits_unity_and_acts_as_its_network(shapes, choices, network, package, tmp_path):
    spec = BehaviorSpec("A", tuple(SensorSpec("x", each) for each in shapes), 0, (choices,))
    board = network and {"rows": 4, "columns": 5, **network}
    torch.manual_seed(0)
    settings = NetworkSettings(board=board, vis_encode_type="board", fourier_frequency=2)
    actor = Actor(spec, settings, "squashed")
    (path := tmp_path / "A.onnx").write_bytes(export_onnx(actor, package))
    found = inspect_model(path, spec)
    assert not found.problems and {"2.0 to 2.2", "4.0"} <= set(found.facts["unity_packages"])

    seen = random_observations(spec, 64, np.random.default_rng(0))
    feed = {f"obs_{i}": each.astype("f") for i, each in enumerate(seen)}
    policy, _ = actor([torch.from_numpy(each) for each in feed.values()], None)
    feed["action_masks"] = np.ones((64, choices), "f")
    (best,) = onnxruntime.InferenceSession(path).run(["deterministic_discrete_actions"], feed)
    assert best[:, 0].tolist() == policy.logits[0].argmax(dim=1).tolist()


class SkippedTurns(Lines):
    def _entries(self, team, boards, result=None):
        if result is not None and team == 0:  # once a step, between the result and the next turn
            self.turn = np.where(self.cells.any(axis=1) & (self.cells[:, 0] == 0), self.turn, 1)
        return super()._entries(team, boards, result)


@pytest.mark.parametrize("game", [Lines(), SkippedTurns()])
def test_a_move_is_answered_by_the_next_one_on_its_board_if_that_is_the_opponents(game):
    table = random_play(game, 1500)
    answers = Turns(LINES).answers(table)
    moves, asked = table.transitions, np.flatnonzero(answers >= 0)
    after, expected = table.observations[0][asked].copy(), 0
    after[np.arange(len(asked)), table.discrete[asked, 0]] = 1
    np.testing.assert_array_equal(table.observations[0][answers[asked]], -after)
    for row in moves:
        is_next = (table.tick[moves] == table.tick[row] + 1) & (table.step[moves] > 0)
        expected += (is_next & (table.agent_id[moves] == table.agent_id[row] ^ 1)).any()
    assert len(asked) > 0.9 * expected > 100


@pytest.mark.parametrize("fault", ["hidden", "at once", "both win"])
def test_no_move_counts_as_answered_where_the_opponents_value_would_mislead(fault):
    table = random_play(Lines(), 600)
    if fault == "hidden":
        table.observations[0] = table.observations[0].clip(0)
    elif fault == "at once":
        table.tick //= 2
    else:
        table.reward = np.abs(table.reward)
    assert (Turns(LINES).answers(table) < 0).all()


def test_it_learns_to_complete_a_line(tmp_path):
    hyper = {"steps_per_update": 16, "learning_rate": 1e-2, "tau": 0.1}
    network = {"hidden_units": 32, "num_layers": 1}
    settings = {"hyperparameters": hyper, "network_settings": network, "max_steps": 6000}
    result = train_on(Lines(), {"default_settings": settings}, tmp_path, auto=True, game_speed=500)
    cells = torch.zeros(4, 6, 6)
    for board, row in zip(cells, [1, 2, 3, 4], strict=True):
        board[row, 1:4], board[5, [0, 2, 5]] = 1, -1
    policy, _ = result.learners["Lines"].actor([cells.flatten(1)], cells.flatten(1) == 0)
    chances = policy.log_probs[0].exp().view(4, 6, 6)[range(4), [1, 2, 3, 4]]
    assert chances[:, [0, 4]].sum(dim=1).mean() > 0.5  # at random, it is 0.07


def test_a_game_that_goes_in_circles_ends_with_a_mixed_policy(tmp_path):
    network = {"hidden_units": 16, "num_layers": 1, "memory": None}
    hyper = {"steps_per_update": 8, "batch_size": 64, "learning_rate": 1e-2}
    settings = {"hyperparameters": hyper, "network_settings": network, "max_steps": 6000}
    train_on(Hands(), {"default_settings": settings}, tmp_path, auto=True, game_speed=500)
    (model,) = tmp_path.glob("*/Hands.onnx")
    feed = {"obs_0": np.eye(3, dtype="f").repeat(4000, axis=0)}
    feed["action_masks"] = np.ones_like(feed["obs_0"])
    (hands,) = onnxruntime.InferenceSession(model).run(["discrete_actions"], feed)
    chances = np.eye(3)[hands.reshape(3, -1)].mean(axis=1)
    counters = [(Hands.payoffs(double) @ chances[double]).max() for double in range(3)]
    assert chances.min() > 0.1
    assert np.mean(counters) < 1 / 3  # what the best counter wins against even chances
