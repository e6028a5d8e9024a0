"""Trains Stable-Baselines3's PPO, with its default settings, on a Balance build through GymEnv.

python benchmarks/sb3_balance.py BUILD [--steps N] [--seed N] [--env-args --agents 1]
"""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from bridge import GymEnv


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build")
    parser.add_argument("--steps", type=int, default=40_960)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--env-args", nargs=argparse.REMAINDER, default=[])
    args = parser.parse_args()
    with GymEnv(args.build, env_args=tuple(args.env_args), no_graphics=True) as env:
        model = PPO("MlpPolicy", env, seed=args.seed, device="cpu")
        for steps in (0, args.steps):
            model.learn(steps)
            mean, deviation = evaluate_policy(model, model.get_env(), args.episodes)
            print(f"after {steps} steps: return {mean:.1f} ± {deviation:.1f}", flush=True)


if __name__ == "__main__":
    main()
