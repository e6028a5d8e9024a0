import struct
from contextlib import suppress
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import InputError, ProtocolError
from bridge.players import Aggregation, Sampler, Stat
from bridge.wire import channels, side_channels
from bridge.wire.side_channels import IncomingMessage, OutgoingMessage, pack, unpack

MINE = UUID("00112233-4455-6677-8899-aabbccddeeff")


def test_a_frame_has_its_uuid_in_dotnet_order():
    assert pack([(MINE, b"hi")]).hex() == "33221100554477668899aabbccddeeff020000006869"


@given(st.lists(st.tuples(st.uuids(), st.binary())))
def test_frames_round_trip_and_a_cut_is_refused(frames):
    assert unpack(pack(frames)) == frames
    if frames:
        with pytest.raises(ProtocolError, match="cut short"):
            unpack(pack(frames)[:-1])


def test_frames_are_bounded(monkeypatch):
    monkeypatch.setattr(side_channels, "MAX_FRAMES", 3)
    with pytest.raises(ProtocolError, match="more than 3"):
        unpack(bytes(20 * 4))


def test_values_round_trip_and_then_give_defaults():
    out = OutgoingMessage()
    out.write_bool(True)
    out.write_int32(-5)
    out.write_string("mass")
    out.write_float32_list([0.5, -1e300])
    assert out.buffer == struct.pack("<?ii4siff", True, -5, 4, b"mass", 2, 0.5, float("-inf"))
    back = IncomingMessage(bytes(out.buffer))
    assert (back.read_bool(), back.read_int32(), back.read_string()) == (True, -5, "mass")
    assert back.read_float32_list() == [0.5, float("-inf")]
    assert (back.read_float32(2), back.read_string("x"), back.read_float32_list()) == (2, "x", [])
    assert back.get_raw_bytes() == out.buffer


@given(st.binary(max_size=12) | st.builds(lambda rest: bytes(4) + rest, st.binary(max_size=24)))
def test_any_payload_is_read_or_refused(payload):
    for read in unpack, channels.read_parameter, lambda data: channels.read_stat(data, 0):
        with suppress(ProtocolError):
            assert read(payload) is not None


def test_engine_settings_go_one_to_a_frame():
    assert [data for _, data in channels.engine_frames(channels.EngineSettings(width=640))] == [
        struct.pack("<iii", 0, 640, 84),
        struct.pack("<ii", 1, 5),
        struct.pack("<if", 2, 20),
        struct.pack("<ii", 3, -1),
        struct.pack("<ii", 4, 60),
    ]
    with pytest.raises(InputError, match="width and height"):
        channels.EngineConfigurationChannel().set_configuration_parameters(width=1)


def test_parameters_round_trip_from_the_function_and_from_the_class():
    parameters = {
        "a": 1.5,
        "b": Sampler("uniform", (0, 1), 1),
        "c": Sampler("gaussian", (2, 3), 2),
        "d": Sampler("multirangeuniform", (0, 1, 4, 5), 3),
    }
    payloads = [data for _, data in channels.parameter_frames(parameters)]
    assert dict(map(channels.read_parameter, payloads)) == parameters
    channel = channels.EnvironmentParametersChannel()
    channel.set_float_parameter("a", 1.5)
    channel.set_uniform_sampler_parameters("b", 0, 1, 1)
    channel.set_gaussian_sampler_parameters("c", 2, 3, 2)
    channel.set_multirangeuniform_sampler_parameters("d", [(0, 1), (4, 5)], 3)
    assert channel.message_queue == payloads


def test_what_nobody_reads_stays_bounded(monkeypatch, caplog):
    monkeypatch.setattr(channels, "MAX_UNREAD", 2)
    stats, floats = channels.StatsSideChannel(), channels.FloatPropertiesChannel()
    raw = channels.RawBytesChannel(MINE)
    for key in "abcda":
        _, payload = channels.stat_frame(key, 1, Aggregation.SUM)
        for channel in stats, floats, raw:
            channel.on_message_received(IncomingMessage(payload))
    assert stats.get_and_reset_stats() == {key: [(1, Aggregation.SUM)] for key in "ab"}
    assert floats.get_property_dict_copy() == {"a": 1, "b": 1}
    assert len(raw.get_and_clear_received_messages()) == 2
    assert len(caplog.records) == 3
    raw.on_message_received(IncomingMessage(payload))
    assert raw.get_and_clear_received_messages() == [payload]
    assert channels.read_stat(payload, 4) == Stat("a", 1, Aggregation.SUM, 4)


def test_a_float_property_reaches_the_other_end():
    ours, theirs = channels.FloatPropertiesChannel(), channels.FloatPropertiesChannel()
    ours.set_property("gravity", -9.5)
    theirs.on_message_received(IncomingMessage(*ours.message_queue))
    assert (theirs.get_property("gravity"), theirs.get_property("wind")) == (-9.5, None)
