"""Scenes of every shape either train, or are told why not."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from bridge import BehaviorSpec, Intake, SensorSpec
from bridge.sim.local import LocalPlayers
from bridge.sim.scene import agent_list, with_restarts
from tests.scenes import Identity, SpecScene
from tests.training import small
from trainers import Callback, train
from trainers.algorithms.ppo import PPO


class Shape(NamedTuple):
    agents: int
    episode: int = 10**6  # decisions
    period: int = 1  # exchanges
    arrival: int = 0
    nan_at: int = -1  # the turn


class Shapes:
    """A behavior of each shape, named by its number. `decisions` counts what each asked for."""

    def __init__(self, *shapes):
        self.shapes, self.decisions, self.time = shapes, Counter(), 0

    def reset(self, engine):
        return self.step([], engine)

    def step(self, actions, engine):
        lists = []
        for n, shape in enumerate(self.shapes):
            turn, wait = divmod(self.time - shape.arrival, shape.period)
            if turn >= 0 and not wait:
                spec = BehaviorSpec(f"B{n}", (SensorSpec("x", (1,)),), 1)
                seen, ids = [np.zeros((shape.agents, 1))], 10_000 * n + np.arange(shape.agents)
                reward = np.where((turn == shape.nan_at) & (ids == ids[0]), np.nan, 1)
                done = turn > 0 and turn % shape.episode == 0
                entries = agent_list(spec, seen, agent_id=ids, reward=reward, done=done)
                lists.append(with_restarts(entries, seen))
                self.decisions[spec.name] += shape.agents
        self.time += 1
        return lists


class Listener(Callback):
    def on_end(self, run):
        self.found = {name: list(each.findings) for name, each in run.behaviors.items()}


@pytest.fixture
def play(tmp_path):
    """Gives each behavior's entry, with its `found` findings by kind."""

    def play(scene, config, **flags):
        flags |= {"results_dir": tmp_path, "seed": 1, "force": True}
        players, listener = LocalPlayers([scene]), Listener()
        behaviors = train(config, players=players, callbacks=[listener], **flags).behaviors
        for name, entry in behaviors.items():
            entry["found"] = {each.kind: each for each in listener.found[name]}
        return behaviors

    return play


@pytest.fixture
def rollouts(monkeypatch):
    """Each behavior's rollouts, by size. They stand in for PPO's updates and exports."""
    sizes = {}

    def update(self, rollout, step):
        sizes.setdefault(rollout.experience.spec.name, []).append(
            len(rollout.experience.transitions)
        )
        return {}

    monkeypatch.setattr(PPO, "update", update)
    monkeypatch.setattr("trainers.run.saving.Saver.save", lambda *_: None)
    return sizes


@pytest.mark.parametrize("seed", range(20))
def test_every_played_step_is_accounted_for(seed, play, rollouts):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return int(rng.choice(choices))

    shapes = [
        Shape(pick(5, 30, 200), pick(1, 7, 90, 10**6), pick(1, 1, 3, 12), pick(0, 25) * bool(n))
        for n in range(pick(1, 2, 3))
    ]
    if shapes[0].agents > 5:
        shapes[0] = shapes[0]._replace(nan_at=pick(-1, 3))
    buffer, scene = pick(64, 256), Shapes(*shapes)
    hyper = {"buffer_size": buffer, "batch_size": 32}
    config = small(hyperparameters=hyper, time_horizon=pick(4, 64, 1000), max_steps=1000)
    behaviors = play(scene, config, silence_limit=pick(8, 8000))
    for name, entry in behaviors.items():
        accounts, shape = Counter(entry["step_accounts"]), shapes[int(name[1:])]
        assert entry["steps"] == scene.decisions[name] == accounts.total()
        assert not accounts["not_delivered"] and min(accounts.values()) > 0
        assert 0 <= accounts["given_to_learner"] - sum(rollouts[name]) <= buffer
        assert accounts["given_to_learner"] >= 1000 - 2 * (buffer + shape.agents)
        assert max(rollouts[name]) <= 2 * buffer + shape.agents
        assert accounts["unanswered"] <= 2 * shape.agents
        assert accounts["unanswered"] <= shape.agents or "slow-agents" in entry["found"]
        assert bool(accounts["not_finite"]) == ("not-finite" in entry["found"])


@pytest.mark.parametrize(("agents", "episode"), [(60, 1000), (15, 50), (2000, 1000)])
def test_a_crowd_updates_for_each_buffer_that_it_plays(agents, episode, play, rollouts):
    config = small(time_horizon=1000, max_steps=10_000)
    [entry] = play(Shapes(Shape(agents, episode)), config).values()
    size = (512 // agents + 1) * agents
    assert rollouts["B0"] == [size] * (10_000 // size)
    assert entry["found"]["short-trajectories"].level == "note"


def test_trajectories_that_fit_a_buffer_are_not_cut(play, rollouts):
    [entry] = play(Shapes(Shape(4)), small(time_horizon=100)).values()
    assert rollouts["B0"] == [800, 800] and "short-trajectories" not in entry["found"]


def test_whole_episodes_that_come_too_late_are_said_to(play, rollouts, monkeypatch):
    monkeypatch.setattr("trainers.algorithms.ppo.Intake", lambda horizon: Intake())
    [entry] = play(Shapes(Shape(60, 100)), small()).values()
    finding = entry["found"]["steps-unused"]
    assert finding.level == "warning" and "6,000 of the 6,060 steps" in finding.what


def test_decisions_that_never_get_an_outcome_are_said_to(play, rollouts):
    class Leaving(Shapes):
        def step(self, actions, engine):
            [entries] = super().step(actions, engine)
            entries.steps.agent_id[1:] += 100 * self.time
            return [entries]

    [entry] = play(Leaving(Shape(5)), small(max_steps=200), silence_limit=8).values()
    assert entry["found"]["steps-thrown-away"].level == "warning"


class Spiking(Identity):
    def __init__(self, observation=None, reward=None):
        super().__init__(1, episode_length=4)
        self.spikes, self.time = (observation, reward), 0

    def step(self, actions, engine):
        [entries], self.time = super().step(actions, engine), self.time + 1
        columns = entries.steps.observations[0], entries.steps.reward
        for column, spike in zip(columns, self.spikes, strict=True):
            column[0] = spike if spike and self.time == 41 else column[0]
        return [entries]


@pytest.mark.parametrize("normalize", [False, True])
def test_a_run_with_wild_values_ends_as_a_clean_one_does(normalize, play):
    config = small(max_steps=4000, network_settings={"normalize": normalize})
    [clean], [wild] = (play(it, config).values() for it in (Spiking(), Spiking(3e38, 1e6)))
    assert wild["mean_reward"] == pytest.approx(clean["mean_reward"], abs=0.02)
    assert (wild["clipped_outliers"], wild["found"]["outlier"].behavior) == (2, "Identity")
    [unguarded] = play(Spiking(), small(config["default_settings"], clip_outliers=False)).values()
    assert unguarded["mean_reward"] == clean["mean_reward"] and "outlier" not in clean["found"]


def test_clipping_can_be_turned_off(play, rollouts):
    [entry] = play(Spiking(reward=1e6), small(max_steps=800, clip_outliers=False)).values()
    assert entry["reward_sum"] > 1e6 and not entry["clipped_outliers"]


@pytest.mark.parametrize("kind", ["hyper", "none"])
def test_a_hypernetwork_is_told_with_its_cost(kind, play, rollouts):
    spec = BehaviorSpec("A", (SensorSpec("goal", (2,), goal=True), SensorSpec("x", (3,))), 1)
    network = {"goal_conditioning_type": kind, "hidden_units": 128, "num_layers": 2}
    note = play(SpecScene(spec), small(max_steps=1, network_settings=network))["A"]["found"]
    assert ("costly-goal" in note) == (kind == "hyper")


def test_a_grid_with_no_tags_is_named_with_the_cure(play, rollouts):
    spec = BehaviorSpec("A", (SensorSpec("grid", (0, 20, 20)), SensorSpec("x", (3,))), 1)
    finding = play(SpecScene(spec), small(max_steps=1))["A"]["found"]["empty-sensor"]
    assert "('grid') has 0 channels" in finding.what and "Detectable Tags" in finding.cure
