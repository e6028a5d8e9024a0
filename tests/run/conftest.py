import json
import logging

import pytest

from tests.run.commands import Command
from tests.scenes import Identity
from tests.training import small, train_on
from trainers.cli import main


@pytest.fixture
def run(tmp_path, caplog):
    """Trains in this process, into `tmp_path / "run"` unless told otherwise."""
    caplog.set_level(logging.INFO, "trainers")

    def run(config=None, scene=None, folder=tmp_path, **flags):
        flags.setdefault("run_id", "run")
        return train_on(scene or Identity(1, (2,)), config or small(), folder, **flags)

    return run


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The command, in this process and in `tmp_path`. Gives its status and what it said."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small.yaml").write_text(json.dumps(small()))

    def cli(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        said = capsys.readouterr().err
        assert "Traceback" not in said
        assert "Unexpected" not in said
        return status, said

    return cli


@pytest.fixture
def command(tmp_path):
    """The command as another process, in `tmp_path`."""
    (tmp_path / "small.yaml").write_text(json.dumps(small()))
    started = []

    def command(*arguments, **options):
        started.append(Command(tmp_path, f"output-{len(started)}", arguments, **options))
        return started[-1]

    yield command
    for each in started:
        each.kill()
