"""A program or a command line that follows a release's manual still works.

Each `fixtures/manual-*` folder has that release's examples, page by page. Never edit them.
"""

from pathlib import Path

import pytest

from bridge.sim.scenes.balance import Balance
from tests.docs import code_blocks, run_blocks
from tests.offline.data import record
from tests.scenes import Identity
from tests.training import read_json, small, train_on
from trainers import train
from trainers.cli import main, parser_of

MANUALS = sorted(Path(__file__).parents[1].glob("fixtures/manual-*"))


@pytest.fixture(params=MANUALS, ids=lambda path: path.name)
def manual(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


def skip_while_unchanged(manual, page, own_test, languages=("python",)):
    """For the slow pages, whose own tests run today's examples."""
    assert f'_blocks("{page}"' in (Path(__file__).parents[1] / own_test).read_text(encoding="utf-8")

    def examples(**where):
        return [it.strip() for each in languages for it in code_blocks(page, each, **where)]

    if examples(manual=manual) == examples():
        pytest.skip(f"today's {page} has the same examples, and its own test runs them")


def test_every_flag_is_still_known(manual):
    for command, flags in read_json(manual / "flags.json").items():
        parser = parser_of(command)
        assert not set(flags.split()) - set(parser._option_string_actions), command


def test_training_callbacks_and_the_manuals_learner(manual):
    skip_while_unchanged(manual, "python.md", "run/test_python.py", ("python", "py"))
    Path("reinforce.py").write_text(*code_blocks("python.md", "py", manual), encoding="utf-8")
    names = run_blocks("python.md", manual)
    assert names["longer"].behaviors["Balance"]["training_steps"] >= 4000
    assert names["stopped"].status == "stopped"
    assert names["own"].behaviors["Balance"]["updates"] > 0


def test_the_walkthrough(manual):
    for language in ("python", "yaml"):
        for block in code_blocks("walkthrough.md", language, manual):
            Path(block.split()[1]).write_text(block, encoding="utf-8")  # named in its first line
    for line in filter(None, "".join(code_blocks("walkthrough.md", "sh", manual)).splitlines()):
        words = line.split()[1:]
        if "--steps" in words:  # nothing reads these results, and later flags win
            words += ["--steps", "1600"]
        if words[0] == "sweep":
            words += ["--max-steps", "2000", "--episodes", "8"]
        assert main(words) == 0, line


def test_the_adapters(manual):
    skip_while_unchanged(manual, "adapters.md", "adapters/test_examples.py")
    names = run_blocks("adapters.md", manual)
    assert len(names["returns"]) >= 100 and names["model"].num_timesteps == 256


def test_a_pool_of_players(manual):
    assert run_blocks("players.md", manual)["exchanges"] >= 100


def test_evaluating(manual):
    assert run_blocks("evaluate.md", manual)["best"]["behaviors"]["Balance"]["episodes"] == 32


def test_reading_recordings(manual):
    pytest.importorskip("pandas")
    record(Path("data"), Balance(4), 400, max_rows=150)
    names = run_blocks("recordings.md", manual)
    assert names["earned"] == pytest.approx(names["transitions"].reward.sum(), abs=1e-3)
    assert names["earned"] > 0


def test_a_side_channel(manual):
    chat = run_blocks("protocol.md", manual)["Chat"]()
    chat.say("hi")
    assert [bytes(each) for each in chat.message_queue] == [b"\x02\x00\x00\x00hi"]


def test_a_simulator(manual):
    Path("echo.py").write_text(*code_blocks("simulators.md", manual=manual), encoding="utf-8")
    assert train(small(max_steps=600), env="echo.py").behaviors["Echo"]["updates"] > 0


def test_a_network_and_a_heuristic(manual, tmp_path):
    Path("mine.py").write_text(*code_blocks("networks.md", manual=manual), encoding="utf-8")
    config = small(network_settings={"custom_network": "mine.py:Residual"}, max_steps=600)
    assert train_on(Identity(0, (3,)), config, tmp_path).models["Identity"].exists()
    Path("goalie.py").write_text(code_blocks("debugging.md", manual=manual)[0], encoding="utf-8")
    played = train_on(Identity(0, (3,)), small(policy="goalie.py:act", max_steps=96), tmp_path)
    assert played.behaviors["Identity"]["steps"] >= 96
