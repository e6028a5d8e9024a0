"""`playbridge doctor`"""

from __future__ import annotations

import logging
import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.errors import InputError
from trainers.cli.flags import add_player_flags, read_config
from trainers.cli.play import add_policy_flags, count, read_cast

if TYPE_CHECKING:
    from trainers.config import RunConfig
    from trainers.jobs.doctor.examination import Examination

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("config", nargs="?", metavar="CONFIG", help="the trainer YAML to judge the scene by")
    add_policy_flags(parser)
    add("--seconds", metavar="X", type=_seconds, default=20.0, help="the longest watch (20)")
    add("--steps", metavar="N", type=count, help="watch so many decisions, over all agents")
    add("--episodes", metavar="N", type=count, help="watch so many episodes, over all agents")
    add(
        "--compare-time-scale",
        metavar="X",
        type=_number,
        help="watch again at this scale; 0 skips that (default: 1, or 20 if --time-scale is 1)",
    )
    add("--report", metavar="FILE", help="write a report, as one HTML file")
    add("--write-config", metavar="FILE", help="write a first trainer YAML for the scene")
    add("--json", metavar="FILE", help="write the findings here; - is the standard output")
    add("--force", action="store_true", help="let those three replace any file")
    add_player_flags(parser)


def run(args: Namespace) -> int:
    from bridge.catalog import default_config
    from trainers.jobs.doctor.report import HTML_START, html_report
    from trainers.jobs.doctor.starter import starter_config
    from trainers.results.outputs import JSON_START, Output

    config = read_config(args, args.config or default_config(args.env))
    wanted = (args.report, HTML_START), (args.write_config, None), (args.json, JSON_START)
    report, starter, data = (Output(to, start, args.force) if to else None for to, start in wanted)
    paths = [each.path and each.path.resolve() for each in (report, starter, data) if each]
    if len(set(paths)) < len(paths):
        raise InputError("--report, --write-config and --json each need a file of their own.")

    with redirect_stdout(sys.stderr if None in paths else sys.stdout):
        seed, examination = _examine(args, config)
        if not examination.watch.watcher.connected:  # stopped while waiting
            return 0
        print("\n".join(examination.lines()), flush=True)
    if data:
        data.write_json({"seed": seed, **examination.to_dict()})
    if report:
        scene = Path(config.env_settings.env_path or "The editor").name
        details = f"seed {seed}, policy {', '.join(args.policy or ['random'])}"
        report.write(html_report(examination, scene, details))
    if starter and examination.watch.notes:
        starter.write(starter_config(examination.watch))
    elif starter:
        logger.warning("No behavior appeared, so there is no config to write.")
    return 1 if any(finding.level == "error" for finding in examination.findings) else 0


def _examine(args: Namespace, config: RunConfig) -> tuple[int, Examination]:
    from bridge.link.pool import PlayerPool
    from bridge.wire.channels import EngineConfigurationChannel
    from trainers.jobs.doctor.examination import examine
    from trainers.jobs.doctor.watch import Length
    from trainers.run.interrupts import catch_interrupts

    seed, policies = read_cast(args, config)
    length = Length(args.seconds, args.steps or math.inf, args.episodes or math.inf)
    other_scale = args.compare_time_scale
    if other_scale is None:
        other_scale = 20.0 if config.engine_settings.time_scale <= 1 else 1.0
    engine = EngineConfigurationChannel()
    with ExitStack() as stack:
        interrupts = stack.enter_context(catch_interrupts())
        pool = stack.enter_context(PlayerPool(config.player_settings(seed), [engine]))
        first_lessons = {name: values[0] for name, values in config.lesson_values(seed).items()}
        pool.set_parameters(first_lessons | dict(args.parameter or ()))
        examination = examine(
            pool,
            policies,
            config,
            length,
            other_scale,
            lambda scale: engine.set_configuration_parameters(time_scale=scale),
            lambda: interrupts.pending,
        )
    policies.warn_of_unused()
    return seed, examination


def _number(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < 3e38:
            return float(text)
    raise ArgumentTypeError(f"should be a number from 0, not '{text}'")


def _seconds(text: str) -> float:
    if not (seconds := _number(text)):
        raise ArgumentTypeError("should be above 0")
    return seconds
