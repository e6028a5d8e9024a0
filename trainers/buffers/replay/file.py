"""Replay in a file: a zip of `header.json` and each column's raw rows, oldest first."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import InputError
from bridge.files import atomic_write
from bridge.steps import Array
from trainers.buffers.replay.disk import DiskColumn
from trainers.buffers.replay.ring import Ring
from trainers.buffers.replay.storage import Storage

FILE_NAME = "replay.zip"
VERSION = 1
_PIECE_BYTES = 4_000_000  # read or written at a time
_HEADER_BYTES = 1_000_000
_CURE = "Delete it to resume with an empty buffer."


def save_replay(replay: Storage, path: Path) -> None:
    ring = replay.ring
    header = {
        "version": VERSION,
        "rows": ring.size,
        "written": ring.written,
        "transitions": replay.transitions,
        "columns": _describe(ring),
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for name, (column, width) in _columns(ring).items():
            with archive.open(name, "w", force_zip64=True) as member:
                for slots in _pieces(ring, width):
                    member.write(column[slots].tobytes())


def load_replay(replay: Storage, path: Path) -> None:
    """Fills an empty replay. If it is smaller than the one that was saved, it keeps the newest."""
    try:
        with zipfile.ZipFile(path) as archive:
            with archive.open("header.json") as member:
                header = json.loads(member.read(_HEADER_BYTES))
            _check(header, replay.ring, path)
            _read_rows(archive, header, replay.ring)
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
        *(KeyError, ValueError, TypeError, RuntimeError),
    ) as error:
        raise InputError(f"{path} is not a whole replay buffer ({error}). {_CURE}") from error
    replay.transitions = header["transitions"]
    for slots in _pieces(replay.ring, 64):
        replay.admit(slots)


def _check(header: dict[str, Any], ring: Ring, path: Path) -> None:
    if header["version"] > VERSION:
        raise InputError(
            f"{path} has format {header['version']}, and this playbridge reads up to {VERSION}. "
            "Upgrade playbridge."
        )
    counts = [header[key] for key in ("rows", "written", "transitions")]
    if not all(isinstance(each, int) and 0 <= each < 2**40 for each in counts):
        raise ValueError("its counts are out of range")
    saved, ours = dict(header["columns"]), _describe(ring)
    if changed := [name for name in {**ours, **saved} if saved.get(name) != ours.get(name)]:
        details = "; ".join(f"{name}: {saved.get(name)} vs {ours.get(name)}" for name in changed)
        raise InputError(f"{path} was saved with other sensors or settings ({details}). {_CURE}")


def _read_rows(archive: zipfile.ZipFile, header: dict[str, Any], ring: Ring) -> None:
    ring.written, ring.size = header["written"], min(header["rows"], ring.capacity)
    for name, (column, width) in _columns(ring).items():
        shape = ring.layout[name][1] if name in ring.layout else ()
        with archive.open(name) as member:
            # Reading what is dropped, instead of seeking past it, keeps the checksum in force.
            dropped = (header["rows"] - ring.size) * width
            while dropped and (piece := member.read(min(dropped, _PIECE_BYTES))):
                dropped -= len(piece)
            for slots in _pieces(ring, width):
                rows = np.frombuffer(member.read(len(slots) * width), column.dtype)
                column[slots] = rows.reshape(len(slots), *shape)


def _describe(ring: Ring) -> dict[str, list[Any]]:
    return {name: [np.dtype(dtype).str, *shape] for name, (dtype, shape) in ring.layout.items()}


def _columns(ring: Ring) -> dict[str, tuple[Array | DiskColumn, int]]:
    """What is saved, and the bytes in a row of each. Serials start afresh, so they aren't."""
    widths = {
        name: (ring.columns[name], np.dtype(dtype).itemsize * math.prod(shape))
        for name, (dtype, shape) in ring.layout.items()
    }
    return {"link": (ring.links, 8), **{name: each for name, each in widths.items() if each[1]}}


def _pieces(ring: Ring, width: int) -> Iterator[Array]:
    """The slots in use, oldest first, a few at a time."""
    count = max(1, _PIECE_BYTES // max(width, 8))
    for start in range(ring.written - ring.size, ring.written, count):
        yield np.arange(start, min(start + count, ring.written)) % ring.capacity
