"""TensorBoard's event files. Its `EventFileWriter` would start a thread for each."""

import math
import os
import struct
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from bridge.errors import PlaybridgeError, explaining
from trainers.results.folder import EVENTS
from trainers.results.metrics import Series


class EventFile:
    """A new file in `folder`. TensorBoard hides what older files hold past `step`."""

    def __init__(self, folder: Path, step: int, settings: str) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._append(event_pb2.Event(file_version="brain.Event:2"))
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._append(event_pb2.Event(step=step + 1, session_log=start))
        text = text_pb("Hyperparameters/text_summary", textwrap.indent(settings, "    "))
        self._append(event_pb2.Event(step=step, summary=text))

    def write(self, step: int, series: Mapping[str, Series]) -> None:
        summary = summary_pb2.Summary()
        for tag, values in series.items():
            summary.value.add(tag=tag, simple_value=values.value)
            if values.samples:
                summary.value.add(tag=f"{tag}_hist", histo=_histogram(values.samples))
        self._append(event_pb2.Event(step=step, summary=summary))

    def _append(self, event: event_pb2.Event) -> None:
        event.wall_time = time.time()
        failure = explaining(f"Can't write {self._path}", kind=PlaybridgeError)
        with failure, self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def read_scalars(folder: Path) -> list[tuple[int, float, str, float]]:
    """The step, seconds, tag and value of each point, ours or ML-Agents'.

    The seconds run on over the run's starts. Points that a later start played again are left out.
    """
    points: list[tuple[int, float, str, float]] = []
    for path in sorted(folder.glob(EVENTS)):
        new, began, first_step = [], 0.0, math.inf
        for event in _events(path):
            began = began or event.wall_time
            if event.session_log.status == event_pb2.SessionLog.START:
                first_step = min(first_step, event.step)
            for each in event.summary.value:
                if each.HasField("simple_value"):
                    new.append((event.step, event.wall_time - began, each.tag, each.simple_value))
        first_step = min(first_step, new[0][0]) if new else first_step
        points = [each for each in points if each[0] < first_step]
        earlier = points[-1][1] if points else 0.0
        points += [(step, earlier + seconds, tag, value) for step, seconds, tag, value in new]
    return points


def _events(path: Path) -> Iterator[event_pb2.Event]:
    """Up to any damage. TensorBoard's own reader spends far longer, on checksums in Python."""
    with path.open("rb") as file, suppress(DecodeError):
        left = path.stat().st_size
        while len(head := file.read(12)) == 12:
            (size,) = struct.unpack_from("<Q", head)
            if (left := left - size - 16) < 0:
                return
            yield event_pb2.Event.FromString(file.read(size + 4)[:size])


def _histogram(samples: list[float]) -> summary_pb2.HistogramProto:
    values = np.array(samples)
    low, high = values.min(), values.max()
    counts, edges = np.histogram(values, np.linspace(low, high, 31))
    return summary_pb2.HistogramProto(
        min=low,
        max=high,
        num=len(values),
        sum=values.sum(),
        sum_squares=values @ values,
        bucket_limit=edges.tolist(),
        bucket=[0, *counts.tolist()],
    )
