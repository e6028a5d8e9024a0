"""Tapes, kernels and threads change how long an update takes, and nothing else."""

import copy
import pickle
import threading
from collections import Counter

import pytest
import torch

from tests.algorithms.tiny import assert_same_state, run, scene_for
from tests.off_policy.harness import Run, settings_for
from trainers import Callback
from trainers.accel import tape
from trainers.accel.tape import Taped
from trainers.algorithms.ppo import PPO
from trainers.algorithms.sac import SAC
from trainers.config.trainer_types import TRAINER_TYPES

ROUNDING = {"rtol": 1e-3, "atol": 2e-5}  # a fiftieth of one of Adam's steps


@pytest.fixture
def tapes(monkeypatch):
    """All that are made. Tapes and fast acting are checked against torch often."""
    made = []
    monkeypatch.setattr(tape, "Taped", lambda step: made.append(Taped(step)) or made[-1])
    monkeypatch.setattr(tape, "CHECK_PERIOD", 16)
    monkeypatch.setattr("trainers.accel.acting.CHECK_PERIOD", 3)
    return made


def refusals(tapes):
    return [each.refusal for each in tapes if each._recordings]


@pytest.mark.parametrize(
    ("trainer", "network", "steps", "count"),
    [
        ("ppo", "normalized", 220, 4),  # the actor's and the critic's, for each of two buffers
        *(("ppo", each, 120, 2) for each in ("simple", "resnet", "entities", "goal", "memory")),
        ("poca", "vector", 220, 4),
        ("poca", "everything", 120, 2),
        ("sac", "normalized", 220, 1),
        ("sac", "memory", 220, 1),
        ("td3", "simple", 220, 2),
        ("ddpg", "goal", 220, 2),
        ("xqc", "traces", 220, 2),
    ],
)
def test_updates_are_taped_and_the_same(
    trainer, network, steps, count, tapes, monkeypatch, tmp_path
):
    taped = run(trainer, tmp_path / "taped", network, steps=steps)
    assert refusals(tapes) == [None] * count
    monkeypatch.setattr(tape, "_MOST_RECORDINGS", 0)
    assert_same_state(taped, run(trainer, tmp_path / "called", network, steps=steps))


SIGNAL = {"strength": 0.1, "network_settings": {"hidden_units": 4, "num_layers": 1}}
OPTIONS = {
    "threaded": ("ppo", {"threaded": True}),
    "shared critic": ("ppo", {"hyperparameters": {"shared_critic": True}}),
    "signals": ("ppo", {"reward_signals": {"extrinsic": {}, "curiosity": SIGNAL, "rnd": SIGNAL}}),
    "threaded sac": ("sac", {"threaded": True, "reward_signals": {"curiosity": SIGNAL}}),
    "priorities": ("td3", {"hyperparameters": {"n_step": 3, "prioritized_replay": True}}),
}


@pytest.mark.parametrize(
    ("trainer", "options"),
    [*((each, {}) for each in TRAINER_TYPES), *OPTIONS.values()],
    ids=[*TRAINER_TYPES, *OPTIONS],
)
def test_plain_torch_learns_the_same_and_neither_way_warns(
    trainer, options, tapes, tmp_path, caplog
):
    plain = run(trainer, tmp_path, "normalized", options, run_id="plain", plain_torch=True)
    assert not refusals(tapes)
    assert_same_state(run(trainer, tmp_path, "normalized", options), plain, **ROUNDING)
    assert not any(refusals(tapes))
    assert not [each for each in caplog.messages if "from here on" in each]


def test_a_tape_follows_the_pull_to_a_clone(tapes, tmp_path):
    run("bc", tmp_path, run_id="clone")
    fast, plain = (
        run("ppo", tmp_path, run_id=str(plain), initialize_from="clone", plain_torch=plain)
        for plain in (False, True)
    )
    assert fast.learners["A"].teacher.strength and set(refusals(tapes)) == {None}
    assert_same_state(fast, plain, **ROUNDING)


class Hooks(Callback):
    """Counts the passes through each of a learner's modules, with gradients and without."""

    def __init__(self):
        self.learning, self.acting = Counter(), Counter()

    def on_team(self, run, behavior, team):
        for name, module in behavior.learner.named_modules():
            module.register_forward_hook(lambda *_, name=name: self.note(name))

    def note(self, name):
        if torch.is_inference_mode_enabled():
            self.acting[name] += 1
        self.learning[name] += torch.is_grad_enabled()


@pytest.mark.parametrize("trainer", TRAINER_TYPES)
def test_in_plain_torch_a_hook_on_any_layer_fires_at_every_step(trainer, tmp_path):
    hooks = Hooks()
    learner = run(trainer, tmp_path, callbacks=[hooks], plain_torch=True).learners["A"]
    trained = {
        name
        for name, module in learner.named_modules()
        if name and any(each.requires_grad for each in module.parameters(recurse=False))
    }
    actor_steps = learner.updates // getattr(learner.hyper, "policy_delay", 1)
    assert learner.updates >= 24 and len(trained) >= 4
    for name in trained:
        if name.startswith("actor"):
            assert hooks.learning[name] == actor_steps, name
            assert hooks.acting[name] >= 220 // 4 or learner.traits.offline, name
        else:
            assert hooks.learning[name] >= learner.updates, name


def test_a_users_network_is_never_taped(tapes, tmp_path):
    assert run("ppo", tmp_path, "custom").behaviors["A"]["updates"] >= 32
    assert not refusals(tapes)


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


@pytest.mark.parametrize("trainer", ["sac", "ppo"])
def test_a_subclass_runs_its_python_at_every_step(trainer, tmp_path):
    subclass = {"trainer_type": f"{__file__}:Counting{trainer.upper()}"}
    learner = run(trainer, tmp_path, "vector", subclass).learners["A"]
    assert learner.calls == learner.updates >= 32


def test_a_copy_of_a_taped_learner_trains_its_own_weights():
    run = Run(scene_for("vector"), settings_for("sac", batch_size=8)).train(200)
    original, before = run.learner, copy.deepcopy(run.learner.state_dict())
    twin = run.learners["A"] = pickle.loads(pickle.dumps(copy.deepcopy(original)))
    run.train(100)
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)
    assert twin.optimizer.step == twin.updates > original.updates


@pytest.mark.parametrize(
    ("trainer", "network", "chosen", "threads"),
    [("ppo", "normalized", 2, 1), ("poca", "memory", 2, 1), ("ppo", "simple", 4, 2)],
    ids=["beside the update", "with memory", "large"],
)
def test_a_critic_in_its_own_threads_is_taped_and_learns_the_same(
    trainer, network, chosen, threads, tapes, monkeypatch, tmp_path
):
    alone = run(trainer, tmp_path / "alone", network, torch_threads=1)
    seen, record = set(), Taped._record

    def noting(*given):
        seen.add((threading.current_thread() is threading.main_thread(), torch.get_num_threads()))
        return record(*given)

    monkeypatch.setattr(Taped, "_record", noting)
    before = threading.active_count(), torch.get_num_threads()
    beside = run(trainer, tmp_path / "beside", network, torch_threads=chosen)
    assert {count for main, count in seen if not main} == {threads}
    assert set(refusals(tapes)) == {None}
    assert (threading.active_count(), torch.get_num_threads()) == before
    assert_same_state(beside, alone, **ROUNDING)
