"""What each sensor has shown, in bounded memory, and the faults in that."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bridge import Array, SensorSpec
from bridge.findings import Finding, Level

HUGE, ABSURD = 50.0, 1e7  # added to ABSURD, a value under 1 is lost in float32
LEAST_ROWS = 50  # before a value can be called constant
_MOSTLY_BLANK = 0.9
_MOST_FRAMES = 8
_RENDERING = (
    "Leave out --no-graphics, which renders nothing. Check the sensor's camera: where it points, "
    "its culling mask, and the lights."
)


class Ranges:
    """Each value of a vector, or each feature of the entities that aren't padding."""

    def __init__(self, sensor: SensorSpec) -> None:
        self.sensor, self.rows = sensor, 0
        self.low, self.high = np.full(sensor.shape[-1], np.inf), np.full(sensor.shape[-1], -np.inf)

    def add(self, column: Array, rows: Array, pairs: Array) -> None:
        values = column[rows].reshape(-1, len(self.low)) if column.size else column[:0]
        if self.sensor.variable_length and len(values):
            values = values[values.any(axis=1)]
        if len(values):
            self.rows += len(values)
            self.low = np.minimum(self.low, values.min(axis=0))
            self.high = np.maximum(self.high, values.max(axis=0))

    @property
    def bounds(self) -> tuple[float, float]:
        return (float(self.low.min()), float(self.high.max())) if self.rows else (0.0, 0.0)

    @property
    def varies(self) -> bool:
        return bool((self.low < self.high).any())


class Camera:
    """An image sensor. `frames` has one from each of the last tables. In `bounds`, white is 1."""

    def __init__(self, sensor: SensorSpec) -> None:
        self.sensor = sensor
        self.rows = self.blank = 0  # frames, and those of one flat color
        self.pairs = self.changes = 0  # steps within episodes, and those that changed the frame
        self.varies = False
        self.frames: deque[Array] = deque(maxlen=_MOST_FRAMES)
        self._first: Array | None = None
        self.low, self.high = np.inf, -np.inf

    def add(self, column: Array, rows: Array, pairs: Array) -> None:
        if not len(rows) or not column.size:
            return
        pixels = column.reshape(len(column), column.shape[1], -1)
        low, high = pixels.min(axis=2)[rows], pixels.max(axis=2)[rows]
        self.low, self.high = min(self.low, float(low.min())), max(self.high, float(high.max()))
        self.blank += int((low == high).all(axis=1).sum()) if pixels.shape[2] > 1 else 0
        self.pairs += len(pairs)
        self.changes += int((pixels[1:] != pixels[:-1]).any(axis=(1, 2))[pairs].sum())
        if self._first is None:
            self._first = column[0].copy()
        self.varies = self.varies or bool((column != self._first).any())
        self.rows += len(rows)
        self.frames.append(column[rows[-1]].copy())

    @property
    def bounds(self) -> tuple[float, float]:
        scale = 255 if self.sensor.dtype == "uint8" else 1
        return (self.low / scale, self.high / scale) if self.rows else (0.0, 0.0)


def check_sensors(
    sensors: Sequence[Ranges | Camera],
    actions: int,
    not_finite: Mapping[int | str, str],
    normalized: bool,
) -> Iterator[Finding]:
    blind = not not_finite and not any(each.varies for each in sensors)
    for index, sensor in enumerate(sensors):
        name = f"Sensor {index} ({sensor.sensor.name!r})"
        if bad := not_finite.get(index):
            yield Finding(
                "error",
                "non-finite-observation",
                f"{name} is non-finite: {bad}. Training drops every episode with such a value.",
                "Look for a division by zero, Acos of more than 1, or physics that has blown up.",
            )
        yield from _check_size(name, sensor, normalized)
        if bad:  # the zeros that stand in for those values would look constant
            continue
        if isinstance(sensor, Camera):
            if sensor.rows >= LEAST_ROWS:
                yield from _check_camera(name, sensor)
        elif actions >= LEAST_ROWS and sensor.sensor.nbytes:
            yield from _check_constants(name, sensor, blind)


def _check_size(name: str, sensor: Ranges | Camera, normalized: bool) -> Iterator[Finding]:
    extreme, vector = max(sensor.bounds, key=abs), len(sensor.sensor.shape) == 1
    if abs(extreme) <= (ABSURD if normalized and vector else HUGE):
        return
    where = ""
    if isinstance(sensor, Ranges):
        where = f" at {_indices(np.maximum(-sensor.low, sensor.high) > HUGE)}"
    level: Level = "error" if abs(extreme) > ABSURD else "warning"
    cure = "Scale them to about -1 to 1, and send positions relative to the training area."
    if level == "error":
        cure += " Look for a stand-in such as float.MaxValue."
    elif vector:
        cure += " Or set `normalize: true` in `network_settings`."
    what = f"{name} has huge values{where}, out to {extreme:.4g}. They drown the other inputs."
    yield Finding(level, "huge-observation", what, cure)


def _check_constants(name: str, sensor: Ranges, blind: bool) -> Iterator[Finding]:
    constant = sensor.low >= sensor.high
    if constant.all():
        value = "the same" if any(sensor.bounds) else "all zeros"
        what = f"{name} is constant: it was {value} in every report."
        if blind:
            what += " The agent sees nothing that changes."
        yield Finding(
            "error" if blind else "warning",
            "constant-observation",
            what,
            "Check that CollectObservations adds this agent's own, current values, and that "
            "actions move the agent.",
        )
    elif constant.any():
        yield Finding(
            "note",
            "constant-observation",
            f"{name} is constant at {_indices(constant)}: {constant.sum()} of its "
            f"{len(constant)} values.",
            "That is harmless if they change in better play. Otherwise remove them. Zeros at the "
            "end mean that Space Size is larger than what CollectObservations adds.",
        )


def _check_camera(name: str, camera: Camera) -> Iterator[Finding]:
    if camera.blank >= _MOSTLY_BLANK * camera.rows:
        share = f"{camera.blank:,} of {camera.rows:,} frames"
        level: Level = "warning" if camera.varies else "error"
        yield Finding(level, "blank-camera", f"{name} is blank: {share} are one color.", _RENDERING)
    elif not camera.sensor.goal and (
        not camera.varies or (camera.pairs >= LEAST_ROWS and not camera.changes)
    ):
        when = " within an episode" if camera.varies else ""
        yield Finding(
            "error",
            "frozen-camera",
            f"{name} is frozen: its picture never changed{when}.",
            "A render texture must be drawn before each decision: call Camera.Render. Check that "
            "the camera shows this agent, and that actions move it.",
        )


def _indices(chosen: Array) -> str:
    """Such as `indices 0, 4-7`."""
    at = np.flatnonzero(chosen)
    runs = np.split(at, np.flatnonzero(np.diff(at) > 1) + 1)
    parts = [f"{run[0]}" if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:10]]
    if len(runs) > 10:
        parts.append("...")
    noun = "index" if len(at) == 1 else "indices"
    return f"{noun} {', '.join(parts)}"
