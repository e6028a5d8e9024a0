"""Side channels: small messages that ride along with the steps, each under its channel's UUID.

The classes have the names and methods of `mlagents_envs.side_channel`'s, so that a channel written
for those needs only its imports changed.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any
from uuid import UUID

from bridge.errors import ProtocolError

MAX_FRAMES = 500_000  # per message

_FRAME_HEAD = struct.Struct("<16sI")


def pack(frames: Iterable[tuple[UUID, bytes]]) -> bytes:
    """The `side_channel` field for some messages, each with its channel."""
    return b"".join(
        _FRAME_HEAD.pack(channel.bytes_le, len(data)) + data for channel, data in frames
    )


def unpack(data: bytes) -> list[tuple[UUID, bytes]]:
    """The messages in a `side_channel` field, each with its channel."""
    frames: list[tuple[UUID, bytes]] = []
    at = 0
    while at < len(data):
        if len(frames) == MAX_FRAMES:
            raise ProtocolError(f"one step has more than {MAX_FRAMES:,} side channel messages")
        start = at + _FRAME_HEAD.size
        if start > len(data):
            raise ProtocolError("a side channel message is cut short in its header")
        channel, size = _FRAME_HEAD.unpack_from(data, at)
        at = start + size
        if at > len(data):
            raise ProtocolError(f"a message on side channel {_uuid(channel)} is cut short")
        frames.append((_uuid(channel), data[start:at]))
    return frames


@lru_cache(maxsize=64)
def _uuid(dotnet_bytes: bytes) -> UUID:
    return UUID(bytes_le=dotnet_bytes)


class IncomingMessage:
    """Reads a message's values in order. As in Unity, reading past the end gives the default.

    A value that begins and is cut short is a ProtocolError.
    """

    def __init__(self, buffer: bytes, offset: int = 0) -> None:
        self.buffer = buffer
        self.offset = offset

    def read_bool(self, default_value: bool = False) -> bool:
        return bool(self._read("<?", default_value))

    def read_int32(self, default_value: int = 0) -> int:
        return int(self._read("<i", default_value))

    def read_float32(self, default_value: float = 0.0) -> float:
        return float(self._read("<f", default_value))

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        if self.offset >= len(self.buffer):
            return [] if default_value is None else default_value
        count = self.read_int32()
        data = self._take(4 * count)
        return list(struct.unpack(f"<{count}f", data))

    def read_string(self, default_value: str = "") -> str:
        if self.offset >= len(self.buffer):
            return default_value
        return self._take(self.read_int32()).decode("utf-8", errors="replace")

    def get_raw_bytes(self) -> bytearray:
        """The whole message, however much of it has been read."""
        return bytearray(self.buffer)

    def _read(self, layout: str, default: Any) -> Any:
        if self.offset >= len(self.buffer):
            return default
        return struct.unpack(layout, self._take(struct.calcsize(layout)))[0]

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.buffer) - self.offset:
            raise ProtocolError(f"a side channel message is cut short at byte {self.offset}")
        self.offset += size
        return self.buffer[self.offset - size : self.offset]


class OutgoingMessage:
    """Gathers values in `buffer`, for the other side to read in the same order."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, b: bool) -> None:
        self.buffer += struct.pack("<?", b)

    def write_int32(self, i: int) -> None:
        self.buffer += struct.pack("<i", i)

    def write_float32(self, f: float) -> None:
        """A number too large for 32 bits becomes an infinity, as it would in C#."""
        try:
            self.buffer += struct.pack("<f", f)
        except OverflowError:
            self.buffer += struct.pack("<f", float("inf") if f > 0 else float("-inf"))

    def write_float32_list(self, float_list: Sequence[float]) -> None:
        self.write_int32(len(float_list))
        for value in float_list:
            self.write_float32(value)

    def write_string(self, s: str) -> None:
        """As UTF-8, of which Unity reads only the ASCII."""
        data = s.encode("utf-8")
        self.write_int32(len(data))
        self.buffer += data

    def set_raw_bytes(self, buffer: bytes | bytearray) -> None:
        """Replaces whatever has been written."""
        self.buffer = bytearray(buffer)


class SideChannel:
    """Our end of a channel. Whoever holds the connection empties `message_queue` at each reply."""

    def __init__(self, channel_id: UUID) -> None:
        self.channel_id = channel_id
        self.message_queue: list[bytes] = []

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        self.message_queue.append(bytes(msg.buffer))

    def on_message_received(self, msg: IncomingMessage) -> None:
        """Called for each message from the game, before the step that it came with is seen."""
        raise ProtocolError(f"the player wrote to a {type(self).__name__}, which reads nothing")
