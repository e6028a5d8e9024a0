"""Finding a board in a behavior's observations, and the cells that its moves concern."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bridge import Array
from trainers.auto.scene import SceneStatistics, sees_grids_around_it
from trainers.config.network import BoardSettings, Moves
from trainers.networks.board import MOST_OTHER_MOVES, move_places

SIDES, MOST_PLANES = range(3, 20), 24
MOST_LEVELS = 16  # that a cell's value has; a distance or a speed has more
MOST_EXTRAS = 12  # values beside a flat board that look like cells, such as whose turn it is
LEAST_EFFECT, LEAST_FIT = 0.4, 0.2  # see `_with_moves` and `_fit`
LEAST_ROWS, MOST_ROWS, FIT_ROWS = 100, 2000, 500
MANY_CHOICES = 16


def find_board(scene: SceneStatistics, written: Mapping[str, Any]) -> BoardSettings | None:
    """The likeliest board that agrees with what the user has `written` of it, if any."""
    spec, table, found = scene.spec, scene.experience, []
    images = {each.shape[1:] for each in spec.sensors if each.is_image}
    sees_more = len(images) > 1 or any(each.variable_length for each in spec.sensors)
    if not table or scene.steps < LEAST_ROWS or sees_more or sees_grids_around_it(scene):
        return None
    rows = table.transitions[-MOST_ROWS:]
    took = (table.discrete[rows] == np.arange(spec.mask_size)).astype(np.float32)
    for index, seen in enumerate(table.observations):
        layouts = list(_layouts(index, values := seen[rows]))
        if layouts and spec.sensors[index].is_image == bool(images):
            changed = (seen[rows + 1] != values).reshape(len(rows), -1)
            effects = took.T @ (changed - changed.mean(axis=0)) / len(rows)
            found += [(*_with_moves(each, effects), values) for each in layouts]
    found = [each for each in found if written.items() <= dict(each[0]).items()]
    if not found:
        return None

    # Moves tell layouts apart best, but a board and its halves have the same columns.
    most = max(effect for _, effect, _ in found)
    fits = [(it, _fit(it, values)) for it, effect, values in found if effect >= 0.8 * most]
    board, fit = max(fits, key=lambda each: _rank(each[0], each[1], spec.mask_size))
    if written or board.moves not in ("columns", "rows", "other"):
        return board
    # A grid world, or a game whose one-hot values happen to fill a rectangle, is no board game.
    has_rules = not table.action_mask.all() and (scene.has_rivals or spec.mask_size >= MANY_CHOICES)
    return board if (images or fit >= LEAST_FIT) and (board.moves != "other" or has_rules) else None


def _layouts(sensor: int, values: Array) -> Iterator[BoardSettings]:
    """Each way to read a sensor's rows as a board. In a vector, that is the longest run of values
    that have few levels."""
    if values.ndim == 4 and values.size and max(values.shape[2:]) <= SIDES[-1]:
        _, planes, rows, columns = values.shape
        yield BoardSettings(sensor=sensor, planes=planes, rows=rows, columns=columns)
    if values.ndim != 2:
        return
    levels = 1 + np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0)
    breaks = np.flatnonzero(np.concatenate([[True], levels > MOST_LEVELS, [True]]))
    begin, length = int(breaks[np.diff(breaks).argmax()]), int(np.diff(breaks).max()) - 1
    for rows, columns in product(SIDES, SIDES):
        planes, extras = divmod(length, rows * columns)
        if 0 < planes <= MOST_PLANES and extras <= MOST_EXTRAS:
            board = BoardSettings(sensor=sensor, planes=planes, rows=rows, columns=columns)
            for start, last in product(sorted({begin, begin + extras}), {False, planes > 1}):
                yield board.model_copy(update={"start": start, "planes_last": last})


def _with_moves(board: BoardSettings, effects: Array) -> tuple[BoardSettings, float]:
    """The board with the moves that fit it best, and their effect: how many more of its own cells'
    values a move changes than other moves do. `effects` has that as [choices, values]."""
    by_cell, best = board.planes_of(effects).sum(axis=1), (board, 0.0)
    row, column = np.indices(by_cell.shape[1:])
    for moves, first in product(get_args(Moves), range(MOST_OTHER_MOVES + 1)):
        tried = board.model_copy(update={"moves": moves, "first_move": first})
        if (places := move_places(tried, len(effects))) is not None:
            effect = float(by_cell[places, row, column][places >= 0].sum())
            if effect > max(best[1], LEAST_EFFECT):
                best = tried, effect
    return best


def _fit(board: BoardSettings, values: Array) -> float:
    """The share of the cells' variance that one linear filter predicts from their neighbours. It is
    the mean of two scores, with and without the cell's own other planes."""
    planes = board.planes_of(values[:: math.ceil(len(values) / FIT_ROWS)])
    levels, counts = np.unique(planes, return_counts=True)
    filled = np.pad(planes != levels[counts.argmax()], [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = sliding_window_view(filled, (3, 3), axis=(2, 3)).transpose(1, 4, 5, 0, 2, 3)
    covariance = np.cov(patches.reshape(9 * board.planes, -1))
    centers = np.arange(4, len(covariance), 9)
    precision = np.linalg.inv(covariance + 1e-4 * np.eye(len(covariance)))[centers][:, centers]
    unexplained = (1 / precision.diagonal()).sum() + np.linalg.inv(precision).trace()
    return float(1 - unexplained / (2 * covariance[centers, centers].sum() + 1e-9))


def _rank(board: BoardSettings, fit: float, choices: int) -> tuple[int, float]:
    """Stones that are put down at random fit any layout. Then the plainest wins: one that has few
    choices for each cell, takes in all values, is square, and has few planes."""
    shorter, longer = sorted([board.rows, board.columns])
    for_each_cell = choices // (shorter * longer) if board.moves.startswith("cells") else 1
    return -for_each_cell, board.size * (1 + fit + 0.1 * shorter / longer + 0.05 / board.planes)
