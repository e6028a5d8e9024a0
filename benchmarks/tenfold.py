"""The trainer's CPU time and memory, for a run and for ten times its agents, players or behaviors.

python benchmarks/tenfold.py

Every agent plays equally long, so each larger run has ten times the steps. Linux and macOS only.
"""

import multiprocessing
import resource
import sys
import tempfile
import time

from noise import Noise

from bridge.sim.local import LocalPlayers
from trainers import Callback, train

BASE = {"agents": 16, "players": 1, "behaviors": 1, "exchanges": 1000}
SETTINGS = {"hyperparameters": {"batch_size": 256, "buffer_size": 2048}, "summary_freq": 10_000}


class Clock(Callback):
    def on_start(self, run: object) -> None:
        self.began = time.process_time()


def measure(agents: int, players: int, behaviors: int, exchanges: int) -> str:
    games, clock = LocalPlayers([Noise(agents, behaviors) for _ in range(players)]), Clock()
    config = {"default_settings": SETTINGS | {"max_steps": agents * players * exchanges}}
    with tempfile.TemporaryDirectory() as results:
        train(config, players=games, callbacks=[clock], results_dir=results, seed=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    return f"{time.process_time() - clock.began:.1f} s, {megabytes:.0f} MB"


if __name__ == "__main__":
    for larger in (None, *BASE):
        sizes = {name: size * (10 if name == larger else 1) for name, size in BASE.items()}
        with multiprocessing.get_context("spawn").Pool(1) as process:
            print(f"{sizes}: {process.apply(measure, (), sizes)}", flush=True)
