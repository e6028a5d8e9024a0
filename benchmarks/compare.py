"""Times `playbridge train` and `mlagents-learn` on the same config, game and seed.

    python benchmarks/compare.py CONFIG --env builtin:balance --stock PATH/TO/mlagents-learn

Other flags go to both trainers. It prints a JSON line for each run, which `plot.py` draws.
Linux and macOS only.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

REWARD = "Environment/Cumulative Reward"


def as_build(env: str, folder: Path) -> Path:
    """ML-Agents launches only builds, so a built-in scene gets a script that passes for one."""
    if not env.startswith("builtin:"):
        return Path(env).absolute()
    script = folder / "scene.x86_64"
    command = shlex.join([sys.executable, "-m", "bridge.sim", env])
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
    script.chmod(0o755)
    return script


def curves(run: Path, began: float) -> dict[str, list[tuple[float, int, float]]]:
    """Each behavior's seconds, step and reward at every summary, from TensorBoard's files."""
    found = {}
    for folder in sorted({path.parent for path in run.glob("*/events.out.*")}):
        events = EventAccumulator(str(folder)).Reload()
        points = events.Scalars(REWARD) if REWARD in events.Tags()["scalars"] else []
        found[folder.name] = [(round(p.wall_time - began, 2), p.step, p.value) for p in points]
    return found


def timed(trainer: list[str], config: Path, env: str, flags: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        game = ["--env", str(as_build(env, folder)), "--run-id", "run"]
        with (folder / "log").open("wb") as log:
            began = time.time()
            process = subprocess.Popen(
                [*trainer, str(config.absolute()), *game, *flags],
                cwd=folder,
                stdout=log,
                stderr=log,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.time() - began
        if status:
            sys.exit((folder / "log").read_text(errors="replace")[-2000:])
        unit = 1 if sys.platform == "darwin" else 1024
        return {
            "seconds": round(seconds, 2),
            "largest_process_mb": round(usage.ru_maxrss * unit / 1e6),
            "curves": curves(folder / "results" / "run", began),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("config", type=Path)
    parser.add_argument("--env", required=True, help="a build, or builtin:NAME")
    parser.add_argument("--stock", help="the mlagents-learn to compare with")
    parser.add_argument("--stock-only", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    args, flags = parser.parse_known_args()
    trainers = (
        {} if args.stock_only else {"playbridge": [sys.executable, "-m", "trainers", "train"]}
    )
    if args.stock:
        trainers["ML-Agents"] = [str(Path(shutil.which(args.stock) or args.stock).absolute())]
    for seed in args.seeds:
        for name, command in trainers.items():
            row = {"workload": args.config.stem, "trainer": name, "seed": seed}
            row |= timed(command, args.config, args.env, ["--seed", str(seed), *flags])
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
