"""Runs the examples of a page of the reference, so that none can go stale."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
REFERENCE = DOCS / "reference"


def code_blocks(page, language="python", manual=REFERENCE):
    """A page's fenced blocks. Each is padded to its place, so tracebacks name the page's lines."""
    text = (manual / page).read_text(encoding="utf-8")
    fences = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    blocks = ["\n" * text.count("\n", 0, each.start(1)) + each[1] for each in fences]
    assert blocks, f"{page} has no {language} blocks"
    return blocks


def run_blocks(page, manual=REFERENCE, **names):
    """Runs a page's Python blocks in order, as one script that starts with `names`.

    Returns the script's variables.
    """
    variables = {"__name__": "__main__", **names}
    for block in code_blocks(page, manual=manual):
        exec(compile(block, str(manual / page), "exec"), variables)
    return variables
