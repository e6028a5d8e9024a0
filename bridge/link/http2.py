"""The server's side of unary gRPC calls over HTTP/2 (RFC 9113), as bytes in and bytes out.

A game makes one call at a time, thousands of times a second. A general library spends longer on
each than the trainer does, so this reads and writes the few frames that such a call has.
"""

import struct
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

import hpack

from bridge.errors import ProtocolError
from bridge.wire import METHOD

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, _, RESET, SETTINGS, _, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_STREAM = ACK = 0x1
END_HEADERS, PADDED, PRIORITY = 0x4, 0x8, 0x20
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 3, 4, 5  # settings
NO_ERROR, PROTOCOL_ERROR, FRAME_SIZE_ERROR, REFUSED_STREAM, COMPRESSION_ERROR = 0, 1, 6, 7, 9
FAILED_PRECONDITION, UNIMPLEMENTED = 9, 12  # gRPC's statuses

MOST_CALLS = 16  # at a time
MOST_FRAME_BYTES = 1 << 20
MOST_HEADER_BYTES = 1 << 16
_FIRST_WINDOW, _WIDEST_WINDOW = 65_535, 2**31 - 1  # bytes that may be sent unacknowledged

_FRAME_HEAD = struct.Struct(">IBI")  # 24 bits of length and 8 of type; flags; stream
_MESSAGE_HEAD = struct.Struct(">?I")  # whether it is compressed; length
_SETTING = struct.Struct(">HI")


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def _header_block(headers: dict[str, str]) -> bytes:
    """It refers to no earlier block, so it can be sent any number of times."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    return encoder.encode([(*each, True) for each in headers.items()], huffman=False)


_RESPONSE = {":status": "200", "content-type": "application/grpc"}
_RESPONSE_BLOCK, _SUCCESS_BLOCK = _header_block(_RESPONSE), _header_block({"grpc-status": "0"})


class Request(NamedTuple):
    stream: int
    message: bytes | None  # None if it was too large


@dataclass(slots=True)
class _Stream:
    """One call, from its headers until the last byte of its answer."""

    parts: list[bytes] | None = field(default_factory=list)  # None once the request is over
    size: int = 0
    window: int = 0  # on top of the client's initial one
    unsent: bytes = b""  # of the answer


class Connection:
    """Send whatever gathers in `outgoing`. After a ProtocolError, only `close` is of use."""

    def __init__(self, limit: int) -> None:
        self._limit = limit  # bytes in the requests that wait, together
        self._incoming, self._greeted = b"", False
        self._streams: dict[int, _Stream] = {}
        self._last_stream = 0
        self._error_code = NO_ERROR  # for the GOAWAY
        self._decoder = hpack.Decoder(MOST_HEADER_BYTES)
        self._usual_block: bytes | None = None
        self._opening: tuple[int, int, bytes] | None = None  # stream, flags, headers so far
        self._taken = 0  # bytes since we last widened the client's window
        self._window, self._stream_window, self._frame_size = _FIRST_WINDOW, _FIRST_WINDOW, 16_384
        ours = [
            (MAX_CONCURRENT_STREAMS, MOST_CALLS),
            (INITIAL_WINDOW_SIZE, _WIDEST_WINDOW),
            (MAX_FRAME_SIZE, MOST_FRAME_BYTES),
        ]
        self.outgoing = bytearray(frame(SETTINGS, 0, 0, b"".join(_SETTING.pack(*s) for s in ours)))
        self._widen(_WIDEST_WINDOW - _FIRST_WINDOW)

    def receive(self, data: bytes) -> list[Request]:
        """The requests that these bytes complete."""
        data, at, requests = self._incoming + data, 0, []
        if not self._greeted:
            if not PREFACE.startswith(data[: len(PREFACE)]):
                raise self._fail("it doesn't speak HTTP/2 without TLS")
            self._greeted = len(data) >= len(PREFACE)
            if not self._greeted:
                self._incoming = data
                return []
            at = len(PREFACE)
        try:
            while len(data) >= (start := at + _FRAME_HEAD.size):
                word, flags, stream = _FRAME_HEAD.unpack_from(data, at)
                if word >> 8 > MOST_FRAME_BYTES:
                    raise self._fail("a frame is too large", FRAME_SIZE_ERROR)
                if len(data) < start + (word >> 8):
                    break
                at = start + (word >> 8)
                if request := self._on_frame(word & 0xFF, flags, stream % 2**31, data[start:at]):
                    requests.append(request)
        except hpack.HPACKError as error:
            raise self._fail(f"the headers are malformed: {error}", COMPRESSION_ERROR) from error
        except (struct.error, zlib.error) as error:
            raise self._fail(f"a frame is malformed: {error}") from error
        self._incoming = data[at:]
        return requests

    def answer(self, stream: int, message: bytes) -> None:
        """Does nothing if the client has cancelled the call, or if it has had an answer."""
        if (state := self._streams.get(stream)) and not state.unsent:
            self.outgoing += frame(HEADERS, END_HEADERS, stream, _RESPONSE_BLOCK)
            state.unsent = _MESSAGE_HEAD.pack(False, len(message)) + message
            self._send_answer(stream, state)

    def refuse(self, stream: int, reason: str, status: int = FAILED_PRECONDITION) -> None:
        if self._streams.pop(stream, None):
            text = quote(reason[:1000], safe=" ", errors="replace")[:4096]  # clients cap its size
            block = _header_block(_RESPONSE | {"grpc-status": str(status), "grpc-message": text})
            self.outgoing += frame(HEADERS, END_HEADERS | END_STREAM, stream, block)

    def close(self) -> None:
        farewell = struct.pack(">II", self._last_stream, self._error_code)
        self.outgoing += frame(GOAWAY, 0, 0, farewell)
        self._streams.clear()

    @property
    def is_answering(self) -> bool:
        return bool(self.outgoing) or any(each.unsent for each in self._streams.values())

    def _fail(self, reason: str, code: int = PROTOCOL_ERROR) -> ProtocolError:
        self._error_code = code
        return ProtocolError(reason)

    def _on_frame(self, kind: int, flags: int, stream: int, payload: bytes) -> Request | None:
        if (kind == CONTINUATION) != bool(self._opening):
            raise self._fail("a frame came in the middle of some headers")
        if kind == DATA:
            self._taken += len(payload)
            if self._taken > _WIDEST_WINDOW // 2:
                self._widen(self._taken)
            return self._on_data(stream, flags, _unpadded(flags, payload))
        if kind == HEADERS:
            priority_bytes = 5 if flags & PRIORITY else 0
            self._opening = stream, flags, _unpadded(flags, payload)[priority_bytes:]
            return self._on_headers(flags, b"")
        if kind == CONTINUATION:
            return self._on_headers(flags, payload)
        if kind == WINDOW_UPDATE:
            self._on_window_update(stream, struct.unpack(">I", payload)[0] % 2**31)
        elif kind == SETTINGS and not flags & ACK:
            self._on_settings(dict(_SETTING.iter_unpack(payload)))
        elif kind == PING and not flags & ACK:
            self.outgoing += frame(PING, ACK, 0, payload)
        elif kind == RESET:
            self._streams.pop(stream, None)
        return None

    def _on_headers(self, flags: int, more: bytes) -> Request | None:
        assert self._opening
        stream, first_flags, block = self._opening
        if len(block := block + more) > MOST_HEADER_BYTES:
            raise self._fail("the headers are too large")
        self._opening = None if flags & END_HEADERS else (stream, first_flags, block)
        if self._opening:
            return None
        is_exchange = block == self._usual_block or self._names_the_method(block)
        if stream > self._last_stream:
            self._last_stream, self._streams[stream] = stream, _Stream()
            if not is_exchange:
                self.refuse(stream, "This port serves ML-Agents players only.", UNIMPLEMENTED)
            elif len(self._streams) > MOST_CALLS:
                del self._streams[stream]
                self.outgoing += frame(RESET, 0, stream, struct.pack(">I", REFUSED_STREAM))
        return self._on_data(stream, END_STREAM, b"") if first_flags & END_STREAM else None

    def _names_the_method(self, block: bytes) -> bool:
        """A block that leaves HPACK's table as it was would mean the same if it came again."""
        table = self._decoder.header_table.dynamic_entries
        before = list(table)
        named = hpack.HeaderTuple(b":path", METHOD.encode()) in self._decoder.decode(block, True)
        self._usual_block = block if named and list(table) == before else None
        return named

    def _on_data(self, stream: int, flags: int, data: bytes) -> Request | None:
        state = self._streams.get(stream)
        if state is None or (parts := state.parts) is None:
            return None
        parts.append(data)
        state.size += len(data)
        size = (
            state.size if len(self._streams) == 1 else sum(it.size for it in self._streams.values())
        )
        if size > self._limit:
            state.parts = None
            return Request(stream, None)
        if not flags & END_STREAM:
            return None
        state.parts = None
        return Request(stream, self._message(b"".join(parts)))

    def _message(self, body: bytes) -> bytes | None:
        compressed, size = _MESSAGE_HEAD.unpack_from(body)
        if len(message := body[_MESSAGE_HEAD.size :]) != size:
            raise self._fail("a call doesn't hold exactly one message")
        if not compressed:
            return message
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # gzip or deflate
        message = inflater.decompress(message, self._limit)
        return message if inflater.eof else None

    def _on_settings(self, settings: dict[int, int]) -> None:
        self._stream_window = settings.get(INITIAL_WINDOW_SIZE, self._stream_window)
        self._frame_size = min(settings.get(MAX_FRAME_SIZE, self._frame_size), MOST_FRAME_BYTES)
        self.outgoing += frame(SETTINGS, ACK, 0)
        self._on_window_update(0, 0)

    def _on_window_update(self, stream: int, more: int) -> None:
        if not stream:
            self._window += more
        elif state := self._streams.get(stream):
            state.window += more
        for number, state in list(self._streams.items()):
            if state.unsent:
                self._send_answer(number, state)

    def _send_answer(self, stream: int, state: _Stream) -> None:
        """As much of it as the client has room for."""
        room = max(min(self._window, self._stream_window + state.window), 0)
        data, state.unsent = state.unsent[:room], state.unsent[room:]
        self._window, state.window = self._window - len(data), state.window - len(data)
        for at in range(0, len(data), step := max(self._frame_size, 16_384)):
            self.outgoing += frame(DATA, 0, stream, data[at : at + step])
        if not state.unsent:
            self.outgoing += frame(HEADERS, END_HEADERS | END_STREAM, stream, _SUCCESS_BLOCK)
            del self._streams[stream]

    def _widen(self, more: int) -> None:
        self.outgoing += frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", more))
        self._taken = 0


def _unpadded(flags: int, payload: bytes) -> bytes:
    return payload[1 : len(payload) - payload[0]] if flags & PADDED and payload else payload
