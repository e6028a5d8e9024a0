"""What all pages are made of. Whatever comes from the game or the user passes through `text`."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Sequence
from importlib.resources import files

from bridge.findings import Finding
from bridge.text import printable

HTML_START = '<!doctype html>\n<html lang="en" data-playbridge-report="1">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(title: str, command: str, details: str, body: Iterable[str], charts: bool = False) -> str:
    """Its policy lets it load nothing, and run no script but that of the `charts`."""
    policy, style, scripts = _POLICY, _asset("page.css"), []
    if charts:
        library = f"/*\n{_asset('uplot/LICENSE')}*/\n{_asset('uplot/uPlot.iife.min.js')}"
        script = f"{library}\n{_asset('charts.js')}\n{_asset('episodes.js')}"
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'"
        style = _asset("uplot/uPlot.min.css") + style + _asset("episodes.css")
        scripts = [f"<script>{script}</script>"]
    head = [
        HTML_START,
        '<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{text(title)}: playbridge {command}</title>",
        f"<style>{style}</style>",
        f'<h1>{text(title)}</h1><p class="dim">playbridge {command}, {text(details)}</p>',
    ]
    return "\n".join([*head, *body, *scripts, "</html>\n"])


def text(words: object) -> str:
    return html.escape(printable(str(words), keep="\n"))


def prose(words: str) -> str:
    """As `text`, with what stands in backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", text(words))


def card(level: str, heading: str, *paragraphs: str, place: str | None = None) -> str:
    """`level` is a finding's, or `good`. The paragraphs are HTML."""
    where = f" in <b>{text(place)}</b>" if place else ""
    body = "".join(f"<p>{each}</p>" for each in paragraphs)
    return f'<div class="finding {text(level)}"><strong>{text(heading)}</strong>{where}{body}</div>'


def finding(found: Finding, cure_heading: str) -> str:
    level, kind, what, cure, behavior = found
    cures = [f"<b>{cure_heading}:</b> {prose(cure)}"] if cure else []
    return card(level, f"{level.capitalize()}: {kind}", prose(what), *cures, place=behavior)


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        pairs = zip(map(text, head), map(text, cells), strict=False)
        return "".join(f'<td data-head="{name}">{cell}</td>' for name, cell in pairs)

    heads = "".join(f"<th>{text(each)}</th>" for each in head)
    lines = "".join(f"<tr>{each}</tr>" for each in (heads, *map(line, rows)))
    return f'<div class="facts"><table>{lines}</table></div>'


def folded(title: str, body: str, opened: bool = False) -> str:
    start = "<details open>" if opened else "<details>"
    return f"{start}<summary>{text(title)}</summary>{body}</details>"


def viewer(showreels: str) -> str:
    """Replays what `showreels_json` gave, on a page that has `charts`."""
    return f'<div data-episodes="{html.escape(showreels)}"></div>'


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
