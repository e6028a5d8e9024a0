"""What `doctor` writes: a first config, and one HTML file that has no scripts and allows none.

Its pictures are inline SVG and PNG. Only numbers go into them.
"""

import base64
import io
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from bridge import Array, Ending
from bridge.experience.episodes import Episode
from bridge.text import printable
from trainers.auto.chooser import choose
from trainers.auto.scene import LEAST_STEPS
from trainers.config import BehaviorSettings
from trainers.config.behavior import SelfPlaySettings
from trainers.config.document import write_document
from trainers.jobs.doctor.examination import Examination
from trainers.jobs.doctor.notes import Camera, Ranges
from trainers.jobs.doctor.playtest import Playtest
from trainers.results.pages.parts import card, finding, folded, page, text

_CONFIG_HEADER = (
    "# A first config, from `playbridge doctor`. Raise max_steps if the reward still climbs.\n"
)
_ENDINGS = "terminal", "interrupted", "switched", "vanished", "unfinished"
_OPEN_VALUES = 32  # longer tables start folded
_MOST_VALUES = 256  # rows in a table of ranges
_MOST_AGENTS, _MOST_BARS = 48, 6000  # in a timeline
_BARS_PER_AGENT = 100  # about as many as can be told apart


def starter_config(playtest: Playtest) -> str:
    """What `--auto` would choose from what was seen of the scene."""
    behaviors = {}
    for name, notes in playtest.notes.items():
        scene = notes.scene
        scene.agents = max(playtest.scores[name].peak_live_agents, 1)
        scene.speed = playtest.speedometers[name].read()
        # A file is there to be edited, so self-play is in it where `--auto` only suggests that.
        self_play = SelfPlaySettings() if len(scene.teams) > 1 else None
        choices = choose(scene, BehaviorSettings(auto=True, self_play=self_play))
        behaviors[name] = choices.chosen | {"probe_steps": LEAST_STEPS}
    return _CONFIG_HEADER + write_document({"behaviors": behaviors})


def html_report(examination: Examination, scene: str, details: str) -> str:
    findings = examination.findings
    level = findings[0].level if findings else "good"
    parts = [card(level, examination.verdict), *(finding(each, "To mend it") for each in findings)]
    for name in examination.playtest.notes:
        parts += _behavior(examination, name)
    if examination.playtest.notes:
        parts.append(
            f"<h2>A first config</h2><pre>{text(starter_config(examination.playtest))}</pre>"
        )
    return page(scene, "doctor", details, parts)


def _behavior(examination: Examination, name: str) -> Iterator[str]:
    playtest = examination.playtest
    notes = playtest.notes[name]
    lives = notes.lives
    returns = np.array([life.total_reward for life in lives if life.has_return])
    facts = "\n".join(map(printable, examination.behavior_lines(name)))
    yield f"<h2>{text(name)}</h2><pre>{text(facts)}</pre>"
    yield f'<div class="pair"><div><h3>Reward of a decision</h3>{_histogram(notes.rewards)}'
    yield f"</div><div><h3>Reward of an episode</h3>{_histogram(returns)}</div></div>"
    if lives:
        legend = "".join(f'<i class="{ending}"></i>{ending}' for ending in _ENDINGS)
        yield f'<h3>Lives, by agent <span class="legend">{legend}</span></h3>'
        yield _timeline(lives, playtest.vanished(name), playtest.monitor.exchanges)
    for index, sensor in enumerate(notes.sensors):
        yield _sensor(index, sensor)


def _sensor(index: int, notes: Ranges | Camera) -> str:
    if isinstance(notes, Camera):
        share = f"{notes.changes / notes.pairs:.0%}" if notes.pairs else "none"
        caption = f"Frames from across the watch. The picture changed in {share} of the steps."
        body = f'<p class="dim">{caption}</p>' + "".join(_frames(notes))
    else:
        body = _range_table(notes)
    long = isinstance(notes, Ranges) and len(notes.low) > _OPEN_VALUES
    return folded(f"Sensor {index}: {notes.sensor}", body, opened=not long)


def _histogram(values: Array) -> str:
    """Heights go by the square root of the count, so that a rare reward still shows."""
    if not len(values):
        return '<p class="dim">None.</p>'
    low, high = float(values.min()), float(values.max())
    at = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
    counts = np.bincount(np.minimum(at * 41, 40).astype(int), minlength=41)
    heights = np.maximum(100 * np.sqrt(counts / counts.max()), 2)
    bars = "".join(
        f'<rect x="{10 * i}" y="{100 - heights[i]:.1f}" width="9" height="{heights[i]:.1f}">'
        f"<title>{counts[i]:,} near {low + (high - low) * (i + 0.5) / 41:.3g}</title></rect>"
        for i in np.flatnonzero(counts)
    )
    return (
        f'<svg viewBox="0 0 410 120" role="img"><g class="fill">{bars}</g>'
        f'<path class="axis" d="M0 100.5H410"/><text y="115">{low:.4g}</text>'
        f'<text x="410" y="115" text-anchor="end">{high:.4g}</text></svg>'
    )


def _range_table(ranges: Ranges) -> str:
    """A row per value, with a bar from its least to its greatest, around a line at zero."""
    if not ranges.rows:
        return '<p class="dim">It sent no values.</p>'
    reach = max(1.0, *map(abs, ranges.bounds))
    rows = []
    for index, values in enumerate(zip(ranges.low, ranges.mean, ranges.high, strict=True)):
        if index == _MOST_VALUES:
            rows.append(f'<tr><td colspan="5">and {len(ranges.low) - index:,} more</td></tr>')
            break
        left, mean, right = (50 + 50 * value / reach for value in values)
        rows.append(
            ('<tr class="flat">' if values[0] == values[2] else "<tr>")
            + "".join(f"<td>{value:.4g}</td>" for value in (index, *values))
            + f'<td class="range"><i style="left:{left:.1f}%;width:{right - left:.1f}%"></i>'
            + f'<b style="left:{mean:.1f}%"></b></td></tr>'
        )
    head = "".join(f"<th>{word}</th>" for word in ("index", "least", "mean", "greatest"))
    scale = f'<th class="scale">{-reach:.3g} to {reach:.3g}</th>'
    return f"<table><tr>{head}{scale}</tr>{''.join(rows)}</table>"


def _frames(camera: Camera) -> Iterator[str]:
    """A strip over time for each picture in the sensor: a color one, or a single channel."""
    if not camera.frames:
        return
    pictures = np.array(camera.frames)
    if pictures.dtype != np.uint8:
        low, high = min(camera.bounds[0], 0.0), max(camera.bounds[1], 1.0)
        pictures = np.rint(255 * (pictures.astype(float) - low) / (high - low)).astype(np.uint8)
    channels = pictures.shape[1]
    depth = 3 if camera.sensor.shape[0] % 3 == 0 else 1
    for first in range(0, channels, depth):
        label = f"channel {first}" if depth == 1 else f"channels {first}-{first + 2}"
        images = "".join(
            f'<img alt="{label}" src="data:image/png;base64,{_png(each[first : first + depth])}">'
            for each in pictures
        )
        yield f'<div class="strip"><span>{label}</span>{images}</div>'


def _timeline(lives: Sequence[Episode], vanished: Sequence[Episode], exchanges: int) -> str:
    """A lane per agent, and a bar per life, colored by its ending. Vanished agents come first."""
    gone = {life.id for life in vanished}
    agents = dict.fromkeys((life.player, life.agent_id) for life in (*vanished[:16], *lives))
    lanes = {agent: lane for lane, agent in enumerate(sorted(list(agents)[:_MOST_AGENTS]))}
    shown = [life for life in lives if (life.player, life.agent_id) in lanes]
    room = min(_BARS_PER_AGENT * len(lanes), _MOST_BARS)
    until = sorted(life.began for life in shown)[room] if len(shown) > room else exchanges
    scale, several = 880 / max(until, 1), len({player for player, _ in lanes}) > 1
    parts = []
    for (player, agent_id), lane in lanes.items():
        label = f"{player}: {agent_id}" if several else agent_id
        parts.append(f'<text x="72" y="{14 * lane + 10}" text-anchor="end">{label}</text>')
    for life in shown:
        if life.began > until:
            continue
        ending = "vanished" if life.id in gone else Ending(life.ending).name.lower()
        ending = "unfinished" if ending in ("open", "abandoned") else ending
        width = max((min(life.tick, until) - life.began) * scale - 1, 1.5)
        parts.append(
            f'<rect class="{ending}" x="{80 + life.began * scale:.1f}" width="{width:.1f}" '
            f'y="{14 * lanes[life.player, life.agent_id]}" height="11"><title>{ending}: '
            f"{life.length:,} decisions, reward {life.total_reward:.4g}</title></rect>"
        )
    bottom = 14 * len(lanes) + 12
    extent = f"{len(lanes)} of {len(agents):,} agents, {until:,} of {exchanges:,} exchanges"
    return (
        f'<svg viewBox="0 0 965 {bottom + 4}" role="img">{"".join(parts)}'
        f'<text x="960" y="{bottom}" text-anchor="end">{extent}</text></svg>'
    )


def _png(picture: Array) -> str:
    buffer = io.BytesIO()
    pixels = picture[0] if len(picture) == 1 else picture.transpose(1, 2, 0)
    Image.fromarray(np.ascontiguousarray(pixels)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
