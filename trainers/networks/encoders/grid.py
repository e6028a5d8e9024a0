"""A grid around its agent, such as a GridSensor's: sharp nearby, and coarse far off."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bridge import Array, SensorSpec
from trainers.networks.encoders.vector import Normalizer
from trainers.networks.tensors import as_floats, as_tensor

WINDOW = 6  # blocks each way, at each level


class GridLevel(NamedTuple):
    """A window in the middle of the grid, read as square blocks of cells."""

    block: int  # cells each way
    rows: slice
    columns: slice
    size: int  # blocks


def levels(height: int, width: int) -> list[GridLevel]:
    """Blocks double in size until the window holds the whole grid."""
    found, block = [], 1
    while block <= min(height, width):
        down, across = min(WINDOW, height // block), min(WINDOW, width // block)
        top, left = (height - down * block) // 2, (width - across * block) // 2
        rows, columns = slice(top, top + down * block), slice(left, left + across * block)
        found.append(GridLevel(block, rows, columns, down * across))
        if WINDOW * block >= max(height, width):
            break
        block *= 2
    return found


class GridEncoder(Normalizer):
    """The mean of each block, standardized. It has no weights, so it costs no backward pass."""

    def __init__(self, spec: SensorSpec, sensor: int) -> None:
        channels, height, width = spec.shape
        self.levels = levels(height, width)
        self.output_size = channels * sum(level.size for level in self.levels)
        super().__init__(self.output_size, sensor)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.blocks(x))

    def blocks(self, grid: Tensor) -> Tensor:
        """[B, C, H, W] to [B, output_size]."""
        windows = [(grid[:, :, each.rows, each.columns], each.block) for each in self.levels]
        return torch.cat([F.avg_pool2d(window, block).flatten(1) for window, block in windows], 1)

    def values(self, rows: Array) -> Array:
        (grid,) = as_floats([as_tensor(rows, "cpu")])
        return self.blocks(grid).numpy()
