"""The trainer's own time per agent-step, as a scene gets more agents or a run more players.

python benchmarks/scaling.py CONFIG --env BUILD [--agents 256 2560] [--players 1 16]

The game must take `--agents N`, as builtin:balance does.
"""

import argparse
import itertools
import tempfile

from trainers import Callback, train


class Meter(Callback):
    """Leaves out the start, until every player plays."""

    def __init__(self, agents: int) -> None:
        self.agents, self.steps, self.before, self.seconds = agents, 0, None, {}

    def on_harvest(self, run, harvest):
        tallies = harvest.tallies.values()
        if self.before is not None:
            self.steps += sum(each.decisions for each in tallies)
            self.seconds = {k: v - self.before.get(k, 0) for k, v in run.seconds.items()}
        elif sum(each.live_agents for each in tallies) > 0.8 * self.agents:
            self.before = dict(run.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--env", default="builtin:balance")
    parser.add_argument("--agents", type=int, nargs="+", default=[256, 2560])
    parser.add_argument("--players", type=int, nargs="+", default=[1])
    parser.add_argument("--steps", type=int, default=200_000)
    args = parser.parse_args()
    for agents, players in itertools.product(args.agents, args.players):
        meter = Meter(agents * players)
        with tempfile.TemporaryDirectory() as results:
            train(
                args.config,
                callbacks=[meter],
                env=args.env,
                env_args=["--agents", str(agents)],
                num_envs=players,
                max_steps=args.steps,
                results_dir=results,
                seed=1,
            )
        costs = ", ".join(
            f"{part} {meter.seconds[part] / meter.steps * 1e6:.1f}"
            for part in ("bridge", "inference", "learning")
        )
        print(f"{players} x {agents} agents, us per agent-step: {costs}", flush=True)


if __name__ == "__main__":
    main()
