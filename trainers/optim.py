"""Adam in one kernel call, however many tensors it trains."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

import torch
from torch import Tensor, nn

from trainers.accel.tape import before_each

Tensors: TypeAlias = list[Tensor]

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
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
        self._apply_step = _best_step(self.step.device)
        self._rate = torch.zeros((), dtype=torch.float64, device="cpu")  # a tape reads it anew
        self._rate_was = 0.0
        self._calls = 0

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`. It computes no other weights' gradients, and sets no `.grad`."""
        found = torch.autograd.grad(loss, self._weights, allow_unused=True)
        gradients = [
            torch.zeros_like(weight) if gradient is None else gradient.contiguous()
            for weight, gradient in zip(self._weights, found, strict=True)
        ]
        before_each(self._prepare)
        with torch.no_grad():
            step = self.step.add_(1)
            self._apply_step(self._weights, gradients, self._first, self._second, step, self._rate)

    def _prepare(self) -> None:
        if self._rate_was != self.learning_rate:
            self._rate_was = self.learning_rate
            self._rate.fill_(self.learning_rate)
        self._calls += 1
        if self._calls % _FLUSH_PERIOD == 0:
            # The moments of an idle weight decay into denormals, which CPUs are slow at.
            self.moments.masked_fill_(self.moments.abs() < _NEGLIGIBLE, 0)


def _plain_step(
    weights: Tensors,
    gradients: Tensors,
    first: Tensors,
    second: Tensors,
    step: Tensor,
    rate: Tensor,
) -> None:
    bias1, bias2 = 1 - _BETA1 ** float(step), 1 - _BETA2 ** float(step)
    for weight, gradient, m, v in zip(weights, gradients, first, second, strict=True):
        m.lerp_(gradient, 1 - _BETA1)
        v.lerp_(gradient.square(), 1 - _BETA2)
        weight.addcdiv_(m, (v / bias2).sqrt() + _EPSILON, value=-float(rate) / bias1)


def _fused_step(
    weights: Tensors,
    gradients: Tensors,
    first: Tensors,
    second: Tensors,
    step: Tensor,
    rate: Tensor,
) -> None:
    """The kernel behind `torch.optim.Adam(fused=True)`. That class takes over a second to import,
    and on a small network its Python costs more than the step."""
    torch._fused_adam_(
        *(weights, gradients, first, second, [], [step] * len(weights)),
        lr=rate,
        beta1=_BETA1,
        beta2=_BETA2,
        weight_decay=0.0,
        eps=_EPSILON,
        amsgrad=False,
        maximize=False,
    )


def _best_step(device: torch.device) -> Callable[..., None]:
    """The kernel is private, and some devices lack it, so it is tried before it is trusted."""
    weight, gradient, first, second = ([torch.ones(1, device=device)] for _ in range(4))
    step, rate = torch.ones((), device=device), torch.ones((), dtype=torch.float64, device="cpu")
    try:
        _fused_step(weight, gradient, first, second, step, rate)
    except (AttributeError, RuntimeError, TypeError):
        return _plain_step
    return _fused_step
