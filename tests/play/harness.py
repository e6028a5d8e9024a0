"""The commands in this process, with scenes in place of players."""

import json
import textwrap
from typing import NamedTuple

import pytest

from bridge.link import pool
from bridge.sim.local import LocalPlayers
from trainers.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `playbridge LINE WORDS...` in an empty folder. With `on`, that scene is the game."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that what heuristics add to the path is undone

    def command(line, *words, on=None):
        def players(settings, channels=()):
            return LocalPlayers(on if isinstance(on, list) else [on], settings.seed)

        capsys.readouterr()
        with monkeypatch.context() as patch:
            if on is not None:
                patch.setattr(pool, "PlayerPool", players)
            status = main([*line.split(), *map(str, words)])
        return Outcome(status, *capsys.readouterr())

    return command


def heuristic(path, body, encoding="utf-8"):
    """Writes `act`, whose body begins on line 4. Returns what `--policy` takes."""
    head = "import numpy as np\nfrom bridge import Actions\ndef act(steps, spec):\n"
    path.write_bytes(
        (head + textwrap.indent(textwrap.dedent(body).strip(), "    ")).encode(encoding)
    )
    return f"{path}:act"
