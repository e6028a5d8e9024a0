"""What `doctor` writes: a first config, and one HTML file that has no scripts and allows none."""

import base64
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from bridge import Array
from bridge.text import printable
from trainers.auto.chooser import choose
from trainers.auto.scene import LEAST_STEPS
from trainers.config import BehaviorSettings
from trainers.config.document import write_document
from trainers.jobs.doctor.examination import Examination
from trainers.jobs.doctor.playtest import Playtest
from trainers.jobs.doctor.sensor_checks import Camera, Ranges
from trainers.results.pages.parts import card, finding, folded, page, table, text

_CONFIG_HEADER = (
    "# A first config, from `playbridge doctor`. Raise max_steps if the reward still climbs.\n"
)
_MOST_VALUES, _MOST_CHANNELS, _FRAME_SIDE = 256, 12, 160  # that are shown of a sensor


def starter_config(playtest: Playtest) -> str:
    """What `--auto` would choose from what was seen of the scene."""
    behaviors = {}
    teams = {team for notes in playtest.notes.values() for team in notes.scene.teams}
    for name, notes in playtest.notes.items():
        scene = notes.scene
        scene.agents = max(playtest.scores[name].peak_live_agents, 1)
        scene.speed = notes.speedometer.read()
        scene.has_rivals = len(teams) > 1
        choices = choose(scene, BehaviorSettings(auto=True))
        behaviors[name] = choices.chosen | {"probe_steps": LEAST_STEPS}
    return _CONFIG_HEADER + write_document({"behaviors": behaviors})


def html_report(examination: Examination, scene: str, details: str) -> str:
    findings = examination.findings
    level = findings[0].level if findings else "good"
    parts = [card(level, examination.verdict), *(finding(each, "To mend it") for each in findings)]
    for name in examination.playtest.notes:
        parts += _behavior(examination, name)
    return page(scene, "doctor", details, parts)


def _behavior(examination: Examination, name: str) -> Iterator[str]:
    notes = examination.playtest.notes[name]
    facts = "\n".join(map(printable, examination.behavior_lines(name)))
    yield f"<h2>{text(name)}</h2><pre>{text(facts)}</pre>"
    for index, sensor in enumerate(notes.sensors):
        title = f"Sensor {index}: {sensor.sensor}"
        if sensor.rows and isinstance(sensor, Camera):
            yield folded(title, "".join(_frames(sensor)), opened=True)
        elif sensor.rows and isinstance(sensor, Ranges):
            ranges = list(enumerate(zip(sensor.low, sensor.high, strict=True)))[:_MOST_VALUES]
            rows = [(place, f"{low:.4g}", f"{high:.4g}") for place, (low, high) in ranges]
            yield folded(title, table(["Index", "Least", "Greatest"], rows))


def _frames(camera: Camera) -> Iterator[str]:
    """A strip over time for each picture in the sensor: a color one, or a single channel."""
    frames = np.array(camera.frames)[:, :_MOST_CHANNELS]
    if frames.dtype != np.uint8:
        low, high = min(camera.bounds[0], 0.0), max(camera.bounds[1], 1.0)
        frames = np.rint(255 * (frames.astype(float) - low) / (high - low)).astype(np.uint8)
    depth = 3 if camera.sensor.shape[0] % 3 == 0 else 1
    for first in range(0, frames.shape[1], depth):
        label = f"channel {first}" if depth == 1 else f"channels {first}-{first + 2}"
        images = "".join(_image(frame[first : first + depth]) for frame in frames)
        yield f'<div class="strip"><span>{label}</span>{images}</div>'


def _image(channels: Array) -> str:
    image = Image.fromarray(channels[0] if len(channels) == 1 else channels.transpose(1, 2, 0))
    image.thumbnail((_FRAME_SIDE, _FRAME_SIDE))
    image.save(png := io.BytesIO(), "PNG")
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="frame" src="data:image/png;base64,{data}">'
