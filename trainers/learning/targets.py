"""The slow copies of networks that Bellman targets come from."""

import copy
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from trainers.networks import Normalizer

Network = TypeVar("Network", bound=nn.Module)


class Target(nn.Module, Generic[Network]):
    """A copy of a network whose weights trail the original's."""

    def __init__(self, original: Network) -> None:
        super().__init__()
        # Normalizers are shared: their statistics belong to the data, and are not learnt.
        shared = {id(each): each for each in original.modules() if isinstance(each, Normalizer)}
        self.network = copy.deepcopy(original, shared).requires_grad_(False)
        self._ours: list[Tensor] = list(self.network.parameters())
        self._theirs: list[Tensor] = list(original.parameters())

    @torch.no_grad()
    def blend(self, tau: float) -> None:
        torch._foreach_lerp_(self._ours, self._theirs, tau)
