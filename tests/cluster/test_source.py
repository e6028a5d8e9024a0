"""The cluster as the loop sees it, on threads."""

import logging
import time
from collections import Counter
from concurrent.futures import wait
from contextlib import closing

import numpy as np
import pytest

from bridge.errors import InputError, PlaybridgeError, PlayerError, PolicyError
from bridge.experience.intake import Intake, QueueLimits
from bridge.experience.table import Ending, Experience
from bridge.link.settings import PlayerSettings
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Actions, Policy
from tests.cluster.threads import Nodes, ThreadActor
from tests.scenes import SpecScene
from trainers.cluster import source
from trainers.cluster.source import MOST_LAG, Cluster
from trainers.cluster.worker import Worker
from trainers.config import NetworkSettings
from trainers.config.hyperparameters import TD3Settings
from trainers.export.onnx import export_onnx
from trainers.export.runtime import OnnxPolicy
from trainers.networks.actor import Actor
from trainers.play.policies import RandomPolicy
from trainers.policy.actor_policy import ActorPolicy
from trainers.policy.exploration import NoisyPolicy

SPEC = BehaviorSpec("Crowd", (SensorSpec("x", (3,)),), 2)
NETWORK = NetworkSettings(hidden_units=8, num_layers=1)


class Stamp(Policy):
    """Its action is its one weight."""

    value = 0

    def act(self, steps):
        return Actions(np.full((len(steps), 2), self.value, np.float32))

    def weights(self):
        return {"value": np.array(self.value)}

    def load_weights(self, weights):
        self.value = weights["value"].item()


class Whole(Policy):
    def act(self, steps):
        return Actions(np.full((len(steps), 2), self.version, np.float32))


class Watched(SpecScene):
    """Notes the parameter `level`, and takes `pause` seconds a step."""

    def __init__(self, pause=0.0, spec=SPEC):
        super().__init__(spec, 8)
        self.pause, self.levels = pause, set()

    def step(self, actions, engine):
        time.sleep(self.pause)
        self.levels.add(engine.parameter("level", None))
        return super().step(actions, engine)


def rounds(cluster, policy, demand=256, horizon=1):
    """Harvests, for as long as the caller takes them."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        harvest = cluster.collect({"Crowd": demand}, 0.05)
        for spec, team in harvest.arrivals:
            cluster.assign(spec, team, policy, Intake(horizon))
        yield harvest
    raise AssertionError("it never happened")


def play(cluster, policy, until, **options):
    harvests = []
    for harvest in rounds(cluster, policy, **options):
        harvests.append(harvest)
        if until():
            return harvests


def all_played(cluster, steps=500):
    return lambda: all(slot.steps >= steps for slot in cluster.slots)


def table_of(harvests):
    return Experience.concatenate([it.experience["Crowd"] for it in harvests if it.experience])


def tallies_of(harvests):
    return [each.tallies["Crowd"] for each in harvests if "Crowd" in each.tallies]


def test_every_step_of_every_player_arrives_once(monkeypatch):
    nodes = Nodes(lambda _: Watched())
    monkeypatch.setattr(source, "GRACE", 120)
    monkeypatch.setattr(source, "FLIGHT_BYTES", 60_000)
    with closing(nodes.cluster(3, num_envs=2)) as cluster:
        harvests = [*play(cluster, Stamp(), all_played(cluster), horizon=3), cluster.finish()]
    table, tallies = table_of(harvests), tallies_of(harvests)
    serials = table.serial[table.transitions]
    assert len(set(serials)) == len(serials) == sum(scene.decisions for scene in nodes.scenes)
    assert set(table.player) == set(range(6))
    assert sum(it.decisions for it in tallies) == sum(slot.steps for slot in cluster.slots)
    assert sum(it.endings[Ending.TERMINAL] for it in tallies) == sum(
        scene.episodes for scene in nodes.scenes
    )
    assert tallies[-1].live_agents == max(it.peak_live_agents for it in tallies) == 48


@pytest.mark.parametrize("kind", ["random", "gaussian", "noisy", "onnx"])
def test_each_actor_has_noise_of_its_own(kind):
    actor = Actor(SPEC, NETWORK, "deterministic" if kind == "noisy" else "clipped")
    actor.mean_head.weight.data.zero_()  # so that an action is nothing but noise
    policy = {
        "random": lambda: RandomPolicy(SPEC),
        "gaussian": lambda: ActorPolicy(actor),
        "noisy": lambda: NoisyPolicy(actor, TD3Settings()),
        "onnx": lambda: OnnxPolicy(export_onnx(actor), SPEC),
    }[kind]()
    with closing(Nodes(lambda _: Watched()).cluster()) as cluster:
        table = table_of([*play(cluster, policy, all_played(cluster, 100)), cluster.finish()])
    first, second = (table.continuous[(table.player == n) & (table.tick == 1)] for n in (0, 1))
    assert len(first) == len(second) == 8
    assert not np.isin(first, second).all()


def test_an_exploring_policy_leaves_its_random_start_with_its_first_weights():
    actor = Actor(SPEC, NETWORK, "deterministic")
    policy = NoisyPolicy(actor, TD3Settings(exploration_noise=0.01, random_start=True))
    with closing(Nodes(lambda _: Watched()).cluster()) as cluster:
        harvests = play(cluster, policy, all_played(cluster))
        actor.mean_head.bias.data.fill_(20)
        policy.version += 1
        goal = max(slot.steps for slot in cluster.slots) + 1500
        table = table_of(harvests + play(cluster, policy, all_played(cluster, goal)))
    table = table.take(table.transitions)
    assert table.continuous[table.version == 0].std() > 0.5
    assert table.continuous[table.version == 1].min() > 0.9


def test_a_policy_without_weights_is_sent_again_when_its_version_rises():
    policy = Whole()
    with closing(Nodes(lambda _: Watched()).cluster(1)) as cluster:
        play(cluster, policy, all_played(cluster))
        policy.version = 1
        table = table_of(play(cluster, policy, all_played(cluster, cluster.slots[0].steps + 2000)))
    assert table.continuous.max() == 1


def test_a_slow_actor_holds_the_learner_to_the_limit_on_lag(monkeypatch):
    nodes, policy, lags = Nodes(lambda n: Watched(0.003 * (n == 0))), Stamp(), Counter()
    monkeypatch.setattr(source, "GRACE", 120)
    with closing(nodes.cluster(3)) as cluster:
        for harvest in rounds(cluster, policy, demand=64):
            if table := harvest.experience.get("Crowd"):
                # A segment's tail was answered in the call that brought it.
                fresh = (table.next < 0) & (table.ending == Ending.OPEN)
                assert (table.continuous[fresh, 0] == table.version[fresh]).all()
                lags.update((policy.version - table.version[fresh]).tolist())
                policy.version = policy.value = policy.version + 1
            if policy.version >= 30 and all_played(cluster)():
                break
    assert max(lags) == MOST_LAG == max(slot.peak_lag for slot in cluster.slots)


def test_a_slow_learner_stops_the_games_with_few_bytes_in_flight(monkeypatch):
    spec = BehaviorSpec("Crowd", (SensorSpec("x", (1000,)),), 2)
    nodes = Nodes(lambda _: SpecScene(spec, 32, episode_length=10))  # 1.4 MB end at once
    monkeypatch.setattr(source, "FLIGHT_BYTES", 400_000)
    monkeypatch.setattr(source, "GRACE", 120)
    with closing(nodes.cluster()) as cluster:
        taken = 0
        for number, harvest in enumerate(rounds(cluster, Stamp(), demand=10**6, horizon=None)):
            taken += sum(len(table.transitions) for table in harvest.experience.values())
            answers = [call.answer for slot in cluster.slots for call in slot.calls]
            wait(answers)  # the learner is busy for as long as anything moves
            # Each call ends with the first episodes that take it past its share.
            assert all(len(answer.result()) < 100_000 + 1_500_000 for answer in answers)
            assert sum(scene.decisions for scene in nodes.scenes) - taken < 2 * 32 * 60
            if number > 10 and taken > 8000:
                break


def test_parameters_and_resets_reach_everyone_and_earlier_play_is_marked_stale(monkeypatch):
    nodes = Nodes(lambda _: Watched())
    monkeypatch.setattr(source, "GRACE", 120)
    with closing(nodes.cluster()) as cluster:
        cluster.set_parameters({"level": 1.0})
        assert not any(each.stale for each in play(cluster, Stamp(), all_played(cluster)))
        cluster.set_parameters({"level": 2.0})
        cluster.reset()
        goal = max(slot.steps for slot in cluster.slots) + 2000
        harvests = [it for it in play(cluster, Stamp(), all_played(cluster, goal)) if it.tallies]
    assert harvests[0].stale
    assert not harvests[-1].stale
    assert [(scene.levels, scene.resets) for scene in nodes.scenes] == [({1.0, 2.0}, 2)] * 2


@pytest.mark.parametrize("fate", ["dies", "freezes"])
def test_a_lost_actor_is_replaced_and_told_everything(fate, caplog, monkeypatch):
    nodes, policy = Nodes(lambda _: Watched()), Stamp()
    monkeypatch.setattr(source, "GRACE", 0.2)
    with closing(nodes.cluster()) as cluster:
        cluster.set_parameters({"level": 3.0})
        harvests = play(cluster, policy, all_played(cluster))
        policy.version = policy.value = 7
        if fate == "dies":
            nodes.actors[1].dead = True
        else:
            nodes.actors[1].awake.clear()
            goal = cluster.slots[0].steps + 3000
            harvests += play(cluster, policy, lambda: cluster.slots[0].steps > goal)
            cluster.slots[1].silence = 1000
        harvests += play(cluster, policy, lambda: nodes.scenes[2:] and nodes.scenes[2].episodes)
        harvests.append(cluster.finish())
    table, tallies = table_of(harvests), tallies_of(harvests)
    newcomer = table.take(np.flatnonzero((table.serial >> 40 == 3) & (table.next >= 0)))
    assert set(newcomer.player) == {1}
    assert set(newcomer.continuous.flat) == {7}
    assert nodes.scenes[2].levels == {3.0}
    assert len({each.seed + each.first_player for each in nodes.settings}) == 3
    assert [each for harvest in harvests for each in harvest.breaks] == [(1, "crash")]
    assert sum(tally.endings[Ending.ABANDONED] for tally in tallies) == 8
    assert tallies[-1].live_agents == max(tally.peak_live_agents for tally in tallies) == 16
    assert "is lost, and will be replaced" in caplog.text


def test_rows_from_an_actor_that_was_held_up_are_left_out(caplog, monkeypatch):
    nodes, policy = Nodes(lambda _: Watched()), Stamp()
    monkeypatch.setattr(source, "GRACE", 0.2)
    with closing(nodes.cluster()) as cluster:
        play(cluster, policy, all_played(cluster))
        nodes.actors[1].awake.clear()
        goal = cluster.slots[0].steps + 5000
        play(cluster, policy, lambda: cluster.slots[0].steps > goal)
        policy.version = 1
        nodes.actors[1].awake.set()
        goal = cluster.slots[1].steps + 2000
        table = table_of(play(cluster, policy, lambda: cluster.slots[1].steps > goal))
    assert set(table.version[(table.player == 1) & (table.next < 0) & ~table.done]) == {1}
    assert "too old to use" in caplog.text


def test_the_run_goes_on_without_room_for_a_replacement_until_nobody_is_left(monkeypatch):
    nodes = Nodes(lambda _: Watched())
    monkeypatch.setattr(source, "BUILD_TIMEOUT", 500)
    with closing(nodes.cluster()) as cluster:
        play(cluster, Stamp(), all_played(cluster))
        nodes.room, nodes.actors[1].dead = False, True
        play(cluster, Stamp(), lambda: cluster.slots[1].replacements)
        cluster.slots[1].silence, goal = 1000, cluster.slots[0].steps + 1000
        play(cluster, Stamp(), lambda: cluster.slots[0].steps > goal)
        nodes.actors[0].dead = True
        play(cluster, Stamp(), lambda: cluster.slots[0].replacements)
        cluster.collect({}, 0.1)  # the last one's replacement gets its own time to start
        cluster.slots[0].silence = 1000
        with pytest.raises(PlayerError, match="needs a free CPU"):
            play(cluster, Stamp(), lambda: False)


def test_an_actor_that_never_finds_room_is_an_error(monkeypatch):
    nodes = Nodes(lambda _: Watched())
    nodes.room = False
    monkeypatch.setattr(source, "BUILD_TIMEOUT", 0.3)
    with closing(nodes.cluster()) as cluster:
        assert cluster.collect({}, 0).waiting_for == "actor 0 to start"
        with pytest.raises(PlayerError, match=r"Actor 0 didn't start in 0\.3 s"):
            play(cluster, Stamp(), lambda: False)


def test_actors_that_keep_dying_end_the_run():
    def doomed():
        actor = ThreadActor(Worker())
        actor.dead = True
        return actor

    cluster = Cluster(doomed, 1, PlayerSettings("unused"), QueueLimits())
    with closing(cluster), pytest.raises(PlayerError, match=r"4 times in a row.*node is gone"):
        play(cluster, Stamp(), lambda: False)


def test_a_missing_build_names_the_node_and_the_cure(tmp_path):
    settings = PlayerSettings(str(tmp_path / "Game"))
    cluster = Cluster(lambda: ThreadActor(Worker()), 1, settings, QueueLimits())
    message = r"Actor 0 on .+: Can't find a build at .*\nEvery node needs the game"
    with closing(cluster), pytest.raises(InputError, match=message):
        play(cluster, Stamp(), lambda: False)


def test_a_node_with_another_build_is_refused():
    other = BehaviorSpec("Crowd", (SensorSpec("x", (4,)),), 2)
    nodes = Nodes(lambda n: Watched(spec=other if n == 2 else SPEC))
    with closing(nodes.cluster()) as cluster:
        play(cluster, Stamp(), all_played(cluster))
        nodes.actors[0].dead = True
        with pytest.raises(InputError, match=r"(?s)differs on this node.*\[3\].* vs .*\[4\]"):
            play(cluster, Stamp(), lambda: False)


def test_a_node_with_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(source, "version", lambda _: "0.0.1")
    cluster = Nodes(lambda _: Watched()).cluster()
    with closing(cluster), pytest.raises(InputError, match=r"the learner has 0\.0\.1"):
        play(cluster, Stamp(), lambda: False)


def test_an_actors_warnings_and_faults_reach_the_learner(caplog):
    class Faulty(Watched):
        def step(self, actions, engine):
            logging.getLogger("bridge.link").warning("Mind the gap.")
            raise KeyError("gap")

    cluster = Nodes(lambda _: Faulty()).cluster(1)
    with (
        closing(cluster),
        pytest.raises(PlaybridgeError, match=r"(?s)Actor 0 on .*KeyError: 'gap'"),
    ):
        play(cluster, Stamp(), lambda: False)
    assert f"{cluster.slots[0]}: Mind the gap." in caplog.messages


def test_a_policy_that_cannot_travel_says_why():
    policy = Stamp()
    policy.hook = lambda: None
    cluster = Nodes(lambda _: Watched()).cluster(1)
    with closing(cluster), pytest.raises(PolicyError, match="can't be sent to the actors"):
        play(cluster, policy, lambda: False)
