from tests.docs import run_blocks


def test_the_examples_of_the_adapters_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = run_blocks("adapters.md")
    assert len(script["returns"]) >= 100
    assert script["falls"] > 0
    assert script["result"].behaviors["Balance"]["steps"] >= 2000
    assert script["model"].num_timesteps == 256
    assert all(script["terminated"].values())
