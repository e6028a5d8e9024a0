"""`playbridge export`"""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bridge.errors import InputError
from bridge.files import atomic_write, safe_name

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder or id, a behavior's folder, or a checkpoint")
    add("--output", metavar="PATH", help="an .onnx file, or a folder (default: in the run)")
    add("--best", action="store_true", help="take the best checkpoints, not the latest")
    add("--results-dir", metavar="DIR", default="results", help="where run ids are looked up")
    add("--trust-code", action="store_true", help="import the custom network that it names")


def run(args: Namespace) -> int:
    from trainers.results.folder import find_checkpoints

    paths = find_checkpoints(args.run, args.results_dir, best=args.best)
    output = Path(args.output).expanduser() if args.output else None
    single = output is not None and output.suffix.lower() == ".onnx"

    from trainers.export.onnx import export_onnx
    from trainers.results.checkpoints import Checkpoint

    every = {path: Checkpoint.read(path) for path in paths}
    trained = {path: each for path, each in every.items() if each.kind is not None} or every
    if single and len(trained) > 1:
        raise InputError(f"{args.run} has {len(trained)} behaviors, so --output must be a folder.")
    for path, checkpoint in trained.items():
        model = export_onnx(checkpoint.actor(args.trust_code))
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
    return 0


def _model_path(checkpoint: Path, behavior: str) -> Path:
    """Where training puts this checkpoint's model. A copy kept elsewhere gets it beside itself."""
    from trainers.results.folder import LATEST

    home, name = checkpoint.parent.resolve(), safe_name(behavior)
    if checkpoint.name != LATEST:
        return checkpoint.with_name(f"{checkpoint.name.removesuffix('.pt')}.onnx")
    return (home.parent if home.name == name else home) / f"{name}.onnx"
