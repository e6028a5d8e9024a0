import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from bridge.errors import InputError
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings
from bridge.sim import LocalPlayers
from bridge.sim.copies import Copies
from bridge.sim.load import load_scene
from bridge.sim.zoo import zoo_copy
from bridge.steps import Actions
from tests.sim.helpers import assert_same, column, play

COUNTER = """
import gymnasium, numpy as np

class Counter(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Box(10, 20, (1,))

    def __init__(self, dies_at):
        self.dies_at, self.count = dies_at, np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, action, self.count[0] == self.dies_at, False, {}

gymnasium.register("toys/Counter-v0", Counter, max_episode_steps=3, disable_env_checker=True)
"""


def local(env, *arguments, **options):
    return LocalPlayers([load_scene(env, arguments)], **options)


def test_a_users_gym_environment_plays_in_its_own_process(tmp_path, monkeypatch):
    (tmp_path / "toys.py").write_text(COUNTER, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    settings = PlayerSettings("gym:toys:toys/Counter-v0", ("--kwargs", "dies_at=9"))
    with PlayerPool(settings) as pool:
        reports = play(pool, 4, lambda spec, steps: Actions(np.full((1, 1), 0.5)))
    ((spec, _, steps),) = reports[-1].lists
    assert spec.name == "toys_Counter-v0"
    assert steps.observations[0].tolist() == [[3], [0]]  # the true ending, then the new beginning
    assert steps.done.tolist() == steps.interrupted.tolist() == [True, False]
    assert steps.reward.tolist() == [17.5, 0]


def test_a_copy_matches_gymnasium_itself():
    players = local("gym:CartPole-v1", "--kwargs", '{"sutton_barto_reward": true}', seed=5)
    reports = play(players, 30, lambda spec, steps: Actions(discrete=np.ones((1, 1), int)))
    env = gymnasium.make("CartPole-v1", sutton_barto_reward=True)
    expected = [(env.reset(seed=int(np.random.default_rng(5).integers(2**31)))[0], 0, False)]
    for _ in range(29):
        expected.append(env.step(1)[:3])
        if expected[-1][2]:
            expected.append((env.reset()[0], 0, False))
    observations = np.concatenate([report.lists[0].steps.observations[0] for report in reports])
    got = zip(observations, column(reports, "reward"), column(reports, "done"), strict=True)
    np.testing.assert_equal(list(got), expected)
    assert column(reports, "done").any()
    assert not column(reports, "interrupted").any()


def test_every_copy_in_every_player_has_its_own_seed():
    def run():
        scenes = [load_scene("gym:Pendulum-v1", ["--copies", "2"]) for _ in range(2)]
        return play(LocalPlayers(scenes, seed=1, num_areas=2), 6)

    reports = run()
    first = np.concatenate([report.lists[0].steps.observations[0] for report in reports[:2]])
    assert len(np.unique(first, axis=0)) == 8
    assert not column(reports, "group_id").any()
    assert_same(reports, run())


def test_each_copys_agents_form_a_group_across_behaviors():
    arguments = "--copies", "2", "--kwargs", "max_cycles=3", "continuous_actions=False"
    reports = play(local("pettingzoo:mpe2.simple_speaker_listener_v4", *arguments), 4)
    speaker, listener = reports[-1].lists
    assert (speaker.spec.name, speaker.spec.discrete_branches) == ("speaker", (3,))
    assert (listener.spec.name, listener.spec.discrete_branches) == ("listener", (5,))
    assert speaker.steps.agent_id.tolist() == [0, 0, 2, 2]
    assert listener.steps.agent_id.tolist() == [1, 1, 3, 3]
    for _, _, steps in speaker, listener:
        assert steps.group_id.tolist() == [1, 1, 2, 2]
        assert steps.interrupted.tolist() == [True, False, True, False]


@pytest.mark.parametrize("name", ["pettingzoo.classic.tictactoe_v3", "classic/tictactoe-v3"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_in_a_turn_based_game_one_decides_and_both_learn_the_result(name):
    def first_free(spec, steps):
        return Actions(discrete=steps.action_mask.argmax(axis=1)[:, None])

    reports = play(local(f"pettingzoo:{name}"), 8, first_free)
    assert column(reports[:7], "agent_id").tolist() == [0, 1, 0, 1, 0, 1, 0]
    assert column(reports[:7], "action_mask").sum(axis=1).tolist() == [9, 8, 7, 6, 5, 4, 3]
    first, second = reports[7].lists
    assert [(it.spec.name, it.team) for it in (first, second)] == [("player", 0), ("player", 1)]
    assert (first.steps.done.tolist(), second.steps.done.tolist()) == ([True, False], [True])
    assert (first.steps.reward[0], second.steps.reward[0]) == (1, -1)
    assert not column(reports, "group_id").any()


def test_agents_whose_rewards_are_opposed_get_teams_and_groups_of_their_own():
    (report,) = play(local("pettingzoo:mpe2.simple_adversary_v3", "--copies", "2"), 1)
    found = [(it.spec.name, it.team, it.steps.group_id.tolist()) for it in report.lists]
    assert found == [("adversary", 0, [0, 0]), ("agent", 1, [2, 2, 4, 4])]


class Relay:
    """A parallel game: one runner drops out, with no last observation, as another joins."""

    possible_agents = ("runner_0", "runner_1", "runner_2")

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed):
        self.agents = ["runner_0", "runner_1"]
        return dict.fromkeys(self.agents, (1,)), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.agents = ["runner_1", "runner_2"]
        observations = dict.fromkeys(self.agents, (2,))
        return observations, {"runner_0": -1}, {"runner_0": True}, {}, {}


def test_agents_may_leave_and_join_in_mid_episode():
    reports = play(LocalPlayers([Copies(lambda: zoo_copy(Relay()))]), 3)
    assert column(reports, "agent_id").tolist() == [0, 1, 0, 1, 2, 1, 2]
    assert column(reports, "reward").tolist() == [0, 0, -1, 0, 0, 0, 0]
    assert np.flatnonzero(column(reports, "done")).tolist() == [2]


def test_namesakes_whose_spaces_differ_keep_their_numbers():
    relay = Relay()
    relay.action_space = lambda agent: Discrete(2 + int(agent[-1]))
    (report,) = play(LocalPlayers([Copies(lambda: zoo_copy(relay))]), 1)
    assert [each.spec.name for each in report.lists] == ["runner_0", "runner_1"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("gym:Pendulun-v1", "Did you mean: `Pendulum`"),
        ("gym:Pendulum-v1 --kwargs gravity=1", "gravity"),
        ("gym:Pendulum-v1 --kwargs [1]", "KEY=VALUE"),
        ("pettingzoo:mpe2.simple_spread_v1", "No module named 'mpe2.simple_spread_v1'"),
        ("pettingzoo:mpe2", "neither `parallel_env` nor `env`"),
        ("pettingzoo:classic/absent-v0", "can't make classic/absent-v0"),
    ],
)
def test_an_environment_that_cannot_be_made_says_why(spec, words):
    with pytest.raises(InputError, match=words):
        local(*spec.split())
