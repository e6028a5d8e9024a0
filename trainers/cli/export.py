"""`playbridge export`"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder or id, a behavior's folder, or a checkpoint")
    add("--output", metavar="PATH", help="an .onnx file, or a folder (default: in the run)")
    add("--best", action="store_true", help="take the best checkpoints, not the latest")
    add("--results-dir", metavar="DIR", default="results", help="where run ids are looked up")
    add("--trust-code", action="store_true", help="import the custom network that it names")


def run(args: Namespace) -> int:
    from trainers.jobs.export import export

    export(args.run, args.output, args.results_dir, best=args.best, trust_code=args.trust_code)
    return 0
