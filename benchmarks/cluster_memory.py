"""Whether memory stays flat when the learner is far slower than its Ray actors. Linux only.

python benchmarks/cluster_memory.py [--steps 1280000] [--learner-us 100] [--actors 2]

The default is ten times the steps of `builtin:balance`. Ray is told to put every delivery in
the object store, as it does by itself with those of 100 kB or more.
"""

import argparse
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from trainers import Callback, train

MB = 1e6


def store_peak(raylet: psutil.Process) -> int:
    """The store is a sparse file that never shrinks, so its blocks are the most it has held."""
    sizes = {}
    for file in Path(f"/proc/{raylet.pid}/fd").iterdir():
        with suppress(OSError):
            if file.readlink().name.startswith("plasma"):
                sizes[file.stat().st_ino] = 512 * file.stat().st_blocks
    assert sizes, "the object store wasn't found"
    return sum(sizes.values())


class SlowLearner(Callback):
    """Sleeps for each step that comes, and prints megabytes at each tenth of the run."""

    def __init__(self, steps: int, seconds_per_step: float) -> None:
        self.steps, self.seconds_per_step, self.tenths = steps, seconds_per_step, 0
        print("    steps  learner   actors  Ray's own  store (peak)  delivered")

    def on_harvest(self, run, harvest):
        time.sleep(self.seconds_per_step * sum(it.decisions for it in harvest.tallies.values()))
        step = sum(behavior.step for behavior in run.behaviors.values())
        if 10 * step // self.steps > self.tenths:
            self.tenths = 10 * step // self.steps
            self.report(step, run.notes["actors"])

    def report(self, step, actors):
        learner = psutil.Process()
        servers = {child.name(): child for child in learner.children()}
        raylet, head = servers["raylet"], servers["gcs_server"]
        groups = [learner], [psutil.Process(it["pid"]) for it in actors], [raylet, head]
        ours, theirs, rays = (sum(it.memory_info().rss for it in group) / MB for group in groups)
        store, delivered = store_peak(raylet) / MB, sum(it["bytes"] for it in actors) / MB
        print(f"{step:9,} {ours:8.1f} {theirs:8.1f} {rays:10.1f} {store:13.1f} {delivered:10.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_280_000)
    parser.add_argument("--learner-us", type=float, default=100)
    parser.add_argument("--actors", type=int, default=2)
    args = parser.parse_args()
    os.environ["RAY_max_direct_call_object_size"] = "1000"  # noqa: SIM112
    with tempfile.TemporaryDirectory() as folder:
        result = train(
            env="builtin:balance",
            env_args=["--agents", "256"],
            ray_address="local",
            actors=args.actors,
            max_steps=args.steps,
            timeout_wait=600,
            seed=1,
            results_dir=folder,
            callbacks=[SlowLearner(args.steps, args.learner_us / 1e6)],
        )
    print(f"Mean reward: {result.behaviors['Balance']['mean_reward']:.1f}")


if __name__ == "__main__":
    main()
