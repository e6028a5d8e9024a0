"""The editor's comings and goings, and bad messages."""

import socket
from dataclasses import replace
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from bridge.errors import InputError, PlayerTimeoutError, PolicyError, PortInUseError, ProtocolError
from bridge.link import server, supervisor
from bridge.players import Break
from bridge.sim import messages
from bridge.specs import SensorSpec
from bridge.steps import Actions
from bridge.wire import unity_pb2 as pb
from tests.link.helpers import (
    SPEC,
    Game,
    breaks,
    failure_of,
    has_ipv6,
    play_until,
    reports,
    wait_until,
)


def test_actions_reach_the_game(open_pool):
    pool = open_pool(seed=7, num_areas=3)
    game = Game(pool).connect()
    assert (game.welcome.seed, game.welcome.num_areas, game.first.command) == (7, 3, pb.RESET)
    game.report(value=0.5)
    [report] = pool.poll(60)
    assert report.lists[0].steps.observations[0].tolist() == [[0.5] * 3]
    with pytest.raises(PolicyError):
        pool.reply(0, [Actions(np.zeros((2, 2), np.float32))])
    pool.reply(0, [Actions(np.array([[0.25, -1]], np.float32))])
    [sent] = messages.read_actions(game.answer().input.step, report.lists)
    assert sent.continuous.tolist() == [[0.25, -1]]


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"http_proxy": "http://me:secret@proxy.invalid"}, True),
        ({"https_proxy": "http://proxy.invalid", "no_proxy": "example.invalid"}, True),
        ({"http_proxy": "http://proxy.invalid", "NO_PROXY": "localhost"}, True),
        ({"http_proxy": "http://proxy.invalid", "no_proxy": "a.invalid,localhost"}, False),
        ({"HTTP_PROXY": "http://proxy.invalid"}, False),
    ],
)
def test_a_proxy_that_would_keep_the_editor_away_is_named(open_pool, monkeypatch, variables, said):
    monkeypatch.setattr(supervisor, "os", SimpleNamespace(environ=variables))
    waiting_for = open_pool().waiting_for
    assert ("no_proxy=localhost" in waiting_for) == said
    assert "secret" not in waiting_for


def test_the_screen_is_told_what_we_wait_for(open_pool, monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost")
    monkeypatch.setattr(supervisor, "QUIET", 0.2)
    pool = open_pool()
    assert pool.waiting_for == f"Play in the Unity editor (port {pool.ports[0]})"
    game = Game(pool).connect()
    assert pool.waiting_for == "an agent in the editor to ask for a decision"
    game.step()
    assert pool.waiting_for is None
    play_until(pool, lambda _: pool.waiting_for)
    assert pool.waiting_for == "the editor, which may be paused"
    game.step()
    assert breaks(game.events) == []


def test_stop_is_answered_while_the_trainer_is_busy(open_pool):
    pool = open_pool()
    game = Game(pool).connect()
    game.step()
    game.send(messages.GOODBYE)
    assert game.answer().header.status == 400  # nobody has polled
    assert pool.poll(60) == [Break(0, "stop")]
    assert pool.waiting_for.startswith("Play")
    Game(pool).connect().step()


def test_an_editor_that_vanished_may_say_hello_again(open_pool):
    pool = open_pool()
    first = Game(pool).connect()
    first.report()
    assert reports(pool.poll(60))
    first.channel.close()
    wait_until(lambda: not pool._players[0].is_connected())
    second = Game(pool).connect()
    pool.reply(0, [Actions()])  # too late, and harmless
    assert second.step().command == pb.STEP
    assert breaks(second.events) == [(0, "stop")]


def test_an_editor_that_vanished_is_noticed(open_pool, monkeypatch):
    monkeypatch.setattr(supervisor, "QUIET", 0.2)
    pool = open_pool()
    game = Game(pool).connect()
    game.step()
    game.channel.close()
    assert play_until(pool, breaks) == [Break(0, "stop")]
    assert pool.waiting_for.startswith("Play")


def test_a_hello_on_the_same_connection_starts_a_new_session(open_pool):
    pool = open_pool()
    first, second = Game(pool).connect(), Game(pool)
    first.step()
    second.channel = first.channel
    second.connect().step()
    assert breaks(second.events) == [(0, "stop")]


def test_a_session_outlasts_its_connection(open_pool):
    pool = open_pool()
    game = Game(pool).connect()
    game.step()
    game.channel.close()
    wait_until(lambda: not pool._players[0].is_connected())
    game.channel = Game(pool).channel
    assert game.step().command == pb.STEP


def test_a_second_client_is_turned_away_while_the_first_plays_on(open_pool, caplog):
    pool = open_pool()
    first = Game(pool).connect()
    first.step()
    for _ in range(2):
        second = Game(pool)
        with pytest.raises(grpc.RpcError, match="already serves a game"):
            second.connect()
        second.exchange(messages.GOODBYE)
        first.step()
        assert breaks(first.events + second.events) == []
    assert caplog.text.count("turned away") == 1


def test_reset_replaces_the_next_reply_and_shows_a_break(open_pool):
    pool = open_pool()
    pool.reset()  # the session's own first reset will do
    game = Game(pool).connect()
    assert game.step().command == pb.STEP
    pool.reset()
    assert game.step().command == pb.RESET
    game.report()
    broken, report = pool.poll(60)
    assert (broken, report.player) == (Break(0, "reset"), 0)


def test_a_changed_scene_says_what_differs(open_pool):
    pool = open_pool()
    game = Game(pool).connect()
    game.step()
    game.exchange(messages.GOODBYE)
    changed = replace(SPEC, sensors=(SensorSpec("eyes", (4,)),), continuous_size=1)
    game = Game(pool, spec=changed).connect()
    game.report()
    message = failure_of(pool, ProtocolError)
    assert "'Walker'" in message
    assert "sensor 0: 'eyes' [3] float32 vs 'eyes' [4] float32" in message
    assert "continuous actions: 2 vs 1" in message
    assert failure_of(pool, ProtocolError) == message


@pytest.mark.parametrize(
    ("before", "after", "sent", "seen"),
    [("uint8", "float32", 1, 255), ("float32", "uint8", 51, 0.2)],
)
def test_an_image_keeps_its_first_dtype(open_pool, before, after, sent, seen):
    pool = open_pool()
    specs = [replace(SPEC, sensors=(SensorSpec(d, (3, 4, 4), d),)) for d in (before, after)]
    game = Game(pool, spec=specs[0]).connect()
    game.step()
    game.exchange(messages.GOODBYE)
    game = Game(pool, spec=specs[1]).connect()
    game.report(value=sent)
    [agents] = pool.poll(60)[0].lists
    assert agents.spec == specs[0]
    assert agents.steps.observations[0].dtype == before
    np.testing.assert_allclose(agents.steps.observations[0], seen)


def test_an_incompatible_version_is_named_to_both_sides(open_pool):
    pool = open_pool()
    game, hello = Game(pool), messages.hello("Game")
    hello.output.initialization.communication_version = "2.0.0"
    game.send(hello)
    assert "incompatible version" in failure_of(pool, ProtocolError)
    assert "2.0.0" in game.pending.exception(60).details()


def test_a_malformed_message_is_an_error(open_pool):
    pool = open_pool()
    game = Game(pool).connect()
    game.send(b"\xff" * 50)
    assert failure_of(pool, ProtocolError).startswith("The editor: ")


def test_a_message_over_the_limit_is_explained(open_pool, monkeypatch):
    monkeypatch.setattr(server, "MESSAGE_LIMIT", 2**20)
    pool = open_pool()
    game = Game(pool).connect()
    game.send(bytes(3 * 2**19))
    assert "over the limit of 256 MiB" in failure_of(pool, ProtocolError)


def test_the_editor_times_out_only_when_asked(open_pool):
    assert open_pool().settings.patience is None
    assert "never connected" in failure_of(open_pool(timeout_wait=0.1), PlayerTimeoutError)
    pool = open_pool(timeout_wait=500)
    game = Game(pool).connect()
    game.step()
    game.send(messages.GOODBYE)
    assert pool.poll(60) == [Break(0, "stop")]
    pool._players[0].silence = 1000
    assert "didn't come back" in failure_of(pool, PlayerTimeoutError)


def test_a_port_in_use_is_reported_at_once_and_freed_by_closing(open_pool):
    first = open_pool()
    port = first.ports[0]
    game = Game(first).connect()
    game.report()
    first.poll(60)
    with pytest.raises(PortInUseError, match=f"Port {port} is in use"):
        open_pool(editor_port=port)
    first.close()
    first.close()
    assert game.answer().header.status == 400
    Game(open_pool(editor_port=port)).connect().step()


@pytest.mark.skipif(not has_ipv6(), reason="no IPv6")
def test_both_kinds_of_localhost_are_served(open_pool):
    Game(open_pool(), host="[::1]").connect().step()
    with (
        socket.create_server(("::1", 0), family=socket.AF_INET6) as taken,
        pytest.raises(PortInUseError),
    ):
        open_pool(editor_port=taken.getsockname()[1])


def test_the_editor_is_a_single_player(open_pool):
    with pytest.raises(InputError, match="needs a build"):
        open_pool(num_envs=2)
