"""CPU seconds of each command and adapter, on a usual input and on one ten times as large.

python benchmarks/commands.py FOLDER [WORD ...] [--scale N ...] [--profile]

Words choose the cases whose names hold them. Later cases read what earlier ones left in FOLDER.
Python's imports aren't counted, and updates are kept few. Children are games and trials.
"""

import argparse
import contextlib
import cProfile
import os
from pathlib import Path

import bridge
from trainers.cli import main

NOISE = str(Path(__file__).with_name("noise.py").absolute())
FILES = {
    "ppo.yaml": "default_settings: {hyperparameters: {batch_size: 2048, num_epoch: 1}}",
    "bc.yaml": "default_settings: {trainer_type: bc}",
}
PPO = "train ppo.yaml"
AUTO = "train --auto --game-speed 500 --set hyperparameters.steps_per_update=1000"


def commands(n):
    """Each case's command line, at `n` times the usual size. The game's arguments follow a bar."""
    crowd, many, camera = f"| --agents {16 * n}", f"| --behaviors {3 * n}", f"--agents {4 * n}"
    camera = f"| {camera} --camera 84"
    steps, episodes = f"--max-steps {20_000 * n}", f"--episodes {100 * n}"
    return {
        "train": f"{PPO} --run-id ppo{n} {steps} --set checkpoint_interval={5000 * n} {crowd}",
        "auto": f"{AUTO} --run-id auto{n} {steps} {crowd}",
        "resume": f"{AUTO} --run-id auto{n} --resume --max-steps {21_000 * n} {crowd}",
        "initialize": f"{AUTO} --run-id next{n} --initialize-from auto{n} --max-steps 2000 {crowd}",
        "behaviors": f"{PPO} --run-id many{n} --max-steps 2000 {many}",
        "behaviors, auto": f"{AUTO} --run-id manyauto{n} --max-steps 2000 {many}",
        "camera": f"{PPO} --run-id camera{n} --max-steps {400 * n} {camera}",
        "camera, auto": f"{AUTO} --run-id cameraauto{n} --max-steps {400 * n} {camera}",
        "play": f"play --policy ppo{n} --steps {20_000 * n} {crowd}",
        "record": f"play --record data{n} --steps {20_000 * n} {crowd}",
        "teacher": f"{AUTO} --run-id taught{n} --teacher data{n} --max-steps 2000 |",
        "clone": f"train bc.yaml --run-id bc{n} --data data{n} {steps}",
        "clone, auto": f"train bc.yaml --auto --run-id bcauto{n} --data data{n} {steps}",
        "evaluate": f"evaluate ppo{n} {episodes} {crowd}",
        "evaluate, report": f"evaluate ppo{n} {episodes} --report page.html {crowd}",
        "evaluate, checkpoints": f"evaluate ppo{n} {episodes} --all-checkpoints {crowd}",
        "export": f"export many{n} --output models{n}",
        "inspect, run": f"inspect many{n}",
        "inspect, recording": f"inspect data{n}",
        "doctor": f"doctor --report doctor.html {crowd}",
        "report": f"report many{n}",
        "sweep": f"sweep ppo.yaml --run-id sweep{n} --trials {n} --retests 0 --jobs 1 "
        "--max-steps 2000 |",
    }


def run(line):
    ours, bar, games = line.partition("|")
    game = ["--seed", "1", "--env", NOISE, "--env-args", *games.split()] if bar else []
    with Path(os.devnull).open("w") as quiet, contextlib.redirect_stdout(quiet):
        main([*ours.split(), *game])


def open_dataset(n):
    for table in bridge.open_dataset(f"data{n}").read("B0"):
        table.reward.sum()


def gym(n):
    with contextlib.closing(bridge.GymVectorEnv(NOISE, env_args=("--agents", f"{16 * n}"))) as env:
        env.reset()
        actions = env.action_space.sample()
        for _ in range(1000):
            env.step(actions)


def pettingzoo(n):
    with contextlib.closing(bridge.PettingZooEnv(NOISE, env_args=("--agents", f"{16 * n}"))) as env:
        for _ in range(20):
            env.reset()
            action = env.action_space(env.agents[0]).sample()
            while env.agents:
                env.step(dict.fromkeys(env.agents, action))


def mlagents_envs(n):
    with bridge.UnityEnvironment(NOISE, additional_args=["--agents", f"{16 * n}"]) as env:
        env.reset()
        for _ in range(1000):
            env.get_steps("B0?team=0")
            env.step()


def cases(n):
    for name, line in commands(n).items():
        yield name, run, line
    for function in open_dataset, gym, pettingzoo, mlagents_envs:
        yield function.__name__, function, n


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--scale", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--profile", action="store_true", help="write a .prof for each case")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(args.folder)
    for name, text in FILES.items():
        Path(name).write_text(text, encoding="utf-8")
    run(f"{AUTO} --run-id imports --force --max-steps 200 |")
    for n in args.scale:
        for name, function, argument in cases(n):
            if args.words and not any(word in name for word in args.words):
                continue
            began = os.times()
            with cProfile.Profile() if args.profile else contextlib.nullcontext() as profile:
                function(argument)
            spent = [now - then for now, then in zip(os.times(), began, strict=True)]
            own, children = sum(spent[:2]), sum(spent[2:4])
            print(f"{name:24}{n:3}x {own:6.1f} s, children {children:6.1f} s", flush=True)
            if profile:
                profile.dump_stats(f"{name}-{n}.prof")
