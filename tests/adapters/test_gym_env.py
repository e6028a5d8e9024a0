import json
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from bridge.adapters.gym_env import GymEnv, GymVectorEnv
from bridge.errors import InputError, PlayerError, PolicyError
from bridge.sim.local import LocalPlayers
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.wire.channels import EnvironmentParametersChannel, StatsSideChannel
from tests.adapters.scripted import SWIM, Script, ask, end, use_scene
from tests.link.helpers import pids
from tests.scenes import SpecScene

pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")

VECTOR, IMAGE = SensorSpec("vector", (3,)), SensorSpec("image", (3, 8, 6), "uint8")
SPECS = [
    BehaviorSpec("Continuous", (VECTOR,), 2),
    BehaviorSpec("Discrete", (IMAGE,), 0, (4,)),
    BehaviorSpec("Branches", (VECTOR, IMAGE), 0, (3, 2)),
    BehaviorSpec("Hybrid", (VECTOR,), 1, (3, 2)),
]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_every_kind_of_space_passes_check_env_and_masks_fit_sampling(monkeypatch, spec):
    scene = use_scene(monkeypatch, SpecScene(spec, 3, masks=True))
    env = GymEnv("scene")
    check_env(env)
    scene.forbidden = 0
    _, info = env.reset(seed=0)
    for _ in range(30):
        *_, terminated, _, info = env.step(env.action_space.sample(info.get("action_mask")))
        if terminated:
            _, info = env.reset()
    assert scene.forbidden == 0  # the idle agents respect their masks too


def test_check_env_passes_on_the_real_client(unity_builds):
    with GymEnv(unity_builds / "Balance.x86_64", env_args=("--agents", "1")) as env:
        check_env(env)


def test_a_seed_reaches_the_real_client_and_settings_survive_it(unity_builds):
    channel, stats = EnvironmentParametersChannel(), StatsSideChannel()
    channel.set_float_parameter("mass", 2.0)
    env = GymVectorEnv(unity_builds / "Balance.x86_64", side_channels=[channel, stats])

    def start(**arguments):
        stats.get_and_reset_stats()
        observation, _ = env.reset(**arguments)
        return observation, stats.get_and_reset_stats()["Balance/Mass"][-1][0]

    try:
        assert env.num_envs == 12
        (first, mass), (other, _), (again, _) = (start(seed=seed) for seed in (1, 2, 1))
        assert mass == 2
        assert (first == again).all()
        assert (first != other).any()
        assert start(options={"parameters": {"mass": 4.0}})[1] == 4
        assert start(seed=1)[1] == 4
    finally:
        env.close()


def test_an_ending_between_decisions_is_followed_by_the_games_own_restart(monkeypatch):
    script = Script(
        [ask(0, 1)],
        [ask(0, 2, 0.5)],
        [end(0, 3, -1)],
        [end(7, 9, 100)],  # an episode without a decision
        [ask(0, 4, 100)],  # a reward that follows no action
        [end(0, 5, 2, interrupted=True), ask(0, 6)],
    )
    use_scene(monkeypatch, script)
    env = GymEnv("scene")
    assert env.reset()[0] == 1
    resets = script.resets
    assert env.step([0.25])[:4] == (2, 0.5, False, False)
    assert env.step([0.5])[:4] == (3, -1, True, False)
    with pytest.raises(InputError, match="reset"):
        env.step([0])
    assert env.reset()[0] == 4
    assert env.step([0.75])[:4] == (5, 2, False, True)
    assert env.reset()[0] == 6
    assert script.got == [{0: 0.25}, {0: 0.5}, {}, {}, {0: 0.75}]
    assert script.resets == resets
    assert env.reset()[0] == 1  # in mid-episode it takes a real reset


def test_an_episode_is_never_taken_up_in_its_middle(monkeypatch):
    script = Script(
        [ask(0, 10), ask(1, 20)],
        [end(0, 11)],
        [ask(1, 21)],  # it has stood idle since its episode began
        [end(1, 22), ask(1, 30)],
    )
    use_scene(monkeypatch, script)
    env = GymEnv("scene")
    assert env.reset()[0] == 10
    assert env.step([0])[2]
    assert env.reset()[0] == 30


def test_an_agent_that_switches_behavior_is_truncated(monkeypatch):
    use_scene(monkeypatch, Script([ask(0, 1)], [ask(0, 2, 1)], [ask(0, 3, spec=SWIM)]))
    env = GymEnv("scene", behavior="Walk", timeout_wait=0.05)
    env.reset()
    env.step([0])
    assert env.step([0])[:4] == (2, 0, False, True)
    with pytest.raises(PlayerError, match="stopped asking"):
        env.reset()


def test_a_reset_after_ctrl_c_in_mid_step_is_a_real_one(monkeypatch):
    use_scene(monkeypatch, Script([ask(0, 1)], [ask(0, 2)]))
    env = GymEnv("scene")
    env.reset()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalPlayers, "poll", Mock(side_effect=KeyboardInterrupt))
        env.step([0])
    with pytest.raises(InputError, match="reset"):
        env.step([0])
    assert env.reset()[0] == 1


def test_a_game_that_dies_raises_and_a_seed_starts_another():
    with GymEnv("builtin:balance", env_args=("--agents", "1")) as env:
        env.reset()
        psutil.Process(pids(env._game._game._pool)[0]).kill()
        with pytest.raises(PlayerError):
            env.step([0, 0])
        env.reset(seed=2**40)
        assert env.step([0, 0])[1] == pytest.approx(0.1)


def test_the_behavior_must_be_clear(monkeypatch):
    use_scene(monkeypatch, Script([ask(0, 1), ask(1, 1, spec=SWIM)]))
    with pytest.raises(InputError, match=r"Swim.*Walk.*behavior="):
        GymVectorEnv("scene")
    with pytest.raises(InputError, match=r"Fly.*Walk"):
        GymEnv("scene", behavior="Fly", timeout_wait=0.05)


@pytest.mark.parametrize(
    "continuous, discrete",
    [([0, 0], [0, 0]), ([np.nan], [0, 0]), ([0], [3, 0]), ([0], [0.5, 0]), ([0], None)],
)
def test_a_bad_action_is_refused_and_play_goes_on(monkeypatch, continuous, discrete):
    use_scene(monkeypatch, SpecScene(SPECS[3], 1))
    env = GymEnv("scene")
    env.reset()
    with pytest.raises(PolicyError, match="Hybrid"):
        env.step({"continuous": continuous, "discrete": discrete})
    assert env.step({"continuous": [0], "discrete": [2, 1]})[1] == 1


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_vectors_fit_their_spaces_and_gymnasiums_wrappers(monkeypatch, spec):
    use_scene(monkeypatch, SpecScene(spec, 3, episode_length=2))
    env = DictInfoToList(RecordEpisodeStatistics(GymVectorEnv("scene")))
    assert env.reset(seed=0)[0] in env.observation_space
    for _ in range(4):
        observation, *_, infos = env.step(env.action_space.sample())
        assert observation in env.observation_space
    assert [info["episode"]["r"] for info in infos] == [2, 2, 2]
    assert infos[2]["final_obs"] in env.single_observation_space


def test_a_vector_keeps_its_rows_while_agents_end_wait_and_are_replaced(monkeypatch):
    script = Script(
        [ask(5, 10), ask(3, 20)],
        [end(3, 21, -1)],  # between decisions
        [ask(3, 30), ask(5, 11, 1)],  # in another order
        [end(5, 12, 2), ask(3, 31, 3)],  # 5 is destroyed, and nobody comes yet
        [ask(8, 40), ask(3, 32, 4), end(3, 33, 5, interrupted=True)],  # ended while asking
        [ask(3, 50), ask(8, 41, 6)],
    )
    use_scene(monkeypatch, script)
    env = GymVectorEnv("scene")
    assert env.reset()[0].tolist() == [[10], [20]]

    def step():
        observation, reward, terminated, truncated, info = env.step([[0.25], [0.5]])
        final = [each if each is None else each.item() for each in info.get("final_obs", [])]
        arrays = observation[:, 0], reward, terminated, truncated, info["deciding"]
        return [*(each.tolist() for each in arrays), final]

    assert step() == [[11, 30], [1, -1], [0, 1], [0, 0], [1, 1], [None, 21]]
    assert step() == [[11, 31], [0, 3], [0, 0], [0, 0], [0, 1], []]
    assert step() == [[40, 32], [2, 0], [1, 0], [0, 0], [1, 0], [12, None]]
    assert step() == [[41, 50], [6, 9], [0, 0], [0, 1], [1, 1], [None, 33]]
    assert script.got == [{5: 0.25, 3: 0.5}, {}, {3: 0.5, 5: 0.25}, {3: 0.5}, {8: 0.25, 3: 0}]


def test_agents_that_take_turns_are_all_counted(monkeypatch):
    use_scene(monkeypatch, Script(*[[ask(agent % 3, 0)] for agent in range(6)]))
    assert GymVectorEnv("scene").num_envs == 3
    assert GymVectorEnv("scene", num_envs=5).num_envs == 5


def test_seats_forget_the_agents_that_have_left(monkeypatch):
    use_scene(monkeypatch, Script([ask(0, 0)], *[[end(n, 0), ask(n + 1, 0)] for n in range(300)]))
    env = GymVectorEnv("scene")
    env.reset()
    assert all(env.step([[0]])[2].item() for _ in range(300))
    assert len(env._seats._seat_of) == 1


def test_a_vector_accounts_for_every_episode_of_agents_that_decide_on_demand(
    unity_builds, tmp_path
):
    ledger, rng = tmp_path / "ledger.json", np.random.default_rng(0)
    env = GymVectorEnv(unity_builds / "Corridor.x86_64", env_args=("--ledger", str(ledger)))
    try:
        _, info = env.reset(seed=1)
        total = endings = decisions = 0
        for _ in range(400):
            scores = rng.random((env.num_envs, 7)) + info["action_mask"]
            actions = np.column_stack([scores[:, :3].argmax(1), scores[:, 3:].argmax(1)])
            _, reward, terminated, truncated, info = env.step(actions)
            total += reward.sum()
            endings += (terminated | truncated).sum()
            decisions += info["deciding"].sum()
        held, _, terminated, truncated = env._seats.collect(np.ones(env.num_envs, bool))
    finally:
        env.close()
    [truth] = json.loads(ledger.read_text(encoding="utf-8"))["behaviors"].values()
    assert decisions < 400 * env.num_envs
    assert endings + (terminated | truncated).sum() == truth["terminal"] + truth["interrupted"] > 20
    assert total + held.sum() == pytest.approx(truth["reward"], abs=1e-3)
