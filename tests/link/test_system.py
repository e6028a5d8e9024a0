import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from bridge import system
from tests.link.helpers import is_alive, posix_only, script, wait_until

TRAINER = """
import signal, sys, threading
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings

pools = []
settings = PlayerSettings(env=sys.argv[1], num_envs=2, log_folder=sys.argv[2])
thread = threading.Thread(target=lambda: pools.append(PlayerPool(settings)))
thread.start()
thread.join()
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
from tests.link.helpers import pids
print(*pids(pools[0]).values(), flush=True)
while True:
    pools[0].poll(1)
"""


@posix_only
def test_players_ignore_ctrl_c_but_never_outlive_the_trainer(tmp_path):
    wrapper = script(tmp_path / "wrapper", "trap '' HUP TERM; sleep 600 & wait")
    command = [sys.executable, "-c", TRAINER, wrapper, str(tmp_path)]
    trainer = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    with trainer:
        try:
            wrappers = [psutil.Process(int(pid)) for pid in trainer.stdout.readline().split()]
            assert len(wrappers) == 2
            wait_until(lambda: all(each.children() for each in wrappers))
            family = [each.pid for each in psutil.Process(trainer.pid).children(recursive=True)]
            os.killpg(trainer.pid, signal.SIGINT)  # as a terminal does
            assert trainer.stdout.readline() == "interrupted\n"
            for process in (wrappers[0], *wrappers[0].children()):
                process.suspend()
            assert all(map(is_alive, family))
        finally:
            trainer.kill()
    wait_until(lambda: not any(map(is_alive, family)))


@posix_only
def test_killing_a_tree_reaches_a_child_that_left_its_group(tmp_path):
    code = "import subprocess; subprocess.run(['sleep', '600'], start_new_session=True)"
    with (tmp_path / "output").open("wb") as output:
        tree = system.ProcessTree([sys.executable, "-c", code], os.environ, output)
    parent = psutil.Process(tree.pid)
    wait_until(lambda: any(each.name() == "sleep" for each in parent.children()))
    [child] = parent.children()
    tree.kill()
    tree.kill()
    wait_until(lambda: not is_alive(child.pid))


@posix_only
def test_a_program_holds_no_file_of_ours(tmp_path):
    with (tmp_path / "output").open("wb") as output:
        code = f"cat; echo $WORD; test -e /dev/fd/{output.fileno()} || echo closed >&2; exit 7"
        tree = system.ProcessTree(["/bin/sh", "-c", code], {**os.environ, "WORD": "hi"}, output)
    wait_until(lambda: tree.status() is not None)
    tree.kill()
    assert (tree.status(), (tmp_path / "output").read_text()) == (7, "hi\nclosed\n")


V2 = {
    "proc/self/cgroup": "0::/pod/job",
    "sys/fs/cgroup/pod/job/memory.max": "max",
    "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
    "sys/fs/cgroup/pod/memory.max": "5000000",
    "sys/fs/cgroup/pod/cpu.max": "50000 100000",
}
V1 = {
    "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000000",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_a_containers_limits_count(tmp_path, monkeypatch, files):
    monkeypatch.setattr(system, "_cgroup_values", partial(system._cgroup_values, root=tmp_path))
    assert system.memory_limit() == psutil.virtual_memory().total
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (system.memory_limit(), system.available_cores()) == (5_000_000, 1)


def test_exits_are_described():
    described = map(system.describe_exit, [3, -signal.SIGSEGV, 0xC0000005])
    assert list(described) == ["status 3", "signal SIGSEGV", "status 0xc0000005"]
