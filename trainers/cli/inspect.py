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
    from trainers.jobs.inspect.paths import compare, inspect_path
    from trainers.results.outputs import Output

    found = inspect_path(args.path, args.results_dir)
    if args.against:
        other = inspect_path(args.against, args.results_dir)
        for (ours, theirs), lines in compare(found, other).items():
            if lines:
                heading = f"{ours!r} doesn't fit {theirs!r}. {args.path} vs {args.against}:"
                found.problems.append("\n".join([heading, *lines]))
            else:
                found.lines.append(f"{ours!r} fits {theirs!r} of {args.against}.")
    if args.json:
        remarks = {"problems": found.problems, "warnings": found.warnings}
        Output("-").write_json({"kind": found.kind, **found.facts, **remarks})
    else:
        print(*map(printable, [f"{args.path}: a {found.kind}", *found.lines]), sep="\n", flush=True)
    for warning in found.warnings:
        logger.warning("%s", warning)
    for problem in found.problems:
        logger.error("%s", problem)
    return 2 if found.problems else 0
