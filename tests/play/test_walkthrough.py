from pathlib import Path

from tests.docs import code_blocks
from tests.training import read_json
from trainers import load_config
from trainers.cli import main


def test_the_walkthrough_does_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for language in ("python", "yaml"):
        for block in code_blocks("walkthrough.md", language):
            Path(block.split()[1]).write_text(block, encoding="utf-8")  # named in its first line
    for line in filter(None, "".join(code_blocks("walkthrough.md", "sh")).splitlines()):
        assert main(line.split()[1:]) == 0, line

    def score(name):
        return read_json(tmp_path / f"{name}.json")["behaviors"]["Balance"]["mean_reward"]

    assert "Found nothing wrong" in capsys.readouterr().out
    assert round(score("script")) == 100
    assert score("clone") > 90
    assert score("before") < 50
    best, other = read_json(tmp_path / "ranking.json")["results"]
    assert (best["policy"], best["tied_with"]) == ("tuned", [])
    assert best["score"] > 70 and other["score"] < 50
    assert (
        load_config("results/rates/best.yaml").behaviors["Balance"].hyperparameters.learning_rate
        == 1e-3
    )
