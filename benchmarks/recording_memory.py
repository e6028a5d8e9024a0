"""Records a built-in scene, by default into files smaller than a batch. Watches memory and rows.

python benchmarks/recording_memory.py [--steps 1000000] [--max-rows 500] [--pixels]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

from bridge.collector import Collector
from bridge.recordings.dataset import open_dataset
from bridge.recordings.recorder import Recorder
from bridge.sim.local import LocalPlayers
from bridge.sim.scenes.balance import Balance
from bridge.sim.scenes.pixels import Pixels
from trainers.play.policies import load_policy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--max-rows", type=int, default=500)
    parser.add_argument("--pixels", action="store_true", help="a camera, in place of Balance")
    args = parser.parse_args()

    players = LocalPlayers([Pixels(agents=64) if args.pixels else Balance(agents=512)])
    collector = Collector(players, policy_for=lambda spec: load_policy("random", spec))
    decisions = dones = largest = tenths = 0
    seconds = 0.0
    with tempfile.TemporaryDirectory() as folder:
        with Recorder(folder, max_rows=args.max_rows) as recorder:
            finished = False
            while not finished:
                finished = decisions >= args.steps
                harvest = collector.finish() if finished else collector.collect()
                decisions += sum(tally.decisions for tally in harvest.tallies.values())
                dones += sum(len(tally.episodes.length) for tally in harvest.tallies.values())
                began = time.process_time()
                for experience in harvest.experience.values():
                    recorder.write(experience)
                    largest = max(largest, len(experience))
                seconds += time.process_time() - began
                if 10 * decisions // args.steps > tenths:
                    tenths = 10 * decisions // args.steps
                    memory = psutil.Process().memory_info().rss
                    print(f"{decisions:>10,} steps  {memory / 1e6:6.1f} MB")

        files = list(Path(folder).rglob("*.parquet"))
        serials = pq.read_table(files[0].parent, columns=["serial"])["serial"].to_numpy()
        print(f"largest batch {largest:,} rows; {len(files):,} files of up to {args.max_rows:,}")
        print(f"{1e6 * seconds / len(serials):.1f} CPU microseconds a row")
        print(
            f"{len(serials):,} rows, for {decisions:,} decisions and {dones:,} final observations"
        )
        assert np.array_equal(np.sort(serials), np.arange(decisions + dones)), "a row is lost"
        assert open_dataset(folder).describe()["steps"] == decisions
        print("every row is there, once")


if __name__ == "__main__":
    main()
