"""`playbridge train` against Unity's own client, with that client's configs."""

import pytest

from tests.link.helpers import script
from tests.run.commands import free_port, press_play
from tests.run.helpers import Hooks, board, latest, same
from tests.training import read_json, small
from trainers import train


@pytest.mark.parametrize(("scene", "target"), [("Corridor", 0.8), ("Pixels", 0.9)])
def test_ppo_solves_the_scene(
    cli, tmp_path, monkeypatch, unity_builds, unity_configs, scene, target
):
    for grace in ("QUIT_GRACE", "LAST_STEP_GRACE"):  # for the status, on however busy a machine
        monkeypatch.setattr(f"bridge.link.pool.{grace}", 60)
    game = f'"{unity_builds}/{scene}.x86_64" "$@"; echo $? >> "{tmp_path}/statuses"'
    flags = "--env", script(tmp_path / "game", game), "--seed", 1, "--target-reward", target
    status, said = cli("train", unity_configs / f"{scene}.yaml", *flags)
    entry = read_json(tmp_path / "results/ppo/summary.json")["behaviors"][scene]
    assert status == 0
    assert entry["mean_reward"] >= target
    assert "Warning" not in said
    assert (tmp_path / "statuses").read_text() == "0\n"  # 3 tells of a masked action
    assert (tmp_path / f"results/ppo/{scene}.onnx").exists()


def play_once(build, folder, config, frames):
    """Trains from Play to Stop, so that every message is answered. Gives both sides' counts."""
    port, editors = free_port(), []
    flags = "--frames", frames, "--ledger", folder / "ledger.json"
    hooks = Hooks(
        on_start=lambda run: editors.append(press_play(build, port, *flags)),
        on_harvest=lambda run, harvest: harvest.breaks and run.stop(),
    )
    try:
        result = train(config, editor_port=port, results_dir=folder, seed=1, callbacks=[hooks])
        assert editors[0].wait(120) == 0
    finally:
        editors[0].kill()
    ledger = read_json(folder / "ledger.json")
    return result, {name: ledger["behaviors"][f"{name}?team=0"] for name in result.behaviors}


def test_counts_equal_the_ledger_on_switch(unity_builds, unity_configs, tmp_path):
    build, config = unity_builds / "Switch.x86_64", unity_configs / "Switch.yaml"
    result, ledger = play_once(build, tmp_path, config, 3000)
    assert set(ledger) == {"SwitchA", "SwitchB", "SwitchLate"}
    for name, theirs in ledger.items():
        ours = result.behaviors[name]
        dones = "terminal", "interrupted", "zero_step"
        assert ours["steps"] == theirs["decisions"]
        assert sum(map(ours["episodes"].get, dones)) == sum(map(theirs.get, dones))
        assert ours["reward_sum"] == pytest.approx(theirs["reward"])
    entries = result.behaviors.values()
    assert all(sum(it["episodes"][kind] for it in entries) for kind in ("switched", "zero_step"))
    assert sum(it["peak_live_agents"] for it in entries) <= 15


def test_balance_is_solved_and_its_counts_equal_the_ledger(unity_builds, unity_configs, tmp_path):
    build, config = unity_builds / "Balance.x86_64", unity_configs / "Balance.yaml"
    result, ledger = play_once(build, tmp_path, config, 30_000)
    ours, theirs = result.behaviors["Balance"], ledger["Balance"]
    assert ours["best"]["score"] >= 95
    assert theirs["interrupted"] > 0
    assert ours["episodes"] == {
        **{kind: theirs[kind] for kind in ("terminal", "interrupted", "zero_step")},
        "switched": 0,
        "abandoned": theirs["unfinished"],
    }
    assert (ours["steps"], ours["peak_live_agents"]) == (theirs["decisions"], 12)
    assert board(result.folder / "Balance").Scalars("Balance/Mass")[0].value == 1


@pytest.mark.parametrize("players", [{}, {"num_envs": 2, "lock_step": True}])
def test_a_seed_repeats_a_run(unity_builds, tmp_path, players):
    flags = {"env": unity_builds / "Balance", "results_dir": tmp_path, "seed": 3, **players}
    first, again = (train(small(), **flags) for _ in range(2))
    assert first.behaviors == again.behaviors
    assert same(latest(first.folder, "Balance").learner, latest(again.folder, "Balance").learner)
