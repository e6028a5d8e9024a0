"""Batching, each stage's error, and restarts. The builds idle while the tests speak for them."""

import sys
import time

import psutil
import pytest

from bridge.errors import PlayerError, PlayerTimeoutError, ProtocolError
from bridge.link import pool as pool_module
from bridge.link import supervisor
from bridge.players import Break
from bridge.sim import messages
from bridge.specs import BehaviorSpec
from bridge.steps import Actions
from tests.link.helpers import (
    SPEC,
    Game,
    breaks,
    failure_of,
    is_alive,
    pids,
    play_until,
    python_build,
    reports,
)

KILLED = "status 15" if sys.platform == "win32" else "signal SIGKILL"


def playing(pool, player=0, **options):
    game = Game(pool, player, **options).connect()
    game.step()
    return game


def crash(pool, player=0):
    pid = pids(pool)[player]
    psutil.Process(pid).kill()
    return play_until(pool, lambda _: pids(pool)[player] != pid)


def lose_patience(pool):
    """Shortens the timeout only now, so that a busy machine can't trip it at an earlier stage."""
    pool._supervisor._patience = 0.3


def test_a_slow_player_holds_up_nobody(open_pool, idle_build):
    pool = open_pool(env=idle_build, num_envs=2)
    games = [playing(pool, player) for player in (0, 1)]
    for _ in range(3):
        games[1].step()
    assert len(reports(games[1].events, player=1)) == 4


def test_lock_step_gives_all_players_at_once_in_order(open_pool, idle_build):
    pool = open_pool(env=idle_build, num_envs=3, lock_step=True)
    games = [Game(pool, player).connect() for player in range(3)]
    games[2].report()
    games[0].report()
    assert pool.poll(0.2) == []
    games[1].report()
    assert [report.player for report in pool.poll(60)] == [0, 1, 2]


def test_players_that_start_together_wait_for_each_other_only_once(open_pool, idle_build):
    pool = open_pool(env=idle_build, num_envs=2, start_together=True)
    games = [Game(pool, player).connect() for player in (0, 1)]
    games[0].report()
    assert pool.poll(0.2) == []
    games[1].report()
    assert [report.player for report in pool.poll(60)] == [0, 1]
    pool.reply(1, [Actions()])
    games[1].report()
    assert [report.player for report in pool.poll(60)] == [1]


def test_a_late_reply_never_reaches_the_restarted_player(open_pool, idle_build):
    pool = open_pool(env=idle_build, num_envs=2, lock_step=True)
    games = [Game(pool, player).connect() for player in (0, 1)]
    for game in games:
        game.report()
    pool.poll(60)
    pool.reply(1, [Actions()])
    crash(pool)
    restarted = Game(pool).connect()
    restarted.report()
    assert pool.poll(0.2) == []
    pool.reply(0, [Actions()])
    games[1].report()
    broken, *both = pool.poll(60)
    assert (broken, len(both), restarted.pending.done()) == (Break(0, "crash"), 2, False)


def test_an_early_exit_shows_its_status_and_last_words_and_is_not_retried(open_pool, tmp_path):
    log = "print(*range(5001), sep='\\n', file=open(sys.argv[4], 'w'), flush=True)"
    body = f"{log}; sys.stderr.write('no \\033[2Jdisplay, \\u8eca'); sys.exit(3)"
    pool = open_pool(env=python_build(tmp_path / "game", body), timeout_wait=600)
    first = pids(pool)
    message = failure_of(pool, PlayerError)
    assert message.startswith("Player 0 exited with status 3 before it connected.")
    assert "\n  4999\n  5000\n" in message
    assert "no \\x1b[2Jdisplay, \u8eca" in message
    assert len(message.splitlines()) < 20
    assert pids(pool) == first


def test_a_python_players_traceback_is_shown(open_pool, tmp_path):
    (tmp_path / "game.py").write_text("1 / 0")
    assert "ZeroDivisionError" in failure_of(open_pool(env=str(tmp_path / "game.py")), PlayerError)


def test_a_player_that_never_connects_is_named_and_ended(open_pool, idle_build):
    pool = open_pool(env=idle_build, timeout_wait=0.2)
    assert pool.waiting_for == "player 0 to connect"
    assert f"never connected to port {pool.ports[0]} in 0.2 s" in failure_of(pool, PlayerError)
    assert not is_alive(pids(pool)[0])


def test_chatter_without_agents_does_not_pass_for_playing(open_pool, idle_build):
    pool = open_pool(env=idle_build)
    game = Game(pool).connect()
    lose_patience(pool)
    with pytest.raises(PlayerError, match="connected, but no agent asked for a decision"):
        play_until(pool, lambda _: not game.exchange(game.encoder.report([])))


def test_a_stall_is_named(open_pool, idle_build):
    pool = open_pool(env=idle_build, max_lifetime_restarts=0)
    playing(pool)
    lose_patience(pool)
    message = failure_of(pool, PlayerTimeoutError)
    assert "Player 0 stalled" in message
    assert "--max-lifetime-restarts allows 0" in message


def test_the_trainers_own_time_counts_against_nobody(open_pool, idle_build):
    pool = open_pool(env=idle_build, max_lifetime_restarts=0)
    game = playing(pool)
    game.report()
    assert pool.poll(60)
    lose_patience(pool)
    assert pool.poll(0.6) == []  # not replying
    pool.reply(0, [Actions()])
    time.sleep(0.6)  # not polling
    assert pool.poll(0) == []


def test_restarts_stop_at_the_rate_limit(open_pool, idle_build, tmp_path, caplog):
    pool = open_pool(env=idle_build)
    playing(pool)
    assert breaks(crash(pool)) == [(0, "crash")]
    assert f"exited with {KILLED}. Restarting it." in caplog.text
    assert (tmp_path / "logs" / "Player-0-prev.out").exists()
    playing(pool)
    with pytest.raises(PlayerError, match="--restarts-rate-limit-n allows 1 in 60 s"):
        crash(pool)


@pytest.mark.parametrize(
    "lifted", [{"restarts_rate_limit_n": -1}, {"restarts_rate_limit_period_s": 0}]
)
def test_restarts_stop_at_the_lifetime_limit(open_pool, idle_build, lifted):
    pool = open_pool(env=idle_build, max_lifetime_restarts=2, **lifted)
    playing(pool)
    crash(pool)
    crash(pool)
    with pytest.raises(PlayerError, match="--max-lifetime-restarts allows 2"):
        crash(pool)


def test_a_build_that_quits_but_lingers_is_replaced(open_pool, idle_build, monkeypatch):
    monkeypatch.setattr(supervisor, "QUIT_GRACE", 0.2)
    pool = open_pool(env=idle_build)
    game, pid = playing(pool), pids(pool)[0]
    game.send(messages.GOODBYE)
    assert breaks(play_until(pool, lambda _: pids(pool)[0] != pid)) == [(0, "stop")]
    assert not is_alive(pid)


def test_a_build_that_comes_back_changed_says_what_differs(open_pool, idle_build):
    pool = open_pool(env=idle_build)
    playing(pool)
    crash(pool)
    game = Game(pool, spec=BehaviorSpec(SPEC.name, SPEC.sensors, 2, (3,))).connect()
    game.report()
    assert "discrete branches: [] vs [3]" in failure_of(pool, ProtocolError)


def test_closing_ends_players_that_do_not_listen(open_pool, idle_build, monkeypatch):
    monkeypatch.setattr(pool_module, "LAST_STEP_GRACE", 0.1)
    pool = open_pool(env=idle_build, num_envs=2)
    playing(pool)
    psutil.Process(pids(pool)[0]).suspend()
    pool.close()
    assert not any(map(is_alive, pids(pool).values()))
    assert "closed" in failure_of(pool, PlayerError)
