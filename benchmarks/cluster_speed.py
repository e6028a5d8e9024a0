"""How training's speed grows with Ray actors whose players are slow, and what a step costs.

python benchmarks/cluster_speed.py [--actors 1 4] [--step-ms 20] [--seconds 6]
                                   [--env builtin:balance] [--config FILE]
"""

import argparse
import tempfile
import time
from typing import NamedTuple

import psutil

from trainers import Callback, train


class Reading(NamedTuple):
    seconds: float
    cpu: float  # the learner's whole process, Ray's threads included
    actors_cpu: float  # without their players
    steps: int
    bytes: int


class Stopwatch(Callback):
    """Starts once every actor plays and the learner has made an update."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.readings: list[Reading] = []

    def on_harvest(self, run, harvest):
        actors = run.notes["actors"]
        warm = all(it["steps"] for it in actors) and any(
            behavior.learner.updates for behavior in run.behaviors.values()
        )
        if warm and harvest.tallies and run.status == "running":
            totals = (sum(actor[name] for actor in actors) for name in ("steps", "bytes"))
            theirs = sum(sum(psutil.Process(it["pid"]).cpu_times()[:2]) for it in actors)
            self.readings.append(Reading(time.perf_counter(), time.process_time(), theirs, *totals))
            if self.readings[-1].seconds - self.readings[0].seconds > self.seconds:
                run.stop()


def measure(args: argparse.Namespace, actors: int) -> Reading:
    stopwatch = Stopwatch(args.seconds)
    with tempfile.TemporaryDirectory() as folder:
        train(
            args.config,
            env=args.env,
            env_args=["--step-ms", str(args.step_ms)],
            ray_address="local",
            actors=actors,
            max_steps=10**9,
            seed=1,
            results_dir=folder,
            callbacks=[stopwatch],
        )
    first, last = stopwatch.readings[0], stopwatch.readings[-1]
    return Reading(*(after - before for before, after in zip(first, last, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--step-ms", type=float, default=20)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--env", default="builtin:balance")
    parser.add_argument("--config")
    args = parser.parse_args()
    first = None
    for actors in args.actors:
        spent = measure(args, actors)
        rate = spent.steps / spent.seconds
        first = first or rate
        print(
            f"{actors} actors: {rate:,.0f} steps/s ({rate / first:.2f}x); a step takes "
            f"{spent.bytes / spent.steps:,.0f} bytes, {1e6 * spent.cpu / spent.steps:,.0f} µs of "
            f"the learner's CPU and {1e6 * spent.actors_cpu / spent.steps:,.0f} µs of an actor's",
            flush=True,
        )


if __name__ == "__main__":
    main()
