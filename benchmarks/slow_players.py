"""Whether the trainer keeps many slow players busy between updates, and rests while it waits.

python benchmarks/slow_players.py [--players 16] [--step-ms 20] [--seconds 10]
"""

import argparse
import tempfile
import time

from bridge import PlayerPool, PlayerSettings
from bridge.players import Report
from trainers import Callback, train

NO_UPDATES = {"default_settings": {"hyperparameters": {"buffer_size": 1_000_000}}}


class CountingPool(PlayerPool):
    exchanges = 0

    def poll(self, timeout):
        events = super().poll(timeout)
        self.exchanges += sum(isinstance(event, Report) for event in events)
        return events


class Meter(Callback):
    """Times a stretch that begins once every player plays."""

    def __init__(self, players: CountingPool, seconds: float) -> None:
        self.players, self.seconds, self.first = players, seconds, None

    def on_harvest(self, run, harvest):
        now = time.perf_counter(), time.process_time(), self.players.exchanges
        if self.first is None:
            playing = run.behaviors and not harvest.waiting_for and not harvest.arrivals
            self.first = now if playing or not self.players.settings.env else None
        elif now[0] - self.first[0] >= self.seconds:
            self.spent = [after - before for before, after in zip(self.first, now, strict=True)]
            run.stop()


def measure(settings: PlayerSettings, seconds: float) -> tuple[float, float]:
    """Exchanges a second, and the share of one core that the trainer takes."""
    with CountingPool(settings) as players, tempfile.TemporaryDirectory() as results:
        meter = Meter(players, seconds)
        train(NO_UPDATES, players=players, callbacks=[meter], results_dir=results)
    wall, cpu, exchanges = meter.spent
    return exchanges / wall, cpu / wall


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
