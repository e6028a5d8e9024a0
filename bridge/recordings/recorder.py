"""Writes experience to a folder of Parquet shards, in bounded memory."""

import secrets
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from bridge.errors import InputError, PlaybridgeError, explaining
from bridge.experience.intake import Intake
from bridge.experience.table import Ending, Experience
from bridge.files import Closing, safe_name, with_room, write_file
from bridge.recordings.shards import SUFFIX, Columns, DamagedShardError, Shard
from bridge.specs import BehaviorSpec
from bridge.steps import Array

# For a behavior that nothing else queues. Rows reach the recorder only when their segment ends.
INTAKE = Intake(horizon=32)


class Recorder(Closing):
    """Keeps at most one shard's rows per behavior, and writes them when the shard is full.

    `write` waits for the disk, so a slow one slows the game. A timer writes the rows that have
    waited `max_seconds`, even if the game is paused: a kill loses no more than those.
    A shard holds at most `max_rows` rows and `max_bytes` bytes, in memory and on disk, but always
    at least one row.
    """

    def __init__(
        self,
        folder: Path | str,
        max_rows: int = 100_000,
        max_bytes: int = 32_000_000,
        max_seconds: float = 10.0,
    ) -> None:
        if min(max_rows, max_bytes, max_seconds) <= 0:
            raise InputError("A recording's limits on rows, bytes and seconds must be above 0.")
        self.folder = Path(folder)
        self._limits = max_rows, max_bytes
        self._max_seconds = max_seconds
        self._writers: dict[str, _ShardWriter] = {}
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        _make_folder(self.folder)

    @property
    def rows_written(self) -> int:
        """Rows that are on disk."""
        with self._lock:
            return sum(writer.written for writer in self._writers.values())

    def write(self, experience: Experience) -> None:
        """Takes a drained queue's segments. An `OPEN` tail is left out: it comes again."""
        linked = experience.next >= 0
        rows = np.flatnonzero(linked | (experience.ending != Ending.OPEN))
        if not len(rows):
            return
        columns = experience.columns()
        columns["next_serial"] = np.where(linked, experience.serial[experience.next], -1)
        name = experience.spec.name
        with self._lock:
            if name not in self._writers:
                self._writers[name] = _ShardWriter(self.folder, experience.spec, *self._limits)
            self._writers[name].append(columns, rows)
            if self._timer is None:
                self._timer = threading.Timer(self._max_seconds, self._flush_on_time)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        """Writes every waiting row. If one behavior's fail, the others' are still tried."""
        with self._lock, ExitStack() as flushes:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            for writer in self._writers.values():
                flushes.callback(writer.flush)

    def close(self) -> None:
        """Writes the remainder. Safe to call twice."""
        self.flush()

    def _flush_on_time(self) -> None:
        with suppress(PlaybridgeError):  # the next `write` or `close` tries again, and raises
            self.flush()


class _ShardWriter:
    """One behavior's shards, filled through columns that are allocated once."""

    def __init__(self, root: Path, spec: BehaviorSpec, max_rows: int, max_bytes: int) -> None:
        self._folder = with_room(root / safe_name(spec.name), 64)  # for a shard's name
        self._spec = spec
        self._max_rows, self._max_bytes = max_rows, max_bytes
        self._recording = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
        self._columns: Columns = {}
        self._capacity = 0
        self._start = self._stop = 0  # the rows that wait
        self._number = 0
        self._failed = False
        self.written = 0
        _make_folder(self._folder)
        self._check_earlier_recordings()

    def append(self, columns: Columns, rows: Array) -> None:
        if self._failed:
            self.flush()
        if _layout(columns) != _layout(self._columns):  # another policy keeps other extras
            self.flush()
            size = sum(column[:1].nbytes for column in columns.values())
            self._capacity = max(1, min(self._max_rows, self._max_bytes // size))
            self._columns = {
                name: np.empty((self._capacity, *column.shape[1:]), column.dtype)
                for name, column in columns.items()
            }
        while len(rows):
            part, rows = np.split(rows, [self._capacity - self._stop])
            for name, column in columns.items():
                self._columns[name][self._stop : self._stop + len(part)] = column[part]
            self._stop += len(part)
            if self._stop == self._capacity:
                self.flush()

    def flush(self) -> None:
        self._failed = True
        while self._start < self._stop:
            shard, data = self._encode(self._stop - self._start)
            while len(data) > self._max_bytes and shard.rows > 1:  # noise, which doesn't compress
                shard, data = self._encode(shard.rows // 2)
            write_file(shard.path, data)
            # One statement: if Ctrl-C lands before it, `close` writes the same shard over again.
            self._start, self._number = self._start + shard.rows, self._number + 1
            self.written += shard.rows
        self._start, self._stop, self._failed = 0, 0, False

    def _encode(self, count: int) -> tuple[Shard, memoryview]:
        path = self._folder / f"{self._recording}-{self._number:06}{SUFFIX}"
        shard = Shard(path, self._spec, self._recording, self._number, count)
        rows = slice(self._start, self._start + count)
        return shard, shard.encode({name: c[rows] for name, c in self._columns.items()})

    def _check_earlier_recordings(self) -> None:
        """A folder stays one table, for pandas and for training."""
        if (path := next(self._folder.glob(f"[!.]*{SUFFIX}"), None)) is None:
            return
        with suppress(DamagedShardError):
            earlier = Shard.open(path).spec
            lines = self._spec.differences(earlier) or [
                f"{ours} vs {theirs}"
                for ours, theirs in zip(self._spec.sensors, earlier.sensors, strict=True)
                if ours.dtype != theirs.dtype
            ]
            if lines:
                raise InputError(
                    f"{self._folder} holds a recording that doesn't fit {self._spec.name!r}. "
                    "Record into another folder. The scene vs that recording:\n  "
                    + "\n  ".join(lines)
                )


def _layout(columns: Columns) -> dict[str, object]:
    return {name: (column.dtype, column.shape[1:]) for name, column in columns.items()}


def _make_folder(folder: Path) -> None:
    with explaining(f"Can't record into {folder}", "Choose another folder."):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder, prefix=".").close()
