"""PNG observations to uint8 arrays.

Opening a tiny file with Pillow costs several times more than decoding it. So we read the chunks and
inflate them here, never past the declared size, and Pillow unfilters many files as one tall image.
"""

import struct
import zlib
from collections.abc import Sequence

import numpy as np

from bridge.errors import ProtocolError
from bridge.steps import Array

MAX_PLANES = 4096
MAX_IMAGE_BYTES = 64 << 20  # all the planes of one observation
_BATCH_BYTES = 1 << 18  # decoded at a time, so that the copies stay in the processor's cache

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER = struct.Struct(">16sIIBB3s4x")  # start, width, height, depth, color type, methods
_CHUNK = struct.Struct(">I4s")  # length and type; the data and a checksum follow
_PLANES = {0: 1, 2: 3, 6: 4}  # by color type
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class PngDecoder:
    """Decodes one sensor's images, which must all be laid out like `first`."""

    def __init__(self, shape: tuple[int, ...], mapping: Sequence[int], first: bytes) -> None:
        self._shape = shape
        channels, self._height, self._width = shape
        self._depth = self._read_header(first, 0)  # planes per file
        needed = len(mapping) or channels
        self._files = -(-needed // self._depth)
        planes = self._files * self._depth
        self.nbytes = planes * self._height * self._width  # of one observation, inflated
        if not self.nbytes or planes > MAX_PLANES or self.nbytes > MAX_IMAGE_BYTES:
            raise ProtocolError(
                f"an image of {planes:,} planes of {self._width}x{self._height} is outside the "
                f"limits: 1 to {MAX_PLANES:,} planes, and {MAX_IMAGE_BYTES >> 20} MiB"
            )
        self._mapped = bool(mapping)
        if not mapping:
            mapping = [0] * min(self._depth, 3) if channels == 1 else range(channels)
        sources: dict[int, list[int]] = {}
        for plane, channel in enumerate(mapping):
            if channel != -1:
                sources.setdefault(channel, []).append(plane)
        if len(sources) != channels or sorted(sources) != list(range(channels)):
            raise ProtocolError(f"the channel mapping doesn't fill exactly {channels} channels")
        self._sources = [sources[channel] for channel in range(channels)]
        self._row_bytes = 1 + self._width * self._depth  # a row begins with its filter's number

    def decode(self, images: Sequence[bytes]) -> Array:
        """uint8 [N, C, H, W]."""
        places: dict[bytes, int] = {}
        order = [places.setdefault(image, len(places)) for image in images]
        distinct = list(places)
        decoded = np.empty((len(distinct), *self._shape), np.uint8)
        batch = max(1, _BATCH_BYTES // self.nbytes)
        for start in range(0, len(distinct), batch):
            pixels = self._unfilter(
                [self._inflate(each) for each in distinct[start : start + batch]]
            )
            self._merge_planes(pixels, decoded[start : start + batch])
        return decoded if len(distinct) == len(images) else decoded[order]

    def _read_header(self, data: bytes, at: int) -> int:
        """The number of planes in the file at an offset, whose size must be the sensor's."""
        if len(data) < at + _HEADER.size:
            raise ProtocolError("a PNG is missing or truncated")
        start, width, height, bits, color, methods = _HEADER.unpack_from(data, at)
        if start != _START:
            raise ProtocolError("the compressed data isn't a PNG")
        if width != self._width or height != self._height:
            declared = f"{self._width}x{self._height}"
            raise ProtocolError(f"a PNG is {width}x{height}, but the sensor declares {declared}")
        if bits != 8 or color not in _PLANES or methods != b"\0\0\0":
            raise ProtocolError("a PNG must be 8-bit RGB, RGBA or gray, and not interlaced")
        return _PLANES[color]

    def _inflate(self, data: bytes) -> bytes:
        """Each file's filtered rows, under a row of zeros: what its top row's filter expects."""
        size = self._height * self._row_bytes
        files: list[bytes] = []
        at = 0
        while len(files) < self._files:
            if at == len(data) and files and self._mapped and self._is_black(files[0]):
                # A stacking sensor sends one black file for each frame from before the episode,
                # even if a frame takes several. Those frames come first.
                files = [bytes(size)] * (self._files - len(files)) + files
                break
            if self._read_header(data, at) != self._depth:
                raise ProtocolError("the PNGs' color type has changed")
            stream, at = _read_chunks(data, at + _HEADER.size, most=32 + size // 1024)
            inflater = zlib.decompressobj()
            try:
                files.append(inflater.decompress(stream, size + 1))
            except zlib.error:
                raise ProtocolError("a PNG's pixels are corrupt") from None
            if len(files[-1]) != size or not inflater.eof:
                raise ProtocolError("a PNG's pixels don't fit the size in its header")
        if self._mapped and at < len(data):
            raise ProtocolError("there are more PNGs than the channel mapping covers")
        return bytes(self._row_bytes).join([b"", *files])

    def _is_black(self, rows: bytes) -> bool:
        return not np.frombuffer(rows, np.uint8).reshape(self._height, -1)[:, 1:].any()

    def _unfilter(self, images: list[bytes]) -> Array:
        """uint8 [N, files, H, W, planes per file]."""
        rows = b"".join(images)
        filters = rows[:: self._row_bytes]
        if filters.translate(None, b"\0\1\2\3\4"):
            raise ProtocolError("a PNG's pixels are corrupt")
        if filters.count(0) == len(filters):
            pixels = np.frombuffer(rows, np.uint8).reshape(len(filters), -1)[:, 1:]
        else:
            from PIL import Image

            mode, size = _MODES[self._depth], (self._width, len(filters))
            tall = Image.frombytes(mode, size, zlib.compress(rows, level=0), "zip", mode)
            pixels = np.frombuffer(tall.tobytes(), np.uint8)
        return pixels.reshape(len(images), self._files, -1, self._width, self._depth)[:, :, 1:]

    def _merge_planes(self, pixels: Array, out: Array) -> None:
        """Makes each channel of `out` the rounded mean of its planes."""
        for channel, sources in enumerate(self._sources):
            planes = [pixels[:, each // self._depth, :, :, each % self._depth] for each in sources]
            if len(planes) == 1:
                out[:, channel] = planes[0]
            else:
                total = np.full(planes[0].shape, len(planes) // 2, np.uint32)
                for plane in planes:
                    total += plane
                out[:, channel] = total // len(planes)


def _read_chunks(data: bytes, at: int, most: int) -> tuple[bytes, int]:
    """A file's deflated pixels, and the offset of its end. zlib has a checksum of its own."""
    parts = []
    for _ in range(most):
        if len(data) < at + 12:
            raise ProtocolError("a PNG is truncated")
        length, kind = _CHUNK.unpack_from(data, at)
        if kind == b"IDAT":
            parts.append(data[at + 8 : at + 8 + length])
        at += 12 + length
        if kind == b"IEND":
            return b"".join(parts), at
    raise ProtocolError(f"a PNG has more than {most} chunks")
