"""Faults in what a behavior sees."""

from collections.abc import Iterator, Mapping

import numpy as np

from bridge.findings import Finding, Level
from bridge.steps import Array
from trainers.jobs.doctor.notes import Camera, Notes, Ranges

HUGE, ABSURD = 50.0, 1e7  # added to ABSURD, a value under 1 is lost in float32
LEAST_ROWS = 50  # before a value can be called constant
_MOSTLY_BLANK = 0.9
_RENDERING = (
    "Leave out --no-graphics, which renders nothing. Check the sensor's camera: where it points, "
    "its culling mask, and the lights."
)


def check_sensors(
    notes: Notes, not_finite: Mapping[int | str, str], normalized: bool
) -> Iterator[Finding]:
    blind = not not_finite and not any(each.varies for each in notes.sensors)
    for index, sensor in enumerate(notes.sensors):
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
        elif notes.reward.count >= LEAST_ROWS and sensor.sensor.nbytes:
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
