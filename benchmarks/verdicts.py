"""Tabulates the verdicts of sound runs, and of dead ones, whose learning rate is 1e-12.

    python benchmarks/verdicts.py --builds DIR --configs DIR Balance:20000 Corridor:20000
    python benchmarks/verdicts.py Corridor:6000 --builds DIR --auto --seeds 1 2 3

A task is a scene and its steps. Its build is DIR/SCENE.x86_64, and its tuned config DIR/SCENE.yaml.
The exit status is 1 if a sound run got more than a note, or a dead one was called sound.
"""

import argparse
import logging
import sys
import tempfile
from itertools import product
from pathlib import Path

import trainers


def verdicts(
    args: argparse.Namespace, task: str, config: Path | None, seed: int, dead: bool
) -> list[tuple[str, str]]:
    """The level and kind of each finding."""
    scene, steps = task.split(":")
    changes = [*args.set, *(["hyperparameters.learning_rate=1e-12"] if dead else [])]
    with tempfile.TemporaryDirectory() as folder:
        result = trainers.train(
            config,
            env=str(args.builds / f"{scene}.x86_64"),
            max_steps=int(steps),
            set=changes,
            seed=seed,
            results_dir=folder,
            torch_threads=1,
            **({} if config else {"auto": True, "game_speed": 500}),
        )
    return [
        (it["level"], it["kind"]) for each in result.behaviors.values() for it in each["health"]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="SCENE:STEPS")
    parser.add_argument("--builds", type=Path, required=True)
    parser.add_argument("--configs", type=Path, help="train with these tuned configs")
    parser.add_argument("--auto", action="store_true", help="train with --auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], help="as train takes it")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    ways = [name for name, given in (("tuned", args.configs), ("--auto", args.auto)) if given]
    print("| Task | Config | Seed | Sound | Dead |\n|---|---|---|---|---|")
    wrong = 0
    for task, way, seed in product(args.tasks, ways, args.seeds):
        config = args.configs / f"{task.split(':')[0]}.yaml" if way == "tuned" else None
        sound, dead = (verdicts(args, task, config, seed, it) for it in (False, True))
        wrong += any(level != "note" for level, _ in sound)
        wrong += all(level == "note" and kind != "too-short" for level, kind in dead)
        cells = (", ".join(map(" ".join, each)) or "nothing" for each in (sound, dead))
        print(f"| {task} | {way} | {seed} | {' | '.join(cells)} |", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
