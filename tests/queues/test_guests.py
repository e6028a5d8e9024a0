"""Guests play some of a team's episodes."""

import numpy as np

from bridge import Actions, Intake, Policy
from bridge.experience.intake import Guest
from tests.queues.driver import Driver, Echo, Entry


class Frozen(Policy):
    """Answers with minus the decisions that it has made in this episode."""

    memory_size, version = 2, -1

    def act(self, steps):
        return Actions(-1 - steps.memory[:, 1:], memory=steps.memory + 1)


def seat(driver, *guests):
    driver.queues.assign(driver.specs["A"], 0, Echo(), Intake(guests=guests))


def answers(driver, agents, group_size=None):
    entries = [Entry(n, 5, group=n // group_size + 1 if group_size else 0) for n in agents]
    return driver.send(A=entries)[0].continuous[:, 0]


def test_a_guest_plays_its_share_of_new_episodes_from_start_to_end():
    driver = Driver()
    answers(driver, range(10))
    seat(driver, Guest(7, Frozen(), 0.25))
    first, second = answers(driver, range(110)), answers(driver, range(110))
    assert (first[:10] == 5).all()
    assert 23 <= np.sum(first == -1) <= 27
    assert (second == np.where(first == -1, -2, 5)).all()

    driver.send(A=[Entry(n, 0, "terminal") for n in range(110)])
    assert (driver.queues.take_tallies()["A"].episodes.guest == np.where(first < 0, 7, 0)).all()
    table = driver.queues.drain()["A"]
    assert ((table.version == -1) == (table.continuous[:, 0] < 0)).all()
    assert (table.extras["twice"] == 2 * table.continuous[:, 0].clip(min=0)).all()
    assert table.memory.shape[1] == Echo.memory_size


def test_the_team_takes_over_from_a_guest_that_is_dismissed():
    driver = Driver()
    seat(driver, Guest(1, Frozen(), 1.0))
    assert answers(driver, [0]) == -1
    seat(driver, Guest(2, Frozen(), 1.0))
    assert answers(driver, [0, 1]).tolist() == [5, -1]


def test_a_group_plays_one_policy_and_so_does_a_member_that_joins_it():
    driver = Driver()
    seat(driver, Guest(1, Frozen(), 0.5))
    answers(driver, [n for n in range(60) if n % 3], group_size=3)
    is_guest = answers(driver, range(60), group_size=3).reshape(20, 3) < 0
    assert (is_guest == is_guest[:, :1]).all()
    assert 5 < is_guest[:, 0].sum() < 15
