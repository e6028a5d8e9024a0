"""One behavior's queue: rows go in an exchange at a time, and come out as whole segments."""

from collections.abc import Sequence

import numpy as np

from bridge.experience.pool import Pool
from bridge.experience.table import Ending, Experience, Mates, chain
from bridge.specs import BehaviorSpec
from bridge.steps import Actions, Array, Steps

DROPPED = -1  # in place of an ending: a segment that nobody may learn from


class RowQueue:
    """Each row points at its agent's previous row, so a segment is known by its tail and length.

    Draining follows those pointers, and so never looks at the rows of an agent that is silent.
    A row is freed when nothing holds it: no segment, and no row that names it as a mate. A mate
    is named by `queue.index << 32 | row`, since it may belong to another behavior.
    """

    def __init__(self, spec: BehaviorSpec, index: int, first_serial: int) -> None:
        self.spec = spec
        self.index = index
        self.ready_rows = 0
        self.ready_transitions = 0
        self.open_transitions = 0
        self.played = 0  # transitions since its owner last zeroed this, less those dropped
        self._serial = first_serial
        self._closed: list[tuple[Array, Array, int]] = []  # tails, lengths, ending
        layout = Experience.layout(spec)
        self._sensors = list(layout)[: len(spec.sensors)]
        self._public = list(layout)
        self._answers = ["continuous", "discrete", "version"]
        links = {"previous": (np.int64, ()), "holds": (np.int32, ()), "mates": (np.int64, (0,))}
        self.pool = Pool({**layout, **links})

    @property
    def open_bytes(self) -> int:
        return max(self.pool.used - self.ready_rows, 0) * self.pool.row_bytes

    def append(self, steps: Steps, **columns: Array | int) -> Array:
        """Stores what agents said, with more `columns` by name. Returns the new rows."""
        pool, count = self.pool, len(steps)
        rows = pool.allocate(count)
        for name, observation in zip(self._sensors, steps.observations, strict=True):
            pool[name][rows] = observation
        if self.spec.discrete_branches:
            pool["action_mask"][rows] = steps.action_mask
        for name in ("reward", "group_reward", "player", "agent_id", "group_id"):
            pool[name][rows] = getattr(steps, name)
        if steps.reward_parts is not None:
            for part, paid in zip(self.spec.reward_parts, steps.reward_parts.T, strict=True):
                pool[part.key][rows] = paid
        for name, column in columns.items():
            pool[name][rows] = column
        pool["serial"][rows] = np.arange(self._serial, self._serial + count)
        pool["holds"][rows] = 1
        self._serial += count
        return rows

    def answer(self, rows: Array, actions: Actions, version: Array | int) -> None:
        pool = self.pool
        if actions.continuous is not None:
            pool["continuous"][rows] = actions.continuous
        if actions.discrete is not None:
            pool["discrete"][rows] = actions.discrete
        for name, column in actions.extras.items():
            if name not in pool:
                pool.require(name, column.dtype, column.shape[1:])
                self._public.append(name)
                self._answers.append(name)
            pool[name][rows] = column
        pool["version"][rows] = version

    def name_mates(self, rows: Array, mates: Array) -> None:
        """`mates` is [N, G], padded with 0, which no queue's index makes a name."""
        self.pool.require("mates", np.int64, mates.shape[1:])[rows, : mates.shape[1]] = mates

    def hold(self, rows: Array) -> None:
        np.add.at(self.pool["holds"], rows, np.int32(1))

    def release(self, rows: Array) -> None:
        pool = self.pool
        np.subtract.at(pool["holds"], rows, np.int32(1))
        free = np.unique(rows[pool["holds"][rows] == 0])
        for name in self._answers:  # a row that never gets an answer must show none
            pool[name][free] = 0
        pool.free(free)

    def close(self, tails: Array, lengths: Array, ending: int) -> None:
        """Readies the segments of `lengths` transitions that end in `tails`. Of a `DROPPED` one
        only the head comes out, to tell of the end, since it may have gone out as a tail."""
        if ending == Ending.OPEN:
            self.hold(tails)  # they head the next segments as well
        transitions = int(lengths.sum())
        self._closed.append((tails, lengths, ending))
        self.open_transitions -= transitions
        self.ready_rows += transitions + len(tails)
        if ending == DROPPED:
            self.played -= transitions
        else:
            self.ready_transitions += transitions

    def drain(self, queues: "Sequence[RowQueue]") -> Experience:
        """Gives up all the ready segments, in the order in which they were closed."""
        closed, self._closed = self._closed, []
        self.ready_rows = self.ready_transitions = 0
        sizes = np.concatenate([lengths for _, lengths, _ in closed]) + 1
        ends = np.cumsum(sizes) - 1
        held = self._unwind(np.concatenate([tails for tails, _, _ in closed]), sizes, ends)
        endings = np.repeat([each[2] for each in closed], [len(each[0]) for each in closed])
        finished = np.delete(held, ends[endings == Ending.OPEN]) if self._has_mates else held[:0]

        rows = held
        if np.count_nonzero(dropped := endings == DROPPED):
            wanted = ~np.repeat(dropped, sizes)
            wanted[ends - sizes + 1] = True
            rows, ends = held[wanted], np.cumsum(np.where(dropped, 1, sizes)) - 1
            endings[dropped] = Ending.ABANDONED
        experience = self._copy(rows, ends)
        experience.ending[ends] = endings

        if self._has_mates:
            self._hand_over_mates(experience, rows, finished, queues)
        self.release(held)
        return experience

    @property
    def _has_mates(self) -> bool:
        return bool(self.pool["mates"].shape[1])

    def _unwind(self, tails: Array, sizes: Array, ends: Array) -> Array:
        """The rows of these segments, one segment after another, walking all of them at once."""
        rows = np.empty(ends[-1] + 1, np.int64)
        longest_first = np.argsort(-sizes, kind="stable")
        cursor, ends, sizes = tails[longest_first], ends[longest_first], sizes[longest_first]
        still_walking = np.searchsorted(-sizes, -np.arange(sizes[0])).tolist()
        previous = self.pool["previous"]
        for back, count in enumerate(still_walking):
            cursor = cursor[:count]
            rows[ends[:count] - back] = cursor
            cursor = previous[cursor]
        return rows

    def _copy(self, rows: Array, ends: Array | slice) -> Experience:
        linked = np.ones(len(rows), bool)
        linked[ends] = False
        columns = {name: self.pool[name].take(rows, axis=0) for name in self._public}
        return Experience.from_columns(self.spec, columns, chain(linked))

    def _hand_over_mates(
        self, experience: Experience, rows: Array, finished: Array, queues: "Sequence[RowQueue]"
    ) -> None:
        """Copies out the mates of `rows`, and lets go of those of the `finished` rows."""
        names, spent = self.pool["mates"][rows], self.pool["mates"][finished]
        self.pool["mates"][finished] = 0
        for queue in queues:
            theirs = names >> 32 == queue.index
            if theirs.any():
                mates, where = np.unique(names[theirs] & 0xFFFFFFFF, return_inverse=True)
                at = np.full((len(rows), theirs.sum(axis=1).max()), -1)
                at[np.nonzero(theirs)[0], theirs.cumsum(axis=1)[theirs] - 1] = where
                experience.mates[queue.spec.name] = Mates(queue._copy(mates, slice(None)), at)
            queue.release(spent[spent >> 32 == queue.index] & 0xFFFFFFFF)
