"""A player's messages: agents' arrays to bytes, and the trainer's bytes to actions."""

import struct
import zlib
from collections.abc import Sequence

import numpy as np

from bridge import Actions, AgentList, Array, BehaviorSpec, InputError, SensorSpec
from bridge.wire import API_VERSION
from bridge.wire import unity_pb2 as pb
from bridge.wire.actions import decode_actions

OK, CLOSING = 200, 400
READY = pb.Message(header=pb.Header(status=OK))
GOODBYE = pb.Message(header=pb.Header(status=CLOSING))

_PLAIN, _SPATIAL, _VARIABLE = 1, 2, 4


def hello(name: str) -> pb.Message:
    message = pb.Message(header=pb.Header(status=OK))
    about = message.output.initialization
    about.name, about.communication_version = name, API_VERSION
    about.package_version = "playbridge"  # no number, so no quirk of a Unity package applies
    for capability in pb.Capabilities.DESCRIPTOR.fields_by_name:
        setattr(about.capabilities, capability, capability != "training_analytics")
    return message


class ReportEncoder:
    """Writes one connection's reports, introducing each behavior along with its first agents."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[BehaviorSpec, pb.AgentInfo]] = {}

    def report(self, lists: Sequence[AgentList], side_channel: bytes = b"") -> pb.Message:
        message = pb.Message()
        message.header.status = OK
        message.output.step.side_channel = side_channel
        message.output.step.SetInParent()
        for entries in lists:
            key = _key(entries)
            if key not in self._known:
                blank = pb.AgentInfo(observations=map(_blank_observation, entries.spec.sensors))
                self._known[key] = entries.spec, blank  # all that is the same in every entry
                _introduce(key, entries.spec, message.output.initialization.brain_parameters.add())
            spec, blank = self._known[key]
            if entries.spec is not spec and entries.spec != spec:
                raise InputError(f"{spec.name} changed its spec. Give the new one another name.")
            _add_agents(entries, blank, message.output.step.agent_infos.add(key=key).value)
        return message


def read_actions(reply: pb.StepInput, lists: Sequence[AgentList]) -> list[Actions | None]:
    """The answer to each of `lists`. As in Unity, what a reply leaves out counts as zeros."""
    by_key = {entry.key: entry.value.actions for entry in reply.agent_actions}
    sent = [(by_key.get(_key(entries)), entries.spec) for entries in lists]
    return [decode_actions(rows, spec) if rows else None for rows, spec in sent]


def _key(entries: AgentList) -> str:
    return f"{entries.spec.name}?team={entries.team}"


def _introduce(key: str, spec: BehaviorSpec, brain: pb.BrainParameters) -> None:
    brain.brain_name, brain.is_training = key, True
    brain.action_spec.num_continuous_actions = spec.continuous_size
    brain.action_spec.num_discrete_actions = len(spec.discrete_branches)
    brain.action_spec.discrete_branch_sizes.extend(spec.discrete_branches)


def _blank_observation(sensor: SensorSpec) -> pb.Observation:
    blank = pb.Observation(name=sensor.name, shape=sensor.shape)
    blank.observation_type = pb.GOAL_SIGNAL if sensor.goal else pb.DEFAULT
    first = _VARIABLE if sensor.variable_length else _PLAIN
    rest = [_SPATIAL if sensor.is_image else _PLAIN] * (len(sensor.shape) - 1)
    blank.dimension_properties.extend([first, *rest])
    if sensor.dtype == "uint8":
        channels = sensor.shape[0]
        mapping = [0, 0, 0] if channels == 1 else [*range(channels), *[-1] * (-channels % 3)]
        blank.compression_type = pb.PNG
        blank.compressed_channel_mapping.extend(mapping)
    return blank


def _add_agents(entries: AgentList, blank: pb.AgentInfo, target: pb.AgentInfoList) -> None:
    """Fills in column after column. Most hold their default for everybody, and cost nothing."""
    spec, _, steps = entries
    target.infos.extend([blank] * len(steps))
    infos = list(target.infos)
    columns = {
        "id": steps.agent_id,
        "reward": steps.reward,
        "done": steps.done,
        "max_step_reached": steps.interrupted,
        "group_id": steps.group_id,
        "group_reward": steps.group_reward,
    }
    for name, column in columns.items():
        if column.any():
            for info, value in zip(infos, column.tolist(), strict=True):
                setattr(info, name, value)
    if not steps.action_mask.all():
        for info, forbidden in zip(infos, _rows(~steps.action_mask), strict=True):
            info.action_mask = forbidden
    for index, (sensor, values) in enumerate(zip(spec.sensors, steps.observations, strict=True)):
        if sensor.dtype == "uint8":
            for info, files in zip(infos, _pngs(values), strict=True):
                info.observations[index].compressed_data = files
        else:
            for info, floats in zip(infos, _rows(values.astype("<f4", copy=False)), strict=True):
                info.observations[index].float_data.data = floats


def _rows(array: Array) -> list[bytes]:
    data = array.tobytes()
    width = len(data) // len(array)
    return [data[row * width : (row + 1) * width] for row in range(len(array))]


def _pngs(images: Array) -> list[bytes]:
    """For uint8 [N, C, H, W], each image as RGB files back to back, three channels to a file.

    Written here because Pillow takes several times as long for small pictures, and is slow to load.
    """
    if images.shape[1] == 1:
        images = images.repeat(3, axis=1)
    count, channels, height, width = images.shape
    lines = np.zeros((count, -(-channels // 3), height, 1 + 3 * width), np.uint8)
    for channel in range(channels):  # each line starts with a 0, for no filter
        lines[:, channel // 3, :, 1 + channel % 3 :: 3] = images[:, channel]
    start = b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8, 2))
    end = _chunk(b"IEND", b"")
    return [
        b"".join(start + _chunk(b"IDAT", zlib.compress(file, 1)) + end for file in files)
        for files in lines
    ]


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
