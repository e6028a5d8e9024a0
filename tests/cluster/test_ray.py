"""On Ray itself, with every node on this machine's loopback."""

import json
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

from bridge.errors import InputError, PlaybridgeError
from bridge.experience.intake import QueueLimits
from bridge.link.settings import PlayerSettings
from tests.training import read_json, small, start, wait_until
from trainers import Callback, load_config, sweep, train

pytest.importorskip("ray")
from ray.cluster_utils import Cluster

from trainers.cluster import on_ray, source

pytestmark = [
    pytest.mark.xdist_group("ray"),
    pytest.mark.skipif(sys.platform == "win32", reason="Ray has no clusters on Windows"),
]
CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture(scope="module", autouse=True)
def scratch():
    """Keeps Ray's files and its token out of the user's own. Its sockets need a short path."""
    folder = tempfile.mkdtemp(prefix="ray")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        yield
    shutil.rmtree(folder, ignore_errors=True)


class TwoNodes:
    """Each has room for one actor."""

    def __init__(self):
        self.cluster = Cluster(shutdown_at_exit=False)

    def add(self):
        with on_ray.private():
            self.newest = self.cluster.add_node(**on_ray.private_node(1))

    def train(self, config, folder, **flags):
        flags = {"ray_address": self.cluster.address, "actors": 2, "timeout_wait": 300} | flags
        result = train(config, results_dir=folder, seed=1, **flags)
        return read_json(result.folder / "summary.json")


@pytest.fixture(scope="module")
def nodes(scratch):
    nodes = TwoNodes()
    try:
        nodes.add()
        nodes.add()
        yield nodes
    finally:
        nodes.cluster.shutdown()


class Witness(Callback):
    """Notes the actors' processes, and all that those have started."""

    def __init__(self):
        self.processes = set()

    def on_summary(self, run, behavior, summary):
        self.processes |= family(*(actor["pid"] for actor in run.notes["actors"] if actor["pid"]))


def family(*pids):
    found = set()
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found |= {psutil.Process(pid), *psutil.Process(pid).children(recursive=True)}
    return found


def assert_all_end(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_ended, processes)), 60)


def test_ppo_solves_balance_though_a_node_is_removed(nodes, unity_builds, unity_configs, tmp_path):
    class Outage(Witness):
        removed = added = False

        def on_harvest(self, run, harvest):
            if self.removed and run.behaviors["Balance"].metrics.live_agents < 24:
                time.sleep(1)  # or a fast machine would finish before the replacement starts

        def on_summary(self, run, behavior, summary):
            super().on_summary(run, behavior, summary)
            actors, reward = run.notes["actors"], summary.mean_reward or 0
            if not self.removed and summary.step >= 20_000 and all(it["steps"] for it in actors):
                assert reward < 95
                nodes.cluster.remove_node(nodes.newest, allow_graceful=False)
                self.removed = True
            elif not self.added and any(actor["replacements"] for actor in actors):
                nodes.add()
                self.added = True
            elif self.added and behavior.metrics.live_agents == 24 and reward >= 95:
                run.stop()

    outage, env = Outage(), str(unity_builds / "Balance.x86_64")
    config = unity_configs / "Balance.yaml"
    summary = nodes.train(config, tmp_path, env=env, max_steps=400_000, callbacks=[outage])
    entry = summary["behaviors"]["Balance"]
    print(summary)
    assert entry["mean_reward"] >= 95
    # A player has 12 agents, but one that has just fallen isn't live until its next decision.
    assert 12 < entry["live_agents"] <= entry["peak_live_agents"] == 24
    assert 6 < entry["episodes"]["abandoned"] <= 12
    # Until Ray has noticed the outage, it may place a replacement on the node that is gone.
    assert sorted(actor["replacements"] > 0 for actor in summary["actors"]) == [False, True]
    assert sum(actor["steps"] for actor in summary["actors"]) == entry["steps"]
    assert len(outage.processes) >= 6
    assert_all_end(outage.processes)


def test_ddpg_solves_balance(nodes, unity_builds, tmp_path):
    env = str(unity_builds / "Balance.x86_64")
    summary = nodes.train(CONFIGS / "Balance-ddpg.yaml", tmp_path, env=env)
    print(summary)
    assert summary["behaviors"]["Balance"]["mean_reward"] >= 95
    assert all(actor["steps"] for actor in summary["actors"])


def test_a_killed_actor_takes_along_all_that_its_game_has_started(nodes, tmp_path):
    game, note = tmp_path / "Game", tmp_path / "pid"
    game.write_text(f"#!/bin/sh\nsleep 600 &\necho $! > '{note}'\nwait\n")
    game.chmod(0o755)
    with on_ray.connect(nodes.cluster.address, 1):
        cluster = source.Cluster(on_ray.RayWorker, 1, PlayerSettings(str(game)), QueueLimits())
        wait_until(lambda: note.exists() and note.read_text().endswith("\n"))
        grandchild = psutil.Process(int(note.read_text()))
        try:
            cluster.close()
            assert_all_end([grandchild])
        finally:
            with suppress(psutil.NoSuchProcess):
                grandchild.kill()


def test_a_cluster_that_is_too_small_is_refused(nodes, tmp_path):
    with pytest.raises(InputError, match=r"--actors 3 needs .* the cluster has 2"):
        nodes.train(None, tmp_path, env="builtin:balance", actors=3)


def test_a_build_that_the_nodes_lack_is_an_error(nodes, tmp_path):
    with pytest.raises(InputError, match=r"Actor . on .*Can't find a build"):
        nodes.train(None, tmp_path, env=str(tmp_path / "Game"))


@pytest.mark.parametrize("auto", [False, True])
@pytest.mark.parametrize(("listens", "message"), [(False, "Can't reach Ray"), (True, "isn't Ray")])
def test_a_port_without_ray_is_an_error(auto, listens, message, tmp_path, monkeypatch):
    monkeypatch.setattr(on_ray, "CONNECT_SECONDS", 1.0)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        monkeypatch.setenv("RAY_ADDRESS", address)
        with pytest.raises(PlaybridgeError, match=message):
            train(
                env="builtin:balance", ray_address="auto" if auto else address, results_dir=tmp_path
            )


@pytest.mark.parametrize("address", ["6379", "127.0.0.1", "127.0.0.1:70000", "ray://127.0.0.1:0"])
def test_a_malformed_address_says_what_is_expected(address, tmp_path):
    with pytest.raises(InputError, match="HOST:PORT"):
        train(env="builtin:balance", ray_address=address, results_dir=tmp_path)


def test_local_stays_on_loopback_and_saves_on_sigterm_and_leaves_nothing(tmp_path):
    words = "--ray-address", "local", "--max-steps", 10**8, "--timeout-wait", 300
    (tmp_path / "small.yaml").write_text(json.dumps(small()))
    with start(tmp_path, "train", "small.yaml", "--env", "builtin:balance", *words) as trainer:
        try:
            assert any("Balance: step" in line for line in trainer.stdout)
            processes, commands, addresses = family(trainer.pid), [], set()
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    commands += process.cmdline()[:3]
                    for each in process.net_connections("inet"):
                        addresses |= {end.ip for end in (each.laddr, each.raddr) if end}
            os.kill(trainer.pid, signal.SIGTERM)
            said = trainer.communicate(timeout=300)[0]
        finally:
            trainer.kill()
    assert addresses
    assert all(ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses)
    assert any(each.endswith("raylet") for each in commands)
    assert not any(each.endswith("dashboard.py") for each in commands)  # it asks for metadata
    assert trainer.returncode == 0, said
    summary = read_json(tmp_path / "results/ppo/summary.json")
    assert summary["status"] == "stopped"
    assert (tmp_path / "results/ppo/Balance.onnx").exists()
    assert_all_end(processes)


def test_a_sweeps_trial_runs_on_a_node_and_its_files_come_back(nodes, tmp_path):
    flags = {"ray_address": nodes.cluster.address, "results_dir": tmp_path, "timeout_wait": 300}
    flags |= {"vary": {"time_horizon": "8,16"}, "trials": 1, "retests": 0, "episodes": 8}
    result = sweep(small(max_steps=600), env="builtin:balance", **flags)
    assert (result.folder / "trial-1/Balance.onnx").is_file()
    best = load_config(result.best_config)
    assert best.for_behavior("Balance").time_horizon == int(result.best_values["time_horizon"])
    assert (best.checkpoint_settings.results_dir, best.ray_settings.address) == (
        str(tmp_path),
        None,
    )
