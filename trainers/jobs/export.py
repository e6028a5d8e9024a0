"""`export`: ONNX from checkpoints, ours or ML-Agents', with no engine."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bridge.errors import InputError, explaining
from bridge.files import safe_name, write_file
from trainers.export.onnx import export_onnx
from trainers.export.packages import Package
from trainers.jobs.inspect.inspection import Inspection
from trainers.jobs.inspect.paths import inspect_path
from trainers.mlagents.checkpoint import StockCheckpoint, open_checkpoint
from trainers.mlagents.runs import is_stock_checkpoint, keep_their_model, with_its_name
from trainers.mlagents.sensors import UnknownSensors
from trainers.networks import Actor
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import LATEST, RunFolder, is_behavior_folder

logger = logging.getLogger(__name__)


def export(
    run: str,
    paths: list[Path],
    to: str | None,
    results_dir: str,
    *,
    trust_code: bool,
    against: str | None = None,
    unity_package: str | None = None,
    remake: Callable[[Actor, str], bytes] | None = None,
) -> None:
    """`paths` are the checkpoints of `run`. `to` is an .onnx file or a folder. Without it, each
    model goes where training puts it. `remake` gives another model than the run's own."""
    Package.parse(unity_package or "")
    scene = inspect_path(against, results_dir) if against else None
    output = Path(to).expanduser() if to else None
    single = output is not None and output.suffix.lower() == ".onnx"

    every = {path: _read(path, scene, unity_package) for path in paths}
    trained = {path: each for path, each in every.items() if each.kind is not None} or every
    if single and len(trained) > 1:
        raise InputError(f"{run} has {len(trained)} behaviors, so --output must be a folder.")
    for path, checkpoint in trained.items():
        package = unity_package or checkpoint.spec.unity_package
        target = usual = _model_path(path, checkpoint.spec.name, run)
        if output:
            target = output if single else output / target.name
        is_a_runs = is_behavior_folder(target.with_suffix("")) or target.with_suffix(".pt").exists()
        if remake and (is_a_runs or target.resolve() == usual.resolve()):
            raise InputError(f"{target} is the run's own model. Name another with --output.")
        with explaining(f"Can't create {target.parent}"):
            target.parent.mkdir(parents=True, exist_ok=True)
        model = (remake or export_onnx)(checkpoint.actor(trust_code), package)
        keep_their_model(target)
        write_file(target, model)
        made_for = f", for Unity's package {package}" if package else ""
        logger.info("Wrote %s, from step %s%s.", target, f"{checkpoint.step:,}", made_for)


def _read(path: Path, scene: Inspection | None, unity_package: str | None) -> Checkpoint:
    """The checkpoint whose model ships, which may be the best and not the latest."""
    saved = open_checkpoint(path)
    checkpoint = saved if isinstance(saved, Checkpoint) else _convert(saved, scene)
    best = RunFolder(path.resolve().parents[1]).best(checkpoint.spec.name)
    if path.name == LATEST and checkpoint.ships_best and best.is_file():
        path, checkpoint = best, Checkpoint.read(best)
    if scene and (misfits := scene.misfits(scene.pick(checkpoint.spec.name), checkpoint.spec)):
        raise InputError("\n".join([f"{path} doesn't fit --against, which comes first:", *misfits]))
    if scene:  # the game may have gained or lost parts, for each of which Unity wants an input
        parts = scene.specs[scene.pick(checkpoint.spec.name)].reward_parts
        weights = checkpoint.spec.reward_weights
        checkpoint.spec = replace(checkpoint.spec, reward_parts=parts).weighted(weights)
    old = not isinstance(saved, Checkpoint) and saved.model_version == 2
    if old and not unity_package and Package.parse(checkpoint.spec.unity_package).major > 1:
        logger.warning(
            "%s is from the time of package 1.x. For that, add --unity-package 1.x.", path
        )
    return checkpoint


def _convert(theirs: StockCheckpoint, scene: Inspection | None) -> Checkpoint:
    try:
        spec = theirs.spec(scene.specs[scene.pick(theirs.name)] if scene else None)
    except UnknownSensors as error:
        path = theirs.path
        silent = f"Neither {path} nor --against tells" if scene else f"{path} doesn't tell"
        raise InputError(
            f"{silent} {error}. Give --against any .onnx of this behavior, or the file from "
            "`playbridge doctor --json scene.json`, which has everything."
        ) from error
    if misfits := theirs.sensors.wrong_images(spec.sensors):
        raise InputError("\n".join([f"--against doesn't fit {theirs.path}:", *misfits]))
    return theirs.converted(spec)


def _model_path(checkpoint: Path, behavior: str, given: str) -> Path:
    """Where training puts this checkpoint's model. A copy kept elsewhere gets it beside itself."""
    home, name = with_its_name(checkpoint.parent), safe_name(behavior)
    if checkpoint.name != LATEST:
        return checkpoint.with_name(f"{checkpoint.name.removesuffix('.pt')}.onnx")
    in_run = home.name == name
    if Path(given).name == LATEST and is_stock_checkpoint(checkpoint):  # named after any folder
        in_run &= any((home.parent / it).exists() for it in ("run_logs", "configuration.yaml"))
    return (home.parent if in_run else checkpoint.parent) / f"{name}.onnx"
