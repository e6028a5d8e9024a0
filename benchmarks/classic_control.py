"""Trains shipped configs on their Gymnasium tasks, and scores the exported models.

    python benchmarks/classic_control.py configs/Pendulum-*.yaml --seeds 1 2 3

A score is the mean return per agent of the final ONNX model, with no exploration, over episodes
with seeds that training never saw.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bridge.collector import Collector
from bridge.sim.load import load_scene
from bridge.sim.local import LocalPlayers
from bridge.sim.scene import Scene
from bridge.specs import BehaviorSpec
from bridge.steps import Policy
from trainers import load_config, train
from trainers.export.runtime import OnnxPolicy

EVALUATION_SEED = 1_000_000
PolicyFor = Callable[[BehaviorSpec], Policy]


def evaluate(scene: Scene, policy_for: PolicyFor) -> list[float]:
    """Each agent's return in its first episode, so that short ones don't count more often."""
    returns: list[float] = []
    agents = 0
    with LocalPlayers([scene], EVALUATION_SEED) as players:
        collector = Collector(players, policy_for=policy_for)
        while not agents or len(returns) < agents:
            harvest = collector.collect()
            agents = agents or sum(tally.live_agents for tally in harvest.tallies.values())
            for experience in harvest.experience.values():
                firsts = (each for each in experience if each.tick[0] == 1)
                returns += [float((each.reward + each.group_reward)[1:].sum()) for each in firsts]
    return returns


def copies_of(config: Path, count: int) -> Scene:
    """So many copies of the environment that a config names."""
    game = load_config(config).env_settings
    return load_scene(str(game.env_path), [*(game.env_args or ()), "--copies", str(count)])


def trained(config: Path, seed: int, **flags: Any) -> PolicyFor:
    """Trains over gRPC, as the command does, and gives the exported models."""
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        result = train(config, seed=seed, results_dir=folder, timeout_wait=600, **flags)
        models = {name: path.read_bytes() for name, path in result.models.items()}
    steps = max(each["training_steps"] for each in result.behaviors.values())
    seconds = time.process_time() - began
    print(f"{config.stem}, seed {seed}: {steps:,} steps, {seconds:.0f} CPU-seconds in the trainer")
    return lambda spec: OnnxPolicy(models[spec.name], spec, deterministic=True)


def score(label: str, scene: Scene, policy_for: PolicyFor) -> None:
    returns = evaluate(scene, policy_for)
    print(f"  {label}: {np.mean(returns):.2f} (sd {np.std(returns):.2f})", flush=True)


def parse(parser: argparse.ArgumentParser, seeds: list[int], episodes: int) -> argparse.Namespace:
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    parser.add_argument("--episodes", type=int, default=episodes)
    parser.add_argument("--verbose", action="store_true", help="show training's progress")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("trainers").setLevel(logging.INFO if args.verbose else logging.WARNING)
    return args


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("configs", type=Path, nargs="+")
    args = parse(parser, seeds=[1, 2, 3], episodes=100)
    for config in args.configs:
        for seed in args.seeds:
            score("trained", copies_of(config, args.episodes), trained(config, seed))


if __name__ == "__main__":
    main()
