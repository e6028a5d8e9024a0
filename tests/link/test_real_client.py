"""The pool against Unity's own communicator."""

import json
import os
import signal
import subprocess

import numpy as np

from bridge.errors import ProtocolError
from bridge.link import pool as pool_module
from tests.link.helpers import breaks, failure_of, pids, play_until, reports, script


def press_play(builds, pool, *flags, scene="Balance"):
    command = [builds / f"{scene}.x86_64", "--editor", pool.ports[0], *flags]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)


def decisions(events):
    return sum(np.sum(~each.steps.done) for report in reports(events) for each in report.lists)


def ledger(path):
    return json.loads(path.read_text())["behaviors"]["Balance?team=0"]


def test_ten_rounds_of_play_and_stop_reach_one_pool(unity_builds, open_pool, tmp_path):
    pool = open_pool()
    pool.set_parameters({"mass": 2.5})
    for _ in range(10):
        editor = press_play(unity_builds, pool, "--frames", 100, "--ledger", tmp_path / "ledger")
        events = play_until(pool, breaks)
        assert editor.wait(60) == 0
        assert breaks(events) == [(0, "stop")]
        assert decisions(events) == ledger(tmp_path / "ledger")["actions"] > 0
        assert {stat.value for stat in pool.take_stats() if stat.key == "Balance/Mass"} == {2.5}


def test_a_second_editor_is_turned_away_and_a_killed_one_replaced(unity_builds, open_pool, caplog):
    pool = open_pool()
    first = press_play(unity_builds, pool)
    try:
        play_until(pool, reports)
        first.send_signal(signal.SIGSTOP)  # a breakpoint
        second = press_play(unity_builds, pool, "--frames", 10)
        events = play_until(pool, lambda _: second.poll() is not None)
        assert "turned away" in caplog.text
        first.send_signal(signal.SIGCONT)
        assert breaks(events + play_until(pool, lambda events: len(events) > 5)) == []
    finally:
        first.kill()
        first.wait()
    third = press_play(unity_builds, pool, "--frames", 50)
    assert breaks(play_until(pool, lambda events: len(breaks(events)) == 2)) == [(0, "stop")] * 2
    assert third.wait(60) == 0


def test_a_scene_with_other_sensors_says_what_differs(unity_builds, open_pool):
    pool = open_pool()
    editor = press_play(unity_builds, pool, "--frames", 9, "--sensors", "gray", scene="Pixels")
    play_until(pool, breaks)
    editor.wait(60)
    editor = press_play(unity_builds, pool, "--frames", 9, "--sensors", "rgb", scene="Pixels")
    message = failure_of(pool, ProtocolError)
    editor.wait(60)
    assert "[1, 21, 28]" in message
    assert "[3, 36, 48]" in message


def test_one_killed_and_one_frozen_leave_the_others_undisturbed(
    unity_builds, open_pool, tmp_path, monkeypatch
):
    for grace in ("QUIT_GRACE", "LAST_STEP_GRACE"):  # for the ledgers, on however busy a machine
        monkeypatch.setattr(pool_module, grace, 60)
    build = script(
        tmp_path / "game", f'exec "{unity_builds}/Balance.x86_64" "$@" --ledger "$4.json"'
    )
    pool = open_pool(env=build, num_envs=4, lock_step=True)
    events = play_until(pool, lambda events: len(events) >= 40)
    before = pids(pool)
    os.kill(before[1], signal.SIGKILL)
    os.kill(before[2], signal.SIGSTOP)
    events += play_until(
        pool, lambda _: pids(pool)[1] != before[1] and pool._players[2].call is None
    )
    pool._players[2].silence = 60  # spares waiting out the timeout
    events += play_until(pool, lambda events: len(reports(events, player=2)) >= 10)
    pool.close()
    assert breaks(events) == [(1, "crash"), (2, "crash")]
    assert [pids(pool)[player] == before[player] for player in range(4)] == [1, 0, 0, 1]
    for player in (0, 3):
        counts = ledger(tmp_path / "logs" / f"Player-{player}.log.json")
        assert counts["cut_by_reset"] == 0
        assert counts["actions"] == decisions(reports(events, player))


def test_pools_side_by_side_never_collide_and_a_seed_repeats(unity_builds, open_pool):
    pools = [
        open_pool(env=str(unity_builds / "Balance"), seed=s, log_folder=None) for s in (1, 1, 2)
    ]
    runs = [play_until(pool, lambda events: len(events) == 20) for pool in pools]
    same, again, other = (run[-1].lists[0].steps.observations[0].tolist() for run in runs)
    assert same == again != other
