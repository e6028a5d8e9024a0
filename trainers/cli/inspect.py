"""`playbridge inspect`"""

import logging
from argparse import ArgumentParser, Namespace

from bridge.text import printable

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a config, .demo, recording, .onnx, checkpoint or run")
    add("--json", action="store_true", help="print the description as JSON")
    add("--against", metavar="PATH", help="check that its sensors and actions fit this one's")
    add("--results-dir", metavar="DIR", default="results", help="where run ids are looked up")


def run(args: Namespace) -> int:
    from trainers.jobs.inspect.paths import inspect_against
    from trainers.results.outputs import Output

    found = inspect_against(args.path, args.against, args.results_dir)
    if args.json:
        Output("-").write_json(found.to_dict())
    else:
        print(*map(printable, [f"{args.path}: a {found.kind}", *found.lines]), sep="\n", flush=True)
    for warning in found.warnings:
        logger.warning("%s", warning)
    for problem in found.problems:
        logger.error("%s", problem)
    return 2 if found.problems else 0
