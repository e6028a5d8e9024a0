"""The environment parameters that a trained policy plays under: those that its run ended with."""

import logging
from collections.abc import Iterable
from pathlib import Path

from bridge import InputError, Sampler
from bridge.text import printable
from trainers.config import RunConfig
from trainers.config.load import load_quietly
from trainers.mlagents.runs import Status

logger = logging.getLogger(__name__)

Parameters = dict[str, float | Sampler]


def parameters_for(policies: Iterable[Path], config: RunConfig, seed: int) -> Parameters:
    """The config's, and beside them the last parameters of the runs that `policies` come from.

    All policies play one game, so where runs differ the first one counts.
    """
    given = {name: values[-1] for name, values in config.lesson_values(seed).items()}
    parameters = dict(given)
    for run in dict.fromkeys(filter(None, map(_run_of, policies))):
        last = {name: it for name, it in _last_parameters(run, seed).items() if name not in given}
        used = _listed({name: parameters.setdefault(name, it) for name, it in last.items()})
        if used != _listed(last):
            logger.warning("%s ended with %s, but all play with %s.", run, _listed(last), used)
        elif used:
            logger.info("Playing with %s, as %s ended. --parameter NAME=X changes one.", used, run)
    return parameters


def _run_of(policy: Path) -> Path | None:
    """Of a run's folder, a behavior's, or a file in either."""
    folder = policy if policy.is_dir() else policy.parent
    for run in (folder, folder.resolve().parent):
        if (run / "configuration.yaml").is_file() and (run / "run_logs").is_dir():
            return run
    return None


def _last_parameters(run: Path, seed: int) -> Parameters:
    try:
        config = load_quietly(run / "configuration.yaml")
    except InputError as error:
        logger.warning("The game keeps its own parameters: the run's can't be read. %s", error)
        return {}
    lessons, parameters = Status.read(run).lessons, {}
    for name, values in config.lesson_values(seed).items():
        if len(values) > 1 and name not in lessons:
            logger.warning("%s doesn't tell the last lesson of %r, so it is the first.", run, name)
        parameters[name] = values[min(lessons.get(name, 0), len(values) - 1)]
    return parameters


def _listed(parameters: Parameters) -> str:
    return ", ".join(f"{printable(name)}={_shown(value)}" for name, value in parameters.items())


def _shown(value: float | Sampler) -> str:
    if isinstance(value, Sampler):
        return f"{value.kind}({', '.join(f'{each:g}' for each in value.values)})"
    return f"{value:g}"
