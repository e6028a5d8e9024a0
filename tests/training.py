"""Small configs, and running them in this process or as the command."""

import json
import subprocess
import sys
import time

from bridge.sim.local import LocalPlayers
from trainers import train
from trainers.config.merging import merge

SMALL = {
    "hyperparameters": {
        "batch_size": 128,
        "buffer_size": 512,
        "learning_rate": 5e-3,
        "learning_rate_schedule": "constant",
    },
    "network_settings": {"hidden_units": 32, "num_layers": 1},
    "summary_freq": 1000,
    "max_steps": 2000,
}


def small(*changes, **more):
    settings = SMALL
    for change in (*changes, more):
        settings = merge(settings, change)
    return {"default_settings": settings}


def train_on(scene, config, folder, seed=1, **flags):
    players = LocalPlayers([scene], seed)
    return train(config, players=players, results_dir=folder, seed=seed, **flags)


def start(folder, *arguments, **options):
    """`playbridge ARGUMENTS` in `folder`, with all its output in `stdout`."""
    command = [sys.executable, "-m", "trainers", *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=folder, encoding="utf-8", **(streams | options))


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))
