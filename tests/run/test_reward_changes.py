"""A game that pays differently than before is noticed, and nothing else is taken for that."""

import numpy as np
import pytest
import torch

import trainers
from bridge import BehaviorSpec, SensorSpec
from bridge.experience.table import Ending, Experience, chain
from bridge.players import Break
from bridge.sim import agent_list, with_restarts
from bridge.sim.local import LocalPlayers
from tests.training import small, train_on
from trainers import Callback
from trainers.rewards.change import MOST_STEPS, StepSample, _nearest, find_change

SPEC = BehaviorSpec("A", (SensorSpec("x", (3,)),), 1)


def play(pay, count, seed, low=0.0, high=1.0):
    """Lone steps to states between `low` and `high`, which earn `pay(state, rng)`."""
    rng = np.random.default_rng(seed)
    seen = rng.uniform(low, high, (2 * count, 3)).astype(np.float32)
    columns = {"obs_0": seen, "reward": np.float32(pay(seen, rng)), "episode": np.arange(2 * count)}
    return Experience.from_columns(SPEC, columns, chain(np.arange(2 * count) % 2 == 0))


def sample(tables):
    kept = StepSample()
    for table in tables:
        kept.add(table, table.transitions)
    return kept.thin()


def compare(old, new, most=1024, **states):
    """The change, if any, and after how many steps it was found."""
    before, steps = sample([play(old, 6000, 0)]), 256
    while steps <= most:
        if change := find_change(before, sample([play(new, steps, steps, **states)])):
            return change, steps
        steps *= 2
    return None, None


def dense(scale=1.0, noise=0.0):
    return lambda x, rng: scale * (x[:, 0] - 0.3) + noise * rng.normal(size=len(x))


def goal(amount, rent=0.001):
    return lambda x, rng: np.where(x[:, 0] > 0.99, amount, -rent)


def luck(amount, chance=0.01):
    return lambda x, rng: np.where(rng.random(len(x)) < chance, amount, -0.001)


@pytest.mark.parametrize(
    ("old", "new", "is_reversal"),
    [
        (dense(), dense(-1), True),
        (dense(noise=0.02), dense(2, noise=0.02), False),
        (goal(1), goal(1, rent=0.002), False),
        (goal(1, rent=-0.001), goal(1, rent=0.001), False),  # it lives by the goal
    ],
)
def test_a_change_to_a_common_reward_shows_at_once(old, new, is_reversal):
    change, steps = compare(old, new)
    assert steps == 256 and change.is_reversal == is_reversal


@pytest.mark.parametrize(
    ("old", "new", "amounts"),
    [
        (goal(1), goal(2), (1, 2)),
        (goal(1), goal(-0.001), (1, -0.001)),
        (goal(-0.001), goal(1), (-0.001, 1)),
    ],
)
def test_a_change_to_a_rare_reward_shows_once_that_has_come_often_enough(old, new, amounts):
    change, steps = compare(old, new, most=8192)
    assert change[:2] == pytest.approx(amounts) and steps > 256


@pytest.mark.parametrize(
    ("old", "new", "states"),
    [
        (dense(noise=0.3), dense(noise=0.3), {}),
        (dense(), dense(), {"low": 0.8, "high": 3}),  # a better policy gets further
        (lambda x, _: 1.0 * (x[:, 0] > 1.02), lambda x, _: 1.0 * (x[:, 0] > 1.02), {"high": 1.2}),
        (luck(1, chance=0.5), luck(1, chance=1), {}),  # it has learnt to use its memory
        (luck(1), luck(1, chance=0), {}),
        (luck(1, chance=0), luck(1, chance=0.05), {}),  # its first successes
    ],
)
def test_noise_new_states_and_better_or_worse_play_are_no_change(old, new, states):
    assert compare(old, new, **states) == (None, None)


def episodes(length, pay, seed):
    """Ten of about that length, whose last step earns `pay(steps taken)`."""
    rng = np.random.default_rng(seed)
    step = np.concatenate([np.arange(n) for n in rng.integers(length - 3, length + 4, 10)])
    last = np.append(step[1:] == 0, True)
    columns = {
        "obs_0": rng.random((len(step), 3), np.float32),
        "step": step,
        "episode": 100 * seed + np.cumsum(step == 0),
        "reward": np.float32(last * pay(step)),
        "ending": np.where(last, Ending.TERMINAL, Ending.OPEN),
    }
    return Experience.from_columns(SPEC, columns, chain(~last))


@pytest.mark.parametrize(
    ("old", "new", "prize"),
    [
        ([70, 65, 60, 50, 40], [35, 30, 20, 10, *[8] * 10], 1),  # it gets quicker
        ([20, 15, 10, 10, 10], [50] * 4, 1),  # a harder lesson
        ([40, 30, 20, 20], [20] * 4, 2),
    ],
)
def test_a_prize_that_shrinks_with_a_hidden_clock_is_no_change_until_it_is_edited(old, new, prize):
    before = sample(episodes(it, lambda steps: 1 - steps / 100, n) for n, it in enumerate(old))
    played = [episodes(it, lambda steps: prize - steps / 100, 10 + n) for n, it in enumerate(new)]
    assert any(find_change(before, sample(played[: n + 1])) for n in range(len(new))) == (
        prize != 1
    )


def test_a_policy_that_only_crashes_is_no_change_from_one_that_only_arrived():
    def ends(arrives, seed):
        table = play(lambda x, _: np.full(len(x), 1 if arrives else -1), 60, seed, low=-1)
        table.observations[0][:, :2] *= 0.05 if arrives else 1  # where the goal is
        return sample([table])

    assert not find_change(ends(True, 0), ends(False, 1))
    assert not find_change(ends(False, 0), ends(True, 1))


def test_the_nearest_steps_are_those_that_a_sort_finds():
    distance = np.random.default_rng(0).random((5, 100))
    assert np.array_equal(_nearest(distance), np.argsort(distance)[:, :8])


def test_a_sample_is_bounded_and_keeps_every_rare_reward():
    kept, rare = StepSample(), 0
    for seed in range(100):
        table = play(luck(1, chance=0.001), 1000, seed)
        rare += np.sum(table.reward[1::2] == 1)
        kept.add(table, table.transitions)
        assert sum(len(part.reward) for part in kept._parts) <= 2 * MOST_STEPS
    steps = kept.thin()
    assert len(steps.reward) == MOST_STEPS and np.sum(steps.reward == 1) == rare


class Wages:
    """Episodes of 20 decisions. Each pays `pay(level)`, by the level in which its episode began."""

    def __init__(self, pay, shows_level=False):
        self.pay, self.shows_level = pay, shows_level

    def look(self, engine):
        return [np.column_stack([engine.rng.random((16, 2)), self.level * self.shows_level])]

    def reset(self, engine):
        self.age, self.level = np.arange(16), np.full(16, engine.parameter("level", 0.0))
        return [agent_list(SPEC, self.look(engine))]

    def step(self, actions, engine):
        self.age += 1
        done = self.age % 20 == 0
        entries = agent_list(SPEC, self.look(engine), reward=self.pay(self.level), done=done)
        self.level = np.where(done, engine.parameter("level", 0.0), self.level)
        return [with_restarts(entries, self.look(engine))]


class Spy(Callback):
    """Notes the old learner's state as the rewards change, and the new one's as it begins."""

    states = ()

    def on_rewards_changed(self, run, behavior):
        self.states = [{name: it.clone() for name, it in behavior.learner.named_parameters()}]

    def on_team(self, run, behavior, team):
        if self.states:
            self.states += [{name: it.clone() for name, it in behavior.learner.named_parameters()}]


SAC = {"steps_per_update": 50, "save_replay_buffer": True, "buffer_size": 5000}


def train(folder, pay, steps, trainer="ppo", **flags):
    hyper = SAC if trainer == "sac" else {}
    config = small(trainer_type=trainer, hyperparameters=hyper, max_steps=steps, summary_freq=500)
    flags = {"run_id": "run", **flags}
    return train_on(Wages(lambda level: pay), config, folder, **flags)


def changes(result):
    return [it for it in result.behaviors["A"]["health"] if it["kind"] == "rewards-changed"]


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_a_resume_forgets_the_old_rewards_but_not_the_policy_or_the_old_best(trainer, tmp_path):
    train(tmp_path, 1.0, 1200, trainer)
    assert not changes(train(tmp_path, 1.0, 2400, trainer, resume=True))
    old_best = (tmp_path / "run/A/A-best.onnx").read_bytes()

    result = train(tmp_path, 0.1, 4000, trainer, resume=True, callbacks=[spy := Spy()])
    (finding,) = changes(result)
    (kept,) = (tmp_path / "run/A").glob("A-best-*-old-rewards.onnx")
    assert "paid 1 now pays 0.1" in finding["what"] and kept.name in finding["cure"]
    assert kept.read_bytes() == old_best
    report = result.behaviors["A"]
    assert report["best"]["score"] <= 2.01 and report["mean_reward"] == pytest.approx(2)
    assert "collapsed" not in [it["kind"] for it in report["health"]]
    old, new = spy.states
    for name in old:
        assert torch.equal(old[name], new[name]) == name.startswith("actor."), name
    if trainer == "sac":
        table = result.learners["A"].replay.table
        assert table.size > 1500 and table.columns["reward"].max() == pytest.approx(0.1)
    assert not changes(train(tmp_path, 0.1, 5000, trainer, resume=True))


def test_a_policy_that_is_now_punished_starts_afresh_too(tmp_path):
    train(tmp_path, 1.0, 1200)
    result = train(tmp_path, -1.0, 2400, resume=True, callbacks=[spy := Spy()])
    assert "starts a new policy" in changes(result)[0]["what"]
    old, new = spy.states
    assert not torch.equal(old["actor.mean_head.weight"], new["actor.mean_head.weight"])


class Editor(LocalPlayers):
    """Stop is pressed after 80 exchanges, and after Play each step earns `pay`."""

    def __init__(self, pay):
        self.scene, self.pay, self.polls = Wages(lambda level: 1.0), pay, 0
        super().__init__([self.scene])

    def poll(self, timeout):
        self.polls += 1
        if self.polls != 80:
            return super().poll(timeout)
        self.scene.pay = lambda level: self.pay
        super().__init__([self.scene], seed=1)
        return [Break(0, "stop")]


@pytest.mark.parametrize("pay", [1.0, -1.0])
def test_stop_and_play_keep_replay_unless_the_rewards_were_edited_and_lose_no_policy(pay, tmp_path):
    config = small(trainer_type="sac", hyperparameters=SAC, threaded=True, summary_freq=10**6)
    result = trainers.train(config, players=Editor(pay), results_dir=tmp_path, max_steps=2500)
    assert len(changes(result)) == (pay != 1)
    table = result.learners["A"].replay.table
    assert (table.size > 2400) == (pay == 1)
    assert set(table.columns["reward"][table.links >= 0].tolist()) <= {0, pay}
    assert len(list(result.folder.glob("A/A-*.pt"))) == 1 + (pay != 1)


@pytest.mark.parametrize(
    ("raise_by", "shows_level", "is_change"),
    [(1, False, True), (1, True, False), (0, False, False)],
)
def test_a_lesson_is_a_change_if_like_steps_pay_otherwise(
    raise_by, shows_level, is_change, tmp_path
):
    criteria = {"behavior": "A", "measure": "progress", "threshold": 0.3}
    lessons = [
        {"name": "a", "value": 0, "completion_criteria": criteria},
        {"name": "b", "value": 1},
    ]
    config = small(max_steps=4000) | {"environment_parameters": {"level": {"curriculum": lessons}}}
    scene = Wages(lambda level: 1 + raise_by * level, shows_level)
    assert len(changes(train_on(scene, config, tmp_path))) == is_change
