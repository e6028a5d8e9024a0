import pytest
import yaml

from bridge.sim.scenes.balance import Balance
from tests.docs import code_blocks, run_blocks
from tests.offline.data import record, unique_rows
from trainers import train


def test_the_pages_examples_run(tmp_path, monkeypatch):
    pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    rows = unique_rows(record(tmp_path / "data", Balance(4), 400, max_rows=150))
    found = run_blocks("files.md")
    assert len(found["transitions"]) == (rows["to"] >= 0).sum()
    earned = pytest.approx(rows["reward"].sum(), abs=1e-3)
    assert found["transitions"].reward.sum() == earned
    assert found["earned"] == earned

    [config] = code_blocks("trainers.md", "yaml")
    assert list(train(yaml.safe_load(config), data=["data"], max_steps=256).models) == ["Balance"]
