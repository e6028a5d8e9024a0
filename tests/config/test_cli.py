import io
import logging
import subprocess
import sys

import pytest

from bridge.errors import InputError, PlayerError
from trainers import cli
from trainers.cli import flags
from trainers.config import load_config


@pytest.fixture
def probe(monkeypatch):
    """Runs `action(args)` as a command that has train's flags, and returns the exit status."""

    def probe(words, action):
        monkeypatch.setitem(cli.COMMANDS, "probe", cli.COMMANDS["train"]._replace(run=action))
        return cli.main(["probe", *words])

    return probe


@pytest.fixture
def parse(probe):
    def parse(line):
        configs = []
        assert probe(line.split(), lambda args: configs.append(flags.read_config(args))) == 0
        return configs[0]

    return parse


def raising(error):
    def action(args):
        flags.read_config(args, args.config)
        raise error

    return action


def test_negative_numbers_and_abbreviations_are_taken(parse):
    config = parse("--seed -1 --target-reward -1e2 --max-lifetime-restarts=-1 --num-area=4")
    assert config.for_behavior("A").early_stop.target_reward == -100
    assert (config.env_settings.max_lifetime_restarts, config.env_settings.num_areas) == (-1, 4)


def test_env_args_takes_the_rest_of_the_line(parse):
    rest = "--no --seed 5 -- -1e3 --help --debug"
    config = parse(f"--env game --seed 1 --env-args {rest}")
    assert config.env_settings.env_args == rest.split()
    assert config.env_settings.seed == 1 and not config.debug


def test_every_flag_changes_the_config():
    samples = {"SIZE": "3MB", "DEVICE": "cpu", "...": ["a"], "": True}
    samples |= {"KEY=VALUE": ["max_steps=3"], "NAME=X": ["mass=3"], "PART=WEIGHT": ["goal=3"]}
    base = {"default_settings": {"trainer_type": "mine:Learner"}}
    base |= {"env_settings": {"env_path": "game"}, "ray_settings": {"address": "local"}}

    for group in (flags.PLAYER_FLAGS | flags.TRAIN_FLAGS).values():
        for usage in group.keys() - {"--train", "--torch", "--tensorflow"}:
            flag, _, value = usage.partition(" ")
            given = {flag[2:].replace("-", "_"): samples.get(value, "3")}
            assert load_config(base, given) != load_config(base), flag


@pytest.mark.parametrize(
    ("error", "status", "shown"),
    [
        (InputError("bad file"), 2, "Error: bad file\n"),
        (PlayerError("gone\n\x1b[2J"), 1, "Error: gone\n  \\x1b[2J\n"),
        (
            KeyError("a"),
            1,
            "Error: Unexpected KeyError: 'a'\n  Add --debug to see the traceback.\n",
        ),
        (KeyboardInterrupt(), 0, ""),
    ],
)
def test_a_failure_is_a_status_and_a_few_lines(probe, capsys, error, status, shown):
    assert probe([], raising(error)) == status
    assert capsys.readouterr().err == shown


def test_debug_shows_the_traceback_as_a_flag_or_a_key(probe, capsys, tmp_path):
    (tmp_path / "run.yaml").write_text("debug: true")
    for word in ("--debug", str(tmp_path / "run.yaml")):
        assert probe([word], raising(InputError("bad"))) == 2
        assert "Traceback" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--run_id=a"], "Did you mean --run-id?"),
        (["\u2014force"], "typographic dash"),
        (["my", "config.yaml"], "needs quotes"),
        (["--seed"], "expected one argument"),
        (["--time-scale", "0"], "--time-scale is '0': it should be greater than 0"),
    ],
)
def test_bad_usage_is_status_2_with_its_cure(probe, capsys, words, cause):
    assert probe(words, raising(AssertionError())) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        ([], 2, "commands:"),
        (["--version"], 0, "playbridge 0."),
        (["trian"], 2, "invalid choice: 'trian' (choose from"),
    ],
)
def test_a_line_with_no_command(capsys, words, status, shown):
    assert cli.main(words) == status
    assert shown in "".join(capsys.readouterr())


def test_a_console_that_cant_encode_a_name_spells_it_out(probe, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="ascii", newline="\n", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(sys, "stderr", console)

    def action(args):
        print("球")
        logging.getLogger("bridge.link").warning("%s", "球\x07")

    assert probe([], action) == 0
    assert console.buffer.getvalue() == b"\\u7403\nWarning: \\u7403\\x07\n"


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return set(done.stdout.decode().splitlines()[-1].split())


@pytest.mark.parametrize("command", ["", *cli.COMMANDS])
def test_help_imports_nothing_heavy(command):
    words = [*command.split(), "--help"]
    modules = imported_by(f"from trainers.cli import main\nassert main({words}) == 0")
    assert "argparse" in modules
    assert not modules & {"pydantic", "numpy", "grpc", "torch", "yaml", "rich"}


def test_loading_a_config_imports_nothing_heavy():
    modules = imported_by("from trainers.config import load_config\nload_config()")
    assert "trainers.config.hyperparameters" in modules
    assert not modules & {"numpy", "grpc", "torch"}


def test_every_flag_of_ml_agents_for_the_game_reaches_the_players_settings(parse):
    numbers = ["base_port", "num_envs", "num_areas", "timeout_wait", "max_lifetime_restarts"]
    numbers += ["restarts_rate_limit_n", "restarts_rate_limit_period_s", "width", "height"]
    numbers += ["quality_level", "time_scale", "target_frame_rate", "capture_frame_rate"]
    given = {name: value for value, name in enumerate(numbers, 101)}
    line = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in given.items())
    config = parse(f"{line} --env game --no-graphics --no-graphics-monitor --env-args -x")
    players = config.player_settings(seed=0)
    given |= {"env": "game", "no_graphics": True, "no_graphics_monitor": True, "env_args": ("-x",)}
    assert given.items() <= (vars(players) | vars(players.engine)).items()
