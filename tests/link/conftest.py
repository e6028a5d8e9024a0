import sys
from contextlib import ExitStack

import pytest

from bridge.link import pool
from bridge.link.settings import PlayerSettings
from tests.link.helpers import python_build, script


@pytest.fixture
def open_pool(tmp_path):
    """Makes pools on free ports, and closes them without waiting for games that never listen."""

    def make(side_channels=(), **settings):
        settings = {"editor_port": 0, "log_folder": tmp_path / "logs", **settings}
        return pools.enter_context(pool.PlayerPool(PlayerSettings(**settings), side_channels))

    with ExitStack() as pools, pytest.MonkeyPatch.context() as patch:
        yield make
        patch.setattr(pool, "QUIT_GRACE", 0)
        pools.close()


@pytest.fixture
def idle_build(tmp_path):
    """A build that does nothing, so that a `Game` can dial in its place."""
    if sys.platform == "win32":
        return python_build(tmp_path / "idle", "time.sleep(600)")
    return script(tmp_path / "idle", "exec sleep 600")
