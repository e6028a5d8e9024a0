import errno
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import numpy as np
import psutil
import pytest

from bridge.errors import InputError, PlayerError, PortInUseError
from bridge.link.server import MESSAGE_LIMIT, MOST_CLIENTS, Server
from bridge.specs import BehaviorSpec, SensorSpec
from tests.link.helpers import ON_WINE, Game, needs_socket_list, wait_until


def test_stray_connections_neither_pile_up_nor_push_the_game_out(open_pool):
    pool = open_pool()
    game = Game(pool).connect()
    with ExitStack() as strays:
        for _ in range(2 * MOST_CLIENTS):
            stray = strays.enter_context(socket.create_connection(("127.0.0.1", pool.ports[0])))
            assert not pool.poll(0)
        stray.sendall(b"GET / HTTP/1.1\r\n\r\n")
        game.step()
        assert len(pool._server._clients) <= MOST_CLIENTS


def test_more_players_than_windows_can_watch_are_refused(open_pool, monkeypatch):
    if sys.platform != "win32":
        monkeypatch.setattr("bridge.link.pool.MOST_SOCKETS", 512)
    with pytest.raises(InputError, match="--num-envs can be 128 at most"):
        open_pool(env="no such build", num_envs=129)


def test_strays_on_many_ports_stay_within_what_windows_can_watch(monkeypatch):
    if sys.platform != "win32":
        monkeypatch.setattr("bridge.link.server.MOST_SOCKETS", 512)
    with closing(Server()) as server, ExitStack() as strays:
        ports = [server.listen("127.0.0.1", 0) for _ in range(128)]
        for port in 4 * ports:
            strays.enter_context(socket.create_connection(("127.0.0.1", port)))
            assert not server.receive(0)
        wait_until(lambda: len(server._selector.get_map()) == 512)


@needs_socket_list
def test_only_loopback_is_served_by_default(open_pool, caplog):
    port = open_pool().ports[0]
    sockets = psutil.Process().net_connections("tcp")
    hosts = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.laddr.port == port}
    assert {"127.0.0.1"} <= hosts <= {"127.0.0.1", "::1"}
    assert not caplog.text


@pytest.mark.skipif(sys.platform == "darwin", reason="needs a second loopback address")
def test_another_host_is_served_with_a_warning(open_pool, caplog):
    Game(open_pool(host="127.0.0.2"), host="127.0.0.2").connect().step()
    assert "no authentication" in caplog.text


@pytest.mark.skipif(sys.platform == "darwin", reason="needs a second loopback address")
@needs_socket_list
def test_a_port_is_served_on_all_hosts_or_on_none():
    with socket.create_server(("127.0.0.1", 0)) as taken, closing(Server()) as server:
        port = taken.getsockname()[1]
        with pytest.raises(PortInUseError):
            server.listen("127.0.0.2", port)

        def is_free():
            sockets = psutil.Process().net_connections("tcp")
            return sum(each.laddr.port == port for each in sockets) == 1

        wait_until(is_free)


def test_a_port_that_windows_has_reserved_is_named_with_its_cure(open_pool, monkeypatch):
    def deny(*_, **__):
        raise PermissionError(errno.EACCES, "forbidden by its access permissions")

    monkeypatch.setattr(socket, "create_server", deny)
    with pytest.raises(PortInUseError, match=r"Port 5004 .* reserved.*--editor-port"):
        open_pool(editor_port=5004)


def test_a_connection_that_cannot_be_accepted_does_not_lock_the_trainer_out(monkeypatch):
    def run_out(_):
        tried.set()
        raise OSError(errno.EMFILE, "Too many open files")

    tried = threading.Event()
    monkeypatch.setattr(socket.socket, "accept", run_out)
    with closing(Server()) as server:
        with socket.create_connection(("127.0.0.1", server.listen("127.0.0.1", 0))):
            assert tried.wait(60) and server._driving.acquire(timeout=10)
        server._driving.release()


def test_a_port_that_cannot_exist_is_refused(open_pool):
    with pytest.raises(PlayerError, match="no port 70000"):
        open_pool(editor_port=70_000)


@pytest.mark.skipif(ON_WINE, reason="Wine sends part of a large buffer, at which gRPC aborts")
def test_a_step_just_under_the_limit_arrives_whole(open_pool):
    size = MESSAGE_LIMIT // 4 - 100
    pool = open_pool()
    game = Game(pool, spec=BehaviorSpec("Huge", (SensorSpec("all", (size,)),), 1)).connect()
    game.report(value=3)
    [observations] = pool.poll(120)[0].lists[0].steps.observations
    assert observations.shape == (1, size)
    assert np.all(observations == 3)


def test_python_can_exit_with_a_pool_left_open():
    code = """
from bridge.link import pool, settings
from tests.link.helpers import Game
game = Game(pool.PlayerPool(settings.PlayerSettings(editor_port=0))).connect()
game.report()
assert game.pool.poll(60)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
