"""Whether a trainer's memory stays flat while agents switch policy, spawn, and end unseen.

    python benchmarks/switch_memory.py                                  # builtin:churn
    python benchmarks/switch_memory.py Switch.yaml --env Switch.x86_64

Every behavior learns throughout. It fails if memory at the end is over 5% above that at a tenth.
"""

import argparse
import sys
import tempfile

import psutil

from trainers import Callback, train
from trainers.run.process import tuned_process


class Gauge(Callback):
    """Reads this process's resident memory at each tenth of `steps` decisions."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.readings: list[int] = []

    def on_harvest(self, run, harvest):
        metrics = [behavior.metrics for behavior in run.behaviors.values()]
        steps = sum(each.steps for each in metrics)
        if len(self.readings) < min(10 * steps // self.steps, 10):
            self.readings.append(psutil.Process().memory_info().rss)
            live = sum(each.live_agents for each in metrics)
            print(f"{steps:>10,} steps  {self.readings[-1] / 1e6:6.1f} MB  {live} live", flush=True)
        if len(self.readings) == 10:
            run.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config", nargs="?", help="a trainer config (default: the scene's own)")
    parser.add_argument("--env", default="builtin:churn")
    parser.add_argument("--steps", type=int, default=2_000_000, help="of all behaviors together")
    parser.add_argument("--num-envs", type=int, default=1)
    args = parser.parse_args()

    gauge = Gauge(args.steps)
    with tempfile.TemporaryDirectory() as folder, tuned_process() as as_the_command:
        flags = {"max_steps": args.steps, "seed": 1, "timeout_wait": 600, "results_dir": folder}
        result = train(
            args.config,
            env=args.env,
            num_envs=args.num_envs,
            lock_step=True,
            callbacks=[as_the_command, gauge],
            **flags,
        )
    for name, entry in result.behaviors.items():
        print(f"{name}: {entry['updates']:,} updates, at most {entry['peak_live_agents']} live,")
        print(f"  {entry['episodes']}")
    if len(gauge.readings) < 10:
        sys.exit(f"The run ended early: it was {result.status}.")
    growth = gauge.readings[-1] / gauge.readings[0] - 1
    print(f"growth {growth:+.1%}")
    sys.exit(growth > 0.05)


if __name__ == "__main__":
    main()
