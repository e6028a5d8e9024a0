"""Tapes and threads change how long an update takes, and nothing else."""

import threading

import pytest
import torch

from bridge import BehaviorSpec
from tests.networks.samples import NETWORKS
from tests.off_policy.harness import Run, settings_for
from tests.scenes import SpecScene
from tests.training import small, train_on
from trainers.algorithms import descent
from trainers.algorithms.descent import descend
from trainers.algorithms.replay import practice
from trainers.networks.tape import Taped
from trainers.networks.tensors import torch_threads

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


@pytest.mark.parametrize(
    ("threads", "plain", "apart"), [(2, False, True), (1, False, False), (2, True, False)]
)
def test_steps_run_side_by_side_only_with_threads_to_share(threads, plain, apart):
    seen = {}

    def step(name):
        def take(batch):
            seen[name] = threading.get_ident(), torch.get_num_threads()
            return {name: batch * 2}

        return take

    with torch_threads(threads):
        losses = descend([step("a"), step("b")], list(torch.arange(2)), plain=plain)
        assert torch.get_num_threads() == threads
    assert {name: each.tolist() for name, each in losses.items()} == {"a": [0, 2], "b": [0, 2]}
    assert (seen["a"][0] != seen["b"][0]) == apart
    assert seen["a"][1] == seen["b"][1] == (1 if apart else threads)


@pytest.mark.parametrize("first", [False, True])
def test_a_step_that_fails_is_reported_and_leaves_no_thread(first):
    def broken(batch):
        raise ArithmeticError

    steps, before = [lambda batch: {"a": batch}, broken], threading.active_count()
    with torch_threads(2), pytest.raises(ArithmeticError):
        descend(steps[::-1] if first else steps, list(torch.arange(3)), plain=False)
    assert threading.active_count() == before
