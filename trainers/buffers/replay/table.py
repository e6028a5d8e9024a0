"""Experience as linked rows in a table of fixed size, where each new row replaces the oldest."""

import math
import secrets
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from bridge import Array, BehaviorSpec, Ending, Experience, PlaybridgeError
from bridge.errors import explaining
from bridge.experience.table import chain
from bridge.specs import OTHER, PART_PREFIX
from bridge.steps import as_dtype

Layout: TypeAlias = Mapping[str, tuple[Any, tuple[int, ...]]]  # each column's dtype and row shape

NO_LINK = 0
_BOOKKEEPING_BYTES = 3 * 8 + 2 * 4  # a row's link, `previous`, serial, and part of the index
PIECE_BYTES = 4_000_000  # of a column, copied at a time
_LOW_BITS = 40  # of a link or a serial: they count rows, and the rest say whose
_COUNT = (1 << _LOW_BITS) - 1
REPLAYED = 1 << 62  # the serial of slot 0 in `replayed`; no collector or dataset gives it
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class DiskColumn:
    """Rows in a scratch file, which the system deletes however the process ends.

    It isn't memory-mapped: mapped pages count as the process's memory, and a full disk would be
    a crash instead of an error.
    """

    def __init__(self, dtype: DTypeLike, shape: tuple[int, ...], folder: Path | None) -> None:
        self.dtype, self.shape = np.dtype(dtype), (-1, *shape)
        self._row_bytes = self.dtype.itemsize * math.prod(shape)
        self._folder = folder or Path(tempfile.gettempdir())
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __getitem__(self, slots: Array) -> Array:
        rows = np.zeros((len(slots), self._row_bytes), np.uint8)
        for slot, row in zip(slots.tolist(), rows, strict=True):
            self._file.seek(slot * self._row_bytes)
            self._file.readinto(row.data)
        return rows.view(self.dtype).reshape(len(slots), *self.shape[1:])

    def __setitem__(self, slots: Array, rows: Array) -> None:
        cure = "Free some space, or lower buffer_size."
        with explaining(f"Can't keep replay in {self._folder}", cure, kind=PlaybridgeError):
            for slot, row in zip(slots.tolist(), rows.astype(self.dtype, copy=False), strict=True):
                self._file.seek(slot * self._row_bytes)
                rest = memoryview(row.tobytes())
                while rest:
                    rest = rest[self._file.write(rest) :]


def core_layout(spec: BehaviorSpec) -> Layout:
    """What every table holds: an observation, the action taken on it, and what came of that."""
    copied = "obs_", "action_mask", "continuous", "discrete", "step"
    return {
        **{name: it for name, it in Experience.layout(spec).items() if name.startswith(copied)},
        "terminal": (np.bool_, ()),  # this observation is the end of its episode
        "next": (np.int64, ()),  # a link, once the outcome is known
        "reward": (np.float32, ()),  # for this row's action: the agent's own plus its group's
        **{it.key: (np.float32, ()) for it in spec.reward_parts},  # unweighted; NaN if not known
    }


def row_bytes(layout: Layout) -> int:
    return sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout.values())


def step_bytes(spec: BehaviorSpec, declared: Layout) -> int:
    """All that a table takes for each row."""
    return row_bytes(core_layout(spec)) + row_bytes(declared) + _BOOKKEEPING_BYTES


class Table:
    """Holds each of a behavior's newest `capacity` rows once, however often it is delivered.

    A row lives in a *slot* and is named by a *link*, a 64-bit number that no other row ever gets,
    in this table or another, before a resume or after. So a link to a row that has been
    overwritten is known to be stale, and never leads to a stranger.

    `declared` are a learner's own columns. One that `Experience` has too, such as `team`, `version`
    or `memory`, is filled as rows arrive. Any other is zero until the learner writes it.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        capacity: int,
        declared: Layout | None = None,
        on_disk: bool = False,
        folder: Path | None = None,
    ) -> None:
        self.spec, self.capacity, self.declared = spec, capacity, dict(declared or {})
        core = core_layout(spec)
        if taken := [name for name in self.declared if name in core or name.startswith("obs_")]:
            raise ValueError(f"Replay has columns of its own named {taken}. Declare other names.")
        self.layout: Layout = {**core, **self.declared}
        self.columns: dict[str, Array | DiskColumn] = {}
        for name, (dtype, shape) in self.layout.items():
            if on_disk and name.startswith("obs_"):
                self.columns[name] = DiskColumn(dtype, shape, folder)
            else:
                self.columns[name] = np.zeros((capacity, *shape), dtype)
        self.links = np.full(capacity, -1)
        self.previous = np.zeros(capacity, np.int64)  # a link to the row whose `next` this is
        self.size = 0  # rows held
        self.written = 0  # rows taken so far, including those that have been overwritten
        self.transitions = 0  # likewise
        self._tag = (1 + secrets.randbits(22)) << _LOW_BITS
        self._serials = np.full(capacity, -1)
        self._index = np.zeros(2 * capacity, np.uint32)  # from a serial's cell to its slot

    def slots(self, links: Array) -> Array:
        slots: Array = (links & _COUNT) % self.capacity
        return slots

    def holds(self, links: Array) -> Array:
        held: Array = self.links[self.slots(links)] == links
        return held

    def pieces(self, width: int = 8) -> Iterator[Array]:
        """The slots in use, oldest first, a few megabytes at a time at `width` bytes a row."""
        rows = max(1, min(PIECE_BYTES // max(width, 8), self.capacity))
        for start in range(self.written - self.size, self.written, rows):
            yield np.arange(start, min(start + rows, self.written)) % self.capacity

    def walk(self, slots: Array, steps: int, back: bool = False) -> tuple[Array, Array]:
        """Follows each row's agent. Gives the slots [B, 1 + steps], and how many steps [B] could be
        taken. A path that ends early repeats its last row."""
        neighbours = self.previous if back else self.columns["next"]
        path, taken = [slots], np.zeros(len(slots), np.int64)
        for _ in range(steps):
            links = neighbours[path[-1]]
            goes_on = self.holds(links)
            path.append(np.where(goes_on, self.slots(links), path[-1]))
            taken += goes_on
        return np.stack(path, axis=1), taken

    def add(self, experience: Experience) -> Array:
        """Stores the rows, and joins each to its outcome. Returns a link to each row."""
        links = self.store(experience)
        heads = experience.transitions
        tails = experience.next[heads]
        reward = experience.reward[tails] + experience.group_reward[tails]
        self.write(links[heads], next=links[tails], reward=reward)
        for part in self.spec.reward_parts:
            paid = experience.extras.get(part.key, np.full(len(experience), np.nan))
            self.write(links[heads], **{part.key: paid[tails]})
        self.link_back(self.slots(links[heads]))
        self.transitions += len(heads)
        return links

    def store(self, rows: Experience) -> Array:
        """Keeps the rows that are new, with no outcome yet. Returns a link to each row."""
        serials, first, inverse = np.unique(rows.serial, return_index=True, return_inverse=True)
        cells = self._cells(serials)
        found = self._index[cells]
        links = self.links[found]
        new = np.flatnonzero(self._serials[found] != serials)
        links[new] = self._tag + self.written + np.arange(len(new))
        self.written += len(new)
        self.size = min(self.size + len(new), self.capacity)

        kept = new[-self.capacity :]
        slots, sources, arriving = self.slots(links[kept]), first[kept], self._arriving(rows)
        self.links[slots], self.previous[slots] = links[kept], NO_LINK
        self._serials[slots], self._index[cells[kept]] = serials[kept], slots
        for name, column in self.columns.items():
            if name in arriving:
                column[slots] = arriving[name][sources]
            else:
                column[slots] = np.zeros(1, column.dtype)
        row_links: Array = links[inverse]
        return row_links

    def write(self, links: Array, **columns: Array) -> None:
        """Changes those of these rows that are still here."""
        held = self.holds(links)
        slots = self.slots(links[held])
        for name, values in columns.items():
            self.columns[name][slots] = values[held]

    def link_back(self, slots: Array) -> None:
        """Makes these rows the `previous` of their `next`."""
        later = self.columns["next"][slots]
        held = self.holds(later)
        self.previous[self.slots(later[held])] = self.links[slots[held]]

    def keep_newest(self, rows: int) -> None:
        """Forgets all older rows, and that it has seen them."""
        rows = min(rows, self.size)
        slots = np.arange(self.written - self.size, self.written - rows) % self.capacity
        self.links[slots] = self._serials[slots] = -1
        self.columns["next"][slots] = np.full(1, NO_LINK)
        self.size, self.transitions = rows, min(self.transitions, rows)

    def repay(self, spec: BehaviorSpec) -> None:
        """Pays every row anew, by the reward parts and weights of `spec`. Rows that don't tell of a
        part whose weight has changed are forgotten."""
        old, new = self.spec.reward_weights, spec.reward_weights
        if old == new:
            return
        self.spec, self.layout = spec, {**core_layout(spec), **self.declared}
        reward = np.asarray(self.columns["reward"])
        for name in old | new:
            paid = np.asarray(self.columns.pop(PART_PREFIX + name, np.nan), np.float32)
            if change := new.get(name, 1) - old.get(name, 1):
                reward += change * paid
            is_known = name != OTHER or old.keys() == new.keys()
            if name in new:
                column = np.full(self.capacity, paid if is_known else np.nan, np.float32)
                self.columns[PART_PREFIX + name] = column
        oldest_first = np.arange(self.written - self.size, self.written) % self.capacity
        unknown = np.flatnonzero(np.isnan(reward[oldest_first]))
        reward[np.isnan(reward) | (np.asarray(self.columns["next"]) == NO_LINK)] = 0
        if len(unknown):
            self.keep_newest(self.size - 1 - int(unknown[-1]))

    def replayed(self, most: int) -> Iterator[Experience]:
        """Its transitions as the queues would give them, oldest first and `most` at a time. `add`
        knows these rows, and doesn't store them again."""
        columns, wanted = self.columns, Experience.layout(self.spec).keys() - {"memory"}
        outcomes = ["reward", *(part.key for part in self.spec.reward_parts)]
        for here in self.pieces(PIECE_BYTES // most):
            here = here[self.holds(columns["next"][here])]
            if not len(here):
                continue
            slots = np.column_stack([here, self.slots(columns["next"][here])]).ravel()
            rows = {name: columns[name][slots] for name in columns if name in wanted}
            rows |= {name: columns[name][here].repeat(2) for name in outcomes}
            ends = [columns["terminal"][slots], columns["next"][slots] == NO_LINK]
            rows["ending"] = np.select(ends, [Ending.TERMINAL, Ending.INTERRUPTED], Ending.OPEN)
            rows["serial"] = self._serials[slots] = REPLAYED + slots
            self._index[self._cells(rows["serial"])] = slots
            yield Experience.from_columns(self.spec, rows, chain(np.arange(len(slots)) % 2 == 0))

    def take_over(self, old: "Table") -> None:
        """Moves the newest rows that fit into this empty table, with every column that both have.

        Their links and serials stay valid. `old` gives up each column as soon as it is copied, so
        the two together never take much more memory than the larger. It is useless afterwards.
        """
        self._tag, self.written, self.transitions = old._tag, old.written, old.transitions
        self.size = min(old.size, self.capacity)
        counts = np.arange(self.written - self.size, self.written)
        here, there = counts % self.capacity, counts % old.capacity
        self.links[here], self.previous[here] = old.links[there], old.previous[there]
        self._serials[here] = old._serials[there]
        for name, layout in old.layout.items():
            column = old.columns.pop(name)
            if name in self.layout and self.layout[name][1] == layout[1]:
                ours = self.columns[name]
                for slots in self.pieces(row_bytes({name: layout})):
                    ours[slots] = as_dtype(column[old.slots(self.links[slots])], ours.dtype.name)
        known = np.flatnonzero(self._serials >= 0)
        self._index[self._cells(self._serials[known])] = known

    def _arriving(self, rows: Experience) -> dict[str, Array]:
        """The columns that come with these rows, as they are stored."""
        columns = rows.columns()
        for index, sensor in enumerate(self.spec.sensors):  # a resume may bring other compression
            columns[f"obs_{index}"] = as_dtype(rows.observations[index], sensor.dtype)
        columns["terminal"] = rows.ending == Ending.TERMINAL
        del columns["reward"], columns["memory"]  # this reward is that of the action before
        if "memory" in self.layout:
            (size,) = self.layout["memory"][1]
            if rows.memory.shape[1] >= size:  # a recording has none; any more is exploration noise
                columns["memory"] = rows.memory[:, :size]
        return columns

    def _cells(self, serials: Array) -> Array:
        """Where the index keeps each serial.

        A collector counts its rows densely, so they never share a cell while the table holds them.
        Collectors start far apart. If one overtakes another, a row may go unrecognized and be
        stored again, which loses no transition.
        """
        size = len(self._index)
        start = ((serials >> _LOW_BITS) * _GOLDEN_RATIO % 1 * size).astype(np.int64)
        cells: Array = (start + (serials & _COUNT)) % size
        return cells
