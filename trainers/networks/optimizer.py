"""Adam in one kernel call, however many tensors it trains."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_FLUSH_PERIOD, _NEGLIGIBLE = 128, 1e-30


class Adam(nn.Module):
    """Adam (Kingma and Ba 2015) with torch's defaults. Build it once the weights are on a device.

    The moments are one buffer, so they are in the `state_dict` of whatever module holds this one.
    Weights stay where they are: several optimizers may share them.
    """

    moments: Tensor
    step: Tensor

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__()
        self.learning_rate = learning_rate
        self._weights = [each for each in dict.fromkeys(parameters) if each.requires_grad]
        for weight in self._weights:
            weight.data = weight.data.contiguous()  # the kernel ignores strides
        sizes = [weight.numel() for weight in self._weights]
        self.register_buffer("moments", self._weights[0].new_zeros(2, sum(sizes)))
        self.register_buffer("step", self._weights[0].new_zeros(()))
        self._first, self._second = (
            [
                part.view_as(w)
                for part, w in zip(torch.split(row, sizes), self._weights, strict=True)
            ]
            for row in self.moments
        )
        self._calls = 0

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`. It computes no other weights' gradients, and sets no `.grad`."""
        gradients = torch.autograd.grad(loss, self._weights, allow_unused=True)
        with torch.no_grad():
            # The kernel behind torch.optim.Adam(fused=True). That class takes over a second to
            # import, and its Python costs more per step than this call does on a small network.
            torch._fused_adam_(
                self._weights,
                [
                    torch.zeros_like(weight) if gradient is None else gradient.contiguous()
                    for weight, gradient in zip(self._weights, gradients, strict=True)
                ],
                self._first,
                self._second,
                [],
                [self.step.add_(1)] * len(gradients),
                lr=self.learning_rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        self._calls += 1
        if self._calls % _FLUSH_PERIOD == 0:
            # The moments of an idle weight decay into denormals, which CPUs are slow at.
            self.moments.masked_fill_(self.moments.abs() < _NEGLIGIBLE, 0)
