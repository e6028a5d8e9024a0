"""A table of fixed size, in which each new row replaces the oldest."""

import math
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from bridge.steps import Array
from trainers.buffers.replay.disk import DiskColumn

Layout: TypeAlias = Mapping[str, tuple[Any, tuple[int, ...]]]  # each column's dtype and row shape

NO_LINK = 0
_LOW_BITS = 40  # of a link or a serial: they count rows, and the rest say whose
_COUNT = (1 << _LOW_BITS) - 1
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
BOOKKEEPING_BYTES = 8 + 8 + 2 * 4  # a row's link, its serial and its part of the index


def row_bytes(layout: Layout) -> int:
    return sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout.values())


class Ring:
    """Holds each row once, however often it is delivered.

    A row lives in a *slot* and is named by a *link*, a 64-bit number that no other row ever gets,
    in this ring or another, before a resume or after. So a link to a row that has been
    overwritten is known to be stale, and never leads to a stranger.
    """

    def __init__(
        self, layout: Layout, capacity: int, on_disk: Mapping[str, Path | None] | None = None
    ) -> None:
        self.capacity = capacity
        self.size = 0
        self.written = 0
        self.links = np.full(capacity, -1)
        self.columns: dict[str, Array | DiskColumn] = {
            name: DiskColumn(dtype, shape, on_disk[name])
            if on_disk and name in on_disk
            else np.zeros((capacity, *shape), dtype)
            for name, (dtype, shape) in layout.items()
        }
        self.layout = layout
        self._tag = (1 + secrets.randbits(22)) << _LOW_BITS
        self._serials = np.full(capacity, -1)
        self._index = np.zeros(2 * capacity, np.uint32)  # from a serial's cell to its slot

    def slots(self, links: Array) -> Array:
        slots: Array = (links & _COUNT) % self.capacity
        return slots

    def holds(self, links: Array) -> Array:
        held: Array = self.links[self.slots(links)] == links
        return held

    def store(self, serials: Array, columns: Mapping[str, Array]) -> tuple[Array, Array]:
        """Adds the rows that aren't here yet, with zeros in any column that isn't given.

        Returns a link for every row, and the slots that were written.
        """
        serials, first, inverse = np.unique(serials, return_index=True, return_inverse=True)
        cells = self._cells(serials)
        found = self._index[cells]
        links = self.links[found]
        new = np.flatnonzero(self._serials[found] != serials)
        links[new] = self._tag + self.written + np.arange(len(new))
        self.written += len(new)
        self.size = min(self.size + len(new), self.capacity)

        kept = new[-self.capacity :]
        slots, rows = self.slots(links[kept]), first[kept]
        self.links[slots] = links[kept]
        self._serials[slots] = serials[kept]
        self._index[cells[kept]] = slots
        for name, column in self.columns.items():
            column[slots] = columns[name][rows] if name in columns else np.zeros(1, column.dtype)
        return links[inverse], slots

    def amend(self, links: Array, **columns: Array) -> Array:
        """Changes those of these rows that are still here, and returns their slots."""
        held = self.holds(links)
        slots = self.slots(links[held])
        for name, values in columns.items():
            self.columns[name][slots] = values[held]
        return slots

    def _cells(self, serials: Array) -> Array:
        """Where the index keeps each serial.

        A collector counts its rows densely, so they never share a cell while they are in the ring.
        Collectors start far apart. If one overtakes another, a row may go unrecognized and be
        stored again, which loses no transition.
        """
        size = len(self._index)
        start = ((serials >> _LOW_BITS) * _GOLDEN_RATIO % 1 * size).astype(np.int64)
        cells: Array = (start + (serials & _COUNT)) % size
        return cells
