"""Critics that value actions, and the slow copies that targets come from."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridge.specs import BehaviorSpec
from bridge.steps import Array
from trainers.config import NetworkSettings
from trainers.networks.body import Body
from trainers.networks.encoders import Encoder, join
from trainers.networks.normalizer import Normalizer

Network = TypeVar("Network", bound=nn.Module)


class Ensemble(nn.Module):
    """Independent MLPs that run as one batched product: [B, n_in] to [count, B, n_out]."""

    def __init__(self, count: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.count = count
        self.layers = []
        for index, (n_in, n_out) in enumerate(pairwise(sizes)):
            weight = nn.Parameter(torch.randn(count, n_in, n_out) / math.sqrt(n_in))
            bias = nn.Parameter(torch.zeros(count, 1, n_out))
            self.register_parameter(f"weight_{index}", weight)
            self.register_parameter(f"bias_{index}", bias)
            self.layers.append((weight, bias))

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(self.count, -1, -1)
        for weight, bias in self.layers[:-1]:
            x = F.silu(torch.baddbmm(bias, x, weight))
        weight, bias = self.layers[-1]
        return torch.baddbmm(bias, x, weight)

    def first(self, x: Tensor) -> Tensor:
        """[B, n_out] from the first member alone. Gradients reach `x`, and not the weights."""
        *hidden, last = [(weight.detach()[0], bias.detach()[0]) for weight, bias in self.layers]
        for weight, bias in hidden:
            x = F.silu(torch.addmm(bias, x, weight))
        return torch.addmm(last[1], x, last[0])


class Critics(nn.Module):
    """`count` Q functions of the observations and `extra_size` more inputs, such as the action.

    They share what reads the observations, so an image is encoded once (Yarats et al. 2019).
    Memory and goal conditioning are part of that, since an agent's critic state is advanced as it
    acts, before any action is known.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        *,
        count: int,
        extra_size: int,
        outputs: int,
    ) -> None:
        super().__init__()
        goals = settings.goal_conditioning_type == "hyper" and any(s.goal for s in spec.sensors)
        deep = settings.memory or goals
        self.trunk = Body(spec.sensors, settings) if deep else Encoder(spec.sensors, settings)
        hidden = [settings.hidden_units] * (1 if deep else max(settings.num_layers, 1))
        self.heads = Ensemble(count, [self.trunk.output_size + extra_size, *hidden, outputs])

    @property
    def body(self) -> Body | None:
        """What a policy has to advance, if it has memory."""
        return self.trunk if isinstance(self.trunk, Body) else None

    def encode(self, observations: Sequence[Tensor], memory: Tensor | None = None) -> Tensor:
        """`memory` is the policy's, whose last columns are the critic's."""
        if isinstance(self.trunk, Encoder):
            return self.trunk.forward(observations)
        own = None if memory is None else memory[:, -self.trunk.memory_size :]
        return self.trunk.forward(observations, own)[0]

    def forward(self, *inputs: Tensor) -> Tensor:
        """What `encode` gave, then the extras, to [count, B, outputs]."""
        return self.heads.forward(join([each for each in inputs if each.shape[1]]))

    def judge(self, features: Tensor, *actions: Tensor) -> Tensor:
        """[B, outputs] from the first critic, to train an actor by: no gradient reaches it."""
        inputs = [each for each in (features.detach(), *actions) if each.shape[1]]
        return self.heads.first(join(inputs))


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


def show_normalizers(networks: Sequence[nn.Module], observations: list[Array], rows: Array) -> None:
    """Updates the networks' normalizers with these rows, and copies no image on the way."""
    for network in networks:
        for each in network.modules():
            if isinstance(each, Normalizer):
                each.update(observations[each.sensor][rows])
