"""What a release promises: its public names with their arguments, its flags and its keys.

To store a release's, check that release out and run `python -m tests.released.surface FILE`.
Never write over the file of an earlier one.
"""

import argparse
import importlib
import inspect
import json
import pkgutil
import re
import sys
from pathlib import Path

from trainers import config
from trainers.cli import COMMANDS
from trainers.config.base import Settings

MODULES = "bridge", "bridge.sim", "bridge.adapters.exceptions", "trainers"
BUILT_BY_THE_LOOP = "Run", "Behavior", "Summary", "Context", "Result"
NEED_EXTRAS = "GymEnv", "GymVectorEnv", "PettingZooEnv"


def arguments(function):
    """As they are written, such as `["spec", "*", "seed=0"]`, or None if it takes no call."""
    if isinstance(function, type) and issubclass(function, Settings):
        function.model_rebuild()  # it has no arguments until its first use
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    written = []
    for each in parameters:
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.kind == each.KEYWORD_ONLY and not any(it[0] == "*" for it in written):
            written.append("*")
        plain = type(each.default) in (bool, int, float, str, type(None))
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        written.append(stars + each.name + default)
    return written


def members(kind):
    ours = [each for each in kind.__mro__ if each.__module__.startswith(("bridge", "trainers"))]
    return {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}


def names():
    """Each public name and each member of one, with its arguments."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        public = getattr(module, "__all__", [it for it in vars(module) if it.startswith("Unity")])
        for name in (*public, *NEED_EXTRAS * (module.__name__ == "bridge")):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = None if name in BUILT_BY_THE_LOOP else arguments(value)
            for member in members(value) if isinstance(value, type) else ():
                if not member.startswith("_"):
                    found[f"{path}.{member}"] = arguments(getattr(value, member, None))
    return found


def flags():
    found = []
    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"trainers.cli.{command}").add_arguments(parser)
        for flag, action in parser._option_string_actions.items():
            found.append(f"{command} {flag}" + " VALUE" * (action.nargs != 0))
    return sorted(found)


def keys():
    def under(section):
        own = {*section.model_fields, *section.obsolete}
        return own.union(*map(under, section.__subclasses__()))

    for module in pkgutil.iter_modules(config.__path__, f"{config.__name__}."):
        importlib.import_module(module.name)
    return sorted(under(Settings))


def documented_names():
    """A member is public only if the manual has it as code."""
    pages = [Path("README.md"), *Path("docs").glob("*.md")]
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    words = set(re.findall(r"\w+", " ".join(re.findall("```.*?```|`.*?`", manual, re.DOTALL))))

    def is_documented(owner, _, name):
        if owner in ("trainers.Run", "trainers.Behavior"):
            return f"{owner.removeprefix('trainers.').lower()}.{name}" in manual
        return owner in MODULES or name in words

    return {
        path: ", ".join(given) if given is not None else None
        for path, given in sorted(names().items())
        if is_documented(*path.rpartition("."))
    }


if __name__ == "__main__":
    surface = {"names": documented_names(), "flags": flags(), "keys": keys()}
    Path(sys.argv[1]).write_text(json.dumps(surface, indent=1) + "\n", encoding="utf-8")
