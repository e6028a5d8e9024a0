"""The values of `--env` that name a Python simulator rather than a build."""

import sys
from importlib.util import find_spec
from pathlib import Path

from bridge.errors import InputError

BUILTIN = ("balance", "churn", "lines", "pixels")  # each has a module and a config in `sim/scenes/`
_NEEDS = {"builtin": (), "gym": ("gymnasium",), "pettingzoo": ("gymnasium", "pettingzoo")}
_EXAMPLES = {"gym": "Pendulum-v1", "pettingzoo": "mpe2.simple_spread_v4"}


def command(env: str) -> list[str] | None:
    """What launches `env` as a player, or None if it isn't a Python simulator."""
    if parse(env):
        # -P keeps a folder named `bridge` in the working directory from standing in for ours.
        return [sys.executable, "-P", "-m", "bridge.sim", env]
    if not env.endswith(".py"):
        return None
    script = Path(env).expanduser().absolute()
    if not script.is_file():
        raise InputError(f"There is no script at {script}. Check the path given to --env.")
    return [sys.executable, str(script)]


def default_config(env: str | None) -> Path | None:
    """The trainer config that a built-in scene brings."""
    match parse(env or ""):
        case "builtin", name:
            return Path(__file__).with_name("sim") / f"scenes/{name}.yaml"
    return None


def parse(env: str) -> tuple[str, str] | None:
    """`kind:name` as a pair, if the kind is ours. Checks what it can without a heavy import."""
    kind, colon, name = env.partition(":")
    if not colon or kind not in _NEEDS:
        return None
    for package in _NEEDS[kind]:
        if find_spec(package) is None:
            raise InputError(f"{env} needs {package}: pip install {' '.join(_NEEDS[kind])}")
    if kind == "builtin" and name not in BUILTIN:
        raise InputError(f"No built-in scene is named {name!r}. There are {', '.join(BUILTIN)}.")
    if not name:
        raise InputError(f"{env} needs a name after the colon, as in {kind}:{_EXAMPLES[kind]}.")
    if kind == "pettingzoo" and is_module(name):
        package = name.partition(".")[0]
        if not (find_spec(package) or Path(package).is_dir() or Path(f"{package}.py").is_file()):
            raise InputError(
                f"{env} needs the module {package}, which is neither installed nor in the "
                "working directory. Install the package that provides it."
            )
    return kind, name


def is_module(name: str) -> bool:
    """Whether a name is like `mpe2.simple_spread_v4`, rather than an ID like `classic/go-v6`."""
    return all(part.isidentifier() for part in name.split("."))
