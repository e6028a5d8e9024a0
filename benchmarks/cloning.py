"""Clones a script on Balance, alone and mixed with random play, then fine-tunes it with PPO.

python benchmarks/cloning.py [--env BUILD] [--seed 1]

A score is the mean return of each agent's first episode, with actions sampled as in training.
The offline trainers have their default hyperparameters, and `marwil-plain` the default network too.
Fine-tuning prints the mean reward of each period of its own play, with and without the anchor.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from bridge.collector import Collector
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings
from bridge.recordings.recorder import INTAKE, Recorder
from bridge.steps import Actions, Policy, Steps
from trainers import Callback, train

NETWORK = {"normalize": True, "hidden_units": 64}
PPO = {"batch_size": 128, "buffer_size": 4096, "learning_rate": 5e-4, "beta": 2e-3}


class Script(Policy):
    def act(self, steps: Steps) -> Actions:
        seen = steps.observations[0]
        push = -4 * seen[:, :2] - 0.5 * seen[:, [2, 4]] - 0.8 * seen[:, [5, 7]]
        return Actions(push.clip(-1, 1))


class Random(Policy):
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def act(self, steps: Steps) -> Actions:
        return Actions(self.rng.uniform(-1, 1, (len(steps), 2)).astype(np.float32))


class Rewards(Callback):
    def on_summary(self, run, behavior, summary):
        if summary.mean_reward is not None:
            print(f"  {summary.step:>8,} steps{summary.mean_reward:6.1f}")


def record(players: PlayerSettings, policy: Policy, steps: int, folder: Path) -> str:
    with PlayerPool(players) as pool, Recorder(folder) as recorder:
        collector = Collector(pool)
        while steps > 0:
            harvest = collector.collect()
            for spec, team in harvest.arrivals:
                collector.assign(spec, team, policy, INTAKE)
            steps -= sum(tally.decisions for tally in harvest.tallies.values())
            for experience in harvest.experience.values():
                recorder.write(experience)
        for experience in collector.finish().experience.values():
            recorder.write(experience)
    return str(folder)


def score(players: PlayerSettings, policy: Policy) -> float:
    returns: dict[int, float] = {}
    agents = 1
    with PlayerPool(players) as pool:
        collector = Collector(pool, policy_for=lambda _: policy)
        while len(returns) < agents:
            harvest = collector.collect()
            agents = max([agents, *(each.peak_live_agents for each in harvest.tallies.values())])
            for episode in harvest.experience.get("Balance", ()):
                returns.setdefault(int(episode.agent_id[0]), float(episode.reward[1:].sum()))
    return float(np.mean(list(returns.values())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="builtin:balance")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tuning-steps", type=int, default=100_000, help="0 skips PPO")
    parser.add_argument("--env-args", nargs=argparse.REMAINDER, default=[])
    args = parser.parse_args()
    game = {"env": args.env, "env_args": tuple(args.env_args)}

    def players(offset: int) -> PlayerSettings:
        return PlayerSettings(**game, seed=args.seed + offset)

    def run(name: str, behavior: dict, **flags: object) -> None:
        config = {"behaviors": {"Balance": {"network_settings": NETWORK, **behavior}}}
        result = train(config, results_dir=folder, run_id=name, seed=args.seed, **flags)
        print(f"{name:<16}{score(players(100), result.learners['Balance'].policy):6.1f}")

    with tempfile.TemporaryDirectory() as folder:
        good = record(players(1), Script(), 24_000, Path(folder, "good"))
        poor = record(players(2), Random(args.seed), 24_000, Path(folder, "poor"))
        run("bc", {"trainer_type": "bc", "max_steps": 200_000}, data=[good])
        for trainer in ("bc", "marwil"):
            run(f"{trainer}-mixed", {"trainer_type": trainer}, data=[good, poor])
        run("marwil-plain", {"trainer_type": "marwil", "network_settings": {}}, data=[good, poor])
        if not args.tuning_steps:
            return
        for name, anchor in ("ppo", {}), ("ppo-unanchored", {"anchor_strength": 0}):
            tuning = {
                "hyperparameters": {**PPO, **anchor},
                "time_horizon": 256,
                "max_steps": args.tuning_steps,
                "summary_freq": 25_000,
            }
            run(name, tuning, initialize_from="bc", callbacks=[Rewards()], **game)


if __name__ == "__main__":
    main()
