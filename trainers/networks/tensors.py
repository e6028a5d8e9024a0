"""From arrays to the tensors that networks take."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from bridge.steps import Array


def as_tensor(array: Array, device: torch.device | str) -> Tensor:
    """Keeps the dtype, and on the CPU shares memory with `array` unless that is read-only."""
    return torch.from_numpy(array if array.flags.writeable else array.copy()).to(device)


def as_tensors(arrays: Iterable[Array], device: torch.device | str) -> list[Tensor]:
    return [as_tensor(array, device) for array in arrays]


def as_floats(observations: Iterable[Tensor]) -> list[Tensor]:
    """Scales uint8 observations to 0..1, and passes the others on.

    A body does this itself. Call it first where several bodies read the same images.
    """
    return [each.float().div_(255) if each.dtype == torch.uint8 else each for each in observations]


def equal_chunks(rows: Array, size: int) -> Array:
    """[C, size], the last filled up with the first rows. For each shape that it is given, oneDNN
    compiles kernels and keeps them, so a last chunk of any length would make memory grow."""
    return np.resize(rows, (-(-len(rows) // size), size))


def join(parts: list[Tensor]) -> Tensor:
    """Side by side, with no copy of a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
