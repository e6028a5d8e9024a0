"""The side channels that Unity has built in: as plain functions, and as ML-Agents' classes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

from bridge.errors import InputError, ProtocolError
from bridge.findings import Findings
from bridge.players import Aggregation, Sampler, Stat
from bridge.wire.side_channels import IncomingMessage, OutgoingMessage, SideChannel

ENGINE_CHANNEL = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS_CHANNEL = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS_CHANNEL = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
FLOAT_PROPERTIES_CHANNEL = UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")

TIME_SCALE = 2  # its number among the engine's settings
MAX_KEY_LENGTH = 1024
MAX_UNREAD = 100_000  # stats, properties or raw messages that one channel keeps
MAX_UNREAD_BYTES = 256 << 20

Frame: TypeAlias = tuple[UUID, bytes]
StatsAggregationMethod = Aggregation

_SAMPLERS: tuple[Literal["uniform", "gaussian", "multirangeuniform"], ...]
_SAMPLERS = "uniform", "gaussian", "multirangeuniform"  # in the wire's order


@dataclass(frozen=True)
class EngineSettings:
    width: int = 84
    height: int = 84
    quality_level: int = 5
    time_scale: float = 20.0
    target_frame_rate: int = -1
    capture_frame_rate: int = 60


def engine_frames(settings: EngineSettings) -> list[Frame]:
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(*astuple(settings))
    return [(ENGINE_CHANNEL, payload) for payload in channel.message_queue]


def parameter_frames(parameters: Mapping[str, float | Sampler]) -> list[Frame]:
    return [(PARAMETERS_CHANNEL, _parameter(*each)) for each in parameters.items()]


def _payload(kinds: str, *values: Any) -> bytes:
    """`kinds` has a letter for each value: `s` for a string, `i` for an int32, `f` for a float."""
    message = OutgoingMessage()
    write: Any = {"s": message.write_string, "i": message.write_int32, "f": message.write_float32}
    for kind, value in zip(kinds, values, strict=True):
        write[kind](value)
    return bytes(message.buffer)


def _parameter(name: str, value: float | Sampler) -> bytes:
    if not isinstance(value, Sampler):
        return _payload("sif", name, 0, value)
    seed, count = (value.seed + 2**31) % 2**32 - 2**31, len(value.values)
    head = _payload("siii", name, 1, seed, _SAMPLERS.index(value.kind))
    if value.kind == "multirangeuniform":
        head += _payload("i", count)
    return head + _payload("f" * count, *value.values)


def read_parameter(payload: bytes) -> tuple[str, float | Sampler]:
    """The engine's side of `parameter_frames`."""
    message = IncomingMessage(payload)
    name, sampled = _read_key(message), message.read_int32()
    if sampled == 0:
        return name, message.read_float32()
    seed, number = message.read_int32(), message.read_int32()
    if sampled != 1 or not 0 <= number < len(_SAMPLERS):
        raise ProtocolError(f"environment parameter {name!r} is of an unknown kind")
    if _SAMPLERS[number] == "multirangeuniform":
        values = message.read_float32_list()
    else:
        values = [message.read_float32(), message.read_float32()]
    return name, Sampler(_SAMPLERS[number], tuple(values), seed)


def stat_frame(key: str, value: float, aggregation: Aggregation = Aggregation.AVERAGE) -> Frame:
    """The engine's side of `read_stat`."""
    return STATS_CHANNEL, _payload("sfi", key, value, aggregation)


def read_stat(payload: bytes, player: int) -> Stat:
    message = IncomingMessage(payload)
    key, value, number = _read_key(message), message.read_float32(), message.read_int32()
    if not 0 <= number <= Aggregation.HISTOGRAM:
        raise ProtocolError(f"stat {key!r} has an unknown aggregation method, {number}")
    return Stat(key, value, Aggregation(number), player)


def _read_key(message: IncomingMessage) -> str:
    key = message.read_string()
    if len(key) > MAX_KEY_LENGTH:
        raise ProtocolError(f"side channel key {key[:40]!r} is over {MAX_KEY_LENGTH} characters")
    return key


class _Quota:
    """Counts what a channel keeps for its owner, who may never come for it."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._items = self._bytes = 0
        self.findings = Findings()

    def take(self, size: int) -> bool:
        if self._items < MAX_UNREAD and self._bytes + size <= MAX_UNREAD_BYTES:
            self._items += 1
            self._bytes += size
            return True
        self.findings.warn("unread", f"Dropping new {self._what}: {self._items} are kept already.")
        return False

    def clear(self) -> None:
        self._items = self._bytes = 0


class EngineConfig(NamedTuple):
    """Settings to send; None leaves one as it is."""

    width: int | None
    height: int | None
    quality_level: int | None
    time_scale: float | None
    target_frame_rate: int | None
    capture_frame_rate: int | None

    @staticmethod
    def default_config() -> "EngineConfig":
        return EngineConfig(80, 80, 1, 20.0, -1, 60)


class EngineConfigurationChannel(SideChannel):
    """Sets the window's size, the quality, and how fast time runs."""

    def __init__(self) -> None:
        super().__init__(ENGINE_CHANNEL)

    def set_configuration_parameters(
        self,
        width: int | None = None,
        height: int | None = None,
        quality_level: int | None = None,
        time_scale: float | None = None,
        target_frame_rate: int | None = None,
        capture_frame_rate: int | None = None,
    ) -> None:
        if (width is None) != (height is None):
            raise InputError("Give the engine's width and height together, or neither.")
        if width is not None:
            self.message_queue.append(_payload("iii", 0, int(width), height))
        others = quality_level, time_scale, target_frame_rate, capture_frame_rate
        for number, value in enumerate(others, start=1):  # the wire numbers them in this order
            if value is not None:
                kind, value = ("f", value) if number == TIME_SCALE else ("i", int(value))
                self.message_queue.append(_payload("i" + kind, number, value))

    def set_configuration(self, config: EngineConfig) -> None:
        self.set_configuration_parameters(*config)


class EnvironmentParametersChannel(SideChannel):
    """Sets what the game reads from `Academy.Instance.EnvironmentParameters`."""

    def __init__(self) -> None:
        super().__init__(PARAMETERS_CHANNEL)

    def set_float_parameter(self, key: str, value: float) -> None:
        self.message_queue.append(_parameter(key, value))

    def set_uniform_sampler_parameters(
        self, key: str, min_value: float, max_value: float, seed: int
    ) -> None:
        self.message_queue.append(_parameter(key, Sampler("uniform", (min_value, max_value), seed)))

    def set_gaussian_sampler_parameters(
        self, key: str, mean: float, st_dev: float, seed: int
    ) -> None:
        self.message_queue.append(_parameter(key, Sampler("gaussian", (mean, st_dev), seed)))

    def set_multirangeuniform_sampler_parameters(
        self, key: str, intervals: Iterable[Sequence[float]], seed: int
    ) -> None:
        bounds = tuple(bound for low, high in intervals for bound in (low, high))
        self.message_queue.append(_parameter(key, Sampler("multirangeuniform", bounds, seed)))


class StatsSideChannel(SideChannel):
    """Gathers what the game gives to its `StatsRecorder`."""

    def __init__(self) -> None:
        super().__init__(STATS_CHANNEL)
        self.stats: defaultdict[str, list[tuple[float, Aggregation]]] = defaultdict(list)
        self._quota = _Quota("stats")

    def on_message_received(self, msg: IncomingMessage) -> None:
        stat = read_stat(bytes(msg.buffer), player=0)
        if self._quota.take(len(msg.buffer)):
            self.stats[stat.key].append((stat.value, stat.aggregation))

    def get_and_reset_stats(self) -> dict[str, list[tuple[float, Aggregation]]]:
        stats, self.stats = self.stats, defaultdict(list)
        self._quota.clear()
        return stats


class FloatPropertiesChannel(SideChannel):
    """Named numbers that either side can set."""

    def __init__(self, channel_id: UUID | None = None) -> None:
        super().__init__(channel_id or FLOAT_PROPERTIES_CHANNEL)
        self._properties: dict[str, float] = {}
        self._quota = _Quota("float properties")

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value = _read_key(msg), msg.read_float32()
        if key in self._properties or self._quota.take(len(key)):
            self._properties[key] = value

    def set_property(self, key: str, value: float) -> None:
        self._properties[key] = value
        self.message_queue.append(_payload("sf", key, value))

    def get_property(self, key: str) -> float | None:
        return self._properties.get(key)

    def list_properties(self) -> list[str]:
        return list(self._properties)

    def get_property_dict_copy(self) -> dict[str, float]:
        return dict(self._properties)


class RawBytesChannel(SideChannel):
    """Bytes both ways, under a UUID of your choosing."""

    def __init__(self, channel_id: UUID) -> None:
        super().__init__(channel_id)
        self._received: list[bytes] = []
        self._quota = _Quota("raw messages")

    def on_message_received(self, msg: IncomingMessage) -> None:
        if self._quota.take(len(msg.buffer)):
            self._received.append(bytes(msg.buffer))

    def get_and_clear_received_messages(self) -> list[bytes]:
        received, self._received = self._received, []
        self._quota.clear()
        return received

    def send_raw_data(self, data: bytes | bytearray) -> None:
        self.message_queue.append(bytes(data))
