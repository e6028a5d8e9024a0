"""Through `train`, with its checkpoints and exports."""

import time
from pathlib import Path

import numpy as np
import pytest

from bridge.sim.local import LocalPlayers
from bridge.specs import BehaviorSpec, SensorSpec
from tests.off_policy.group_scenes import Relay
from tests.off_policy.harness import Run, settings_for
from tests.scenes import Identity, SpecScene
from trainers import load_config, train
from trainers.algorithms.maddpg import MADDPG
from trainers.buffers import ReplayBuffer
from trainers.export.loader_checks import check_model

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))


def run(scene, settings, folder, steps, **flags):
    config = {"default_settings": settings.model_dump(mode="json")}
    players = LocalPlayers([scene])
    return train(config, players=players, results_dir=folder, seed=1, max_steps=steps, **flags)


@pytest.mark.parametrize("trainer", ["sac", "td3", "ddpg"])
def test_it_exports_and_resumes_with_its_buffer(trainer, tmp_path):
    settings = settings_for(trainer, {"normalize": True}, save_replay_buffer=True)
    scene = Identity(1, (2,))
    assert run(scene, settings, tmp_path, 160).behaviors["Identity"]["updates"] == 15
    result = run(scene, settings, tmp_path, 320, resume=True)
    assert result.behaviors["Identity"]["updates"] == 55
    assert check_model(result.models["Identity"].read_bytes(), scene.spec) == []


def test_a_group_of_two_behaviors_resumes_and_each_actor_exports_alone(tmp_path):
    settings = settings_for("maddpg", batch_size=8, save_replay_buffer=True)
    run(Relay(), settings, tmp_path, 160)
    result = run(Relay(), settings, tmp_path, 320, resume=True)
    for spec in (Relay.scout, Relay.pilot):
        assert result.behaviors[spec.name]["updates"] == 55
        assert check_model(result.models[spec.name].read_bytes(), spec) == []
    scouts, pilots = (result.learners[name].replay.table for name in ("Scout", "Pilot"))
    assert scouts.holds(pilots.columns["mates"][: pilots.size, 0]).all()


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_a_shipped_config_loads(path):
    assert load_config(path).behaviors


def test_unitys_own_sac_configs_train(unity_samples):
    spec = BehaviorSpec("A", (SensorSpec("x", (4,)),), 1, (2,))
    paths = (unity_samples / "configs" / "sac").glob("*.yaml")
    configs = [each for path in paths for each in load_config(path).behaviors.values()]
    configs = [each for each in configs if "gail" not in each.reward_signals]  # it needs its game
    assert configs
    for settings in configs:
        hyper = settings.hyperparameters.model_copy(update={"buffer_init_steps": 0})
        scene = SpecScene(spec, agents=hyper.batch_size // 2, episode_length=2)
        trained = Run(scene, settings.model_copy(update={"hyperparameters": hyper}))
        trained.train(hyper.batch_size)
        assert trained.learner.updates and np.isfinite(list(trained.metrics.values())).all()


@pytest.mark.parametrize("trainer", ["sac", "td3", "ddpg"])
def test_it_balances_the_real_clients_ball(trainer, unity_builds, tmp_path):
    path = next(each for each in CONFIGS if each.stem == f"Balance-{trainer}")
    env = str(unity_builds / "Balance.x86_64")
    result = train(path, env=env, results_dir=tmp_path, seed=1, max_steps=96_000, timeout_wait=600)
    assert result.behaviors["Balance"]["mean_reward"] >= 95


def test_no_replay_is_saved_while_a_threaded_mate_may_write_to_it(monkeypatch, tmp_path):
    learning, overlaps, learn = [], [], MADDPG.learn

    def slowly(learner, *given):
        learning.append(learner)
        time.sleep(0.2 * (learner.spec.name == "Pilot"))
        metrics = learn(learner, *given)
        learning.pop()
        return metrics

    monkeypatch.setattr(MADDPG, "learn", slowly)
    monkeypatch.setattr(ReplayBuffer, "save", lambda *_: overlaps.append(len(learning)))
    behavior = {"threaded": True, "checkpoint_interval": 32}
    settings = settings_for("maddpg", behavior=behavior, batch_size=1, buffer_init_steps=0)
    run(Relay(), settings, tmp_path, 64)
    assert overlaps and not any(overlaps)
