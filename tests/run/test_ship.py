"""`export --skill` and `export --hidden-units`"""

from dataclasses import replace

import pytest
import torch

import trainers
from bridge import BehaviorSpec, SensorSpec
from bridge.specs import RewardPart
from trainers.config import NetworkSettings
from trainers.jobs.inspect.models import costs
from trainers.learning import student
from trainers.networks import Actor
from trainers.results.checkpoints import Checkpoint

# Echoing a cue pays 1. With --rivals, a second team is there, and each gets its lead.
GAME = """
import sys
import numpy as np
from bridge import BehaviorSpec, SensorSpec
from bridge.sim import agent_list, run, with_restarts

SPEC = BehaviorSpec("Echo", (SensorSpec("cue", (3,)),), 0, (3,))
TEAMS = range(1 + ("--rivals" in sys.argv))

class Echo:
    def draw(self, engine):
        self.cues = engine.rng.integers(0, 3, 32)
        return [np.eye(3)[self.cues]]

    def lists(self, seen, team, **more):
        return agent_list(SPEC, seen, team=team, agent_id=np.arange(32) + 32 * team, **more)

    def reset(self, engine):
        self.time, seen = 0, self.draw(engine)
        return [self.lists(seen, team) for team in TEAMS]

    def step(self, actions, engine):
        right = [1.0 * (each.discrete[:, 0] == self.cues) for each in actions] + [0]
        self.time, seen = self.time + 1, self.draw(engine)
        paid = (right[0] - right[1], right[1] - right[0])
        done = self.time % 20 == 0
        lists = [self.lists(seen, team, reward=paid[team], done=done) for team in TEAMS]
        return [with_restarts(each, seen) for each in lists]

run(Echo())
"""
GAME_FLAGS = "--seed", "1", "--env", "echo.py"


@pytest.fixture
def expert(cli, tmp_path):
    """A run whose model always echoes."""
    (tmp_path / "echo.py").write_text(GAME)
    spec = BehaviorSpec("Echo", (SensorSpec("cue", (3,)),), 0, (3,))
    actor = Actor(spec, NetworkSettings(hidden_units=16, num_layers=1), "clipped")
    with torch.no_grad():
        actor.body.hidden.layers[0].weight.copy_(5 * torch.eye(16, 3))
        actor.logits_head.weight.copy_(5 * torch.eye(3, 16))
    weights = {f"actor.{name}": each for name, each in actor.state_dict().items()}
    saved = Checkpoint(spec, "ppo", actor.settings.model_dump(), "clipped", learner=weights)
    (home := tmp_path / "results/run/Echo").mkdir(parents=True)
    for name in "checkpoint.pt", "Echo-5.pt":
        (home / name).write_bytes(saved.to_bytes())


def score_of(model, **flags):
    (result,) = trainers.evaluate(model, env="echo.py", seed=2, episodes=320, **flags)["results"]
    return result["score"]


def test_a_smaller_and_weaker_model_has_the_skill_asked_for(expert, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(student, "DECISIONS", 500)
    monkeypatch.setattr(student, "UPDATES", 30)
    flags = "--hidden-units", "8", "--skill", "0.4", "--output", "both.onnx"
    status, said = cli("export", "run", *flags, *GAME_FLAGS)
    assert status == 0 and "worse than the run" not in said
    assert costs((tmp_path / "both.onnx").read_bytes())["operations_per_decision"] == 2 * 3 * 8
    assert (score_of("both.onnx") - 20 / 3) / (20 - 20 / 3) == pytest.approx(0.4, abs=0.1)


def test_with_two_teams_skill_is_measured_against_the_run(expert, cli):
    flags = "--skill", "0.7", "--output", "weak.onnx", *GAME_FLAGS, "--env-args", "--rivals"
    assert cli("export", "run", *flags)[0] == 0
    score = score_of("Echo?team=1=weak.onnx", policy="run", env_args=["--rivals"])
    assert 1 + score / (40 / 3) == pytest.approx(0.7, abs=0.1)


def test_skill_goes_by_the_weights_that_the_run_was_trained_with(expert, cli, tmp_path):
    """The game punishes echoing, and the run's weight turns that into the usual reward."""
    game = GAME.replace("paid[team]", "-paid[team]").replace("(3,)),), 0", "(3,)), PART), 0")
    game = game.replace("SPEC =", 'PART = SensorSpec("reward/unused", (1,))\nSPEC =')
    (tmp_path / "echo.py").write_text(
        game.replace("[self.cues]]", "[self.cues], np.zeros((32, 1))]")
    )
    saved = Checkpoint.read(path := tmp_path / "results/run/Echo/checkpoint.pt")
    parts = RewardPart("unused", 1), RewardPart("other", weight=-1)
    saved.spec = replace(saved.spec, reward_parts=parts)
    path.write_bytes(saved.to_bytes())
    assert cli("export", "run", "--skill", "0.7", "--output", "weak.onnx", *GAME_FLAGS)[0] == 0
    assert (-score_of("weak.onnx") - 20 / 3) / (20 - 20 / 3) == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--skill 0.5", "the run's own model"),
        ("--skill 0.5 --output results/run", "the run's own model"),
        ("--hidden-units 4 --output results/run/Echo/Echo-5.onnx", "the run's own model"),
        ("--skill 50 --output weak.onnx", "from 0"),
        ("--hidden-units 16 --output small.onnx", "has 16 hidden units"),
        ("--output weak.onnx", "only for --skill"),
    ],
)
def test_what_makes_no_sense_is_refused_before_the_game_starts(expert, cli, tmp_path, flags, cause):
    status, said = cli("export", "run", *flags.split(), *GAME_FLAGS)
    assert (status, cause in said) == (2, True)
    assert not [*tmp_path.rglob("*.onnx")]
