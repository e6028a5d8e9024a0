"""Adam in a handful of torch calls, however many tensors it trains."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_FLUSH_PERIOD, _NEGLIGIBLE = 128, 1e-30


class Adam(nn.Module):
    """Adam (Kingma and Ba 2015) with torch's defaults. Build it once the weights are on a device.

    torch.optim takes over a second to import, and more time per step than a small network's
    gradient does. Here the moments are flat buffers, so they are in the `state_dict` of whatever
    module holds this one. Weights stay where they are: several optimizers may share them.
    """

    first_moment: Tensor
    second_moment: Tensor
    step: Tensor

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__()
        self.learning_rate = learning_rate
        self._weights = [each for each in dict.fromkeys(parameters) if each.requires_grad]
        sizes = [weight.numel() for weight in self._weights]
        self._scratch = self._weights[0].new_zeros(sum(sizes))
        pieces = zip(self._scratch.split(sizes), self._weights, strict=True)
        self._pieces = [piece.view(weight.shape) for piece, weight in pieces]
        self.register_buffer("first_moment", torch.zeros_like(self._scratch))
        self.register_buffer("second_moment", torch.zeros_like(self._scratch))
        self.register_buffer("step", torch.zeros((), dtype=torch.int64, device="cpu"))

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`. It computes no other weights' gradients, and sets no `.grad`."""
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        step = int(self.step.add_(1))
        first, second, scratch = self.first_moment, self.second_moment, self._scratch
        correction = math.sqrt(1 - _BETA2**step)
        rate = self.learning_rate * correction / (1 - _BETA1**step)
        with torch.no_grad():
            torch._foreach_copy_(self._pieces, gradients)
            first.lerp_(scratch, 1 - _BETA1)
            second.lerp_(scratch.mul_(scratch), 1 - _BETA2)
            torch.sqrt(second, out=scratch).add_(_EPSILON * correction)
            torch.div(first, scratch, out=scratch)
            torch._foreach_add_(self._weights, self._pieces, alpha=-rate)
            if step % _FLUSH_PERIOD == 0:
                # The moments of an idle weight decay into denormals, which CPUs are slow at.
                for moment in (first, second):
                    moment.masked_fill_(moment.abs() < _NEGLIGIBLE, 0)
