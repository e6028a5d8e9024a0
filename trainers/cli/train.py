"""`playbridge train`"""

from argparse import ArgumentParser, Namespace

from trainers.cli.flags import add_player_flags, add_train_flags, read_config


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", metavar="CONFIG", help="an ML-Agents trainer YAML")
    add_player_flags(parser)
    add_train_flags(parser)


def run(args: Namespace) -> int:
    from trainers.cli.process import tuned_process

    with tuned_process() as tuning:
        from bridge.catalog import default_config
        from trainers.jobs.train import launch

        config = read_config(args, args.config or default_config(args.env), trust_code=True)
        launch(config, callbacks=[tuning], live_display=True)
    return 0
