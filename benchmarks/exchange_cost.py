"""What one exchange costs the trainer's process, from socket to arrays and back, with no policy.

python benchmarks/exchange_cost.py --env path/to/Build [--env-args ...]
"""

import argparse
import time

import psutil

from bridge.link import pool
from bridge.link.settings import PlayerSettings
from bridge.players import Players, Report
from bridge.steps import Actions


def answer_with_zeros(players: Players, exchanges: int) -> None:
    while exchanges > 0:
        for event in players.poll(1):
            if isinstance(event, Report):
                players.reply(event.player, [Actions()] * len(event.lists))
                exchanges -= 1
        players.take_stats()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="builtin:balance")
    parser.add_argument("--num-envs", type=int, default=1)
    parser.add_argument("--exchanges", type=int, default=5000)
    parser.add_argument("--env-args", nargs=argparse.REMAINDER, default=[])
    args = parser.parse_args()
    settings = PlayerSettings(args.env, tuple(args.env_args), args.num_envs, no_graphics=True)
    process = psutil.Process()
    with pool.PlayerPool(settings) as players:
        answer_with_zeros(players, args.exchanges // 5)
        cpu, wall, memory = time.process_time(), time.perf_counter(), process.memory_info().rss
        answer_with_zeros(players, args.exchanges)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        grown = process.memory_info().rss - memory
    print(
        f"{cpu / args.exchanges * 1e6:.0f} us of CPU per exchange, "
        f"{args.exchanges / wall:.0f} exchanges/s, memory {grown / 1e6:+.1f} MB"
    )


if __name__ == "__main__":
    main()
