"""XQC learns each kind of action at any scale, and finds its horizon."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bridge import BehaviorSpec, Ending, Experience, SensorSpec
from bridge.experience.table import chain
from tests.off_policy.harness import build, settings_for
from tests.scenes import Identity, SpecScene
from tests.training import train_on
from trainers.config import BehaviorSettings, NetworkSettings
from trainers.learner import Context
from trainers.learning import ReturnStatistics, UpdateSchedule
from trainers.networks.bins import BINS, LIMIT, BinCritic, shifted
from trainers.networks.encoders.entities import EntityPooling
from trainers.rewards import RewardSignals

SPEC = BehaviorSpec("A", (SensorSpec("x", (1,)),), 1)


def config(steps, **hyper):
    hyper = {"batch_size": 64, "buffer_init_steps": 200, "steps_per_update": 2} | hyper
    settings = {"hyperparameters": hyper, "network_settings": {"hidden_units": 32}}
    return {"default_settings": {"auto": True, "max_steps": steps, **settings}}


class Wild:
    """Another scene in other units."""

    def __init__(self, scene, scale, offset):
        self.scene, self.scale, self.offset = scene, scale, offset

    def reset(self, engine):
        return self.convert(self.scene.reset(engine))

    def step(self, actions, engine):
        return self.convert(self.scene.step(actions, engine))

    def convert(self, lists):
        steps = lists[0].steps
        observations = [self.scale * (steps.observations[0] + self.offset)]
        steps = replace(steps, observations=observations, reward=self.scale * steps.reward)
        return [lists[0]._replace(steps=steps)]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 1000)])
def test_it_learns_hybrid_actions_with_masks_in_any_units(tmp_path, scale, offset):
    scene = Identity(1, (3, 2), masks=True)
    train_on(Wild(scene, scale, offset), config(2400), tmp_path)
    assert scene.score > 0.85  # chance gets 0.6
    assert scene.forbidden == 0


@pytest.mark.parametrize(
    ("interrupted", "tau", "value"), [(False, 1, 1), (True, 1, 2), (True, 0.1, 2)]
)
def test_a_timeout_keeps_bootstrapping(tmp_path, interrupted, tau, value):
    settings = config(1000, tau=tau, steps_per_update=1, learning_rate=0.01)
    settings["default_settings"]["reward_signals"] = {"extrinsic": {"gamma": 0.5}}
    scene = SpecScene(SPEC, episode_length=1, interrupted=interrupted)
    learner = train_on(scene, settings, tmp_path).learners["A"]
    metrics = learner.train_on(learner.replay.sample(1, 0), 0)
    assert metrics["Policy/Extrinsic Value"] == pytest.approx(value, rel=0.1)


def test_choices_sharpen_before_the_learning_rate_falls(tmp_path):
    settings = config(360, learning_rate=0.01, target_entropy_share=0.5, novelty=0)
    learner = train_on(Identity(0, (3,)), settings, tmp_path).learners["Identity"]
    expected = {60: (0.5, 0.01), 120: (0.275, 0.01), 240: (0.05, 0.01), 300: (0.05, 0.005)}
    for step, pair in expected.items():
        rate = learner.train_on(learner.replay.sample(1, 0), step)["Policy/Learning Rate"]
        assert (learner.entropy_share.item(), rate) == pytest.approx(pair)


def test_a_shifted_distribution_keeps_its_mass_and_moves_its_mean():
    bins, before = torch.linspace(-5, 5, 51), torch.randn(3, 1, 51).softmax(dim=2)
    reward, discount = torch.tensor([[0.33], [-1.0], [9.0]]), torch.tensor([[0.9], [0.0], [0.5]])
    after = shifted(before, bins, reward, discount)
    torch.testing.assert_close(after.sum(dim=2), torch.ones(3, 1))
    torch.testing.assert_close(after @ bins, (reward + discount * (before @ bins)).clamp(max=5))


def statistics_after(steps, episode, rewarded_every=1, actions=1, end=Ending.INTERRUPTED):
    spec = replace(SPEC, continuous_size=actions, discrete_branches=() if actions else (3,))
    signals = RewardSignals(spec, BehaviorSettings(), Context())
    statistics, step = ReturnStatistics(spec, signals, adaptive=True), np.arange(1, steps + 2)
    ending = np.where(step % episode == 0, end, Ending.OPEN)
    columns = {"obs_0": step[:, None], "ending": ending, "step": (step - 1) % episode + 1}
    table = Experience.from_columns(spec, columns, chain(step <= steps))
    statistics.add(table, (step % rewarded_every == 0)[:, None].astype(np.float32))
    return statistics


def horizon(*arguments, **options):
    return 1 / (1 - statistics_after(*arguments, **options).gammas()[0])


def test_a_longer_horizon_sums_more_rewards_up_to_the_setting():
    short, long = (statistics_after(60_000, episode) for episode in (10, 1000))
    assert (short.n_step(5), long.n_step(5), long.n_step(2)) == (1, 3, 2)
    assert statistics_after(60_000, 1000, actions=0).n_step(20) == 8


def test_the_horizon_follows_the_episodes_the_experience_and_the_gaps_between_rewards():
    assert horizon(60_000, episode=2) == pytest.approx(10, rel=0.01)
    assert horizon(60_000, episode=20) == pytest.approx(40, rel=0.01)
    assert horizon(60_000, episode=1000) == pytest.approx(100, rel=0.01)  # as `gamma` allows
    assert horizon(30_000, 1000, actions=20) < horizon(60_000, 1000, actions=20) < 50
    assert horizon(12_000, 1000, rewarded_every=80, actions=20) == pytest.approx(80, rel=0.01)
    assert horizon(600, 30, actions=20, end=Ending.TERMINAL) == pytest.approx(60, rel=0.01)


@pytest.mark.parametrize(("later", "least", "most"), [(0, 1, 1), (0.5, 1, 1), (1e-3, 1e-3, 4e-3)])
def test_the_scale_falls_once_rewards_are_far_smaller_for_good(later, least, most):
    statistics = statistics_after(60_000, episode=1000)
    before, step = statistics.size[0], np.arange(10_001)
    table = Experience.from_columns(SPEC, {"obs_0": step[:, None]}, chain(step < 10_000))
    for _ in range(12):
        statistics.add(table, np.full((len(step), 1), later, np.float32))
    assert 0.98 * least <= statistics.size[0] / before <= 1.02 * most


def test_quick_exits_do_not_shorten_the_horizon():
    statistics = statistics_after(300, episode=30, end=Ending.TERMINAL)
    exits = {"obs_0": np.zeros((20_000, 1)), "step": np.arange(20_000) % 2}
    exits["ending"] = exits["step"] * Ending.TERMINAL
    table = Experience.from_columns(SPEC, exits, chain(exits["step"] == 0))
    statistics.add(table, np.ones((20_000, 1), np.float32))
    assert 1 / (1 - statistics.gammas()[0]) == pytest.approx(60, rel=0.01)


def earn(statistics, *rewards):
    step = np.arange(len(rewards) + 1)
    table = Experience.from_columns(SPEC, {"obs_0": step[:, None]}, chain(step < len(rewards)))
    statistics.add(table, np.array([*rewards, 0], np.float32)[:, None])


def test_a_prize_counts_in_full_only_once_it_has_come_three_times():
    statistics, prize = statistics_after(1000, episode=20), np.array([[1e4]])
    before = statistics.size[0]
    earn(statistics, 1e4, 1e4)
    assert (statistics.clipped(prize).item(), statistics.size[0]) == (10, before)
    earn(statistics, 1e4)
    assert statistics.clipped(prize).item() == statistics.size[0] == 1e4


def test_the_first_success_counts_in_full():
    signals = RewardSignals(SPEC, BehaviorSettings(), Context())
    statistics = ReturnStatistics(SPEC, signals, adaptive=True)
    earn(statistics, *[-0.001] * 100, 5)
    assert statistics.clipped(np.array([[5]])).item() == statistics.size[0] == 5


def test_many_small_rises_leave_larger_returns_within_reach():
    critic = BinCritic(4, NetworkSettings(), (1, 1, BINS))
    critic.head.bias.data.zero_()
    for _ in range(4):
        critic.rescale(0, 1.25)
    assert critic.head.bias.min() > -1


@pytest.mark.parametrize("ratio", [0.25, 1.3, 3, 50, 1e20])
def test_a_critic_keeps_its_beliefs_as_the_scale_moves(ratio):
    torch.manual_seed(0)
    critic, bins = (
        BinCritic(4, NetworkSettings(), (2, 1, BINS)),
        torch.linspace(-LIMIT, LIMIT, BINS),
    )
    critic.head.bias.data = (-2 * (bins + 0.6) ** 2).repeat(2)
    critic.head.weight.data = bins.repeat(2)[:, None] * torch.randn(128) * 0.05
    inputs = torch.randn(16, 3), torch.randn(16, 1)
    before = critic(*inputs).softmax(dim=-1) @ bins
    critic.rescale(0, ratio)
    after = critic(*inputs).softmax(dim=-1) @ bins
    tolerance = 0.4 if ratio < 1 else 0.05  # zooming in cuts off what no longer fits
    torch.testing.assert_close(after[:, 0], before[:, 0] / ratio, atol=tolerance, rtol=0.1)
    assert torch.equal(after[:, 1], before[:, 1])


def test_pooling_ignores_the_order_of_entities_and_their_padding():
    pooling, entities, own = EntityPooling([3], 2), torch.randn(5, 4, 3), torch.randn(5, 2)
    padded = torch.cat([entities.flip(1), torch.zeros(5, 2, 3)], dim=1)
    torch.testing.assert_close(pooling([padded], own), pooling([entities], own))
    assert pooling([torch.zeros(5, 4, 3)], own).abs().max() == 0


@pytest.mark.parametrize(("keeps_pace", "least"), [(True, 4), (False, 16)])
def test_late_rounds_shrink_to_a_quarter_and_grow_back(keeps_pace, least):
    hyper = SimpleNamespace(keeps_pace=keeps_pace, batch_size=1, buffer_init_steps=0)
    replay = SimpleNamespace(hyper=hyper, transitions=0, loaded=0, most_batches=16)
    schedule, made = UpdateSchedule(replay, period=1), []
    for was_late in [True] * 30 + [False] * 200:
        replay.transitions += 16
        made.append(sum(schedule.rounds()))
        schedule.keep_pace(was_late)
    assert (made[0], min(made), made[-1]) == (16, least, 16)


@pytest.mark.parametrize(("keeps_pace", "demand"), [(True, 32), (False, 16 * 64)])
def test_a_learner_that_keeps_pace_never_asks_for_more_than_a_round(keeps_pace, demand):
    settings = settings_for(
        "xqc", keeps_pace=keeps_pace, steps_per_update=2, buffer_init_steps=1000
    )
    assert build(SPEC, settings).demand() == demand
