"""What the behaviors of a group offer each other's critics."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from trainers.buffers import ReplayBuffer, Rows
from trainers.config import NetworkSettings


class Member(NamedTuple):
    """One behavior. A mate's row is kept once, in its own `replay`, and reached by a link."""

    replay: ReplayBuffer
    network: NetworkSettings  # how to encode its observations
    signals: list[str]  # the columns of its values
    target_action: Callable[[Rows], Tensor]
    target_value: Callable[[Rows], Tensor]


class Roster(dict[str, Member]):
    """By behavior. A run has one, which is `context.shared(Roster)`."""
