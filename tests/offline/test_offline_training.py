from dataclasses import replace

import numpy as np
import pytest
import torch

from bridge.errors import InputError
from bridge.sim.local import LocalPlayers
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Actions
from tests.offline.data import (
    EVERYTHING,
    VECTOR,
    Scripted,
    demo_file,
    demo_records,
    play,
    record,
)
from tests.scenes import Identity, SpecScene
from trainers import train
from trainers.export.runtime import OnnxPolicy


def config(trainer="bc", *, steps=6000, network=None, gamma=0.99, **hyperparameters):
    behavior = {
        "trainer_type": trainer,
        "max_steps": steps,
        "hyperparameters": {"batch_size": 64, "learning_rate": 0.01, **hyperparameters},
        "network_settings": {"hidden_units": 32, "num_layers": 1, **(network or {})},
        "reward_signals": {"extrinsic": {"gamma": gamma}},
    }
    return {"default_settings": behavior}


def fit(folder, settings, **flags):
    flags = {"data": [str(folder / "data")], "results_dir": folder, "seed": 1, **flags}
    return train(settings, **flags)


def expert(scene):
    return Scripted(lambda _: Actions(scene.values.astype("f4"), scene.choices.astype("i4")))


def score(scene, policy, decisions=800):
    scene.returns.clear()
    list(play(LocalPlayers([scene], seed=9), policy, decisions))
    return scene.score


@pytest.mark.parametrize(
    "kinds",
    [
        {"continuous": 2},
        {"branches": (3, 4), "masks": True},
        {"continuous": 1, "branches": (3,), "image": True},
    ],
    ids=["continuous", "masked", "hybrid-image"],
)
def test_the_exported_clone_plays_like_the_expert(tmp_path, kinds):
    scene = Identity(**kinds)
    record(tmp_path / "data", scene, 800, expert(scene), max_rows=500)
    result = fit(tmp_path, config(steps=8000, network={"normalize": True}))
    model = result.models["Identity"].read_bytes()
    assert score(scene, OnnxPolicy(model, scene.spec, deterministic=True)) > 0.95
    assert scene.forbidden == 0
    summary = result.behaviors["Identity"]
    assert (summary["steps"], summary["updates"]) == (8000, 8000 // 64)


@pytest.mark.parametrize("memory", [None, {"sequence_length": 3, "memory_size": 16}])
def test_a_clone_with_memory_remembers_across_windows_and_shards(tmp_path, memory):
    scene = Identity(branches=(2,), episode_length=5, remember=True)
    record(tmp_path / "data", scene, 800, expert(scene), horizon=2, max_rows=100)
    policy = fit(tmp_path, config(network={"memory": memory})).learners["Identity"].policy
    assert (score(scene, policy, 2000) > 0.9) == bool(memory)


@pytest.mark.parametrize("kinds", [{"continuous": 1}, {"branches": (4,)}])
def test_marwil_beats_cloning_on_a_mix_of_good_and_random_play(tmp_path, kinds):
    scene, scores = Identity(**kinds), {}
    record(tmp_path / "data", scene, 800, expert(scene))
    record(tmp_path / "data", scene, 2400, seed=1)
    for trainer in ("bc", "marwil"):
        learner = fit(tmp_path, config(trainer, steps=10_000), run_id=trainer).learners["Identity"]
        scores[trainer] = score(scene, learner.policy)
    assert scores["marwil"] > max(0.8, scores["bc"] + 0.1)


@pytest.mark.parametrize("interrupted", [True, False])
def test_a_timeout_bootstraps_and_a_terminal_does_not(tmp_path, interrupted):
    # Observations are noise, so the value is the mean return of an episode's four steps.
    value = 4 if interrupted else np.mean([sum(0.75**k for k in range(n)) for n in (1, 2, 3, 4)])
    scene = SpecScene(VECTOR, 16, episode_length=4, interrupted=interrupted)
    record(tmp_path / "data", scene, 800, horizon=1, max_rows=70)
    critic = fit(tmp_path, config("marwil", steps=10_000, gamma=0.75)).learners["Ball"].critic
    with torch.no_grad():
        assert critic([2 * torch.rand(200, 3) - 1]).mean() == pytest.approx(value, rel=0.05)


def test_a_demo_trains_and_the_run_resumes(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.demo").write_bytes(demo_file(demo_records([9, 9], "current"))[0])
    first = fit(tmp_path, config("marwil", steps=640))
    still = fit(tmp_path, config("marwil", steps=1280, learning_rate=0), resume=True)
    assert (still.behaviors["Ball"]["steps"], still.behaviors["Ball"]["updates"]) == (1280, 20)
    torch.testing.assert_close(*(run.learners["Ball"].actor.state_dict() for run in (first, still)))


def test_a_seed_repeats_a_run_of_several_behaviors(tmp_path):
    for spec in (VECTOR, EVERYTHING):
        record(tmp_path / "data", SpecScene(spec, masks=True), 100)  # random play ignores masks
    network = {"vis_encode_type": "fully_connected"}
    runs = [fit(tmp_path, config("marwil", steps=300, network=network), run_id=n) for n in "ab"]
    for name in ("Ball", "Everything"):
        states = [run.learners[name].state_dict() for run in runs]
        torch.testing.assert_close(*states, rtol=0, atol=0)
    learner = runs[0].learners["Everything"]
    losses = learner.update(learner.buffer.sample(64))
    assert losses["Losses/Policy Loss"] < 1000


def test_the_shuffle_buffer_keeps_to_the_memory_budget(tmp_path):
    spec = BehaviorSpec("Wide", (SensorSpec("wide", (1000,)),), 1)
    record(tmp_path / "data", SpecScene(spec, 16), 1600)  # 6 MB
    budget = 2_400_000  # of which a behavior that the config doesn't list gets half
    buffer = fit(tmp_path, config(steps=2000), memory_budget=budget).learners["Wide"].buffer
    assert budget / 4 < sum(column.nbytes for column in buffer.table.columns.values()) < budget / 2
    with pytest.raises(InputError, match="Raise --memory-budget"):
        fit(tmp_path, config(), memory_budget=100_000, run_id="small")


def test_actions_beyond_the_range_are_clipped_with_a_warning(tmp_path, caplog):
    policy = Scripted(lambda steps: Actions(np.tile(np.float32([5, -0.5]), (len(steps), 1))))
    record(tmp_path / "data", SpecScene(VECTOR), 100, policy)
    actor = fit(tmp_path, config(steps=4000, learning_rate=0.03)).learners["Ball"].actor
    with torch.no_grad():
        mean = actor([2 * torch.rand(200, 3) - 1], None)[0].mean.mean(dim=0)
    assert mean.tolist() == pytest.approx([3, -1.5], abs=0.1)
    assert caplog.text.count("beyond -1 to 1") == 1


def test_the_only_behavior_takes_the_configs_name(tmp_path, caplog):
    record(tmp_path / "data", SpecScene(VECTOR), 20)
    result = fit(tmp_path, {"behaviors": {"Bat": config(steps=64)["default_settings"]}})
    assert list(result.models) == ["Bat"]
    assert "The data is of 'Ball'. It trains 'Bat'" in caplog.text


def test_data_and_config_that_do_not_match_say_how(tmp_path, caplog):
    record(tmp_path / "data", SpecScene(VECTOR), 20)
    bc = config(steps=64)["default_settings"]
    with pytest.raises(InputError, match="data has 'Ball', but the config has 'Bat', 'Net'"):
        fit(tmp_path, {"behaviors": {"Bat": bc, "Net": bc}})
    with pytest.raises(InputError, match="ppo`, which needs a game"):
        fit(tmp_path, {"behaviors": {"Bat": bc, "Ball": {}}})
    with pytest.raises(InputError, match="need a game"):
        fit(tmp_path, config(), record=str(tmp_path / "again"))

    record(tmp_path / "data", SpecScene(EVERYTHING), 20)
    assert list(fit(tmp_path, {"behaviors": {"Ball": bc}}).behaviors) == ["Ball"]
    assert "doesn't list 'Everything'" in caplog.text

    more = {"resume": True, "max_steps": 500}
    record(tmp_path / "wider", SpecScene(replace(VECTOR, continuous_size=3)), 20)
    with pytest.raises(InputError, match="continuous actions: 2 vs 3"):
        fit(tmp_path, config(), data=[str(tmp_path / "wider")], **more)
    record(tmp_path / "other", SpecScene(replace(VECTOR, name="Bat")), 20)
    with pytest.raises(InputError, match="run has 'Ball', but the data doesn't"):
        fit(tmp_path, config(), data=[str(tmp_path / "other")], **more)


def test_cloning_reads_a_grid_by_its_blocks(tmp_path):
    spec = BehaviorSpec("Ball", (SensorSpec("cells", (2, 8, 8)),), 2)
    record(tmp_path / "data", SpecScene(spec), 200)
    result = fit(tmp_path, config(steps=256, network={"vis_encode_type": "grid"}))
    assert result.behaviors["Ball"]["updates"] == 4
