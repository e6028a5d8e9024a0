"""Trains MARWIL on 84x84x4 frames that are five times its memory budget, and watches memory.

python benchmarks/offline_memory.py [--budget 200000000] [--samples 500000] [--encoder simple]

The frames are a bright bar over noise, so they hardly compress. Half of the recorded actions name
the bar's place, and are rewarded; the rest are random.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from bridge.experience.table import Ending, Experience, chain
from bridge.recordings.recorder import Recorder
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Array

SPEC = BehaviorSpec("Frames", (SensorSpec("frames", (4, 84, 84), "uint8"),), 0, (4,))
LENGTH = 100  # rows in an episode


def draw(rng: np.random.Generator, count: int) -> tuple[Array, Array]:
    frames = rng.integers(0, 64, (count, 4, 84, 84), np.uint8)
    place = rng.integers(0, 4, count)
    frames.reshape(count, 4, 4, 21, 84)[np.arange(count), :, place] += 128
    return frames, place


def record(folder: Path, episodes: int) -> None:
    rng, step = np.random.default_rng(0), np.arange(LENGTH, dtype=np.int32)
    with Recorder(folder) as recorder:
        for episode in range(episodes):
            frames, place = draw(rng, LENGTH)
            action = place if episode % 2 else rng.integers(0, 4, LENGTH)
            columns = {
                "obs_0": frames,
                "discrete": action[:, None].astype(np.int32),
                "reward": np.append(0, action == place)[:-1].astype(np.float32) / LENGTH,
                "ending": np.where(step == LENGTH - 1, Ending.TERMINAL, 0).astype(np.int8),
                "step": step,
                "serial": episode * LENGTH + np.arange(LENGTH),
                "episode": np.full(LENGTH, episode * LENGTH),
            }
            recorder.write(Experience.from_columns(SPEC, columns, chain(step < LENGTH - 1)))


def main() -> None:
    from trainers import Callback, train

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=200_000_000)
    parser.add_argument("--samples", type=int, default=500_000)
    parser.add_argument("--encoder", default="simple")
    parser.add_argument("--hidden-units", type=int, default=128)
    args = parser.parse_args()

    class Watch(Callback):
        def on_summary(self, run, behavior, summary):
            memory = psutil.Process().memory_info().rss
            print(f"{behavior.step:>10,} samples  {memory / 1e6:6.1f} MB", flush=True)

    settings = {
        "trainer_type": "marwil",
        "max_steps": args.samples,
        "summary_freq": args.samples // 20,
        "hyperparameters": {"batch_size": 64, "learning_rate": 3e-4},
        "network_settings": {"vis_encode_type": args.encoder, "hidden_units": args.hidden_units},
    }
    episodes = -(-5 * args.budget // (LENGTH * SPEC.sensors[0].nbytes))
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        # In another process, so that only training's memory is measured.
        maker = multiprocessing.get_context("spawn").Process(target=record, args=(data, episodes))
        maker.start()
        maker.join()
        print(f"{episodes * LENGTH * SPEC.sensors[0].nbytes / 1e6:,.0f} MB of frames")
        began = time.process_time()
        result = train(
            {"behaviors": {"Frames": settings}},
            data=[str(data)],
            memory_budget=args.budget,
            results_dir=folder,
            seed=1,
            callbacks=[Watch()],
        )
    print(f"{args.samples / (time.process_time() - began):,.0f} samples a CPU second")
    frames, place = draw(np.random.default_rng(1), 200)
    with torch.no_grad():
        policy, _ = result.learners["Frames"].policy.actor([torch.from_numpy(frames)], None)
    chance = policy.log_probs[0].exp()[np.arange(200), place].mean()
    print(f"chance of the right action on new frames: {chance:.2f} (in the data: 0.62)")


if __name__ == "__main__":
    main()
