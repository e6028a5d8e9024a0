"""Small helpers around torch: from arrays to tensors, nests of tensors, and threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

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


def leaves(tree: Any) -> list[Tensor]:
    """The tensors in nested tuples, lists and dicts."""
    if isinstance(tree, Tensor):
        return [tree]
    if not isinstance(tree, (tuple, list, dict)):
        return []
    branches = tree.values() if isinstance(tree, dict) else tree
    return [leaf for branch in branches for leaf in leaves(branch)]


def map_leaves(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """The same tree, with `function` of each tensor."""
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, (tuple, list)):
        return getattr(tree, "_make", type(tree))(map_leaves(function, each) for each in tree)
    return tree


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
