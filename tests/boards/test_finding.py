"""A board is found from a stretch of random play, and nothing else is taken for one."""

from dataclasses import replace

import numpy as np
import pytest

from bridge import BehaviorSpec, InputError, SensorSpec
from bridge.sim import agent_list, with_restarts
from bridge.sim.scenes.lines import Lines
from bridge.sim.scenes.pixels import Pixels
from tests.auto.test_chooser import written
from tests.boards.games import Hands, random_play
from tests.scenes import SpecScene
from trainers.auto.chooser import Earlier, choose
from trainers.auto.scene import SceneStatistics


class Stacks:
    """Drops a stone into a column. `flatten` turns [N, 2, rows, columns] into a sensor."""

    def __init__(self, rows, columns, flatten, first_move=0):
        self.flatten, self.first_move = flatten, first_move
        self.planes = np.zeros((8, 2, rows, columns))
        sensor = SensorSpec("x", flatten(self.planes).shape[1:])
        self.spec = BehaviorSpec("A", (sensor,), 0, (first_move + columns,))

    def reset(self, engine):
        return [agent_list(self.spec, [self.flatten(self.planes)])]

    def step(self, actions, engine):
        for board, column in zip(self.planes, actions[0].discrete[:, 0] - self.first_move):  # noqa: B905
            if column >= 0:
                board[engine.rng.integers(2), int(board[:, :, column].sum()), column] = 1
        full = self.planes[:, :, -1].any(axis=(1, 2))
        entries = agent_list(self.spec, [self.flatten(self.planes)], done=full)
        self.planes[full] = 0
        return [with_restarts(entries, [self.flatten(self.planes)])]


def by_plane(planes):
    return planes.reshape(len(planes), -1)


def by_cell_after_extras(planes):
    clock = np.random.default_rng(int(planes.sum())).random((len(planes), 2))
    return np.hstack([clock, clock > 0.5, by_plane(planes.transpose(0, 2, 3, 1))])


def choices_for(game, **keys):
    table = random_play(game, 1000, horizon=1)
    scene = SceneStatistics(table.spec)
    scene.add(table)
    scene.has_rivals = len(scene.teams) > 1
    return choose(scene, written(**keys))


COLUMNS = {"rows": 5, "columns": 8, "planes": 2, "moves": "columns"}


@pytest.mark.parametrize(
    ("game", "board"),
    [
        (Stacks(5, 8, by_plane), COLUMNS | {"planes_last": False, "start": 0}),
        (Stacks(5, 8, by_cell_after_extras), COLUMNS | {"planes_last": True, "start": 4}),
        (Stacks(5, 8, lambda it: by_plane(it[:, 0] - it[:, 1])), COLUMNS | {"planes": 1}),
        (Stacks(5, 5, lambda it: it.swapaxes(2, 3), 1), {"moves": "rows", "first_move": 1}),
        (Lines(), {"rows": 6, "columns": 6, "planes": 1, "moves": "cells"}),
    ],
)
def test_a_board_and_its_moves_are_found(game, board):
    choices = choices_for(game)
    assert choices.chosen["trainer_type"] == "soft_q"
    assert board.items() <= choices.chosen["network_settings"]["board"].items()
    assert f"Its moves: {board['moves']}." in " ".join(choices.reasons)


RAYS = BehaviorSpec("A", (SensorSpec("rays", (105,)),), 0, (7,))
SHUFFLED = np.random.default_rng(0).permutation(80)


@pytest.mark.parametrize(
    ("game", "keys"),
    [
        (SpecScene(RAYS, teams=2, masks=True), {}),
        (SpecScene(replace(RAYS, sensors=(SensorSpec("small", (2, 7, 7)),)), masks=True), {}),
        (Pixels(), {}),
        (Hands(), {}),
        (Stacks(5, 8, lambda it: by_plane(it)[:, SHUFFLED]), {}),
        (Lines(), {"network_settings": {"board": None}}),
        (Lines(), {"reward_signals": {"extrinsic": {}, "curiosity": {}}}),
    ],
)
def test_other_games_get_no_board(game, keys):
    assert choices_for(game, **keys).chosen["trainer_type"] == "xqc"


def test_a_teacher_never_silently_costs_a_run_the_board_that_it_starts_from():
    scene, keys = SceneStatistics(RAYS), written(teachers=["random"])
    with pytest.raises(InputError, match="takes neither a teacher"):
        choose(scene, keys, Earlier({"board": {"rows": 6, "columns": 6}}, on_policy=False))


def test_what_a_config_states_of_a_board_holds_and_the_rest_is_found():
    stated = {"network_settings": {"board": {"rows": 4, "columns": 9}}}
    board = choices_for(Lines(), **stated).draft("Lines").network_settings.board
    assert (board.rows, board.columns, board.moves) == (4, 9, "cells")
    with pytest.raises(InputError, match="don't hold a `board` of 7 rows and 9 columns"):
        choices_for(Lines(), network_settings={"board": {"rows": 7, "columns": 9}})
    with pytest.raises(InputError, match="has no known board"):
        choices_for(Hands(), trainer_type="soft_q")
    with pytest.raises(InputError, match="doesn't work with ppo"):
        written(trainer_type="ppo", **stated)
