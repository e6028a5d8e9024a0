"""Faster ways to take Adam's step, large products, convolutions, attention and a hypernetwork."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from bridge.system import is_amd_processor
from trainers.networks.encoders.group import attend
from trainers.networks.encoders.image import Convolution
from trainers.networks.layers import HyperLayer, generated_product
from trainers.optim import BETA1, BETA2, EPSILON, adam_step

MKL_IS_SLOW = (
    torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and is_amd_processor()
)
_LARGE_PRODUCT = 2**25  # multiplications
_BFLOAT16_INSTRUCTIONS = "avx512_bf16", "amx_bf16", "bf16"  # the last is ARM's
_MOST_ROWS = 48  # of members times heads. Past this, the wasted products cost more than they save
_WORTH_SORTING = 2**22  # multiplications. A step that sorts can't be taped


def fused_adam_step(*arguments: Any) -> None:
    """The kernel behind `torch.optim.Adam(fused=True)`. That class takes over a second to import,
    and on a small network its Python costs more than the step."""
    weights, gradients, first, second, step, rate = arguments
    try:
        torch._fused_adam_(
            *(weights, gradients, first, second, [], [step] * len(weights)),
            lr=rate,
            beta1=BETA1,
            beta2=BETA2,
            weight_decay=0.0,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )
    except (AttributeError, RuntimeError, TypeError):  # it is private, and some devices lack it
        adam_step(*arguments)


@contextmanager
def onednn_products() -> Iterator[None]:
    """For the whole process. MKL, which computes torch's products, leaves AVX-512 unused on AMD's
    processors, and oneDNN doesn't. torch goes there if it is allowed to round to bfloat16, which
    oneDNN does only with AMX. A trial product shows that all 24 bits are kept."""
    with ExitStack() as stack:
        with suppress(RuntimeError):  # the program has set precisions of its own
            if MKL_IS_SLOW and torch.get_float32_matmul_precision() == "highest":
                stack.callback(torch.set_float32_matmul_precision, "highest")
                torch.set_float32_matmul_precision("medium")
                x = torch.full((256, 256), 1 + 2**-20, device="cpu")
                if not torch.equal(x @ torch.eye(256, device="cpu"), x):
                    stack.close()
        yield


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Elsewhere torch emulates it, which is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(map(features.get, _BFLOAT16_INSTRUCTIONS))


class LinearInBfloat16(TorchFunctionMode):
    """Large products, forward and backward. Weights, heads and losses stay in float32."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and len(args) == 3:
            x, weight, bias = args
            if x.numel() * len(weight) > _LARGE_PRODUCT:
                product = F.linear(x.bfloat16(), weight.bfloat16()).float()
                return product if bias is None else product.add_(bias)
        return func(*args, **(kwargs or {}))


def convolve_by_channels(layer: Convolution, x: Tensor) -> Tensor:
    """oneDNN finds the weights' gradient slowly for a grey image, which is better taken as one
    product with its patches. Past three channels, it is fastest if those come last in memory."""
    if not x.is_cpu:
        return NotImplemented  # type: ignore[no-any-return]
    if layer.in_channels == 1 and layer.padding == (0, 0) and layer.dilation == (1, 1):
        (height, width), (down, across) = layer.kernel_size, layer.stride
        patches = x[:, 0].unfold(1, height, down).unfold(2, width, across).flatten(3)
        return F.linear(patches, layer.weight.flatten(1), layer.bias).permute(0, 3, 1, 2)
    x = x.contiguous(memory_format=torch.channels_last) if layer.in_channels > 3 else x
    return nn.Conv2d.forward(layer, x)


def attend_without_copies(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, heads: int, width: int
) -> Tensor:
    """On a small set, the time goes on moving each head's columns together. Here each head of each
    member is a row as it lies. All rows meet, and only the pairs of one head are kept."""
    batch, members = bias.shape
    if members * heads > _MOST_ROWS or not query.is_cpu or not batch:
        return NotImplemented  # type: ignore[no-any-return]
    q, k, v = (each.view(batch, members * heads, -1) for each in (query, key, value))
    pairs = torch.bmm(q, k.mT).view(batch, members, heads, members, heads)
    scores = pairs.diagonal(dim1=2, dim2=4) / math.sqrt(width) + bias[:, None, :, None]
    # Along a short last axis, softmax can't use the processor's vectors.
    attention = scores.permute(2, 0, 1, 3).softmax(dim=0).permute(1, 2, 0, 3)
    spread = torch.diag_embed(attention, dim1=2, dim2=4).view(batch, members * heads, -1)
    return torch.bmm(spread, v).view_as(query)


def product_by_goal(layer: HyperLayer, x: Tensor, goal: Tensor) -> Tensor:
    """Most scenes have a few goals, so weights are generated for each goal instead of each row."""
    small = len(goal) * layer.generator.weight.numel() < _WORTH_SORTING
    if small or goal.requires_grad:  # as from a camera, when each row needs its own gradient
        return NotImplemented  # type: ignore[no-any-return]
    goals, which = torch.unique(goal, dim=0, return_inverse=True)
    if 4 * len(goals) > min(len(goal), layer.shape[1]):
        return NotImplemented  # type: ignore[no-any-return]
    return (x @ layer.weights(goals))[which, torch.arange(len(x), device=x.device)]


FAST_PATHS: dict[Any, Any] = {
    Convolution.forward: convolve_by_channels,
    attend: attend_without_copies,
    generated_product: product_by_goal,
}
