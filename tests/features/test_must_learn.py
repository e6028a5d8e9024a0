"""Entities, goals, self-play and curricula, each on a task that is hopeless without it."""

import numpy as np
import pytest
import torch

from bridge import BehaviorSpec, SensorSpec
from bridge.sim.scene import agent_list, with_restarts
from tests.features.scenes import Duel, Maze
from tests.training import small, train_on


class Quiz:
    """Episodes of one question. `ask(rng, count)` gives observations, and the right choices."""

    agents = 64

    def __init__(self, sensors, choices, ask):
        self.spec, self.ask = BehaviorSpec("Quiz", sensors, 0, (choices,)), ask

    def reset(self, engine):
        self.seen, self.right = self.ask(engine.rng, self.agents)
        return [agent_list(self.spec, self.seen)]

    def step(self, actions, engine):
        reward = actions[0].discrete[:, 0] == self.right
        ended = agent_list(self.spec, self.seen, reward=reward, done=True)
        self.reset(engine)
        return [with_restarts(ended, self.seen)]


def exam(result, ask):
    seen, right = ask(np.random.default_rng(0), 500)
    policy, _ = result.learners["Quiz"].actor([torch.tensor(each).float() for each in seen], None)
    return np.mean(policy.logits[0].argmax(dim=1).numpy() == right)


@pytest.mark.parametrize("attention", [True, False])
def test_only_attention_finds_an_entity_in_a_place_that_training_never_filled(attention, tmp_path):
    def ask(rng, count, places=(0, 1)):
        """Name the colour of the marked one of two entities."""
        entities, colours = np.zeros((count, 4, 3)), rng.integers(0, 2, (count, 2))
        marked = np.eye(2)[rng.integers(0, 2, count)]
        entities[:, places] = np.dstack([np.eye(2)[colours], marked])
        return [entities], colours[marked == 1]

    quiz = Quiz((SensorSpec("entities", (4, 3), variable_length=attention),), 2, ask)
    config = small(max_steps=4000, hyperparameters={"learning_rate": 2e-3})
    result = train_on(quiz, config, tmp_path)
    score = exam(result, lambda *given: ask(*given, places=(2, 3)))
    assert score > 0.9 if attention else score < 0.8


@pytest.mark.parametrize("conditioning", ["hyper", "none"])
def test_a_narrow_network_needs_a_hypernetwork_to_follow_many_goals(conditioning, tmp_path):
    def ask(rng, count):
        """Each goal has its own answer to each cue."""
        cue, goal = rng.integers(0, 8, (2, count))
        return [np.eye(8)[cue], np.eye(8)[goal]], np.bitwise_xor.reduce(bits(cue & goal))

    def bits(numbers):
        return [numbers >> shift & 1 for shift in range(3)]

    quiz = Quiz((SensorSpec("cue", (8,)), SensorSpec("goal", (8,), goal=True)), 2, ask)
    network = {"hidden_units": 8, "goal_conditioning_type": conditioning}
    score = exam(train_on(quiz, small(network_settings=network, max_steps=10_000), tmp_path), ask)
    assert score > 0.95 if conditioning == "hyper" else score < 0.85


class Bluff(Duel):
    """3 beats all below it, and is the best against random play. 4 beats 3, and draws the rest."""

    def judge(self, ours, theirs):
        def beats(a, b):
            return ((a == 3) & (b < 3)) | ((a == 4) & (b == 3))

        return 1 * beats(ours, theirs) - beats(theirs, ours)


@pytest.mark.parametrize(("self_play", "choice"), [(True, 4), (False, 3)])
def test_only_self_play_finds_the_move_that_cannot_be_beaten(self_play, choice, tmp_path):
    config = small(max_steps=8000)
    if self_play:
        config = small(
            max_steps=8000, self_play={"save_steps": 500, "swap_steps": 200, "window": 4}
        )
    else:
        config["behaviors"] = {"Right": {"policy": "random"}}
    actor = train_on(Bluff(("Left", "Right")), config, tmp_path).learners["Left"].actor
    assert actor([torch.ones(1, 1)], None)[0].log_probs[0][0, choice].exp() > 0.8


@pytest.mark.parametrize("exits", [range(2, 13), [12]], ids=["curriculum", "none"])
def test_a_sparse_maze_is_learnt_a_room_at_a_time(exits, tmp_path):
    criteria = {"behavior": "Maze", "threshold": 0.3, "min_lesson_length": 32}
    lessons = [{"value": room, "completion_criteria": criteria} for room in exits]
    del lessons[-1]["completion_criteria"]
    signals = {"extrinsic": {"gamma": 0.9}}
    config = small(max_steps=30_000, reward_signals=signals, hyperparameters={"beta": 0.1})
    scene = Maze()
    train_on(
        scene, config | {"environment_parameters": {"exit": {"curriculum": lessons}}}, tmp_path
    )
    assert scene.escapes > 100 if len(exits) > 1 else scene.escapes < 5
