"""One HTML file that needs nothing else. It has no scripts, and its policy allows none."""

import html
import re
from collections.abc import Iterator
from importlib.resources import files

import numpy as np

from bridge.findings import Finding
from bridge.text import printable
from trainers.jobs.doctor import charts
from trainers.jobs.doctor.examination import Examination
from trainers.jobs.doctor.notes import Camera, Ranges
from trainers.jobs.doctor.starter import starter_config

HTML_START = '<!doctype html>\n<html lang="en" data-playbridge-report="1">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_ENDINGS = "terminal", "interrupted", "switched", "vanished", "unfinished"
_OPEN_VALUES = 32  # longer tables start folded


def html_report(examination: Examination, scene: str, details: str) -> str:
    findings = examination.findings
    level = findings[0].level if findings else "good"
    parts = [
        HTML_START,
        '<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(scene)}: playbridge doctor</title>",
        f"<style>{files(__package__).joinpath('report.css').read_text('utf-8')}</style>",
        f'<h1>{_text(scene)}</h1><p class="dim">playbridge doctor, {_text(details)}</p>',
        f'<div class="finding {level}"><strong>{examination.verdict}</strong></div>',
        *map(_finding, findings),
    ]
    for name in examination.watch.notes:
        parts += _behavior(examination, name)
    if examination.watch.notes:
        parts.append(
            f"<h2>A first config</h2><pre>{_text(starter_config(examination.watch))}</pre>"
        )
    return "\n".join([*parts, "</html>\n"])


def _finding(finding: Finding) -> str:
    level, kind, what, cure, behavior = finding
    place = f" in <b>{_text(behavior)}</b>" if behavior else ""
    cure = re.sub("`([^`]+)`", r"<code>\1</code>", _text(cure))
    return (
        f'<div class="finding {level}"><strong>{level.capitalize()}: {kind}</strong>{place}'
        f"<p>{_text(what)}</p><p><b>To mend it:</b> {cure}</p></div>"
    )


def _behavior(examination: Examination, name: str) -> Iterator[str]:
    watch = examination.watch
    notes = watch.notes[name]
    lives = list(notes.lives.values())
    returns = np.array([life.reward for life in lives if life.finished])
    facts = "\n".join(map(printable, examination.behavior_lines(name)))
    yield f"<h2>{_text(name)}</h2><pre>{_text(facts)}</pre>"
    yield f'<div class="pair"><div><h3>Reward of a decision</h3>{charts.histogram(notes.rewards)}'
    yield f"</div><div><h3>Reward of an episode</h3>{charts.histogram(returns)}</div></div>"
    if lives:
        legend = "".join(f'<i class="{ending}"></i>{ending}' for ending in _ENDINGS)
        yield f'<h3>Lives, by agent <span class="legend">{legend}</span></h3>'
        yield charts.timeline(lives, watch.vanished(name), watch.watcher.exchanges)
    for index, sensor in enumerate(notes.sensors):
        yield _sensor(index, sensor)


def _sensor(index: int, notes: Ranges | Camera) -> str:
    if isinstance(notes, Camera):
        share = f"{notes.changes / notes.pairs:.0%}" if notes.pairs else "none"
        caption = f"Frames from across the watch. The picture changed in {share} of the steps."
        body = f'<p class="dim">{caption}</p>' + "".join(charts.frames(notes))
    else:
        body = charts.range_table(notes)
    folded = isinstance(notes, Ranges) and len(notes.low) > _OPEN_VALUES
    title = f"Sensor {index}: {_text(str(notes.sensor))}"
    return f"<details{'' if folded else ' open'}><summary>{title}</summary>{body}</details>"


def _text(text: str) -> str:
    """Whatever comes from the game or the user passes through here."""
    return html.escape(printable(text, keep="\n"))
