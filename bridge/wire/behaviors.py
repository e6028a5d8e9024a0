"""A behavior's AgentInfos to Steps, whether they come from a player or from a .demo file."""

import re
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from bridge.errors import ProtocolError
from bridge.specs import BehaviorSpec
from bridge.steps import Array, Steps
from bridge.wire import MAX_DECODED_BYTES
from bridge.wire import unity_pb2 as pb
from bridge.wire.actions import ActionSizes
from bridge.wire.sensors import Sender, SensorDecoder

MAX_NAME_LENGTH = 1024
MAX_SENSORS = 256


def split_key(key: str) -> tuple[str, int]:
    """The name and team in a key such as `Striker?team=1`. With no suffix, the team is 0."""
    if len(key) > MAX_NAME_LENGTH:
        raise ProtocolError(f"behavior {key[:40]!r}: the name is over {MAX_NAME_LENGTH} characters")
    name, _, query = key.partition("?")
    team = re.search(r"(?:^|[?&])team=(-?[0-9]{1,10})(?:&|$)", query)
    return name, int(team[1]) if team else 0


class BehaviorDecoder:
    """Learns a behavior's spec from its actions and first agent, and holds the rest to it."""

    def __init__(self, key: str, sizes: ActionSizes, first: pb.AgentInfo, sender: Sender) -> None:
        self._name, self.team = split_key(key)
        if len(first.observations) > MAX_SENSORS:
            raise self._error(f"it has more than {MAX_SENSORS} sensors")
        self.sensors: list[SensorDecoder] = []
        for index, observation in enumerate(first.observations):
            try:
                if len(observation.name) > MAX_NAME_LENGTH:
                    raise ProtocolError(f"the name is over {MAX_NAME_LENGTH} characters")
                self.sensors.append(SensorDecoder(observation, sender))
            except ProtocolError as error:
                raise self._sensor_error(index, observation.name, error) from None
        sensors, package = tuple(sensor.spec for sensor in self.sensors), sender.package
        self.spec = BehaviorSpec(self._name, sensors, sizes.continuous, sizes.branches, package)
        self._mask_size = self.spec.mask_size
        self._row_bytes = sum(sensor.nbytes for sensor in self.sensors) + self._mask_size

    def reserve(self, count: int, budget: int) -> int:
        """What `count` agents leave of a message's `budget` of decoded bytes."""
        budget -= count * self._row_bytes
        if budget < 0:
            raise self._error(
                f"{count:,} agents of {self._row_bytes:,} bytes take one message past the limit of "
                f"{MAX_DECODED_BYTES >> 20} MiB; use smaller sensors or fewer agents per player"
            )
        return budget

    def decode(self, infos: Sequence[pb.AgentInfo], player: int = 0) -> Steps:
        """A row for each info. Values pass as they came, finite or not."""
        count = len(infos)
        self.reserve(count, MAX_DECODED_BYTES)
        infos = infos[:]  # protobuf makes a new object at every look into its own lists

        def column(field: str, dtype: type) -> Array:
            return np.fromiter(map(attrgetter(field), infos), dtype, count)

        done = column("done", bool)
        return Steps(
            self._decode_observations(infos),
            agent_id=column("id", np.int32),
            reward=column("reward", np.float32),
            group_reward=column("group_reward", np.float32),
            done=done,
            interrupted=column("max_step_reached", bool) & done,
            group_id=column("group_id", np.int32),
            action_mask=self._decode_masks(infos),
            player=np.full(count, player, np.int32),
        )

    def _decode_observations(self, infos: Sequence[pb.AgentInfo]) -> list[Array]:
        width, rows = len(self.sensors), [info.observations[:] for info in infos]
        if wrong := set(map(len, rows)) - {width}:
            raise self._error(
                f"the number of sensors has changed from {width} to {min(wrong)}; "
                "every agent of a behavior needs the same sensors"
            )
        arrays = []
        for index, sensor in enumerate(self.sensors):
            try:
                arrays.append(sensor.decode([row[index] for row in rows]))
            except ProtocolError as error:
                raise self._sensor_error(index, sensor.spec.name, error) from None
        return arrays

    def _decode_masks(self, infos: Sequence[pb.AgentInfo]) -> Array:
        """bool [N, mask size]. A done agent's mask is stale, so it is allowed everything."""
        if not self._mask_size:
            return np.empty((len(infos), 0), bool)
        blank = bytes(self._mask_size)
        masks = [blank if info.done else info.action_mask or blank for info in infos]
        if wrong := set(map(len, masks)) - {self._mask_size}:
            raise self._error(
                f"an action mask has {min(wrong)} entries, but the branches have {self._mask_size}"
            )
        forbidden = np.frombuffer(b"".join(masks), np.uint8).reshape(-1, self._mask_size)
        return np.logical_not(forbidden)

    def _error(self, problem: str) -> ProtocolError:
        return ProtocolError(f"behavior {self._name!r}: {problem}")

    def _sensor_error(self, index: int, name: str, error: ProtocolError) -> ProtocolError:
        return ProtocolError(f"behavior {self._name!r}, sensor {index} {name[:80]!r}: {error}")
