"""Declaring arguments, and the flags that override a config.

The values of those stay text, and None when absent: `load_config` reads and checks them as it does
a file's, so commands take their settings from `read_config`, not from `args`.
"""

from __future__ import annotations

import logging
from argparse import REMAINDER, SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainers.config import RunConfig

LOGGERS = ("bridge", "trainers")

AddArguments = Callable[[ArgumentParser], object]
Groups = Mapping[str, Mapping[str, str]]  # heading -> flag and its value's name -> help

PLAYER_FLAGS: Groups = {
    "players": {
        "--env PATH": "a build, builtin:NAME, gym:ID or pettingzoo:MODULE (default: the editor)",
        "--env-args ...": "pass the rest of the line to each player",
        "--num-envs N": "players to launch (1)",
        "--num-areas N": "training areas in each player (1)",
        "--seed N": "seed of the run; -1 draws one (-1)",
        "--deterministic": "act by the mean or the likeliest choice",
        "--lock-step": "wait for every player at each step, so that a seed repeats a run",
        "--base-port PORT": "the first player's port (default: free ports)",
        "--editor-port PORT": "where to wait for the editor (5004)",
        "--listen HOST": "the address to listen on (127.0.0.1)",
        "--timeout-wait SECONDS": "how long to wait for a player (60; the editor has no limit)",
        "--max-lifetime-restarts N": "restarts of each player; -1 for no limit (10)",
        "--restarts-rate-limit-n N": "restarts of each player in a period; -1 for no limit (1)",
        "--restarts-rate-limit-period-s SECONDS": "that period (60)",
        "--silence-limit N": "exchanges that an agent may sit out before it is abandoned (8000)",
        "--max-open-bytes SIZE": "the cap on unfinished trajectories (256MB)",
    },
    "engine": {
        "--time-scale X": "game speed (20)",
        "--no-graphics": "don't render; cameras then see nothing",
        "--no-graphics-monitor": "render in the first player alone",
        "--width PIXELS": "window width (84)",
        "--height PIXELS": "window height (84)",
        "--quality-level N": "Unity's quality level (5)",
        "--target-frame-rate N": "frames a second to aim at; -1 for no limit (-1)",
        "--capture-frame-rate N": "frames per second of game time (60)",
    },
}
PLAY_FLAGS: Groups = {
    "run": {
        "--results-dir DIR": "where run ids are looked up (results)",
        "--parameter NAME=X": "set an environment parameter; may be repeated",
    }
}
RECORD_FLAGS = {
    "--record DIR": "record experience here",
    "--record-max-rows N": "rows in each recorded file (100000)",
    "--record-max-bytes SIZE": "bytes in each recorded file (32MB)",
}
TRAIN_FLAGS: Groups = {
    "run": {
        "--auto": "choose the trainer and every setting that the config leaves out",
        "--game-speed N": "decisions a second, for --auto: a slower game gets more updates",
        "--teacher [NAME=]P": "learn faster from a demo, script, model or run; may be repeated",
        "--reward PART=WEIGHT": "weigh a part of the reward, also on --resume; may be repeated",
        "--success STAT": "the game's stat that says whether the agent does its real job",
        "--set KEY=VALUE": "change a key, as in hyperparameters.beta=0.01; may be repeated",
        "--parameter NAME=X": "set an environment parameter; may be repeated",
        "--run-id NAME": "the run's folder under the results (ppo)",
        "--results-dir DIR": "where runs are kept (results)",
        "--resume": "continue the run",
        "--force": "overwrite the run",
        "--initialize-from RUN": "start from another run's weights, at step 0",
        "--inference": "act without learning",
        "--checkpoint-seconds SECONDS": "the longest time between checkpoints (180)",
        "--max-steps N": "steps for each behavior to learn from",
        "--target-reward X": "stop at this mean reward",
        "--patience N": "stop after so many summaries with no gain in reward",
        "--min-delta X": "the gain that --patience ignores (0)",
        "--load": SUPPRESS,
        "--train": SUPPRESS,
        "--torch": SUPPRESS,
        "--tensorflow": SUPPRESS,
    },
    "resources": {
        "--torch-device DEVICE": "cpu, cuda, cuda:N, mps or xpu (default: CUDA for large networks)",
        "--torch-threads N": "threads for torch",
        "--bfloat16": "learn large layers in bfloat16, where the processor or GPU has it",
        "--plain-torch": "no tapes or special kernels, and act in torch: for debuggers and hooks",
        "--memory-budget SIZE": "the bound on replay and datasets, such as 512MB or 2GiB",
        "--ray-address ADDRESS": "collect on this Ray cluster; `local` starts one",
        "--actors N": "Ray actors, each with --num-envs players (1)",
    },
    "recordings": {
        "--data PATH": "learn from this recording or demo, with no game; may be repeated",
        **RECORD_FLAGS,
    },
}


def overrides(args: Namespace) -> dict[str, Any]:
    """The flags that were given, for `load_config`."""
    given = {name: getattr(args, name) for name in args.config_flags}
    given["debug"] = getattr(args, "debug", None) or None
    return {name: value for name, value in given.items() if value is not None}


def read_config(
    args: Namespace, source: Path | str | Mapping[str, Any] | None = None, trust_code: bool = False
) -> RunConfig:
    """`source` under the flags. Its `debug` then counts as `--debug`."""
    from trainers.config import load_config

    config = load_config(source, overrides(args), trust_code=trust_code)
    if config.debug:
        args.debug = True
        show_debug_messages()
    return config


def show_debug_messages() -> None:
    for name in LOGGERS:
        logging.getLogger(name).setLevel(logging.DEBUG)


def argument(usage: str, text: str, **options: Any) -> AddArguments:
    """`usage` is a name and its value's, as in `--steps N`. With no value, it is a switch."""
    name, _, value = usage.partition(" ")
    options = ({"metavar": value} if value else {"action": "store_true"}) | options
    return lambda parser: parser.add_argument(name, help=text, **options)


def repeated(usage: str, text: str) -> AddArguments:
    return argument(usage, f"{text}; may be repeated", action="append")


def config_flags(groups: Groups) -> AddArguments:
    def add_to(parser: ArgumentParser) -> None:
        names = list(parser.get_default("config_flags") or ())
        for heading, flags in groups.items():
            group = parser.add_argument_group(heading)
            for usage, text in flags.items():
                flag, _, value = usage.partition(" ")
                options: dict[str, Any] = {"metavar": value} if value else {"action": "store_true"}
                if flag == "--env-args":
                    options = {"nargs": REMAINDER}
                elif flag in ("--data", "--set", "--parameter", "--teacher", "--reward"):
                    options["action"] = "append"
                names.append(group.add_argument(flag, default=None, help=text, **options).dest)
        parser.set_defaults(config_flags=names)

    return add_to


def number(text: str, whole: bool = False) -> float:
    """For a flag that is no key of a config. It is typed as those are."""
    from trainers.config.numbers import read_number

    try:
        return read_number(text, whole=whole)
    except ValueError as error:
        raise ArgumentTypeError(f"'{text}' {error}") from None


def count(text: str) -> int:
    if (value := int(number(text, whole=True))) < 1:
        raise ArgumentTypeError(f"should be a whole number from 1, not '{text}'")
    return value
