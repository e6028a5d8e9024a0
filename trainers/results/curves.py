"""A run's numbers over time: `metrics.csv`, or the event files of a run that has none."""

import csv
import io
import logging
import math
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from bridge import Array, PlaybridgeError
from bridge.errors import explaining
from bridge.files import write_file
from bridge.text import printable
from trainers.results.events import read_scalars
from trainers.results.folder import LATEST, METRICS, RunFolder

logger = logging.getLogger(__name__)

HEADER = ["behavior", "step", "seconds", "tag", "value"]
_MOST_WAITING = 1000  # summaries that couldn't be written yet
_ESCAPED = "=", "+", "-", "@", "'"  # a spreadsheet takes the first four for a formula

Row = tuple[str, int, float, str, float]


class Curve(NamedTuple):
    steps: Array
    seconds: Array
    values: Array


def cell(text: str) -> str:
    """A name as one line that a spreadsheet shows as text."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_ESCAPED) else text


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


class MetricsFile:
    """Appends a run's summaries. Each behavior's rows past its step in `steps` are dropped first:
    they were played after its checkpoint, and are about to be played again."""

    def __init__(self, folder: RunFolder, steps: Mapping[str, int], resume: bool) -> None:
        self._path = folder.path / METRICS
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING)
        saved = [home for home in folder.behavior_folders() if (home / LATEST).exists()]
        last = {printable(unquote(home.name)): math.inf for home in saved}  # resumed or not
        last |= {printable(name): step for name, step in steps.items()}
        kept = [row for row in _rows(folder) if row[1] <= last.get(row[0], 0)] if resume else []
        self._earlier = max((row[2] for row in kept), default=0.0)  # seconds
        write_file(self._path, to_csv(chain([HEADER], map(_cells, kept))))

    def append(self, behavior: str, step: int, seconds: float, values: Mapping[str, float]) -> None:
        """Rows that can't be written, as while Excel has the file open, go with the next ones."""
        rows = ((behavior, step, self._earlier + seconds, *each) for each in values.items())
        self._waiting.append(to_csv(map(_cells, rows)))
        failure = explaining(f"Can't write {self._path}", kind=PlaybridgeError)
        with failure, self._path.open("ab", buffering=0) as file:
            size, data = file.tell(), b"".join(self._waiting)
            if file.write(data) < len(data):
                file.truncate(size)
                raise PlaybridgeError(f"Can't write {self._path}: the disk is full.")
        self._waiting.clear()


def read_curves(folder: RunFolder) -> dict[str, dict[str, Curve]]:
    """By behavior and tag."""
    numbers: defaultdict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
    for behavior, step, seconds, tag, value in _rows(folder):
        numbers[behavior, tag].extend((step, seconds, value))
    curves: defaultdict[str, dict[str, Curve]] = defaultdict(dict)
    for (behavior, tag), flat in numbers.items():
        points = np.frombuffer(flat).reshape(-1, 3)
        points = points[np.isfinite(points).all(axis=1)]
        if len(points):
            curves[behavior][tag] = Curve(*points[np.argsort(points[:, 0], kind="stable")].T)
    return dict(curves)


def _cells(row: Row) -> tuple[object, ...]:
    behavior, step, seconds, tag, value = row
    return cell(behavior), step, f"{seconds:.3f}", cell(tag), f"{value:.9g}"


def _rows(folder: RunFolder) -> Iterator[Row]:
    """A file that a spreadsheet has saved in its own way isn't trusted. The events have it all."""
    path = folder.path / METRICS
    with explaining(f"Can't read the metrics in {folder.path}"):
        with suppress(FileNotFoundError), path.open(encoding="utf-8-sig", errors="replace") as file:
            if file.readline().replace('"', "").rstrip("\n").split(",") == HEADER:
                yield from _parse(file, path)
                return
            logger.warning("%s has another first line, so TensorBoard's files are read.", path)
        for home in folder.behavior_folders():
            behavior = printable(unquote(home.name))
            for step, seconds, tag, value in read_scalars(home):
                yield behavior, step, seconds, printable(tag), value


def _parse(lines: Iterable[str], path: Path) -> Iterator[Row]:
    """Each line is read on its own, so that damage to one costs no other."""
    damaged = 0
    for line in lines:
        if "\0" in line:  # as a power cut leaves
            damaged += 1
        elif line.endswith("\n"):  # or else it is being written, or a kill tore it
            try:
                name, step, seconds, tag, value = next(csv.reader([line]))
                name, tag = name.removeprefix("'"), tag.removeprefix("'")
                yield name, int(step), float(seconds), tag, float(value)
            except (ValueError, csv.Error):
                damaged += bool(line.strip(",\n"))
    if damaged:
        logger.warning("%s has rows that can't be read, which are left out: %d.", path, damaged)
