"""A recording's files: Parquet shards that hold an `Experience`'s columns, each row once.

In place of `next`, a shard has `next_serial`, which still holds when the next row is in a later
shard. docs/reference/files.md has the schema. pyarrow is slow to import, so it waits until needed.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from bridge.errors import InputError
from bridge.experience.table import Experience
from bridge.files import refuse_lfs_pointer, refuse_newer_format
from bridge.specs import BehaviorSpec
from bridge.steps import Array

VERSION = 2  # it adds the columns `reward/PART`, for a game that reports parts of its reward
SUFFIX = ".parquet"
CHUNK_BYTES = 1_000_000  # files are read this much at a time, so that is a row group's size too
_KEY = b"playbridge"

Columns: TypeAlias = dict[str, Array]


class Shard(NamedTuple):
    """One file, known by its header. A recording's shards are numbered from 0 for each behavior."""

    path: Path
    spec: BehaviorSpec
    recording: str
    number: int
    rows: int

    @classmethod
    def open(cls, path: Path) -> Self:
        with _parquet(path) as file:
            text = (file.schema_arrow.metadata or {}).get(_KEY)
            if text is None:
                raise DamagedShardError(f"{path} is a Parquet file, but not one of a recording.")
            header = json.loads(text)
            refuse_newer_format(path, header["version"], VERSION)
            spec = _spec(json.dumps(header["spec"]))
            number = int(header["shard"])
            return cls(path, spec, str(header["recording"]), number, file.metadata.num_rows)

    def chunks(self) -> Iterator[Columns]:
        """The rows, a chunk at a time, without the memory and extras of the policy that played."""
        layout = {**Experience.layout(self.spec), "next_serial": (np.int64, ())}
        stored = {name: kind for name, kind in layout.items() if math.prod(kind[1])}
        with _parquet(self.path) as file:
            for batch in file.iter_batches(
                chunk_rows(self.spec), columns=list(stored), use_threads=False
            ):
                yield {
                    name: _from_arrow(batch[name], dtype, (len(batch), *shape))
                    if name in stored
                    else np.zeros((len(batch), *shape), dtype)
                    for name, (dtype, shape) in layout.items()
                }

    def encode(self, columns: Mapping[str, Array]) -> memoryview:
        import pyarrow as pa
        import pyarrow.parquet as pq

        header = {
            "version": VERSION,
            "recording": self.recording,
            "shard": self.number,
            "spec": self.spec.to_dict(),
        }
        arrays = {name: _to_arrow(column) for name, column in columns.items() if column.size}
        arrays["recording"] = pa.repeat(self.recording, self.rows)
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.table(arrays, metadata={_KEY: json.dumps(header)}),
            sink,
            row_group_size=chunk_rows(self.spec),
            compression="zstd",
            use_dictionary=["recording"],
            write_statistics=False,
            write_page_checksum=True,
        )
        pa.default_memory_pool().release_unused()  # or it keeps a changing 10 to 30 MB
        return memoryview(sink.getvalue())


class Recording:
    """Some of one behavior's shards, in the order in which they are read."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards, self.path, self.spec = shards, shards[0].path, shards[0].spec
        self.records = sum(shard.rows for shard in shards)


class DamagedShardError(InputError):
    """A shard can't be read, though others may be."""


def row_bytes(spec: BehaviorSpec) -> int:
    """The size in memory of one row, without a policy's memory and extras."""
    layout = Experience.layout(spec).values()
    return 8 + sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout)


def chunk_rows(spec: BehaviorSpec) -> int:
    return max(1, CHUNK_BYTES // row_bytes(spec))


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        refuse_lfs_pointer(path)
        reason = str(getattr(error, "strerror", None) or error).strip().partition("\n")[0]
        raise DamagedShardError(f"{path} can't be read ({reason}).") from error


@lru_cache(maxsize=64)  # a recording's shards share one
def _spec(text: str) -> BehaviorSpec:
    spec = BehaviorSpec.from_dict(json.loads(text))
    sizes = [spec.continuous_size, *spec.discrete_branches]
    sizes += [size for sensor in spec.sensors for size in sensor.shape]
    if not (
        isinstance(spec.name, str)
        and all(type(size) is int and 0 <= size < 2**31 for size in sizes)
        and all(sensor.dtype in ("float32", "uint8") for sensor in spec.sensors)
    ):
        raise ValueError("its header describes no behavior")
    return spec


def _to_arrow(column: Array) -> Any:
    """An image becomes bytes, since Parquet would widen and label each pixel of a list."""
    import pyarrow as pa

    if column.ndim == 1:
        return pa.array(column)
    if column.ndim == 4:
        kind = pa.binary(column[0].nbytes)
        return pa.Array.from_buffers(kind, len(column), [None, pa.py_buffer(column)])
    offsets = np.arange(len(column) + 1, dtype=np.int32) * column[0].size
    return pa.ListArray.from_arrays(offsets, column.reshape(-1))


def _from_arrow(array: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
    if array.null_count:
        raise ValueError("it has empty cells")
    values: Array
    if len(shape) == 4:
        width = array.type.byte_width
        data = array.buffers()[1].slice(array.offset * width, len(array) * width)
        values = np.frombuffer(data, dtype)
    else:
        if len(shape) > 1 and not hasattr(array, "flatten"):
            raise ValueError("a column has the wrong type")
        values = (array.flatten() if len(shape) > 1 else array).to_numpy(zero_copy_only=False)
    return values.astype(dtype, casting="same_kind", copy=False).reshape(shape)
