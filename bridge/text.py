"""Words for people: sizes, and names from the game made safe to show."""

import re
import shlex
import sys
import unicodedata
from collections.abc import Sequence

_UNSAFE = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, direction overrides, lone surrogates, breaks


def printable(text: str, *, keep: str = "") -> str:
    """`text` with whatever could steer a terminal spelt out as an escape, except `keep`."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNSAFE and char not in keep else char
        for char in text
    )


def argument(value: object, platform: str = sys.platform) -> str:
    """As one word of a command that is shown, to be pasted into a shell."""
    text = str(value)
    if platform == "win32":
        return printable(text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"')
    return printable(text if re.fullmatch(r"[\w./-]+", text) else shlex.quote(text))


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines. The first column is set to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *rest = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in cells]


def format_bytes(count: float) -> str:
    """A size in decimal units, such as `1.5 GB`."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
