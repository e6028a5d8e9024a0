"""What a consumer of experience asks of the queues, and what the queues may hold."""

from dataclasses import dataclass
from typing import Literal

from bridge.experience.guests import Guest
from bridge.experience.ranges import UsualRanges


@dataclass(frozen=True)
class Intake:
    """How a behavior's rows are kept.

    A trajectory is cut into segments of at most `horizon` transitions; None waits for its end.
    With `mates`, each row names its group mates' rows. `groups` says who those are: as the `scene`
    says, everybody in a `player`, or each run of so many consecutive agent ids.

    Once more than `most_waiting` transitions wait in open segments, the agents are a crowd. From
    then on all their segments are cut together, each time that so many more have been played.
    """

    horizon: int | None = None
    mates: bool = False
    groups: Literal["scene", "player"] | int = "scene"
    departed: bool = False  # a decision's mates include those that ended at that very tick
    most_waiting: int | None = None
    keeps_rows: bool = True  # if not, the team only has its outliers clipped, as an opponent does
    clip_outliers: bool = False  # for all of the behavior's teams, from then on
    ranges: UsualRanges | None = None  # to go on from, as they were when a run was saved
    guests: tuple[Guest, ...] = ()


@dataclass(frozen=True)
class QueueLimits:
    """The bounds on agents that never send a done."""

    silence_limit: int = 8000  # exchanges with its player that an agent may always sit out
    max_open_bytes: int = 256_000_000  # live agents, and their rows that can't be drained yet
