import io
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest
from PIL import Image

from bridge import catalog
from bridge.errors import InputError, PlayerError
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings
from bridge.players import Aggregation, Break, Sampler, Stat
from bridge.sim import Engine, LocalPlayers, agent_list
from bridge.sim.load import load_scene
from bridge.sim.messages import ReportEncoder
from bridge.sim.player import dial
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Actions
from bridge.wire.channels import EngineSettings
from bridge.wire.session import Session
from tests.scenes import SpecScene, random_observations
from tests.sim.helpers import assert_same, column, play

EVERYTHING = BehaviorSpec(
    "Everything",
    (
        SensorSpec("goal", (2,), goal=True),
        SensorSpec("entities", (4, 3), variable_length=True),
        SensorSpec("depth", (2, 5, 6)),
        *(SensorSpec(f"camera{n}", (n, 5, 6), "uint8") for n in (1, 2, 3, 4, 7)),
    ),
    continuous_size=2,
    discrete_branches=(3, 200),
)


@contextmanager
def connected(scene, **settings):
    with ThreadPoolExecutor(1) as thread:
        with PlayerPool(PlayerSettings(editor_port=0, **settings)) as pool:
            playing = thread.submit(dial, scene, pool.ports[0])
            yield pool
        playing.result(timeout=60)


def test_the_wire_changes_nothing():
    local, remote = (
        SpecScene(EVERYTHING, teams=2, group_size=2, masks=True, interrupted=True) for _ in range(2)
    )
    with connected(remote, seed=7) as pool:
        reports = play(pool, 12)
    players = LocalPlayers([local], seed=7)
    assert_same(reports, play(players, 12))
    players.poll(0)
    np.testing.assert_equal(remote.actions, local.actions)
    assert remote.forbidden == 0


def test_pillow_reads_our_pngs():
    spec = BehaviorSpec("A", (SensorSpec("camera", (3, 5, 6), "uint8"),), 1)
    images = random_observations(spec, 1, np.random.default_rng(0))
    (info,) = (
        ReportEncoder().report([agent_list(spec, images)]).output.step.agent_infos[0].value.infos
    )
    file = info.observations[0].compressed_data
    Image.open(io.BytesIO(file)).verify()
    np.testing.assert_equal(np.array(Image.open(io.BytesIO(file))), images[0][0].transpose(1, 2, 0))


def test_a_behavior_cannot_change_its_spec():
    encoder = ReportEncoder()
    encoder.report([agent_list(BehaviorSpec("A", (SensorSpec("v", (1,)),), 1), [[[0]]])])
    with pytest.raises(InputError, match="changed its spec"):
        encoder.report([agent_list(BehaviorSpec("A", (SensorSpec("v", (1,)),), 2), [[[0]]])])


def test_settings_reach_the_scene_and_stats_and_resets_work():
    class Watching(SpecScene):
        closed = False

        def reset(self, engine):
            self.seen = engine.seed, engine.num_areas, engine.time_scale
            self.read = engine.parameter("mass", 0), engine.parameter("size", 0)
            engine.record("resets", self.resets, Aggregation.HISTOGRAM)
            return super().reset(engine)

        def close(self):
            self.closed = True

    scene, twin = Watching(EVERYTHING), Engine()
    sampler = Sampler("multirangeuniform", (1, 2, 5, 7), seed=3)
    twin.set_parameter("size", sampler)
    with connected(scene, seed=-4, num_areas=3, engine=EngineSettings(time_scale=7)) as pool:
        pool.set_parameters({"mass": 2.5, "size": sampler})
        play(pool, 2)
        assert scene.seen == (-4, 3, 7)
        assert scene.read == (2.5, twin.parameter("size", 0))
        pool.reset()
        play(pool, 3)
        assert pool.take_stats() == [Stat("resets", n, Aggregation.HISTOGRAM, 0) for n in (0, 1)]
    assert scene.closed


def test_ctrl_c_in_a_scene_is_a_stop():
    class Stopping(SpecScene):
        def step(self, actions, engine):
            raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as thread, PlayerPool(PlayerSettings(editor_port=0)) as pool:
        playing = thread.submit(dial, Stopping(EVERYTHING), pool.ports[0])
        play(pool, 1)
        assert pool.poll(60) == [Break(0, "stop")]
        assert isinstance(playing.exception(60), KeyboardInterrupt)


@pytest.fixture
def dead_port():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_a_missing_trainer_is_named(dead_port):
    with pytest.raises(PlayerError, match=f"No trainer listens on 127.0.0.1:{dead_port}"):
        dial(SpecScene(EVERYTHING), dead_port)


def test_a_player_ignores_proxies_and_exits_when_its_trainer_vanishes(tmp_path, dead_port):
    session = Session(0, seed=0)

    class Vanishing(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(self.exchange)

        def exchange(self, request, context):
            if session.package is None:
                session.receive(request)
                return session.welcome()
            server.stop(grace=None)
            return b""

    server = grpc.server(ThreadPoolExecutor(1), [Vanishing()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    proxies = dict.fromkeys(["grpc_proxy", "http_proxy"], f"http://127.0.0.1:{dead_port}")
    env = {**os.environ, **proxies, "no_proxy": "", "no_grpc_proxy": ""}
    log = tmp_path / "logs" / "player.log"
    flags = ["-batchmode", "--mlagents-port", str(port), "-logFile", str(log)]
    try:
        player = subprocess.run([*catalog.command("builtin:balance"), *flags], env=env, timeout=60)
    finally:
        server.stop(grace=None)
    assert player.returncode == 0
    assert "The trainer is gone." in log.read_text(encoding="utf-8")


def test_a_launched_scene_plays_as_it_does_in_process(tmp_path, monkeypatch):
    (tmp_path / "bridge.py").write_text("raise SystemExit('a namesake')", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    arguments = "--agents", "5"
    with PlayerPool(PlayerSettings("builtin:churn", arguments, seed=2)) as pool:
        reports = play(pool, 50)
    assert_same(reports, play(LocalPlayers([load_scene("builtin:churn", arguments)], seed=2), 50))


def test_the_script_in_the_docs_is_a_player(tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/simulators.md").read_text(encoding="utf-8")
    script = tmp_path / "echo.py"
    script.write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], encoding="utf-8")
    with PlayerPool(PlayerSettings(str(script), ("--its-own", "flag"), no_graphics=True)) as pool:
        reports = play(pool, 3, lambda spec, steps: Actions(steps.observations[0]))
    assert column(reports, "reward").sum() == pytest.approx(2 * 16)


def test_a_players_mistake_reaches_the_trainers_screen():
    settings = PlayerSettings("builtin:balance", ("--agents", "0"))
    with PlayerPool(settings) as pool, pytest.raises(PlayerError, match="Bad --env-args") as caught:
        play(pool, 1)
    assert "Traceback" not in str(caught.value)


def test_the_catalog_loads_nothing_heavy():
    code = "import sys, bridge.catalog; sys.exit(bool({'grpc', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
