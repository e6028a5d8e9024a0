"""A column of replay that lives in a file."""

import math
import tempfile
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from bridge.errors import PlaybridgeError
from bridge.steps import Array


class DiskColumn:
    """Rows in a scratch file, which the system deletes however the process ends.

    It isn't memory-mapped: mapped pages count as the process's memory, and a full disk would be
    a crash instead of an error.
    """

    def __init__(self, dtype: DTypeLike, shape: tuple[int, ...], folder: Path | None) -> None:
        self.dtype, self._shape = np.dtype(dtype), shape
        self._row_bytes = self.dtype.itemsize * math.prod(shape)
        self._folder = folder or Path(tempfile.gettempdir())
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __getitem__(self, slots: Array) -> Array:
        rows = np.zeros((len(slots), self._row_bytes), np.uint8)
        for slot, row in zip(slots.tolist(), rows, strict=True):
            self._file.seek(slot * self._row_bytes)
            self._file.readinto(row.data)
        return rows.view(self.dtype).reshape(len(slots), *self._shape)

    def __setitem__(self, slots: Array, rows: Array) -> None:
        try:
            for slot, row in zip(slots.tolist(), rows.astype(self.dtype, copy=False), strict=True):
                self._file.seek(slot * self._row_bytes)
                rest = memoryview(row.tobytes())
                while rest:
                    rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise PlaybridgeError(
                f"Can't keep replay in {self._folder}: {error.strerror or error}. Free some space, "
                "or lower buffer_size."
            ) from error
