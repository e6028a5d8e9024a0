"""The commands. Each is a function with its arguments above it, and its docstring as its help.

Heavy imports stay inside the functions, so that `--help` answers at once.
"""

from __future__ import annotations

import logging
import math
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trainers
from bridge import InputError
from bridge.text import printable
from trainers.cli import flags
from trainers.cli.flags import argument, config_flags, count, number, read_config, repeated

if TYPE_CHECKING:
    from trainers.config import RunConfig
    from trainers.play.policies import PolicyMap
    from trainers.results.outputs import Output

logger = logging.getLogger(__name__)

RunCommand = Callable[[Namespace], int | None]  # returns the exit status, where None is 0


class Command(NamedTuple):
    summary: str
    arguments: tuple[flags.AddArguments, ...]
    run: RunCommand


COMMANDS: dict[str, Command] = {}


def command(*arguments: flags.AddArguments) -> Callable[[RunCommand], RunCommand]:
    def register(run: RunCommand) -> RunCommand:
        COMMANDS[run.__name__] = Command(run.__doc__ or "", arguments, run)
        return run

    return register


_TRAINING = (
    argument("config CONFIG", "an ML-Agents trainer YAML", nargs="?"),
    config_flags({**flags.PLAYER_FLAGS, **flags.TRAIN_FLAGS}),
)
_PLAYING = (
    argument("--best", "take a run's best model, even where its latest ships"),
    argument("--trust-code", "import a checkpoint's custom network"),
    config_flags({**flags.PLAY_FLAGS, **flags.PLAYER_FLAGS}),
)
_POLICY = repeated(
    "--policy [NAME=]P",
    "random (the default), zero, FILE.py:NAME, a run, a .pt or an .onnx; NAME= names a behavior",
)
_RESULTS_DIR = argument("--results-dir DIR", "where run ids are looked up", default="results")


@command(
    *_TRAINING,
    repeated("--callback FILE.py:NAME", "add a trainers.Callback"),
)
def train(args: Namespace) -> None:
    """Train behaviors in the editor, in builds, or from recordings."""
    from trainers.run.process import tuned_process

    with tuned_process() as tuning:
        from trainers.jobs.train import implied_config, launch, load_callbacks

        source = args.config or implied_config(flags.overrides(args))
        config = read_config(args, source, trust_code=True)
        launch(config, callbacks=[tuning, *load_callbacks(args.callback)], live_display=True)


@command(
    _POLICY,
    *_PLAYING,
    argument("--episodes N", "stop after so many, over all agents", type=count),
    argument("--steps N", "stop after so many decisions, over all agents", type=count),
    argument("--json FILE", "write the scores here; - is the standard output"),
    argument("--force", "let --json replace any file"),
    argument("--single-step", "show one agent, a decision at a time"),
    argument("--agent ID", "the agent to single-step (default: the first)", type=int),
    config_flags({"recordings": flags.RECORD_FLAGS}),
)
def play(args: Namespace) -> None:
    """Run a heuristic, a run or a model, without learning."""
    from bridge import Recorder
    from bridge.link.pool import PlayerPool
    from trainers.play.parameters import parameters_for
    from trainers.play.playthrough import Playthrough
    from trainers.play.stepper import Stepper
    from trainers.results.outputs import JSON_START, Output
    from trainers.run.interrupts import catch_interrupts

    config = read_config(args)
    output = Output(args.json, JSON_START, args.force) if args.json else None
    with _printing_beside(output), ExitStack() as stack:
        policies = _read_policies(args, config)
        parameters = parameters_for(policies.paths, config, policies.seed)
        interrupts = stack.enter_context(catch_interrupts())
        recorder, data = None, config.data_settings
        if data.record:
            limits = data.record_max_rows, data.record_max_bytes
            recorder = stack.enter_context(Recorder(Path(data.record).expanduser(), *limits))
        pool = stack.enter_context(PlayerPool(config.player_settings(policies.seed)))
        pool.set_parameters(parameters)
        players = Stepper(pool, args.agent) if args.single_step or args.agent is not None else pool
        keep = recorder.write if recorder else None
        playthrough = Playthrough(players, policies.policy, config.queue_limits(), keep)
        try:
            with suppress(KeyboardInterrupt):
                totals = args.steps or math.inf, args.episodes or math.inf
                playthrough.play(*totals, stop=lambda: interrupts.pending)
        finally:
            playthrough.finish()
            if playthrough.steps or sys.exception() is None:
                print("\n".join(playthrough.lines()))
                if output:
                    output.write_json({"seed": policies.seed, **playthrough.to_dict()})
    if recorder:
        logger.info("Recorded %s rows in %s.", f"{recorder.rows_written:,}", recorder.folder)
    policies.warn_of_unused()


@command(
    argument("policies POLICY", "a run, .pt, .onnx, FILE.py:NAME or random", nargs="+"),
    argument("--episodes N", "of each behavior, or games of each pair (100)", type=count),
    argument("--all-checkpoints", "also score each checkpoint of a run"),
    argument("--require X", "exit with 1 if the best mean is lower", type=number),
    argument("--tournament", "play each pair against each other, as is usual with two teams"),
    argument("--alone", "with two teams, let each policy play both"),
    config_flags({"scoring": {"--success STAT": "rank by this stat of the game's"}}),
    argument("--relaunch", "start a build anew for each policy, from the seed"),
    argument("--max-episode-length N", "decisions that count (10000)", type=count),
    argument("--report FILE", "write a page that replays a few episodes"),
    argument("--json FILE", "write the results here; - is the standard output"),
    argument("--force", "let those two replace any file"),
    repeated("--policy [NAME=]P", "who plays a behavior or team unscored"),
    *_PLAYING,
)
def evaluate(args: Namespace) -> int:
    """Score policies on the same seeds, and rank them."""
    from trainers.jobs.evaluate.contestants import Options
    from trainers.jobs.evaluate.evaluation import Evaluation
    from trainers.jobs.evaluate.ranking import lines
    from trainers.results.outputs import JSON_START, Output

    config = read_config(args)
    given = {name: getattr(args, name) for name in vars(Options())}
    options = Options(**{name: value for name, value in given.items() if value is not None})
    output = Output(args.json, JSON_START, args.force) if args.json else None
    if args.report and args.report in (args.json, "-"):
        raise InputError("--report needs a file of its own.")
    with _printing_beside(output):
        evaluation = Evaluation(args.policies, config, options)
        try:
            evaluation.run()
        finally:
            data = evaluation.to_dict()
            for line in lines(data):
                print(printable(line))
            if output and (data["results"] or sys.exception() is None):
                output.write_json(data)
    if data.get("passed", True):
        return 0
    best = max((each["score"] for each in data["results"]), default=None)
    found = "No policy was scored" if best is None else f"The best mean reward is {best:.6g}"
    logger.error("%s, and --require asks for %g.", found, args.require)
    return 1


@command(
    argument("runs RUN", "a run's folder or id, or a folder of runs", nargs="+"),
    argument("--output FILE", "the page (default: report.html)"),
    _RESULTS_DIR,
    argument("--force", "let the page replace any file"),
)
def report(args: Namespace) -> None:
    """Write one HTML page on a run, or on several."""
    trainers.report(args.runs, output=args.output, results_dir=args.results_dir, force=args.force)


@command(
    repeated("--vary KEY=SPACE", "a key as for --set, and a,b,c or LOW..HIGH or log:LOW..HIGH"),
    argument("--trials N", "choices of values to try (20)", type=count),
    argument("--retests N", "fresh seeds for each leader (2)", type=int, default=2),
    argument("--episodes N", "to score a trial by (100)", type=count, default=100),
    argument("--jobs N", "trials at once (default: as the cores allow)", type=count),
    *_TRAINING,
)
def sweep(args: Namespace) -> None:
    """Search for better settings, by training many times."""
    own = {name: getattr(args, name) for name in ("vary", "trials", "retests", "episodes", "jobs")}
    trainers.sweep(args.config, live_display=True, **own, **flags.overrides(args))


@command(
    argument("config CONFIG", "the trainer YAML to judge the scene by", nargs="?"),
    _POLICY,
    *_PLAYING,
    argument("--seconds X", "the longest watch (20)", type=number, default=20.0),
    argument("--steps N", "watch so many decisions, over all agents", type=count),
    argument("--episodes N", "watch so many episodes, over all agents", type=count),
    argument(
        "--compare-time-scale X",
        "watch again at this scale; 0 skips that (default: 1, or 20 if --time-scale is 1)",
        type=number,
    ),
    argument("--report FILE", "write a report, as one HTML file"),
    argument("--write-config FILE", "write a first trainer YAML for the scene"),
    argument("--json FILE", "write the findings here; - is the standard output"),
    argument("--force", "let those three replace any file"),
)
def doctor(args: Namespace) -> int:
    """Watch a scene, and say what would stop it from learning."""
    from bridge.catalog import default_config
    from trainers.jobs.doctor.examination import examine_game
    from trainers.jobs.doctor.playtest import Length
    from trainers.jobs.doctor.report import html_report, starter_config
    from trainers.results.outputs import JSON_START, Output
    from trainers.results.pages.parts import HTML_START

    config = read_config(args, args.config or default_config(args.env))
    wanted = (args.report, HTML_START), (args.write_config, None), (args.json, JSON_START)
    page, starter, data = (Output(to, start, args.force) if to else None for to, start in wanted)
    paths = [each.path and each.path.resolve() for each in (page, starter, data) if each]
    if len(set(paths)) < len(paths):
        raise InputError("--report, --write-config and --json each need a file of their own.")

    with _printing_beside(page, starter, data):
        policies = _read_policies(args, config)
        length = Length(args.seconds, args.steps or math.inf, args.episodes or math.inf)
        examination = examine_game(config, policies, length, args.compare_time_scale)
        if not examination.playtest.monitor.connected:  # stopped while waiting
            return 0
        print("\n".join(examination.lines()), flush=True)
    if data:
        data.write_json(examination.to_dict())
    if page:
        scene = Path(config.env_settings.env_path or "The editor").name
        details = f"seed {examination.seed}, policy {', '.join(args.policy or ['random'])}"
        page.write(html_report(examination, scene, details))
    if starter and examination.playtest.notes:
        starter.write(starter_config(examination.playtest))
    elif starter:
        logger.warning("No behavior appeared, so there is no config to write.")
    return 1 if any(finding.level == "error" for finding in examination.findings) else 0


@command(
    argument("path PATH", "a config, .demo, recording, .onnx, checkpoint or run"),
    argument("--json", "print the description as JSON"),
    argument("--against PATH", "check that its sensors and actions fit this one's"),
    _RESULTS_DIR,
)
def inspect(args: Namespace) -> int:
    """Describe and check a config, demo, recording, model or run."""
    from trainers.jobs.inspect.paths import inspect_against
    from trainers.results.outputs import Output

    found = inspect_against(args.path, args.against, args.results_dir)
    if args.json:
        Output("-").write_json(found.to_dict())
    else:
        lines = f"{args.path}: a {found.kind}", *found.lines()
        print(*map(printable, lines), sep="\n", flush=True)
    for warning in found.warnings:
        logger.warning("%s", warning)
    for problem in found.problems:
        logger.error("%s", problem)
    return 2 if found.problems else 0


@command(
    argument("run RUN", "a run's folder or id, a behavior's folder, or a checkpoint"),
    argument("--output PATH", "an .onnx file, or a folder (default: in the run)"),
    argument("--best", "take the best checkpoints, even where the latest ships"),
    argument("--against PATH", "a model or doctor's JSON, for the sensors' shapes"),
    argument("--unity-package VERSION", "of com.unity.ml-agents (default: the game's)"),
    argument("--trust-code", "import the custom network that it names"),
    argument("--skill X", "play worse: 0 as random play does, 1 as the run", type=number),
    argument("--hidden-units N", "teach a smaller network", type=count),
    argument("--episodes N", "the most to check each model by (1000)", type=count, default=1000),
    repeated("--policy NAME=P", "who plays another behavior (default: the run)"),
    config_flags({**flags.PLAY_FLAGS, **flags.PLAYER_FLAGS}),
)
def export(args: Namespace) -> None:
    """Write ONNX from a checkpoint, or with a game a weaker or smaller model."""
    from trainers.results.folder import find_checkpoints, is_behavior_folder

    config, remakes = read_config(args), args.skill is not None or args.hidden_units
    if args.env and not remakes:
        raise InputError("export needs a game only for --skill or --hidden-units. Add one of them.")
    results_dir = config.checkpoint_settings.results_dir
    paths = find_checkpoints(args.run, results_dir, best=args.best)

    # Only now, so that a wrong path fails before torch loads.
    from trainers.jobs.export import export
    from trainers.jobs.ship import ship

    options = {key: getattr(args, key) for key in ("trust_code", "against", "unity_package")}
    if remakes:
        run = paths[0].resolve().parents[1] if is_behavior_folder(paths[0].parent) else paths[0]
        args.policy = [str(run), *(args.policy or ())]
        order = args.skill, args.hidden_units, args.episodes
        options["remake"] = partial(ship, config, _read_policies(args, config), *order)
    export(args.run, paths, args.output, results_dir, **options)


def _read_policies(args: Namespace, config: RunConfig) -> PolicyMap:
    from trainers.play.policies import PolicyMap

    seed, deterministic = config.env_settings.draw_seed(), bool(args.deterministic)
    choices, results = args.policy or ["random"], config.checkpoint_settings.results_dir
    return PolicyMap(choices, seed, deterministic, results, args.best, args.trust_code)


def _printing_beside(*outputs: Output | None) -> AbstractContextManager[object]:
    """If one of them is the standard output, prints go to stderr, and a heuristic's too."""
    is_taken = any(each and each.path is None for each in outputs)
    return redirect_stdout(sys.stderr if is_taken else sys.stdout)
