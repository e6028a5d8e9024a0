from contextlib import closing

import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from bridge.adapters.pettingzoo_env import PettingZooEnv
from bridge.errors import InputError, PolicyError
from bridge.sim.local import LocalPlayers
from bridge.specs import BehaviorSpec, SensorSpec
from tests.adapters.scripted import SWIM, Script, ask, end, use_scene
from tests.scenes import SpecScene

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # the API test warns of lapses

HYBRID = BehaviorSpec("Hybrid", (SensorSpec("vector", (3,)),), 1, (3, 2))


@pytest.mark.parametrize("scene, agents", [("Teams", 16), ("Corridor", 8), ("Balance", 12)])
def test_parallel_api_test_passes_on_the_real_client(unity_builds, scene, agents):
    with closing(PettingZooEnv(unity_builds / f"{scene}.x86_64")) as env:
        assert len(env.possible_agents) == agents
        parallel_api_test(env, num_cycles=200)


def test_seeds_repeat_a_game(monkeypatch):
    def make():
        return PettingZooEnv("scene")

    monkeypatch.setattr(
        "bridge.adapters.game.PlayerPool",
        lambda settings, _: LocalPlayers([SpecScene(HYBRID, teams=2)], settings.seed),
    )
    parallel_seed_test(make)
    env = make()
    first, other = (env.reset(seed)[0]["Hybrid_team1_0"] for seed in (1, 2))
    assert (first != other).all()


def test_a_reward_includes_the_groups(monkeypatch):
    use_scene(monkeypatch, SpecScene(HYBRID, 2, episode_length=1, group_size=2, group_reward=10))
    env = PettingZooEnv("scene")
    env.reset()
    _, rewards, *_, infos = env.step({each: env.action_space(each).sample() for each in env.agents})
    assert rewards == {"Hybrid_team0_0": 11, "Hybrid_team0_1": 11}
    assert infos["Hybrid_team0_0"]["group_reward"] == 10


def test_each_agent_plays_one_episode_however_it_ends(monkeypatch):
    script = Script(
        [ask(0, 10), ask(1, 20, spec=SWIM), ask(2, 30)],
        [end(0, 11, -1)],  # between decisions
        [ask(0, 90), ask(2, 31, 1)],  # the game has restarted 0, and 1 doesn't ask
        [ask(0, 91, 100), ask(1, 21, 2), end(2, 32, 3, interrupted=True)],  # 1 has switched
    )
    use_scene(monkeypatch, script)
    env = PettingZooEnv("scene")
    swimmer, first, second = env.possible_agents
    assert env.reset()[0] == {swimmer: 20, first: 10, second: 30}
    with pytest.raises(PolicyError, match=second):
        env.step({swimmer: [0], first: [0]})

    observations, rewards, terminated, truncated, infos = env.step(
        {swimmer: [0.25], first: [0.5], second: [0.75]}
    )
    assert observations == {swimmer: 20, first: 11, second: 31}
    assert rewards == {swimmer: 0, first: -1, second: 1}
    assert terminated == {swimmer: False, first: True, second: False}
    assert [infos[agent]["deciding"] for agent in env.agents] == [False, True]

    observations, rewards, _, truncated, _ = env.step({swimmer: [0.25], second: [0.75]})
    assert observations == {swimmer: 20, second: 32}
    assert rewards == {swimmer: 0, second: 3}
    assert truncated == {swimmer: True, second: True}
    assert env.agents == []
    assert script.got == [{0: 0.5, 1: 0.25, 2: 0.75}, {}, {0: 0, 2: 0.75}]


def test_an_agent_joins_with_its_first_decision(monkeypatch):
    use_scene(monkeypatch, Script([ask(0, 1)], [ask(0, 2), ask(1, 3)]))
    env = PettingZooEnv("scene")
    assert env.reset()[0] == {"Walk_team0_0": 1}
    assert env.step({"Walk_team0_0": [0]})[0] == {"Walk_team0_0": 2, "Walk_team0_1": 3}
    assert env.agents == env.possible_agents


def test_the_last_ending_needs_no_further_decision(monkeypatch):
    use_scene(monkeypatch, Script([ask(0, 1)], [end(0, 2, 1)]))
    env = PettingZooEnv("scene")
    env.reset()
    assert env.step({"Walk_team0_0": [0]})[2] == {"Walk_team0_0": True}
    assert env.agents == []
    with pytest.raises(InputError, match="reset"):
        env.step({})
