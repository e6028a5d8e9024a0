"""Whether the trainer keeps many slow players busy, and rests while it waits for them.

python benchmarks/slow_players.py [--players 16] [--step-ms 20] [--seconds 10]
"""

import argparse
import time

import numpy as np

from bridge.collector import Collector
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings
from bridge.players import Report
from bridge.specs import BehaviorSpec
from bridge.steps import Actions, Policy, Steps


class CountingPool(PlayerPool):
    exchanges = 0

    def poll(self, timeout):
        events = super().poll(timeout)
        self.exchanges += sum(isinstance(event, Report) for event in events)
        return events


class Network(Policy):
    """An untrained policy of the default size: two layers of 128."""

    def __init__(self, spec: BehaviorSpec) -> None:
        sizes = [spec.sensors[0].shape[0], 128, 128, spec.continuous_size]
        rng = np.random.default_rng(0)
        self.layers = [0.1 * rng.standard_normal(sizes[i : i + 2], np.float32) for i in range(3)]

    def act(self, steps: Steps) -> Actions:
        values = steps.observations[0]
        for weights in self.layers:
            values = np.tanh(values @ weights)
        return Actions(values)


def measure(settings: PlayerSettings, seconds: float) -> tuple[float, float]:
    """Exchanges a second, and the share of one core that this process takes."""
    with CountingPool(settings) as players:
        collector = Collector(players, policy_for=Network)
        while settings.env and players.waiting_for:
            collector.collect(timeout=0.1)
        before, cpu, start = players.exchanges, time.process_time(), time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            collector.collect(timeout=0.25)
        return (players.exchanges - before) / elapsed, (time.process_time() - cpu) / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--players", type=int, default=16)
    parser.add_argument("--step-ms", type=float, default=20)
    parser.add_argument("--agents", type=int, default=12)
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    flags = ("--step-ms", str(args.step_ms), "--agents", str(args.agents))
    rate, cpu = measure(PlayerSettings("builtin:balance", flags, args.players), args.seconds)
    limit = args.players * 1000 / args.step_ms
    print(f"Playing: {rate:.0f} exchanges/s (the limit is {limit:.0f}), {cpu:.1%} of a core")
    _, cpu = measure(PlayerSettings(editor_port=0), args.seconds)
    print(f"Waiting for Play: {cpu:.1%} of a core")


if __name__ == "__main__":
    main()
