"""One sensor's observations to one array."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridge.errors import ProtocolError
from bridge.specs import NO_CHANNELS, SensorSpec
from bridge.steps import Array
from bridge.wire import MAX_DECODED_BYTES
from bridge.wire import unity_pb2 as pb
from bridge.wire.images import MAX_PLANES, PngDecoder

_VARIABLE_LENGTH = 4
_CHANNELS_FIRST, _CHANNELS_LAST = [1, 2, 2], [2, 2, 1]  # an image's dimension properties


class Sender(NamedTuple):
    """How a version of Unity's package lays out its images."""

    raw_chw: bool  # the floats of a raw image that is declared C, H, W are in that order
    channels_first: bool = False  # in the shape of an image whose properties don't tell
    package: str = ""  # as `BehaviorSpec.unity_package` has it

    @staticmethod
    def of(version: str) -> "Sender":
        numbers = re.match(r"(0|[1-9][0-9]*)\.([0-9]{1,3})\.([0-9]+)", version)
        package = [int(part) for part in numbers.groups()] if numbers else []
        name = numbers[0] if numbers and [1] <= package < [10] else ""
        # Package 3.0 made shapes C, H, W, but left the floats in H, W, C order until after 4.0.0.
        return Sender(not [3] <= package <= [4, 0, 0], package >= [3], name)


class SensorDecoder:
    """Learns a sensor from its first observation, and holds the later ones to it."""

    def __init__(self, first: pb.Observation, sender: Sender) -> None:
        self._declared = shape = first.shape[:8]
        self._compression = first.compression_type
        self._mapping = first.compressed_channel_mapping[: MAX_PLANES + 1]
        if not 1 <= len(shape) <= 3 or min(shape) < 0:
            raise ProtocolError(f"the shape {shape} isn't that of a vector, a list or an image")
        if 4 * math.prod(max(size, 1) for size in shape) > MAX_DECODED_BYTES:
            raise ProtocolError(f"the shape {shape} is larger than {MAX_DECODED_BYTES >> 20} MiB")

        properties = first.dimension_properties[:4]
        self._floats_hwc, channels_first = False, sender.channels_first
        if len(shape) == 3:
            if properties in (_CHANNELS_FIRST, _CHANNELS_LAST):
                channels_first = properties == _CHANNELS_FIRST
            self._floats_hwc = not (channels_first and sender.raw_chw)
            shape = shape if channels_first else [shape[2], shape[0], shape[1]]

        self._png = None
        if self._compression == pb.PNG and len(shape) == 3:
            if not shape[0]:
                raise ProtocolError(f"it has 0 channels. {NO_CHANNELS}")
            self._png = PngDecoder(tuple(shape), self._mapping, first.compressed_data)
        elif self._compression != pb.NONE:
            raise ProtocolError("only images can be compressed, and only as PNG")
        self.spec = SensorSpec(
            first.name,
            tuple(shape),
            "uint8" if self._png else "float32",
            goal=first.observation_type == pb.GOAL_SIGNAL,
            variable_length=any(flags & _VARIABLE_LENGTH for flags in properties),
        )
        self.nbytes = self._png.nbytes if self._png else self.spec.nbytes  # of one, unpacked

    def decode(self, observations: Sequence[pb.Observation]) -> Array:
        """[N, *spec.shape], in the spec's dtype."""
        if len(self.spec.shape) > 1:  # a vector's length tells all that matters, at less cost
            self._check_layout(observations)
        if self._png:
            return self._png.decode([each.compressed_data for each in observations])
        rows = [each.float_data.data for each in observations]
        if wrong := set(map(len, rows)) - {self.nbytes}:
            self._check_layout(observations)
            raise ProtocolError(
                f"the shape {self._declared} takes {self.nbytes // 4:,} floats, "
                f"but {min(wrong) / 4:,.10g} came"
            )
        floats = np.frombuffer(bytearray().join(rows), "<f4")
        if not self._floats_hwc:
            return floats.reshape(len(rows), *self.spec.shape)
        channels, height, width = self.spec.shape
        images = floats.reshape(len(rows), height, width, channels)
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))

    def _check_layout(self, observations: Sequence[pb.Observation]) -> None:
        for each in observations:
            if each.shape[:8] != self._declared:
                raise ProtocolError(
                    f"the shape has changed from {self._declared} to {each.shape[:8]}; "
                    "every agent of a behavior needs the same sensors"
                )
            if each.compression_type != self._compression:
                raise ProtocolError("the compression type has changed")
            if self._png and each.compressed_channel_mapping[: MAX_PLANES + 1] != self._mapping:
                raise ProtocolError("the channel mapping has changed")
