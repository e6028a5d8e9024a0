"""Plays one low-level script through our UnityEnvironment and through stock's, and compares.

    python benchmarks/same_steps.py STOCK_PYTHON BUILD... [--steps N] [--env-args ...]

STOCK_PYTHON is an interpreter with mlagents-envs 1.1.0. The exit status is 1 if anything differs.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

DECISION_COLUMNS = "obs", "reward", "agent_id", "action_mask", "group_id", "group_reward"
TERMINAL_COLUMNS = "obs", "reward", "agent_id", "interrupted", "group_id", "group_reward"


def play(library, build, arguments, steps):
    """Everything that the script sees, by `step/behavior/what`. Only the imports differ."""
    if library == "stock":
        from mlagents_envs.base_env import ActionTuple
        from mlagents_envs.environment import UnityEnvironment
        from mlagents_envs.side_channel.environment_parameters_channel import (
            EnvironmentParametersChannel,
        )
        from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel
    else:
        from bridge import (
            ActionTuple,
            EnvironmentParametersChannel,
            StatsSideChannel,
            UnityEnvironment,
        )

    rng, seen = np.random.RandomState(0), {}  # unlike a Generator, the same in every numpy
    parameters, stats = EnvironmentParametersChannel(), StatsSideChannel()
    env = UnityEnvironment(
        build,
        worker_id=1,
        base_port=free_port() - 1,
        seed=7,
        additional_args=arguments,
        side_channels=[parameters, stats],
    )
    try:
        parameters.set_uniform_sampler_parameters("mass", 0.5, 2.0, seed=3)
        env.reset()
        for step in range(steps):
            recorded = stats.get_and_reset_stats().items()
            seen[f"{step}/-/stats"] = repr(
                [(key, value, how.value) for key, pairs in sorted(recorded) for value, how in pairs]
            )
            for name, spec in sorted(env.behavior_specs.items()):
                decisions, terminals = env.get_steps(name)
                seen[f"{step}/{name}/spec"] = describe(spec)
                seen.update(columns(f"{step}/{name}/decisions", decisions, DECISION_COLUMNS))
                seen.update(columns(f"{step}/{name}/terminals", terminals, TERMINAL_COLUMNS))
                if not len(decisions):
                    continue
                continuous, discrete = random_actions(spec.action_spec, decisions, rng)
                if step % 7 == 3 and decisions.action_mask is None:  # the others get zeros
                    one = ActionTuple(continuous[-1:], discrete[-1:])
                    env.set_action_for_agent(name, decisions.agent_id[-1], one)
                else:
                    env.set_actions(name, ActionTuple(continuous, discrete))
            if step == steps // 2:
                parameters.set_float_parameter("mass", 3.0)
                env.reset()
            else:
                env.step()
    finally:
        env.close()
    return seen


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def describe(spec):
    sensors = [
        (s.name, s.shape, [int(axis) for axis in s.dimension_property], s.observation_type.name)
        for s in spec.observation_specs
    ]
    return repr((sensors, tuple(spec.action_spec)))


def columns(prefix, steps, names):
    for name in names:
        value = getattr(steps, name)
        if name == "group_id":  # stock gives a list, though it documents an array
            value = np.asarray(value, np.int32)
        if isinstance(value, list):
            yield from ((f"{prefix}.{name}[{i}]", each.copy()) for i, each in enumerate(value))
        else:
            yield f"{prefix}.{name}", "None" if value is None else value.copy()


def random_actions(spec, decisions, rng):
    count = len(decisions)
    discrete = np.zeros((count, spec.discrete_size), np.int32)
    for branch, size in enumerate(spec.discrete_branches):
        forbidden = decisions.action_mask[branch] if decisions.action_mask else 0
        discrete[:, branch] = (rng.rand(count, size) - forbidden).argmax(axis=1)
    return rng.uniform(-1, 1, (count, spec.continuous_size)), discrete


def record(python, library, build, arguments, steps):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "steps.npz"
        job = json.dumps([str(path), library, build, arguments, steps])
        subprocess.run([python, __file__, "--child", job], check=True)
        with np.load(path) as arrays:
            return dict(arrays)


def differences(ours, stock):
    """For each column that ever differs, the first time that it does."""
    found = {}
    for key in {**stock, **ours}:
        a, b = ours.get(key), stock.get(key)
        if a is None or b is None:
            problem = f"only {'stock has' if a is None else 'we have'} it"
        elif (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.kind == "U":
            problem = None if repr(a) == repr(b) else f"{a!r} here, {b!r} in stock"
        elif not np.array_equal(a, b):
            problem = f"differs by up to {np.abs(a.astype(float) - b).max():.2g}"
        else:
            problem = None
        if problem:
            step, _, column = key.partition("/")
            found.setdefault(column, f"step {step}, {column}: {problem}")
    return list(found.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stock_python")
    parser.add_argument("builds", nargs="+")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--env-args", nargs=argparse.REMAINDER, default=[])
    args = parser.parse_args()
    same = True
    for build in args.builds:
        ours = record(sys.executable, "ours", build, args.env_args, args.steps)
        stock = record(args.stock_python, "stock", build, args.env_args, args.steps)
        found = differences(ours, stock)
        decisions, endings = (
            sum(len(ids) for key, ids in stock.items() if key.endswith(f"{kind}.agent_id"))
            for kind in ("decisions", "terminals")
        )
        verdict = "\n  ".join(["different", *found]) if found else "identical"
        print(f"{Path(build).stem}: {decisions} decisions, {endings} endings, {verdict}")
        same &= not found
    return 0 if same else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        path, *job = json.loads(sys.argv[2])
        np.savez(path, **play(*job))
    else:
        sys.exit(main())
