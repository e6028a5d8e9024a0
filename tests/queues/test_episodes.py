import math
import pickle

from bridge import Ending, Harvest, Intake, TrajectoryQueues
from bridge.experience.episodes import Episode, rows_of
from tests.queues.driver import Driver, Echo, Entry
from trainers.cluster.harvests import merge


def rows(episodes):
    """With the very NaN that is the default, so that equal rows compare as equal."""
    return [each._replace(success=math.nan) for each in rows_of(episodes)]


def events(driver, behavior="A"):
    return rows(driver.queues.take_tallies()[behavior].events)


def test_an_episode_is_reported_as_it_starts_and_as_it_ends():
    driver = Driver(Intake(groups="player"))  # which changes the rows' groups, and not these
    driver.send(3, A=[Entry(7, 0, reward=100, group=4)])
    driver.send(3, A=[Entry(7, 0, reward=1, group=4)])
    [running] = rows(driver.queues.running()["A"])
    driver.send(3, A=[Entry(7, 0, "interrupted", 2, 4), Entry(7, 0), Entry(9, 0, "terminal")])
    start = Episode(0, 3, 0, 7, 4, 1, 1, 1, 0, 0, 0, False, Ending.OPEN, False)
    assert running == start._replace(tick=2, length=2, reward=1)
    assert events(driver) == [
        start,
        start._replace(tick=3, length=2, reward=3, last_reward=2, ending=Ending.INTERRUPTED),
        start._replace(id=1, group_id=0, began=3, tick=3),
    ]
    assert events(driver) == []


def test_episodes_without_a_return_are_reported_too():
    driver = Driver()
    driver.send(A=[Entry(agent, 0) for agent in range(4)])
    driver.send(A=[Entry(0, 0, "terminal", float("nan")), Entry(1, 0, "terminal")], B=[Entry(2, 0)])
    driver.queues.abandon()
    tally = driver.queues.take_tallies()["A"]
    assert [
        (each.agent_id, each.ending, each.has_return) for each in rows_of(tally.events[4:])
    ] == [
        (0, Ending.TERMINAL, False),
        (1, Ending.TERMINAL, True),
        (2, Ending.SWITCHED, False),
        (3, Ending.ABANDONED, False),
    ]
    assert tally.episodes.agent_id.tolist() == [1]


def test_the_message_that_is_under_way_as_parameters_change_is_stale():
    driver = Driver()
    driver.send(A=[Entry(0, 0)])
    events(driver)
    driver.queues.note_new_parameters()
    for agent in (1, 2):
        driver.send(A=[Entry(agent, 0)])
    driver.send(1, A=[Entry(0, 0)])  # a player that starts later has them from the start
    assert [each.stale for each in events(driver)] == [True, False, False]


def test_the_episodes_of_several_collectors_arrive_apart_and_in_order():
    harvests = []
    for origin in range(2):
        driver = Driver()
        driver.queues = TrajectoryQueues(origin=origin)
        driver.queues.assign(driver.specs["A"], 0, Echo(), None)
        for kind in ("decision", "terminal"):
            driver.send(origin, A=[Entry(0, 0, kind, 1)])
            harvests.append(pickle.loads(pickle.dumps(Harvest({}, driver.queues.take_tallies()))))
    tally = merge(harvests).tallies["A"]
    assert tally.events.id.tolist() == [0, 0, 2**40, 2**40]
    assert tally.episodes.reward.tolist() == [1, 1]
