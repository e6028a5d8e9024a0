"""A policy for a board: the same small filters at every cell, and moves that are read off the cells
which they concern."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridge import Array, BehaviorSpec, InputError
from trainers.config.network import BoardSettings, NetworkSettings
from trainers.networks.layers import linear
from trainers.networks.tensors import as_floats, join

MOST_OTHER_MOVES = 2  # such as a pass, beside those on the board
MOST_MOVES = 1024  # that are tied to cells; the matrix that ties them grows with their square


def move_places(board: BoardSettings, choices: int) -> Array | None:
    """[K, rows, columns]: up to K choices that concern each cell, filled up with -1. None if a
    branch of so many `choices` can't be laid out as `board.moves` says."""
    rows, columns, cells = board.rows, board.columns, board.rows * board.columns
    row, column = np.indices((1, rows, columns))[1:]
    cell, each = row * columns + column, max(choices // cells, 1)
    kind = np.arange(each)[:, None, None]
    match board.moves:
        case "cells":
            places = cell * each + kind
        case "cells_by_column":
            places = (column * rows + row) * each + kind
        case "cells_by_kind":
            places = kind * cells + cell
        case "columns":
            places = column
        case "rows":
            places = row
        case "edges":  # as Match3Actuator has them: with the next column, then with the next row
            across, along = cell - row, rows * (columns - 1) + cell
            places = np.concatenate([across, across - 1, along, along - columns])
            exists = [column < columns - 1, column > 0, row < rows - 1, row > 0]
            places[~np.concatenate(exists)] = -1
        case _:
            return None
    others = choices - places.max() - 1
    if not board.first_move <= others <= MOST_OTHER_MOVES or choices > MOST_MOVES:
        return None
    return np.where(places < 0, -1, places + board.first_move)


class BoardBody(nn.Module):
    """Observations to features [B, channels, rows, columns], by padded residual convolutions.

    Images of the board's size are its planes. All other values shift the first layer's features.
    """

    memory_size = 0

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, norms: bool = False) -> None:
        super().__init__()
        if settings.board is None:
            raise InputError(f"{spec.name!r} has no known board. State its `board`, or use xqc.")
        self.board = settings.board
        _refuse_misfit(spec, self.board)
        self.output_size = width = max(settings.hidden_units // 4, 1)
        planes, rest = self.split([torch.zeros(1, *sensor.shape) for sensor in spec.sensors])

        def layer(n_in: int, side: int) -> nn.Sequential:
            conv = nn.Conv2d(n_in, width, side, padding=side // 2, bias=not norms)
            return nn.Sequential(conv, nn.BatchNorm2d(width)) if norms else nn.Sequential(conv)

        self.stem = layer(planes.shape[1], 3)
        self.shift = layer(join(rest).shape[1], 1) if rest else None
        self.blocks = nn.ModuleList(
            nn.Sequential(layer(width, 3), nn.ReLU(inplace=True), layer(width, 3))
            for _ in range(settings.num_layers)
        )

    def split(self, observations: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The planes [B, planes, rows, columns], and all else as vectors."""
        board, planes, rest = self.board, [], []
        for index, x in enumerate(as_floats(observations)):
            if x.shape[2:] == (board.rows, board.columns):
                planes.append(x)
            elif index == board.sensor:
                planes.append(board.planes_of(x))
                rest += [x[:, : board.start], x[:, board.start + board.size :]]
            else:
                rest.append(x.flatten(1))
        return join(planes), [each for each in rest if each.shape[1]]

    def forward(self, observations: Sequence[Tensor], memory: None = None) -> tuple[Tensor, None]:
        planes, rest = self.split(observations)
        x = self.stem(planes.contiguous(memory_format=torch.channels_last))
        if self.shift is not None:
            x = x + self.shift(join(rest)[:, :, None, None])
        x = F.relu(x)
        for block in self.blocks:
            x = F.relu(x + block(x))
        return x, None


class MoveHead(nn.Module):
    """A number for each choice: the sum of what its cells say of it, or for a choice that has no
    cells, such as a pass, the mean over all. Where `moves` are `other`, the sums are learnt."""

    def __init__(self, board: BoardSettings, channels: int, choices: int) -> None:
        super().__init__()
        places, cells = move_places(board, choices), board.rows * board.columns
        if places is None:
            self.sums: Tensor = linear(4 * cells, choices).weight
        else:
            others = np.setdiff1d(np.arange(choices), places)
            owner = np.concatenate([places.ravel(), others.repeat(cells)])
            sums = (owner == np.arange(choices)[:, None]).astype(np.float32)
            sums[others] /= cells
            self.sums = nn.Buffer(torch.from_numpy(sums), persistent=False)
        self.by_cell = nn.Conv2d(channels, self.sums.shape[1] // cells, 1)
        self.bias = nn.Parameter(torch.zeros(choices))
        nn.init.normal_(self.by_cell.weight, std=0.01)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.by_cell(features).flatten(1), self.sums, self.bias)


def _refuse_misfit(spec: BehaviorSpec, board: BoardSettings) -> None:
    shape = spec.sensors[board.sensor].shape if board.sensor < len(spec.sensors) else ()
    is_within = len(shape) == 1 and board.start + board.size <= shape[0]
    if spec.continuous_size or len(spec.discrete_branches) != 1:
        raise InputError("A `board` needs one discrete branch, and no other actions.")
    if not (is_within or shape[1:] == (board.rows, board.columns)):
        sensors = ", ".join(map(str, spec.sensors))
        raise InputError(f"The sensors {sensors} don't hold a `board` of {board}")
    if board.moves != "other" and move_places(board, spec.mask_size) is None:
        raise InputError(f"{spec.mask_size} choices aren't the `moves` of a `board` of {board}")
