"""Reading a message that differs from an earlier one in nothing but its floats.

While the same agents go on in their episodes, each message is laid out like the last. Then there
is nothing to parse: its observations and rewards are at known offsets.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bridge.players import AgentList
from bridge.steps import Array, Steps
from bridge.wire import unity_pb2 as pb
from bridge.wire.framing import DELIMITED, FIXED32, walk

MAX_STENCIL_BYTES = 1 << 16  # on a larger message, parsing costs little beside the copying
_ZERO = bytes(4)  # what a float that wasn't sent is read from, past the message's end
_FLOAT_FIELDS = {
    (pb.AgentInfo.DESCRIPTOR.fields_by_name["reward"].full_name, FIXED32),
    (pb.AgentInfo.DESCRIPTOR.fields_by_name["group_reward"].full_name, FIXED32),
    (pb.FloatData.DESCRIPTOR.fields_by_name["data"].full_name, DELIMITED),
}


class Stencil:
    """Cut from one valid `request`, by the plain reader `read`.

    That is given the request with each float replaced by its own offset. What comes out says where
    every number is to be found, whatever order the sender or a sensor puts them in.
    """

    def __init__(self, request: bytes, read: Callable[[bytes], list[AgentList]]) -> None:
        probe, self._fixed = bytearray(request), np.full(len(request), 0xFF, np.uint8)
        for start, stop in _floats(pb.Message.DESCRIPTOR, request, 0, len(request)):
            probe[start:stop] = np.arange(start, stop, 4, dtype="<f4").tobytes()
            self._fixed[start:stop] = 0
        self._frame = self._without_floats(request)

        self._lists: list[tuple[AgentList, list[Array]]] = []
        for each in read(bytes(probe)):
            found = each.steps.reward, each.steps.group_reward, *each.steps.observations
            places = [np.where(at == 0, len(request), at).astype(np.intp) for at in found]
            self._lists.append((each, places))

    def read(self, request: bytes) -> list[AgentList] | None:
        """What the plain reader would give, or None if the stencil doesn't fit."""
        if len(request) != len(self._frame) or self._without_floats(request) != self._frame:
            return None
        at_every_byte = np.ndarray(len(request) + 1, "<f4", request + _ZERO, 0, (1,))
        lists = []
        for (spec, team, same), columns in self._lists:
            reward, group_reward, *observations = [at_every_byte[each] for each in columns]
            steps = Steps(
                observations,
                same.agent_id.copy(),
                reward,
                group_reward,
                same.done.copy(),
                same.interrupted.copy(),
                same.group_id.copy(),
                same.action_mask.copy(),
                same.player.copy(),
            )
            lists.append(AgentList(spec, team, steps))
        return lists

    def _without_floats(self, request: bytes) -> bytes:
        return (np.frombuffer(request, np.uint8) & self._fixed).tobytes()


def _floats(descriptor: Any, data: bytes, at: int, end: int) -> Iterator[tuple[int, int]]:
    """The spans of a message's rewards and raw observations."""
    for field, kind, start, stop in walk(descriptor, data, at, end):
        if field and field.message_type and kind == DELIMITED:
            yield from _floats(field.message_type, data, start, stop)
        elif field and (field.full_name, kind) in _FLOAT_FIELDS:
            yield start, stop - (stop - start) % 4
