"""Charts, as data that `charts.js` draws with uPlot."""

import html
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bridge.steps import Array
from bridge.text import printable
from trainers.results.pages.parts import text

_MOST_POINTS = 400  # of a line
_PAGE_NUMBERS = 250_000  # at 14 bytes or less, which keeps a page under 5 MB


class Line(NamedTuple):
    """With several runs, as `(x, y)` each, it is their mean in a band from lowest to highest."""

    name: str
    color: int
    runs: Sequence[tuple[Array, Array]]


class Chart(NamedTuple):
    title: str
    lines: Sequence[Line]
    x: str = "step"


def points_for(charts: Iterable[Chart]) -> int:
    """How many points a line may have on a page with all of these."""
    numbers = sum(4 if len(line.runs) > 1 else 2 for each in charts for line in each.lines)
    return int(np.clip(_PAGE_NUMBERS // max(numbers, 1), 2, _MOST_POINTS))


def grid(charts: Iterable[Chart], points: int = _MOST_POINTS) -> str:
    return f'<div class="charts">{"".join(_figure(each, points) for each in charts)}</div>'


def _figure(chart: Chart, points: int) -> str:
    lines = []
    for name, color, runs in chart.lines:
        thin = [_thinned(*run, points) for run in runs]
        x, *ys = thin[0] if len(thin) == 1 else _band(thin)
        columns = [_rounded(x, 9), *(_rounded(each, 5) for each in ys)]
        lines.append({"name": printable(name), "color": color, "columns": columns})
    data = chart._asdict() | {"lines": lines}
    packed = html.escape(json.dumps(data, separators=(",", ":")))
    return f'<figure data-chart="{packed}"><figcaption>{text(chart.title)}</figcaption></figure>'


def _thinned(x: Array, y: Array, points: int) -> tuple[Array, Array]:
    """Neighbors are averaged, and stand at the last one's place, as a summary does."""
    if len(x) <= points:
        return x, y
    edges = np.arange(points + 1) * len(x) // points
    return x[edges[1:] - 1], np.add.reduceat(y, edges[:-1]) / np.diff(edges)


def _band(runs: Sequence[tuple[Array, Array]]) -> list[Array]:
    """At the places of the run that went furthest. One that has ended keeps its last value, or the
    line would fall as the fastest run ends."""
    x = max((x for x, _ in runs), key=lambda each: each[-1])
    ys = np.array([np.interp(x, own, y) for own, y in runs])
    return [x, ys.mean(axis=0), ys.min(axis=0), ys.max(axis=0)]


def _rounded(values: Array, digits: int) -> list[float]:
    short = (float(f"{each:.{digits}g}") for each in values.tolist())
    return [int(each) if each.is_integer() and abs(each) < 1e12 else each for each in short]
