"""Counts the steps that `playbridge train` and `mlagents-learn` need to reach a reward.

    python benchmarks/steps_to_reward.py CONFIG --env BUILD --target 0.95 --period 1000

The config has one behavior. Its score is the mean reward of each `--period` of steps. In self-play
that says nothing, so with `--against ENV_ARGS` each period's model plays a build that is started
with those arguments, and scores its wins less its losses, per game.

Other flags go to the trainers. It prints a JSON line for each run. Linux and macOS only.
"""

import argparse
import json
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml
from compare import as_build, curves

from bridge import Collector, Ending, PlayerPool, PlayerSettings
from trainers.play.policies import load_policy

GAMES = 500
PATIENCE = 600  # seconds, for a busy machine


def match_score(model: Path, env: Path, env_args: str) -> float:
    """A game ends for a group with a group reward or a time limit. Any other done is a death."""
    settings = PlayerSettings(str(env), tuple(shlex.split(env_args)), timeout_wait=PATIENCE)
    games: dict[tuple[int, int], float] = {}
    with PlayerPool(settings) as players:
        collector = Collector(players, policy_for=lambda spec: load_policy(str(model), spec))
        while len(games) < GAMES:
            for table in collector.collect().experience.values():
                timed_out = table.ending == Ending.INTERRUPTED
                for row in np.flatnonzero(timed_out | (table.done & (table.group_reward != 0))):
                    games[table.group_id[row], table.tick[row]] = np.sign(table.group_reward[row])
    return float(np.mean(list(games.values())))


def scores(run: Path, after: int, env: Path, against: str | None) -> Iterator[tuple[int, float]]:
    """The step and score of each period that has ended since step `after`."""
    if against is None:
        for curve in curves(run, began=0).values():
            yield from ((step, reward) for _, step, reward in curve if step > after)
        return
    models = {int(path.stem.rpartition("-")[2]): path for path in run.glob("*/*-*[0-9].onnx")}
    time.sleep(1)  # ML-Agents writes in place
    for step in sorted(step for step in models if step > after):
        yield step, match_score(models[step], env, against)


def measure(trainer: list[str], args: argparse.Namespace, folder: Path) -> dict[int, float]:
    config = yaml.safe_load(args.config.read_text(encoding="utf-8"))
    (behavior,) = config["behaviors"].values()
    behavior["summary_freq"] = args.period
    if args.against:
        behavior |= {"checkpoint_interval": args.period, "keep_checkpoints": -1}
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    env, run = as_build(args.env, folder), folder / "results" / "run"
    flags = ["--env", str(env), "--run-id", "run", "--timeout-wait", str(PATIENCE)]

    curve: dict[int, float] = {}
    with (folder / "log").open("wb") as log:
        command = [*trainer, "config.yaml", *flags, *args.flags]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        while True:
            time.sleep(2)
            status = process.poll()
            if status:
                sys.exit((folder / "log").read_text(errors="replace")[-2000:])
            for step, score in scores(run, max(curve, default=0), env, args.against):
                curve[step] = round(score, 3)
                if score >= args.target and not args.to_the_end:
                    return curve
            if status is not None:
                return curve
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("config", type=Path)
    parser.add_argument("--env", required=True, help="a build, or builtin:NAME")
    parser.add_argument("--target", type=float, required=True)
    parser.add_argument("--period", type=int, required=True)
    parser.add_argument("--against", metavar="ENV_ARGS")
    parser.add_argument("--to-the-end", action="store_true", help="train on past the target")
    parser.add_argument("--stock", help="measure this mlagents-learn, and not playbridge")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    args, flags = parser.parse_known_args()
    # A background job ignores Ctrl-C, and the trainers would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    name, trainer = "playbridge", [sys.executable, "-m", "trainers", "train"]
    if args.stock:
        name, trainer = "ML-Agents", [str(Path(shutil.which(args.stock) or args.stock).absolute())]
    for seed in args.seeds:
        args.flags = ["--seed", str(seed), *flags]
        with tempfile.TemporaryDirectory() as folder:
            curve = measure(trainer, args, Path(folder))
        steps = next((step for step, score in curve.items() if score >= args.target), None)
        row = {"workload": args.config.stem, "trainer": name, "seed": seed, "target": args.target}
        print(json.dumps(row | {"steps": steps, "curve": curve}), flush=True)


if __name__ == "__main__":
    main()
