"""`--teacher`, and what `--auto` treats as one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bridge import Actions, BehaviorSpec, Experience, InputError, SensorSpec
from bridge.experience.table import chain
from bridge.steps import Policy
from tests.features.scenes import record
from tests.run.helpers import same
from tests.scenes import Identity, SpecScene
from tests.training import small, train_on
from trainers import train
from trainers.config import NetworkSettings, load_config
from trainers.learner import Context
from trainers.learning import Teacher
from trainers.networks import Actor
from trainers.rewards import Demonstrations
from trainers.run.callbacks import Callback

SCRIPT = """
from bridge import Actions

def act(steps, spec):
    cue = steps.observations[0]
    return Actions(SIGN * cue[:, :1], (SIGN * cue[:, 1:]).argmax(axis=1)[:, None])
"""
QUICK = {"network_settings": {"hidden_units": 32}, "game_speed": 500, "probe_steps": 160}
UNLEARNT = {"default_settings": QUICK | {"max_steps": 480, "hyperparameters": {"learning_rate": 0}}}


class Expert(Policy):
    def act(self, steps):
        cue = steps.observations[0]
        return Actions(cue[:, :1], cue[:, 1:].argmax(axis=1)[:, None].astype(np.int32))


def game():
    return Identity(1, (3,))


def script(folder, sign=1):
    (folder / "teach.py").write_text(SCRIPT.replace("SIGN", str(sign)), encoding="utf-8")
    return f"{folder / 'teach.py'}:act"


def error_of(learner):
    """Of its likeliest actions. It is about 1 before any learning."""
    values, choices = torch.linspace(-0.8, 0.8, 30)[:, None], torch.arange(30) % 3
    with torch.no_grad():
        policy, _ = learner.policy.actor([torch.cat([values, torch.eye(3)[choices]], dim=1)], None)
    wrong = policy.logits[0].argmax(dim=1) != choices
    return float((policy.mode() - values).abs().mean() + wrong.float().mean())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return record(game(), tmp_path_factory.mktemp("demo"), 250, Expert())


@pytest.mark.parametrize("trainer", ["xqc", "ppo"])
@pytest.mark.parametrize("plays", [False, True])
def test_a_learner_begins_as_its_teachers_clone(tmp_path, demo, trainer, plays):
    teacher, changes = script(tmp_path) if plays else demo, {"trainer_type": trainer}
    result = train_on(game(), UNLEARNT, tmp_path, auto=True, teacher=teacher, set=changes)
    assert error_of(result.learners["Identity"]) < 0.15


def test_a_learner_outgrows_a_teacher_that_is_always_wrong(tmp_path):
    settings = QUICK | {"max_steps": 1600, "hyperparameters": {"steps_per_update": 2}}
    config, teacher = {"default_settings": settings}, script(tmp_path, sign=-1)
    result = train_on(game(), config, tmp_path, auto=True, teacher=teacher)
    assert error_of(result.learners["Identity"]) < 0.3


def test_a_clone_that_the_run_starts_from_gets_xqc(tmp_path, demo):
    offline = {"trainer_type": "bc", "max_steps": 40_000, "network_settings": {"hidden_units": 32}}
    offline["hyperparameters"] = {"learning_rate": 0.01}
    train({"default_settings": offline}, data=demo, results_dir=tmp_path, run_id="clone", seed=1)
    result = train_on(game(), UNLEARNT, tmp_path, auto=True, initialize_from="clone")
    learner = result.learners["Identity"]
    assert learner.actor.kind == "squashed" and error_of(learner) < 0.2


def test_the_clone_outlasts_added_memory_and_a_resume(tmp_path, demo):
    class Replace(Callback):
        clone = None

        def on_harvest(self, run, harvest):
            if (behavior := run.behaviors["Identity"]).learning and not self.clone:
                self.clone = behavior.learner.teacher.anchor_weights()
                run.replace_learner(behavior, {"network_settings": {"memory": {}}})

    train_on(game(), UNLEARNT, tmp_path, auto=True, teacher=demo, callbacks=[first := Replace()])
    resumed = train_on(game(), UNLEARNT, tmp_path, auto=True, resume=True, max_steps=520)
    clone = resumed.learners["Identity"].teacher.anchor_weights()
    assert first.clone and same(clone, first.clone)


@pytest.mark.parametrize(
    ("recorded", "rows"),
    [
        ([-0.1, -0.1, -0.1, -0.1, 1], 6),
        ([-0.1, -0.1, 0.5, -0.1, 1], 5),
        ([-0.1, -0.1, -0.1, -0.1, 100], None),
        ([-0.5, -0.5, -0.5, -0.5, 1], None),
        ([0, 0, 0, 0, 0], None),
    ],
)
def test_replay_gets_only_the_rewards_that_the_game_has_paid_too(monkeypatch, recorded, rows):
    spec = BehaviorSpec("A", (SensorSpec("x", (1,)),), 1)

    def episode(rewards):
        columns = {"obs_0": np.zeros((6, 1), np.float32), "step": np.arange(6)}
        columns["reward"] = np.float32([0, *rewards])
        return Experience.from_columns(spec, columns, chain(np.arange(6) < 5))

    monkeypatch.setattr("trainers.learning.teacher.LEAST_UPDATES", 1)
    demos = Demonstrations(episode(recorded), spec, Context())
    demos.is_recorded, teacher = True, Teacher(Actor(spec, NetworkSettings(), "squashed"))
    teacher.teach([demos], begin_as_clone=False)
    assert not teacher.confirmed_by(episode([-0.1] * 5))
    success = episode([-0.1] * 4 + [1])
    assert [len(each) for each in teacher.confirmed_by(success)] == ([rows] if rows else [])
    assert not teacher.confirmed_by(success)


def test_a_named_behavior_gets_its_own_teachers():
    config = load_config(None, {"teacher": ["A=a.demo", "all", "A=t.py:act", "x/y=z.demo"]})
    assert config.for_behavior("A").teachers == ["a.demo", "t.py:act"]
    assert config.for_behavior("B").teachers == ["all", "x/y=z.demo"]


def test_only_auto_makes_teachers_of_cloning_and_gail():
    written = {"behavioral_cloning": {"demo_path": "a"}}
    written["reward_signals"] = {"extrinsic": {}, "gail": {"demo_path": "b"}}
    stock = load_config({"default_settings": written}).default_settings
    assert stock.behavioral_cloning and not stock.teachers
    auto = load_config(load_config({"default_settings": written}, {"auto": True})).default_settings
    assert auto.teachers == ["a", "b"] and not auto.behavioral_cloning
    assert "gail" in auto.reward_signals


def test_a_teacher_that_cannot_teach_is_refused(tmp_path, demo):
    def refused(message, config=None, scene=None, **flags):
        with pytest.raises(InputError, match=message):
            train_on(scene or game(), config, tmp_path / "runs", **flags)

    refused("no teacher at 'lost.demo'", teacher="lost.demo")
    refused("Name the function too", teacher="teach.py")
    refused("Only one teacher can play", teacher=[script(tmp_path), "random"])
    refused("don't work with sac", small(trainer_type="sac"), teacher=demo)
    refused("no behavior 'B'", {"behaviors": {"A": {}}}, teacher=f"B={demo}")
    refused("doesn't fit", scene=SpecScene(replace(game().spec, continuous_size=2)), teacher=demo)
    assert not list(tmp_path.rglob("*.pt"))
