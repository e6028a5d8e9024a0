import numpy as np
import pytest

from bridge import Ending
from bridge.experience.episodes import NO_EPISODES, Tally, join
from trainers.jobs.evaluate.ranking import Match, ratings
from trainers.results.estimates import RecentEpisodes, estimate, score

REWARDS = {  # each with a mean of 0
    "normal": lambda rng, n: rng.normal(size=n),
    "wins and losses": lambda rng, n: (rng.random(n) < 0.5) - 0.5,
    "rare failures": lambda rng, n: 0.1 - (rng.random(n) < 0.1),
    "short tail": lambda rng, n: rng.exponential(size=n) - 1,
    "long tail": lambda rng, n: rng.lognormal(size=n) - np.exp(0.5),
}


def coverage(estimates):
    return np.mean([each.interval[0] <= 0 <= each.interval[1] for each in estimates])


@pytest.mark.parametrize("count", [30, 100])
@pytest.mark.parametrize("kind", REWARDS)
def test_the_interval_holds_the_true_mean_95_times_in_100(kind, count):
    rng = np.random.default_rng(0)
    samples = (REWARDS[kind](rng, count).tolist() for _ in range(2000))
    assert 0.94 <= coverage(estimate(each, range(count)) for each in samples) <= 0.975


def test_group_mates_count_as_one_sample():
    rng, games = np.random.default_rng(0), np.arange(100) // 4
    samples = [rng.normal(size=25)[games].tolist() for _ in range(1000)]
    assert 0.93 <= coverage(estimate(each, games.tolist()) for each in samples) <= 0.975
    assert coverage(estimate(each, range(100)) for each in samples) < 0.75


@pytest.mark.parametrize("kind", REWARDS)
def test_equal_policies_are_told_apart_one_time_in_20_at_most(kind):
    rng = np.random.default_rng(1)
    found = [estimate(REWARDS[kind](rng, 50).tolist(), range(50)) for _ in range(2000)]
    pairs = zip(found[::2], found[1::2], strict=True)
    assert np.mean([a.beats(b) or b.beats(a) for a, b in pairs]) <= 0.065


def test_one_episode_gives_no_interval_and_beats_nothing():
    assert estimate([9.0], [0]).interval is None
    assert not estimate([9.0], [0]).beats(estimate([0.0, 0.0], [0, 1]))


def test_odds_of_ten_to_one_are_400_points():
    rated = ratings([Match(0, 1, 10_000, 0, 1000), Match(1, 2, 50, 0, 0), Match(0, 2, 50, 0, 0)])
    assert rated[0] - rated[1] == pytest.approx(400, abs=2)
    assert np.mean(list(rated.values())) == pytest.approx(1200)


def falls(rng, n):
    """Half end within 10 decisions, and the others last 100. Each decision pays 0.1."""
    length = np.where(rng.random(n) < 0.5, rng.integers(1, 11, n), 100)
    return length, np.full(n, 0.1), np.zeros(n)


def goal(rng, n):
    """A goal that pays 1 is found at a steady rate, until the 100th decision."""
    found = rng.geometric(0.01, n)
    return found.clip(max=100), np.zeros(n), 1.0 * (found <= 100)


def prize(rng, n):
    """One episode in 20 ends with a prize of 100."""
    return rng.integers(1, 40, n), np.full(n, 0.1), 100.0 * (rng.random(n) < 0.05)


TRUE_MEANS = {falls: 5.275, goal: 1 - 0.99**100, prize: 7.0}


def played(game, rng, agents, ticks):
    """The tally of agents that all started together, as they do after a resume."""
    length, pay, last = (each.reshape(agents, -1) for each in game(rng, agents * 60))
    began = length.cumsum(axis=1) - length
    order = np.argsort(began, axis=None, kind="stable")[: np.sum(began < ticks)]
    length, pay, last, began = (each.ravel()[order] for each in (length, pay, last, began))
    over = began + length < ticks
    starts = np.zeros(len(order), NO_EPISODES.dtype).view(np.recarray)
    starts.id, starts.ending = np.arange(len(order)), Ending.OPEN
    now = starts.copy()
    now.length, now.last_reward = np.minimum(length, ticks - began), last * over
    now.reward, now.ending[over] = pay * (now.length - ~over) + now.last_reward, Ending.TERMINAL
    ended = now[over][np.argsort((began + length)[over], kind="stable")]
    return Tally(events=join([starts, ended]), running=now[~over])


def score_after(game, rng, agents, ticks):
    recent = RecentEpisodes()
    recent.add(played(game, rng, agents, ticks))
    return score(recent.latest())


@pytest.mark.parametrize("ticks", [40, 110, 400])
@pytest.mark.parametrize("game", TRUE_MEANS)
def test_running_episodes_take_the_bias_out_of_the_mean(game, ticks):
    rng, truth = np.random.default_rng(0), TRUE_MEANS[game]
    found = [score_after(game, rng, 64, ticks) for _ in range(200)]
    assert np.mean([it.mean - it.below <= truth <= it.mean + it.above for it in found]) >= 0.92
    if ticks > 100:
        assert np.mean([it.is_measured for it in found]) > 0.95
        assert np.mean([it.mean for it in found]) == pytest.approx(truth, rel=0.05)


def test_no_mean_is_measured_before_the_long_episodes_have_ended():
    found = score_after(falls, np.random.default_rng(0), 64, ticks=90)
    assert found.episodes > 50
    assert not found.is_measured


def test_no_episode_that_began_before_a_restart_counts():
    recent, tally = RecentEpisodes(), played(falls, np.random.default_rng(0), 8, 300)
    starts = tally.events.ending == Ending.OPEN
    recent.add(Tally(events=tally.events[starts]))
    recent.restart()
    recent.add(Tally(events=tally.events[~starts], running=tally.running))
    assert not len(recent.latest())


def test_six_equal_groups_of_three_are_six_samples_and_no_certainty():
    episodes = np.zeros(18, NO_EPISODES.dtype).view(np.recarray)
    episodes.ending, episodes.group_reward = Ending.TERMINAL, 1.5
    episodes.group_id = 1 + np.arange(18) // 3
    found = score(episodes)
    assert (found.episodes, found.interval, found.is_measured) == (6, [0.75, 1.5], False)


def test_equal_results_allow_for_an_outcome_that_none_has_had():
    assert estimate([1.5] * 30).interval == pytest.approx([1.35, 1.5])
    assert estimate([0.0] * 30).interval == pytest.approx([0, 0.1])
    assert estimate([1.5] * 30).is_measured
    rare_wins, rare_losses = estimate([1] * 50 + [0] * 950), estimate([0] * 50 + [1] * 950)
    assert not rare_wins.beats(estimate([0] * 32))
    assert not estimate([1] * 32).beats(rare_losses)
    assert estimate([100] * 32).beats(estimate([94, 96] * 16))
