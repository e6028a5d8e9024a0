"""`playbridge export`"""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bridge.errors import InputError

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder or id, a behavior's folder, or a checkpoint")
    add("--output", metavar="PATH", help="an .onnx file, or a folder (default: in the run)")
    add("--best", action="store_true", help="take the best checkpoints, not the latest")
    add("--results-dir", metavar="DIR", default="results", help="where run ids are looked up")
    add("--trust-code", action="store_true", help="import the custom network that it names")


def run(args: Namespace) -> int:
    from bridge.files import atomic_write
    from trainers.run.folder import LATEST, find_checkpoints

    paths = find_checkpoints(args.run, args.results_dir, best=args.best)
    output = Path(args.output).expanduser() if args.output else None
    single = output is not None and output.suffix == ".onnx"
    if single and len(paths) > 1:
        raise InputError(f"{args.run} has {len(paths)} behaviors, so --output must be a folder.")

    from trainers.export.onnx import export_onnx
    from trainers.run.checkpoints import Checkpoint

    for path in paths:
        checkpoint = Checkpoint.read(path)
        if checkpoint.kind is None and len(paths) > 1:
            continue  # it only played a given policy
        model = export_onnx(checkpoint.actor(args.trust_code))
        target = Path(
            f"{path.absolute().parent if path.name == LATEST else path.with_suffix('')}.onnx"
        )
        if output:
            target = output if single else output / target.name
            target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target) as file:
            file.write(model)
        logger.info("Wrote %s, from step %s.", target, f"{checkpoint.step:,}")
    return 0
