"""Tapes and threads change how long an update takes, and nothing else."""

import copy
import pickle
import threading
import time

import pytest
import torch

from bridge import BehaviorSpec
from tests.networks.samples import NETWORKS
from tests.off_policy.harness import Run, settings_for
from tests.scenes import SpecScene
from tests.training import small, train_on
from trainers.accel.tape import Taped
from trainers.algorithms import descent
from trainers.algorithms.descent import Background
from trainers.algorithms.ppo import PPO
from trainers.algorithms.sac import SAC
from trainers.buffers.replay import practice
from trainers.config import BehaviorSettings

HYPER = {"batch_size": 8, "buffer_size": 96, "num_epoch": 3, "learning_rate_schedule": "linear"}


def with_and_without_tapes(module, monkeypatch, train):
    """Checks that `train` gives the same either way. Returns why each tape was refused."""
    tapes = []
    monkeypatch.setattr(module, "Taped", lambda step: tapes.append(Taped(step)) or tapes[-1])
    taped = train("taped")
    monkeypatch.setattr(module, "Taped", lambda step: step)
    torch.testing.assert_close(taped, train("plain"), rtol=0, atol=0)
    return [each.refusal for each in tapes]


def scene_for(network):
    sensors = [each for each in NETWORKS[network][0] if each.name != "bytes"]
    return SpecScene(BehaviorSpec("A", tuple(sensors), 2, (2, 3)), 4, group_size=2, masks=True)


@pytest.mark.parametrize(
    ("trainer", "network"),
    [("ppo", each) for each in ("normalized", "simple", "resnet", "entities", "goal", "memory")]
    + [("poca", "vector"), ("poca", "everything")],
)
def test_on_policy_updates_are_taped_and_the_same(trainer, network, monkeypatch, tmp_path):
    settings = {"hidden_units": 8, **NETWORKS[network][1]}
    config = small(
        trainer_type=trainer, hyperparameters=HYPER, network_settings=settings, max_steps=260
    )

    def train(name):
        return train_on(scene_for(network), config, tmp_path / name).learners["A"].state_dict()

    assert set(with_and_without_tapes(descent, monkeypatch, train)) == {None}


@pytest.mark.parametrize(
    ("trainer", "network", "tapes"),
    [("sac", "normalized", 1), ("sac", "memory", 1), ("td3", "simple", 2), ("ddpg", "goal", 1)],
)
def test_off_policy_updates_are_taped_and_the_same(trainer, network, tapes, monkeypatch):
    settings = settings_for(trainer, NETWORKS[network][1], batch_size=8, steps_per_update=8)

    def train(_):
        return Run(scene_for(network), settings).train(300).learner.state_dict()

    assert with_and_without_tapes(practice, monkeypatch, train) == [None] * tapes


def test_a_users_network_is_never_taped(monkeypatch, tmp_path):
    monkeypatch.delattr(descent, "Taped")
    config = small(hyperparameters=HYPER, network_settings=NETWORKS["custom"][1], max_steps=260)
    assert train_on(scene_for("custom"), config, tmp_path).behaviors["A"]["updates"] >= 32


class CountingSAC(SAC):
    calls = 0

    def update(self, batch):
        self.calls += 1
        return super().update(batch)


class CountingPPO(PPO):
    calls = 0

    def value(self, batch):
        self.calls += torch.is_grad_enabled()
        return super().value(batch)


@pytest.mark.parametrize(("trainer", "subclass"), [("sac", CountingSAC), ("ppo", CountingPPO)])
def test_a_subclass_runs_its_python_at_every_step(trainer, subclass, monkeypatch):
    base = subclass.__base__
    monkeypatch.setattr(f"{base.__module__}.{base.__name__}", subclass)
    on_policy = BehaviorSettings.model_validate({"hyperparameters": HYPER})
    settings = settings_for(trainer, batch_size=8) if trainer == "sac" else on_policy
    learner = Run(scene_for("vector"), settings).train(300).learner
    assert learner.calls == learner.updates >= 32


def test_a_copy_of_a_taped_learner_trains_its_own_weights():
    run = Run(scene_for("vector"), settings_for("sac", batch_size=8)).train(200)
    original, before = run.learner, copy.deepcopy(run.learner.state_dict())
    twin = run.learners["A"] = pickle.loads(pickle.dumps(copy.deepcopy(original)))
    run.train(100)
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)
    assert twin.optimizer.step == twin.updates > original.updates


def test_a_background_descent_has_its_own_threads_and_gives_every_loss():
    def step(batch):
        return {"loss": batch * 2, "threads": torch.tensor(torch.get_num_threads())}

    before = threading.active_count(), torch.get_num_threads()
    losses = Background(step, list(torch.arange(2)), threads=3).result()
    assert {tag: each.tolist() for tag, each in losses.items()} == {
        "loss": [0, 2],
        "threads": [3, 3],
    }
    assert (threading.active_count(), torch.get_num_threads()) == before


def test_a_background_descent_that_is_given_up_ends_after_the_present_step():
    began, taken = threading.Event(), []

    def step(batch):
        began.set()
        time.sleep(0.2)
        return taken.append(batch) or {}

    fit = Background(step, list(torch.arange(30)), threads=1)
    began.wait()
    fit.give_up()
    assert 1 <= len(taken) < 30
