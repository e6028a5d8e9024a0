"""From a behavior's observations to one vector per row."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.specs import NO_CHANNELS, BehaviorSpec, SensorSpec
from trainers.config import NetworkSettings
from trainers.config.imports import import_object
from trainers.networks.encoders.entities import POOLING_WIDTH, EntityEncoder, EntityPooling
from trainers.networks.encoders.grid import GridEncoder
from trainers.networks.encoders.image import image_encoder
from trainers.networks.encoders.vector import Normalizer
from trainers.networks.tensors import as_floats, join

_CONTRACT = (
    "A custom network is a torch.nn.Module, built as Network(sensors, settings), whose forward "
    "takes a list of [batch, ...] tensors, one per sensor, and returns float32 [batch, features]."
)

_PER_OUTPUT = 48  # multiplications that take as long as storing and activating one value


def split_sensors(sensors: Sequence[SensorSpec]) -> tuple[dict[int, SensorSpec], ...]:
    """Those of a fixed size, and the sets of entities. One that holds nothing is in neither."""
    used = {index: each for index, each in enumerate(sensors) if math.prod(each.shape)}
    sets = {index: it for index, it in used.items() if it.variable_length and len(it.shape) == 2}
    return {index: each for index, each in used.items() if index not in sets}, sets


class Encoder(nn.Module):
    """Encodes each sensor as its kind demands, and joins the results to [B, output_size]."""

    def __init__(self, sensors: Sequence[SensorSpec], settings: NetworkSettings) -> None:
        super().__init__()
        self.sensors = tuple(sensors)
        fixed, sets = split_sensors(sensors)
        grids = [it.name for it in sensors if it.is_image and not it.shape[0]]
        if not (fixed or sets) and grids:
            raise InputError(f"Its sensor {grids[0]!r} has 0 channels. {NO_CHANNELS}")
        if not (fixed or sets):
            raise InputError(
                "It has no observations to learn from. Give its agent a sensor or a Vector "
                "Observation Space Size above 0, or give it `policy: zero` in the config."
            )
        self._sets, self._fixed = list(sets), list(fixed)
        self.stages: dict[int, nn.Module] = {}  # by sensor; a plain vector needs none
        self.goal_columns: list[slice] = []  # where the goal sensors are in the output
        self.custom: nn.Module | None = None
        self.entities: EntityEncoder | EntityPooling | None = None
        self.output_size = 0
        for index, sensor in fixed.items():
            if settings.normalize and len(sensor.shape) == 1:
                self.stages[index] = Normalizer(sensor.shape[0], index)
        if settings.custom_network:
            self.custom, self.output_size = _build_custom(
                settings.custom_network, sensors, settings
            )
        else:
            for index in self._fixed:
                self._add_fixed(index, settings)
            if sets:
                self._add_entities([each.shape[1] for each in sets.values()], settings)
        for index, stage in self.stages.items():
            self.add_module(f"sensor_{index}", stage)
        self.frequency = 0.0 if self.custom else settings.fourier_frequency
        if self.frequency:
            self.output_size *= 3

    def _add_fixed(self, index: int, settings: NetworkSettings) -> None:
        sensor = self.sensors[index]
        size = math.prod(sensor.shape)
        if sensor.is_image and settings.vis_encode_type == "grid":
            self.stages[index] = grid = GridEncoder(sensor, index)
            size = grid.output_size
        elif sensor.is_image:
            size = settings.hidden_units
            self.stages[index] = image_encoder(sensor, settings.vis_encode_type, size)
        elif len(sensor.shape) > 1:
            self.stages[index] = nn.Flatten()
        if sensor.goal:
            self.goal_columns.append(slice(self.output_size, self.output_size + size))
        self.output_size += size

    def _add_entities(self, sizes: list[int], settings: NetworkSettings) -> None:
        """They come last, since each entity is read together with the encodings before it."""
        if settings.entity_encode_type == "pooling":
            self.entities = EntityPooling(sizes, self.output_size)
            self.output_size += POOLING_WIDTH
        else:
            self.entities = EntityEncoder(sizes, self.output_size, settings.attention_size)
            self.output_size += settings.attention_size

    def forward(self, observations: Sequence[Tensor]) -> Tensor:
        parts = as_floats(observations)
        for index, stage in self.stages.items():
            parts[index] = stage(parts[index])
        if self.custom is not None:
            encoded: Tensor = self.custom(parts)
            return encoded
        fixed = [parts[index] for index in self._fixed]
        if self.entities is not None:
            sets = [parts[index] for index in self._sets]
            fixed.append(self.entities(sets, join(fixed) if fixed else None))
        return fourier_features(join(fixed), self.frequency) if self.frequency else join(fixed)


def fourier_features(x: Tensor, frequency: float) -> Tensor:
    """Each value, with a sine and a cosine of it (Tancik et al. 2020). From the values alone, a
    network is slow to learn where a small step matters much, as at the edge of a box."""
    phase = frequency * x
    return torch.cat([x, phase.sin(), phase.cos()], dim=1)


class EncoderCost(NamedTuple):
    multiplications: int  # for one row
    output_size: int


@torch.no_grad()
def encoder_cost(spec: BehaviorSpec, settings: NetworkSettings) -> EncoderCost:
    """Counted on the real network, whose building draws from torch's generator. One that can't be
    built costs nothing, and is left for the learner to refuse."""
    counts = []

    def count(layer: nn.Linear | nn.Conv2d, _: object, output: Tensor) -> None:
        counts.append(output.numel() * (layer.weight[0].numel() + _PER_OUTPUT))

    with suppress(InputError):
        encoder = Encoder(spec.sensors, settings).eval()
        for layer in encoder.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.register_forward_hook(count)
        encoder([torch.zeros(1, *sensor.shape) for sensor in spec.sensors])
        return EncoderCost(sum(counts), encoder.output_size)
    return EncoderCost(0, 0)


def _build_custom(
    path: str, sensors: Sequence[SensorSpec], settings: NetworkSettings
) -> tuple[nn.Module, int]:
    """The user's module that `path` names, and the width of its output, found by trying it."""
    factory = import_object(path)
    rows = 3
    try:
        network = factory(tuple(sensors), settings)
        if not isinstance(network, nn.Module):
            raise TypeError(f"it made a {type(network).__name__}")
        with torch.no_grad():
            output = network.eval()([torch.zeros(rows, *sensor.shape) for sensor in sensors])
        if not isinstance(output, Tensor):
            raise TypeError(f"it returned a {type(output).__name__}")
        fits = output.ndim == 2 and len(output) == rows and output.numel() > 0
        if not fits or output.dtype != torch.float32:
            raise TypeError(f"for {rows} rows it returned {output.dtype} {list(output.shape)}")
    except Exception as error:
        raise InputError(
            f"custom_network {path} doesn't work: {type(error).__name__}: {error}\n"
            f"{_CONTRACT}\nThe sensors are: {', '.join(map(str, sensors))}."
        ) from error
    return network.train(), output.shape[1]
