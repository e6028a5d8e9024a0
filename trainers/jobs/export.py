"""`export`: ONNX from checkpoints, with no engine."""

import logging
from pathlib import Path

from bridge.errors import InputError
from bridge.files import atomic_write, safe_name
from trainers.results.folder import LATEST, find_checkpoints

logger = logging.getLogger(__name__)


def export(run: str, to: str | None, results_dir: str, *, best: bool, trust_code: bool) -> None:
    """`to` is an .onnx file or a folder. Without it, each model goes where training puts it."""
    paths = find_checkpoints(run, results_dir, best=best)
    output = Path(to).expanduser() if to else None
    single = output is not None and output.suffix.lower() == ".onnx"

    # Only now, so that a wrong path fails before torch loads.
    from trainers.export.onnx import export_onnx
    from trainers.results.checkpoints import Checkpoint

    every = {path: Checkpoint.read(path) for path in paths}
    trained = {path: each for path, each in every.items() if each.kind is not None} or every
    if single and len(trained) > 1:
        raise InputError(f"{run} has {len(trained)} behaviors, so --output must be a folder.")
    for path, checkpoint in trained.items():
        model = export_onnx(checkpoint.actor(trust_code))
        target = _model_path(path, checkpoint.spec.name)
        if output:
            target = output if single else output / target.name
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Can't create {target.parent}: {error.strerror}.") from error
        with atomic_write(target) as file:
            file.write(model)
        logger.info("Wrote %s, from step %s.", target, f"{checkpoint.step:,}")


def _model_path(checkpoint: Path, behavior: str) -> Path:
    """Where training puts this checkpoint's model. A copy kept elsewhere gets it beside itself."""
    home, name = checkpoint.parent.resolve(), safe_name(behavior)
    if checkpoint.name != LATEST:
        return checkpoint.with_name(f"{checkpoint.name.removesuffix('.pt')}.onnx")
    return (home.parent if home.name == name else home) / f"{name}.onnx"
