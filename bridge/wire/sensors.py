"""One sensor's observations to one array."""

import math
from collections.abc import Sequence

import numpy as np

from bridge.errors import ProtocolError
from bridge.specs import NO_CHANNELS, SensorSpec
from bridge.steps import Array
from bridge.wire import MAX_DECODED_BYTES
from bridge.wire import unity_pb2 as pb
from bridge.wire.framing import field_head
from bridge.wire.images import MAX_PLANES, PngDecoder

_VARIABLE_LENGTH = 4
_CHANNELS_FIRST, _CHANNELS_LAST = [1, 2, 2], [2, 2, 1]  # an image's dimension properties


class SensorDecoder:
    """Learns a sensor from its first observation, and holds the later ones to it.

    `raw_chw` says whether the floats of a raw image that is declared C, H, W are in that order.
    `channels_first` says how to read the shape of an image whose properties don't tell.
    """

    def __init__(self, first: pb.Observation, raw_chw: bool, channels_first: bool) -> None:
        self._declared = shape = first.shape[:8]
        self._compression = first.compression_type
        self._mapping = first.compressed_channel_mapping[: MAX_PLANES + 1]
        if not 1 <= len(shape) <= 3 or min(shape) < 0:
            raise ProtocolError(f"the shape {shape} isn't that of a vector, a list or an image")
        if 4 * math.prod(max(size, 1) for size in shape) > MAX_DECODED_BYTES:
            raise ProtocolError(f"the shape {shape} is larger than {MAX_DECODED_BYTES >> 20} MiB")

        properties = first.dimension_properties[:4]
        self._floats_hwc = False
        if len(shape) == 3:
            if properties in (_CHANNELS_FIRST, _CHANNELS_LAST):
                channels_first = properties == _CHANNELS_FIRST
            self._floats_hwc = not (channels_first and raw_chw)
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

        # What stands before and after the floats of a raw observation that is just like the first.
        data_head = field_head(1, self.nbytes)
        self._head = pb.Observation(shape=self._declared).SerializeToString()
        self._head += field_head(4, len(data_head) + self.nbytes) + data_head
        self._tail = pb.Observation(
            dimension_properties=properties,
            observation_type=first.observation_type,
            name=first.name,
        ).SerializeToString()

    def decode(self, observations: Sequence[pb.Observation]) -> Array:
        """[N, *spec.shape], in the spec's dtype."""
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
        if self._png:
            return self._png.decode([each.compressed_data for each in observations])
        rows = [each.float_data.data for each in observations]
        if wrong := set(map(len, rows)) - {self.nbytes}:
            raise ProtocolError(
                f"the shape {self._declared} takes {self.nbytes // 4:,} floats, "
                f"but {min(wrong) / 4:,.10g} came"
            )
        return self._arrange(np.frombuffer(bytearray().join(rows), "<f4"), len(rows))

    def decode_alike(self, observations: Sequence[bytes]) -> Array | None:
        """What `decode` gives, from unparsed observations, if they are raw and differ from the
        first in nothing but their floats. Otherwise None."""
        count, head, tail = len(observations), self._head, self._tail
        size = len(head) + self.nbytes + len(tail)
        if self._png or set(map(len, observations)) != {size}:
            return None
        data = b"".join(observations)
        for at, expected in (0, head), (size - len(tail), tail):
            column = np.ndarray(count, (np.void, len(expected)), data, at, (size,))
            if column.tobytes() != expected * count:
                return None
        floats = np.ndarray((count, self.nbytes // 4), "<f4", data, len(head), (size, 4))
        return self._arrange(floats.copy(), count)

    def _arrange(self, floats: Array, count: int) -> Array:
        """`count` raw observations, from the wire's order to ours."""
        if not self._floats_hwc:
            return floats.reshape(count, *self.spec.shape)
        channels, height, width = self.spec.shape
        images = floats.reshape(count, height, width, channels)
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))
