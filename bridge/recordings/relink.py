"""Turns stored rows back into segments, whichever files a trajectory is spread over."""

from collections.abc import Iterable, Iterator

import numpy as np

from bridge.experience.table import Ending, Experience, chain
from bridge.recordings.shards import Columns, row_bytes
from bridge.specs import BehaviorSpec

MAX_HELD_BYTES = 256_000_000  # as much as the queues hold of live agents


def relink(
    spec: BehaviorSpec, chunks: Iterable[Columns], max_held_bytes: int = MAX_HELD_BYTES
) -> Iterator[Experience]:
    """Segments as the queues give them, from chunks of rows that name their `next_serial`.

    All that is held between chunks is each unfinished trajectory's last row. If its successor never
    comes, because a shard is lost or the recording was killed, the trajectory is `ABANDONED`.
    """
    most = max(1, max_held_bytes // row_bytes(spec))
    parts: list[Columns] = []
    held = fresh = 0
    for chunk in chunks:
        parts.append(chunk)
        fresh += len(chunk["serial"])
        if fresh > held:  # or else copying the held rows would outweigh reading
            experience, tails = _link(spec, parts, most)
            parts, held, fresh = [tails], len(tails["serial"]), 0
            yield experience
    if held or fresh:
        yield _link(spec, parts, 0)[0]


def _link(spec: BehaviorSpec, parts: list[Columns], most: int) -> tuple[Experience, Columns]:
    """The segments, and at most `most` rows to hold."""
    table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(table["episode"], kind="stable")
    serial, successor, episode, ending = (
        table[name][order] for name in ("serial", "next_serial", "episode", "ending")
    )
    goes_on = ending == Ending.OPEN
    last = np.append(episode[1:] != episode[:-1], True)
    linked = goes_on & ~last & (successor == np.roll(serial, -1))
    kept = np.sort(order[goes_on & last])
    kept = kept[max(0, len(kept) - most) :]  # the longest silent go first
    waits = np.isin(order, kept)
    table["ending"][order[goes_on & ~linked & ~waits]] = Ending.ABANDONED

    news = ~waits | np.roll(linked, 1)  # a lone row that waits has nothing to tell yet
    rows = order[news]
    columns = {name: column[rows] for name, column in table.items() if name != "next_serial"}
    tails = {name: column[kept] for name, column in table.items()}
    return Experience.from_columns(spec, columns, chain(linked[news])), tails
