"""Our HTTP/2 against h2, an independent client."""

import gzip
import struct
import zlib
from contextlib import suppress
from urllib.parse import unquote

import grpc
import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import ProtocolError
from bridge.link import http2
from bridge.link.http2 import MOST_CALLS, Connection, Request, frame
from bridge.wire import METHOD


def framed(message, compressed=False):
    return struct.pack(">?I", compressed, len(message)) + message


class Peer:
    """A client, and the server that it talks to, which gets `piece` bytes at a time."""

    def __init__(self, limit=2**24, piece=2**30, window=None):
        self.server, self.piece, self.events = Connection(limit), piece, []
        self.client = H2Connection(H2Configuration(header_encoding="utf-8"))
        self.client.initiate_connection()
        if window is not None:
            self.client.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.talk()

    def talk(self):
        """Until neither has more to say. Gives the requests that came."""
        requests = []
        while (data := self.client.data_to_send()) or self.server.outgoing:
            for at in range(0, len(data), self.piece):
                requests += self.server.receive(data[at : at + self.piece])
            for event in self.client.receive_data(bytes(self.server.outgoing)):
                self.events.append(event)
                if isinstance(event, events.DataReceived):
                    self.client.acknowledge_received_data(len(event.data), event.stream_id)
            self.server.outgoing.clear()
        return requests

    def open(self, path=METHOD, extra=(), **options):
        stream = self.client.get_next_available_stream_id()
        pseudo = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": path}
        self.client.send_headers(stream, [*pseudo.items(), *extra], **options)
        return stream

    def call(self, body, padding=None, **options):
        stream = self.open(**options)
        for at in range(0, len(body), 10_000):
            self.client.send_data(stream, body[at : at + 10_000], pad_length=padding)
        self.client.end_stream(stream)
        return self.talk()

    def outcome(self, stream):
        """The body, and all headers and trailers, of a call that has ended."""
        self.talk()
        its = [each for each in self.events if getattr(each, "stream_id", 0) == stream]
        assert isinstance(its[-1], events.StreamEnded)
        headers = dict(pair for each in its for pair in getattr(each, "headers", []))
        return b"".join(getattr(each, "data", b"") for each in its), headers


@given(
    messages=st.lists(st.binary(max_size=300), min_size=1, max_size=4),
    piece=st.integers(1, 400),
    padding=st.none() | st.integers(0, 255),
    window=st.integers(1, 500),
    weight=st.none() | st.just(7),
)
def test_calls_are_answered_however_the_bytes_are_cut(messages, piece, padding, window, weight):
    peer = Peer(piece=piece, window=window)
    for message in messages:
        [request] = peer.call(framed(message), padding, priority_weight=weight)
        assert request.message == message
        peer.server.answer(request.stream, message[::-1])
        body, headers = peer.outcome(request.stream)
        assert (body, headers["grpc-status"]) == (framed(message[::-1]), "0")
    assert not peer.server.is_answering


def test_an_answer_larger_than_the_clients_windows_arrives_whole():
    peer, large = Peer(), bytes(range(256)) * 2**14
    [request] = peer.call(framed(large))
    peer.server.answer(request.stream, request.message)
    assert peer.outcome(request.stream)[0] == framed(large)


def test_a_client_can_send_more_than_one_window_holds(monkeypatch):
    monkeypatch.setattr(http2, "_WIDEST_WINDOW", 100_000)
    peer = Peer()
    for _ in range(20):
        [request] = peer.call(framed(bytes(40_000)))
        peer.server.answer(request.stream, b"")


def test_headers_may_go_on_in_further_frames():
    peer = Peer()
    peer.client.max_outbound_frame_size = 16_384
    assert peer.call(framed(b"a"), extra=[("note", "~" * 30_000)]) == [Request(1, b"a")]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_request_is_inflated_up_to_the_limit(compress):
    peer = Peer(limit=1000)
    assert peer.call(framed(compress(bytes(999)), True)) == [Request(1, bytes(999))]
    assert peer.call(framed(compress(bytes(10_000)), True)) == [Request(3, None)]


def test_a_request_over_the_limit_is_reported_before_its_end():
    peer = Peer(limit=1000)
    peer.client.send_data(peer.open(), bytes(1001))
    assert peer.talk() == [Request(1, None)]


def test_a_connections_requests_share_the_limit():
    peer = Peer(limit=1000)
    assert peer.call(framed(bytes(600))) == [Request(1, bytes(600))]
    assert peer.call(framed(bytes(600))) == [Request(3, None)]


def test_a_refusal_carries_its_reason():
    peer = Peer()
    peer.call(framed(b""))
    peer.server.refuse(1, "Zoë: 100%\nno")
    _, headers = peer.outcome(1)
    assert (headers["grpc-status"], unquote(headers["grpc-message"])) == ("9", "Zoë: 100%\nno")


def test_another_method_is_refused_between_usual_calls():
    peer = Peer()
    for path in [METHOD] * 3 + ["/other/Method"] * 3 + [METHOD] * 3:
        assert bool(peer.call(framed(b"a"), path=path)) == (path == METHOD)
    _, headers = peer.outcome(7)
    assert "ML-Agents players only" in headers["grpc-message"]
    assert int(headers["grpc-status"]) == grpc.StatusCode.UNIMPLEMENTED.value[0]


def test_calls_at_once_are_bounded():
    peer = Peer()
    peer.client.remote_settings.max_concurrent_streams = 1000
    peer.client.remote_settings.acknowledge()
    assert sum(len(peer.call(framed(b""))) for _ in range(MOST_CALLS + 5)) == MOST_CALLS
    codes = [each.error_code for each in peer.events if isinstance(each, events.StreamReset)]
    assert codes == [ErrorCodes.REFUSED_STREAM] * 5


def test_a_cancelled_call_gets_no_answer():
    peer = Peer()
    peer.call(framed(b"a"))
    peer.client.reset_stream(1)
    peer.talk()
    peer.server.answer(1, b"late")
    assert not peer.server.is_answering


def test_a_ping_is_answered():
    peer = Peer()
    peer.client.ping(b"12345678")
    peer.talk()
    assert peer.events[-1].ping_data == b"12345678"


def test_closing_says_goodbye():
    peer = Peer()
    peer.call(framed(b"whole"))
    peer.client.send_data(peer.open(), framed(b"half")[:7])
    peer.talk()
    peer.server.close()
    peer.talk()
    assert isinstance(peer.events[-1], events.ConnectionTerminated)
    assert peer.events[-1].error_code == ErrorCodes.NO_ERROR


@pytest.mark.parametrize(
    ("data", "cause", "code"),
    [
        (b"GET / HTTP/1.1\r\n", "doesn't speak HTTP/2", "PROTOCOL_ERROR"),
        (http2.PREFACE + b"\xff" * 9, "too large", "FRAME_SIZE_ERROR"),
        (
            http2.PREFACE + frame(http2.HEADERS, 0, 1, bytes(2**16 + 1)),
            "too large",
            "PROTOCOL_ERROR",
        ),
        (
            http2.PREFACE + frame(http2.HEADERS, 0, 1) + frame(http2.DATA, 0, 1),
            "in the middle",
            "PROTOCOL_ERROR",
        ),
        (
            http2.PREFACE + frame(http2.HEADERS, http2.END_HEADERS, 1, b"\xff"),
            "malformed",
            "COMPRESSION_ERROR",
        ),
    ],
    ids=["http1", "frame", "headers", "interleaved", "hpack"],
)
def test_what_is_not_http2_is_named_to_us_and_in_the_goaway(data, cause, code):
    server, client = Connection(1000), H2Connection()
    with pytest.raises(ProtocolError, match=cause):
        server.receive(data)
    server.close()
    client.initiate_connection()
    goaway = client.receive_data(bytes(server.outgoing))[-1]
    assert (type(goaway), goaway.error_code) == (events.ConnectionTerminated, ErrorCodes[code])


@given(
    st.lists(
        st.tuples(
            st.integers(0, 11), st.integers(0, 255), st.integers(0, 3), st.binary(max_size=12)
        )
    )
)
def test_any_frames_give_requests_or_a_protocol_error(frames):
    peer = Peer(limit=20)
    peer.open()
    peer.talk()
    with suppress(ProtocolError):
        for each in frames:
            for request in peer.server.receive(frame(*each)):
                assert len(request.message or b"") <= 20
