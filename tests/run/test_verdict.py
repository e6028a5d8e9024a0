"""The verdict on a history, with no run around it."""

import numpy as np
import pytest
from pydantic import TypeAdapter

from bridge import Ending
from bridge.experience.episodes import NO_EPISODES
from trainers.results.estimates import estimate
from trainers.results.health import Facts, judge
from trainers.results.history import History, Point, elo_estimate

# Entities on Unity's client, where an update ran away. A period has about 1,000 episodes.
FALLEN = [-0.22, 0.18, 0.63, 0.75, 0.96, 1.08, 1.18, 1.25, 1.25, 1.26, 1.01, 0.93, 0.93, 1.02, 1.07]
SPREAD = np.tile([-0.6, 0.6], 500)
SOUND, TOO_SHORT, FLAT = {}, {"too-short": "note"}, {"not-learning": "warning"}
MISMATCH = {"reward-mismatch": "warning"}


def ended(reward, **columns):
    episodes = np.zeros(len(reward), NO_EPISODES.dtype).view(np.recarray)
    episodes.reward, episodes.ending, episodes.success = reward, Ending.TERMINAL, np.nan
    for name, values in columns.items():
        episodes[name] = values
    return episodes


class Training:
    """Each of `stretches` is a thousand steps' episodes, or their mean. Chance plays the first."""

    def __init__(self, stretches, **fields):
        self.history = History(**{"rewarded": True} | fields)
        for index, each in enumerate(stretches, 1):
            self.step = 1000 * index
            self.recent = ended(each + SPREAD) if np.isscalar(each) else each
            if index == 1 and not self.history.warm:
                self.history.note_chance(self.step, self.recent)
            self.history.note(self.step, self.recent, keep=True)

    def findings(self, **changes):
        facts = Facts(self.step, 9, self.step, 99, 8, ripe=True, ended=True, recent=self.recent)
        return {each.kind: each for each in judge(self.history, facts._replace(**changes))}

    def verdict(self, **changes):
        return {kind: each.level for kind, each in self.findings(**changes).items()}


@pytest.mark.parametrize(
    ("scores", "found"),
    [
        ([0, 0.5, 1, 1, 1], SOUND),
        ([-9, -3, -1, 0, 0], SOUND),
        ([0, 1, 0.5, 1, 1], SOUND),
        ([0, 1, 1, 0.95, 0.95, 0.95], SOUND),
        ([0, 1, 1, 1, 0.85], {"collapsed": "note"}),
        ([0, 1, 1, 1, 0.5], {"collapsed": "warning"}),
        (FALLEN, {"collapsed": "warning"}),
        ([0, 0.2, 0.4, 0.6], {"still-improving": "note"}),
        ([1, 1.01, 0.99, 1], FLAT),
        ([1, 0, 0.5, 1], FLAT),  # back to where random play was
        ([1, 1], TOO_SHORT),
    ],
)
def test_a_curve_gets_its_verdict(scores, found):
    assert Training(scores).verdict() == found


def test_a_perfect_score_is_not_still_improving():
    assert Training([0, 0.2, 0.4, ended(np.ones(50))]).verdict() == SOUND


def test_without_random_play_a_flat_score_shows_nothing():
    assert Training([1] * 5, warm=True).verdict() == TOO_SHORT
    assert Training([1, 2, 2, 2], warm=True).verdict() == SOUND
    assert Training([1, 1, 0.2], warm=True).verdict() == {"collapsed": "warning"}


def test_a_slow_start_and_one_bad_stretch_raise_no_alarm_while_it_runs():
    assert Training([0] * 5).verdict(ended=False, ripe=False) == TOO_SHORT
    assert Training([0] * 5).verdict(ended=False) == FLAT
    assert Training([0, 1, 1, 0.5]).verdict(ended=False) == {"collapsed": "note"}


@pytest.mark.parametrize("episodes", [32, 200])
def test_noise_is_no_collapse_and_never_passes_for_learning(episodes):
    rng = np.random.default_rng(episodes)
    for _ in range(25):
        returns = rng.normal(size=(20, episodes))
        assert Training(map(ended, returns)).verdict() in (FLAT, TOO_SHORT)
        risen = (ended(each + min(n, 8) / 2) for n, each in enumerate(returns))
        assert "warning" not in Training(risen).verdict().values()


@pytest.mark.parametrize("prize", [1e3, -1e3])
@pytest.mark.parametrize("at", [0, 3])
def test_one_lucky_prize_changes_no_verdict(at, prize):
    stretches = [ended(each + SPREAD[:32]) for each in (0, 0, 2, 2, 2, 2, 2)]
    stretches[at].reward[0] = prize
    assert Training(stretches).verdict() == SOUND


def test_a_rivals_mean_reward_says_nothing_unless_it_rises():
    assert Training([0] * 5).verdict(relative=True) == TOO_SHORT
    assert Training([0, 1, 1, 0, -1]).verdict(relative=True) == TOO_SHORT
    assert Training([0, 1, 1, 1]).verdict(relative=True) == SOUND


@pytest.mark.parametrize(
    ("ratings", "found"),
    [
        ([1216, 1304, 1490, 1643, 1665, 1600], SOUND),
        ([1205, 1190, 1210, 1195], FLAT),
        ([1300, 1600, 1450, 1400, 1400], {"collapsed": "warning"}),
    ],
)
def test_a_rating_may_wander(ratings, found):
    training = Training([0] * len(ratings))
    for index, rating in enumerate(ratings, 1):
        training.history.note_rating(
            "elo", Point(1000 * index, elo_estimate(rating)), 1200, keep=True
        )
    assert training.verdict() == found


def test_a_fall_does_no_harm_if_the_model_that_ships_is_from_before_it():
    fallen = Training([0, 1, 1, 1, 0.5])
    assert fallen.verdict(examined=estimate(1 + SPREAD)) == {"collapsed": "note"}
    assert fallen.verdict(examined=estimate(0.5 + SPREAD)) == {"collapsed": "warning"}


@pytest.mark.parametrize("key", ["buffer_size", "buffer_init_steps"])
def test_advice_names_a_setting_that_the_trainer_has(key):
    assert f"lower {key}" in Training([0]).findings(updates=0, keys=[key])["no-updates"].cure


def test_no_update_is_an_error_only_at_the_end():
    training = Training([0])
    assert training.verdict(updates=0, ended=False) == TOO_SHORT
    assert training.verdict(updates=0, ripe=False) == TOO_SHORT
    assert training.verdict(updates=0) == {"no-updates": "error"}


def test_max_step_is_blamed_only_for_very_long_episodes():
    training = Training([ended([])])
    assert training.verdict(episodes=0, decisions=8 * 900) == TOO_SHORT
    assert training.verdict(episodes=0, decisions=8 * 6000) == {"no-episodes": "warning"}


def test_imitation_needs_no_reward():
    assert Training([0] * 5, rewarded=False).verdict(wants_reward=False) == TOO_SHORT


def race(share, progress):
    """`share` of them arrive, for 1 and as much progress. The others get `progress`."""
    goal = 1.0 * (np.arange(200) < 200 * share)
    paid = np.where(goal, 1.0, progress)
    parts = [{"goal": a, "progress": b} for a, b in zip(goal, paid, strict=True)]
    return ended(goal + paid, success=goal, reward_parts=parts)


@pytest.mark.parametrize(
    ("share", "progress", "found"), [(0.9, 0.5, SOUND), (0.05, 1.5, MISMATCH), (0.6, 4, MISMATCH)]
)
def test_rewards_that_pay_for_failure_are_a_mismatch(share, progress, found):
    training = Training([race(0.1, 0), *[race(share, progress)] * 4])
    assert training.verdict(success="Goal") == found
    for each in training.findings(success="Goal").values():
        assert f"'progress': it pays +{progress}" in each.cure


@pytest.mark.parametrize(
    ("same_rewards", "after", "found"),
    [
        (False, [race(0.99, 1)] * 4, SOUND),
        (False, [race(0.1, 1)] * 4, FLAT),
        (False, [race(0.5, 0), *[race(0.5, 0.9)] * 3], MISMATCH),
        (True, [race(0.99, 1)] * 4, TOO_SHORT),  # a new lesson, in which it may be easy
    ],
)
def test_random_plays_success_outlasts_new_rewards(same_rewards, after, found):
    training = Training([race(0.1, 0)] * 3)
    training.history.restart(training.step, same_rewards)
    for each in after:
        training.step, training.recent = training.step + 1000, each
        training.history.note(training.step, each, keep=True)
    assert training.verdict(success="Goal") == found


@pytest.mark.parametrize(
    ("first", "last", "found"),
    [(0.1, 0.02, MISMATCH), (0.1, 0.9, SOUND), (0, 0, {"reward-mismatch": "note"})],
)
def test_ending_early_without_a_prize_is_a_mismatch(first, last, found):
    def lives(length, winners):
        prize = 1.0 * (np.arange(100) < 100 * winners)
        return ended(prize - 0.3 * length, length=length, last_reward=prize - 0.3)

    assert Training([lives(80, first), *[lives(15, last)] * 4]).verdict() == found


def test_a_history_stays_small_and_is_stored_by_name():
    history, step = History(), 100.0
    while step < 1e9:
        step *= 1.01
        if history.is_due(int(step)):
            history.note(int(step), ended(SPREAD[:32]), keep=True)
    data = history.to_data()
    assert len(history.curve().points) < 200
    assert data["curves"]["reward"]["latest"]["score"]["episodes"] == 32
    assert TypeAdapter(History).validate_python(data) == history
