"""A table in a file: a zip of `header.json` and each column's raw rows, oldest first."""

import json
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import InputError
from bridge.files import atomic_write, refuse_newer_format
from bridge.specs import RewardPart
from trainers.buffers.replay.table import Table, row_bytes

FILE_NAME = "replay.zip"
VERSION = 2  # it adds `reward_weights`, and a column for each part of the reward
_HEADER_BYTES = 1_000_000
_CURE = "Delete it to resume with an empty buffer."


def save_replay(table: Table, path: Path) -> None:
    """Serials start afresh with each process, so they aren't saved."""
    header = {
        "version": VERSION,
        "rows": table.size,
        "written": table.written,
        "transitions": table.transitions,
        "columns": _layouts(table),
        "reward_weights": table.spec.reward_weights,
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for name, (column, width) in _members(table).items():
            with archive.open(name, "w", force_zip64=True) as member:
                for slots in table.pieces(width):
                    member.write(column[slots].tobytes())


def load_replay(table: Table, path: Path) -> None:
    """Fills an empty table with the newest rows that fit. A declared column that the file lacks, or
    has in another shape, stays zero. The file's rewards are paid anew by the table's weights."""
    spec = table.spec
    try:
        with zipfile.ZipFile(path) as archive:
            with archive.open("header.json") as member:
                header = json.loads(member.read(_HEADER_BYTES))
            weights = dict(header.get("reward_weights", {}))
            parts = tuple(map(RewardPart, weights))
            table.repay(replace(spec, reward_parts=parts).weighted(weights))
            _check(header, table, path)
            _read_rows(archive, header, table)
        table.repay(spec)
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
        *(AttributeError, KeyError, ValueError, TypeError, RuntimeError),
    ) as error:
        raise InputError(f"{path} is not a whole replay buffer ({error}). {_CURE}") from error
    for slots in table.pieces():
        table.link_back(slots)


def _check(header: dict[str, Any], table: Table, path: Path) -> None:
    refuse_newer_format(path, header["version"], VERSION)
    counts = [header[key] for key in ("rows", "written", "transitions")]
    if not all(isinstance(each, int) and 0 <= each < 2**40 for each in counts):
        raise ValueError("its counts are out of range")
    saved, ours = header["columns"], _layouts(table)
    for name in ours | saved:
        is_needed = name.startswith("obs_") or (name in ours and name not in table.declared)
        if is_needed and saved.get(name) != ours.get(name):
            change = f"{name}: {saved.get(name)} vs {ours.get(name)}"
            raise InputError(f"{path} was saved with other sensors or settings ({change}). {_CURE}")


def _read_rows(archive: zipfile.ZipFile, header: dict[str, Any], table: Table) -> None:
    """All rows are read, which keeps the checksum in force. Newer ones overwrite the older."""
    table.written, table.transitions = header["written"], header["transitions"]
    table.size, ours = header["rows"], _layouts(table)
    for name, (column, width) in _members(table).items():
        if header["columns"].get(name) == ours.get(name):
            with archive.open(name) as member:
                for slots in table.pieces(width):
                    rows = np.frombuffer(member.read(len(slots) * width), column.dtype)
                    column[slots] = rows.reshape(len(slots), *column.shape[1:])
    table.size = min(table.size, table.capacity)


def _layouts(table: Table) -> dict[str, list[Any]]:
    return {name: [np.dtype(dtype).str, *shape] for name, (dtype, shape) in table.layout.items()}


def _members(table: Table) -> dict[str, tuple[Any, int]]:
    """What the zip holds, with the bytes in a row of each."""
    members: dict[str, tuple[Any, int]] = {"link": (table.links, 8)}
    for name, layout in table.layout.items():
        if width := row_bytes({name: layout}):
            members[name] = table.columns[name], width
    return members
