"""Adam, as a module whose whole state is tensors."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TypeAlias

import torch
from torch import Tensor, nn

Tensors: TypeAlias = list[Tensor]

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_NEGLIGIBLE = 1e-30


def adam_step(
    weights: Tensors,
    gradients: Tensors,
    first: Tensors,
    second: Tensors,
    step: Tensor,
    rate: Tensor,
) -> None:
    """Algorithm 1 of Kingma and Ba (2015), in place."""
    bias1, bias2 = (-torch.expm1(step * math.log(beta)) for beta in (BETA1, BETA2))
    for weight, gradient, m, v in zip(weights, gradients, first, second, strict=True):
        m.lerp_(gradient, 1 - BETA1)
        v.lerp_(gradient.square(), 1 - BETA2)
        weight.sub_(rate.float() * (m / bias1) / ((v / bias2).sqrt() + EPSILON))


# `accel` puts a faster equal here.
step_function: ContextVar[Callable[..., None]] = ContextVar("adam_step", default=adam_step)


class Adam(nn.Module):
    """Adam with torch's defaults. Build it once the weights are on a device.

    The moments are one buffer, so they are in the `state_dict` of whatever module holds this one.
    They lie in the order of `parameters`, which checkpoints therefore depend on. Weights stay
    where they are: several optimizers may share them.
    """

    moments: Tensor
    step: Tensor

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__()
        self._weights = [each for each in dict.fromkeys(parameters) if each.requires_grad]
        for weight in self._weights:
            weight.data = weight.data.contiguous()  # torch's fused kernel ignores strides
        sizes = [weight.numel() for weight in self._weights]
        self.register_buffer("moments", self._weights[0].new_zeros(2, sum(sizes)))
        self.register_buffer("step", self._weights[0].new_zeros(()))
        self._first, self._second = (
            list(map(Tensor.view_as, torch.split(row, sizes), self._weights))
            for row in self.moments
        )
        self._rate = torch.tensor(learning_rate, dtype=torch.float64, device="cpu")
        self._scheduled = False  # once it is, each new rate flushes the moments, and no step has to

    @property
    def learning_rate(self) -> float:
        """It is kept in a tensor, so a taped step follows it."""
        return float(self._rate)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._rate.fill_(rate)
        self._flush()
        self._scheduled = True

    def resume(self, moments: Mapping[Tensor, tuple[Tensor, Tensor]], step: int) -> bool:
        """Goes on from another Adam's first and second moments, if all its weights have some."""
        if any(weight not in moments for weight in self._weights):
            return False
        for weight, first, second in zip(self._weights, self._first, self._second, strict=True):
            first.copy_(moments[weight][0])
            second.copy_(moments[weight][1])
        self.step.fill_(step)
        return True

    def _flush(self) -> None:
        """The moments of an idle weight decay into denormals, which CPUs are slow at."""
        torch.hardshrink(self.moments, _NEGLIGIBLE, out=self.moments)

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`. It computes no other weights' gradients, and sets no `.grad`."""
        found = torch.autograd.grad(loss, self._weights, allow_unused=True)
        gradients = [
            torch.zeros_like(weight) if gradient is None else gradient.contiguous()
            for weight, gradient in zip(self._weights, found, strict=True)
        ]
        if not self._scheduled:
            self._flush()
        with torch.no_grad():
            step = self.step.add_(1)
            step_function.get()(
                self._weights, gradients, self._first, self._second, step, self._rate
            )
