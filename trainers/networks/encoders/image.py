"""The image encoders that `vis_encode_type` names."""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from bridge import InputError, SensorSpec
from trainers.networks.layers import linear, replaceable

_CONVOLUTIONS = {  # filters, kernel, stride
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}
_RESNET_STAGES = 16, 32, 32
_BOARD_FILTERS = 16
_LEAST_SIDE = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5}
_LEAST_SIDE |= {"board": 1, "fully_connected": 1}


class Convolution(nn.Conv2d):
    @replaceable
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)


class ResidualBlock(nn.Module):
    """As in IMPALA (Espeholt et al. 2018), with Swish."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = Convolution(channels, channels, 3, padding=1)
        self.second = Convolution(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(F.silu(self.first(F.silu(x))))
        return x + change


def image_encoder(sensor: SensorSpec, kind: str, output_size: int) -> nn.Sequential:
    """A network from [B, C, H, W], in 0..1, to [B, output_size]."""
    channels, *sides = sensor.shape
    if min(sides) < _LEAST_SIDE[kind]:
        fitting = [name for name, least in _LEAST_SIDE.items() if least <= min(sides)]
        raise InputError(
            f"Sensor {sensor.name!r} is {sides[1]} by {sides[0]} pixels, and vis_encode_type "
            f"{kind} needs at least {_LEAST_SIDE[kind]} each way. Enlarge the image, or set "
            f"vis_encode_type to one of: {', '.join(fitting)}."
        )
    layers: list[nn.Module] = []
    if kind == "resnet":
        for filters in _RESNET_STAGES:
            layers += [Convolution(channels, filters, 3, padding=1), nn.MaxPool2d(3, stride=2)]
            layers += [ResidualBlock(filters), ResidualBlock(filters)]
            channels, sides = filters, [(side - 3) // 2 + 1 for side in sides]
        layers.append(nn.SiLU())
    elif kind == "board":  # padded, since the cells at its edge matter as much as any
        layers.append(Convolution(channels, _BOARD_FILTERS, 3, padding=1))
        layers += [ResidualBlock(_BOARD_FILTERS), nn.SiLU()]
        channels = _BOARD_FILTERS
    else:
        for filters, kernel, stride in _CONVOLUTIONS[kind]:
            layers += [Convolution(channels, filters, kernel, stride), nn.LeakyReLU(inplace=True)]
            channels, sides = filters, [(side - kernel) // stride + 1 for side in sides]
    dense = linear(channels * math.prod(sides), output_size, gain=1.41)
    last = nn.ReLU() if kind == "resnet" else nn.LeakyReLU()
    return nn.Sequential(*layers, nn.Flatten(), dense, last)
