"""Telling what a path holds, and comparing two. Each kind's libraries load only for that kind."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

from bridge.errors import InputError
from bridge.files import refuse_lfs_pointer
from bridge.findings import forwarding
from bridge.specs import BehaviorSpec, spec_facts
from trainers.jobs.inspect.inspection import Inspection
from trainers.mlagents.runs import is_stock_checkpoint, is_stock_run, latest_model, with_its_name
from trainers.results.folder import RunFolder, is_behavior_folder, latest_checkpoint
from trainers.results.outputs import to_json

_KINDS = "a .yaml config, a .demo, a recording, an .onnx model, a .pt checkpoint or a run"
_READERS = {
    ".yaml": "inputs:inspect_config",
    ".yml": "inputs:inspect_config",
    ".txt": "inputs:inspect_config",  # what Notepad makes of a .yaml
    ".demo": "inputs:inspect_data",
    ".parquet": "inputs:inspect_data",
    ".onnx": "models:inspect_model",
    ".pt": "runs:inspect_checkpoint",
    ".json": "paths:inspect_scene",
}


def inspect(
    path: Path | str, *, against: Path | str | None = None, results_dir: Path | str = "results"
) -> dict[str, Any]:
    """Checks a file or folder as `playbridge inspect` does, and returns what `--json` prints."""
    found = inspect_against(str(path), str(against or ""), str(results_dir))
    return dict(json.loads(to_json(found.to_dict())))


def inspect_against(path: str, against: str | None, results_dir: str) -> Inspection:
    found = inspect_path(path, results_dir)
    if against:
        for (ours, theirs), lines in _compare(found, inspect_path(against, results_dir)).items():
            if lines:
                heading = f"{ours!r} doesn't fit {theirs!r}. {path} vs {against}:"
                found.problems.append("\n".join([heading, *lines]))
            else:
                found.fits.append(f"{ours!r} fits {theirs!r} of {against}.")
    return found


def inspect_path(text: str, results_dir: str) -> Inspection:
    """Raises InputError if nothing of it can be read."""
    heard: list[str] = []
    try:
        path = _find(text, results_dir)
        if is_behavior_folder(path):
            path = _in_behavior_folder(with_its_name(path))
        refuse_lfs_pointer(path)
        module, _, reader = _reader(path).partition(":")
        with forwarding(lambda finding, about: heard.append(finding.message)):
            found: Inspection = getattr(import_module(f"{__package__}.{module}"), reader)(path)
    except OSError as error:
        raise InputError(f"Can't read {error.filename or text}: {error.strerror}.") from error
    warnings = dict.fromkeys([*heard, *found.warnings])
    found.warnings = [warning for warning in warnings if warning not in found.problems]
    return found


def inspect_scene(path: Path) -> Inspection:
    """What `doctor --json` wrote, so that files can be compared with a scene that isn't running."""
    try:
        behaviors = json.loads(path.read_bytes())["behaviors"]
        specs = {name: BehaviorSpec.from_dict(each["spec"]) for name, each in behaviors.items()}
        facts = {name: spec_facts(spec) for name, spec in specs.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} isn't from `doctor --json`. Name {_KINDS}.") from error
    return Inspection("scene", {"behaviors": facts}, specs)


def _compare(ours: Inspection, theirs: Inspection) -> dict[tuple[str, str], list[str]]:
    """How each pair of behaviors differs. They pair by name, or else with a side's only one."""
    ones, others = ([*(side.specs | side.checks)] for side in (ours, theirs))
    for side, names in (ours, ones), (theirs, others):
        if not names:
            raise InputError(f"--against needs sensors and actions, and that {side.kind} has none.")
    pairs = [(name, name) for name in ones if name in others]
    if not pairs and 1 not in (len(ones), len(others)):
        raise InputError(f"No behavior is in both: {ones} vs {others}.")
    pairs = pairs or [(one, other) for one in ones for other in others]
    differences = {(a, b): _misfits(ours, a, theirs, b) for a, b in pairs}
    fitting = {pair: lines for pair, lines in differences.items() if not lines}
    return fitting if fitting and pairs[0][0] != pairs[0][1] else differences


def _misfits(ours: Inspection, one: str, theirs: Inspection, other: str) -> list[str]:
    """The side that knows less of the spec is the one that compares."""
    if one in ours.specs and other in theirs.checks:
        return theirs.misfits(other, ours.specs[one])
    if other not in theirs.specs:
        raise InputError("Neither side has all of its sensors' shapes. Compare each with a model.")
    return ours.misfits(one, theirs.specs[other])


def _find(text: str, results_dir: str) -> Path:
    for path in Path(text).expanduser(), Path(results_dir, text).expanduser():
        if text and (path.is_file() or path.is_dir()):
            return path
    raise InputError(f"There is no file or folder at '{text}'. Name {_KINDS}.")


def _in_behavior_folder(home: Path) -> Path:
    """Its checkpoint. In a run of ML-Agents, its model stands in for one that is unreadable."""
    model, checkpoint = latest_model(home), latest_checkpoint(home)
    unreadable = is_stock_run(home.parent) and not is_stock_checkpoint(checkpoint)
    return model if unreadable and model.is_file() else checkpoint


def _reader(path: Path) -> str:
    if path.is_file():
        if path.suffix.lower() not in _READERS:
            raise InputError(f"The name of {path} doesn't tell what it is. Name {_KINDS}.")
        return _READERS[path.suffix.lower()]
    if RunFolder(path).behavior_folders():
        return "runs:inspect_run"
    if runs := [each.parent.name for each in sorted(path.glob("*/run_logs"))]:
        raise InputError(f"{path} holds runs. Name one of them: {', '.join(runs[:20])}.")
    if not any(file.suffix.lower() in (".demo", ".parquet") for file in path.rglob("*")):
        raise InputError(f"{path} is no run, and holds no recording or demo. Name {_KINDS}.")
    return "inputs:inspect_data"
