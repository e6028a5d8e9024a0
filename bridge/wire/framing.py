"""The little of protobuf's encoding that we handle ourselves, and parsing in bounded memory."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError

from bridge.errors import ProtocolError
from bridge.wire.unity_pb2 import Message

# Parsed, a message of empty parts takes up to 50 times its size. So past SMALL_MESSAGE_BYTES we
# count the parts first, which costs little beside the few large fields of an honest message.
SMALL_MESSAGE_BYTES = 4 << 20
MAX_FIELDS = 2_000_000

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


def varint(value: int) -> bytes:
    """A number that isn't negative, seven bits to a byte."""
    groups = []
    while value > 127:
        groups.append(value & 127 | 128)
        value >>= 7
    groups.append(value)
    return bytes(groups)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number that starts at an offset, and the offset after it."""
    if at < len(data) and data[at] < 128:
        return data[at], at + 1
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    raise ProtocolError(f"the number at byte {at} is cut short")


@lru_cache(maxsize=1024)  # replies come in a few sizes, again and again
def field_head(number: int, size: int) -> bytes:
    """What goes before `size` bytes to make them a string, a packed list or a nested message."""
    return varint(number << 3 | DELIMITED) + varint(size)


def parse(data: bytes) -> Message:
    """`Message.FromString(data)`, but whatever is malformed or out of bounds is a ProtocolError."""
    if len(data) > SMALL_MESSAGE_BYTES:
        _spend_fields(Message.DESCRIPTOR, data, 0, len(data), MAX_FIELDS)
    try:
        return Message.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ProtocolError(f"{len(data):,} bytes aren't a well-formed message") from None


def walk(descriptor: Any, data: bytes, at: int, end: int) -> Iterator[tuple[Any, int, int, int]]:
    """Each field of a message: its descriptor if it is known, its kind, and its payload's span."""
    fields = descriptor.fields_by_number
    while at < end:
        tag, at = read_varint(data, at)
        kind, size = tag & 7, 0
        if kind == VARINT:
            _, at = read_varint(data, at)
        elif kind == DELIMITED:
            size, at = read_varint(data, at)
        else:
            size = {FIXED32: 4, FIXED64: 8}.get(kind, end)
        if at + size > end:
            raise ProtocolError(f"the message is malformed at byte {at:,}")
        yield fields.get(tag >> 3) if tag < 1 << 31 else None, kind, at, at + size
        at += size


def _spend_fields(descriptor: Any, data: bytes, at: int, end: int, budget: int) -> int:
    """What is left of `budget` after one for each field and list item in a message."""
    for field, kind, start, stop in walk(descriptor, data, at, end):
        budget -= 1
        if field and kind == DELIMITED and field.message_type:
            budget = _spend_fields(field.message_type, data, start, stop, budget)
        elif field and kind == DELIMITED and field.type == field.TYPE_INT32:
            budget -= stop - start
        if budget < 0:
            raise ProtocolError(f"the message has more than {MAX_FIELDS:,} fields")
    return budget
