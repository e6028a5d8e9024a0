"""Actions to the bytes of a reply, and AgentActions back to arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridge.errors import PolicyError, ProtocolError
from bridge.specs import BehaviorSpec
from bridge.steps import Actions, Array, checked_actions
from bridge.wire import unity_pb2 as pb
from bridge.wire.framing import field_head, varint

MAX_ACTIONS = 8192  # continuous actions and discrete branches together
MAX_CHOICES = 1 << 20  # in all branches together


class ActionSizes(NamedTuple):
    continuous: int
    branches: tuple[int, ...]
    legacy: bool  # before API 1.3: one list of floats holds the actions, of either kind


def read_action_sizes(parameters: pb.BrainParameters) -> ActionSizes:
    continuous = parameters.action_spec.num_continuous_actions
    branches = tuple(parameters.action_spec.discrete_branch_sizes[: MAX_ACTIONS + 1])
    old = tuple(parameters.legacy_action_sizes[: MAX_ACTIONS + 1])
    legacy = bool(old) and not continuous and not branches
    if legacy and parameters.legacy_space_type == pb.CONTINUOUS:
        continuous = old[0]
    elif legacy:
        branches = old
    if continuous < 0 or continuous + len(branches) > MAX_ACTIONS or sum(branches) > MAX_CHOICES:
        problem = f"it must have 0 to {MAX_ACTIONS:,} actions, and at most {MAX_CHOICES:,} choices"
    elif min(branches, default=1) < 1:
        problem = "a discrete branch has no actions; remove it in Behavior Parameters"
    else:
        return ActionSizes(continuous, branches, legacy)
    raise ProtocolError(f"behavior {parameters.brain_name[:80]!r}: {problem}")


class ActionEncoder:
    """Writes one behavior's part of a reply.

    Every agent's AgentAction has the same length, so the list is one row of bytes, repeated, with
    the values written into it as columns. For that, a choice is padded to the width of the largest:
    a varint may have leading zeros.
    """

    def __init__(self, key: str, sizes: ActionSizes) -> None:
        self.key, self.sizes = key, sizes
        self._key_field = field_head(1, len(key.encode())) + key.encode()
        self._branches = np.array(sizes.branches, np.uint32)
        self._choice_bytes = len(varint(max(sizes.branches, default=1) - 1))
        if sizes.legacy:
            floats, choices = 4 * (sizes.continuous + len(sizes.branches)), 0
        else:
            floats, choices = 4 * sizes.continuous, self._choice_bytes * len(sizes.branches)
        first = field_head(1 if sizes.legacy else 6, floats) + bytes(floats) if floats else b""
        zeros = (b"\x80" * (self._choice_bytes - 1) + b"\0") * len(sizes.branches)
        second = field_head(7, choices) + zeros if choices else b""
        self._row = bytearray(field_head(1, len(first + second)) + first + second)
        self._floats_at = len(self._row) - len(second) - floats
        self._choices_at = len(self._row) - choices

    def encode(self, actions: Actions, count: int) -> bytes:
        """`count` agents' actions, as an entry of `agent_actions`. A kind left out is zeros."""
        rows, size, branches = self._row * count, self.sizes.continuous, len(self._branches)
        if actions.continuous is not None:
            values = checked_actions(actions.continuous, count, size, "continuous", self.key)
            if values.size:
                self._columns(rows, values, "<f4", self._floats_at, 4)[...] = values
        if actions.discrete is not None:
            values = checked_actions(actions.discrete, count, branches, "discrete", self.key)
            if values.size:
                self._write_choices(rows, values)
        head = self._key_field + field_head(2, len(rows))
        return field_head(1, len(head) + len(rows)) + head + rows

    def _write_choices(self, rows: bytearray, discrete: Array) -> None:
        choices: Array
        if discrete.dtype == np.int32:
            choices = discrete.view(np.uint32)  # a negative choice becomes a huge one
        else:
            whole = (discrete >= 0) & (discrete < self._branches) & (np.floor(discrete) == discrete)
            choices = np.where(whole, discrete, self._branches).astype(np.uint32)
        outside = choices >= self._branches
        if np.count_nonzero(outside):
            row, branch = np.argwhere(outside)[0]
            raise PolicyError(
                f"behavior {self.key!r}: {discrete[row, branch]} isn't one of the "
                f"{self._branches[branch]} actions of discrete branch {branch}"
            )
        if self.sizes.legacy:
            self._columns(rows, choices, "<f4", self._floats_at, 4)[...] = choices
            return
        width = self._choice_bytes
        for at in range(self._choices_at, self._choices_at + width - 1):
            self._columns(rows, choices, "u1", at, width)[...] = choices & 127 | 128
            choices = choices >> 7
        self._columns(rows, choices, "u1", self._choices_at + width - 1, width)[...] = choices

    def _columns(self, rows: bytearray, like: Array, dtype: str, at: int, stride: int) -> Array:
        return np.ndarray(like.shape, dtype, rows, at, (len(self._row), stride))


def decode_actions(actions: Sequence[pb.AgentAction], spec: BehaviorSpec) -> Actions:
    """A row for each action, from whichever fields it uses. An empty one is zeros.

    A discrete action may be outside its branch, as a heuristic's can be.
    """
    size, branches = 4 * spec.continuous_size, len(spec.discrete_branches)
    floats, choices = [], []
    for action in actions:
        own, chosen = action.continuous_actions, action.discrete_actions[:] if branches else []
        if not own and not chosen and (legacy := action.legacy_actions):
            own, rest = legacy[:size], legacy[size:]
            chosen = np.frombuffer(rest + bytes(-len(rest) % 4), "<f4").tolist()
        floats.append(own or bytes(size))
        choices.append(chosen or [0] * branches)
    if set(map(len, floats)) - {size} or set(map(len, choices)) - {branches}:
        raise ProtocolError(
            f"behavior {spec.name!r}: an action doesn't have {size // 4} continuous values "
            f"and {branches} discrete ones"
        )
    continuous = np.frombuffer(b"".join(floats), "<f4").reshape(len(actions), size // 4)
    discrete = np.array(choices).reshape(len(actions), branches)
    if not (np.abs(discrete) < 2**31).all():
        raise ProtocolError(f"behavior {spec.name!r}: a discrete action is no whole number")
    return Actions(continuous, discrete.astype(np.int32))
