import os
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.play.harness import command  # noqa: F401


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The runs that `make_fixtures.py` had ML-Agents write, as RELEASE/KIND."""
    if given := os.environ.get("PLAYBRIDGE_MLAGENTS_RUNS"):
        return Path(given)
    folder = tmp_path_factory.mktemp("mlagents")
    with tarfile.open(Path(__file__).parents[1] / "fixtures/mlagents.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def theirs(stored, tmp_path):
    """Copies one to results/theirs. If `stranded`, its export has failed."""

    def theirs(kind, release="1.1.0", stranded=False):
        run = shutil.copytree(stored / release / kind, tmp_path / "results/theirs")
        if stranded:
            (run / "A.onnx").rename(tmp_path / "elsewhere.onnx")
        return run

    return theirs
