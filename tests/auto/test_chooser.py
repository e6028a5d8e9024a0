"""What `--auto` chooses from a scene, and what it leaves to the user."""

from unittest.mock import DEFAULT, patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge import BehaviorSpec, Collector, InputError, Intake, SensorSpec
from bridge.collector import Harvest
from bridge.experience.episodes import Tally
from bridge.sim.local import LocalPlayers
from tests.scenes import SpecScene
from trainers.auto.chooser import Earlier, choose, with_choices
from trainers.auto.pace import Speedometer
from trainers.auto.scene import SceneStatistics
from trainers.buffers import replay_need, rollout_need
from trainers.config import load_config
from trainers.play.policies import RandomPolicy

SPEC = BehaviorSpec("A", (SensorSpec("x", (6,)),), 2, (3,))


def seen(game, steps=200):
    scene, collector = SceneStatistics(game.spec), Collector(LocalPlayers([game], seed=1))
    while scene.steps < steps:
        harvest = collector.collect({game.spec.name: 100})
        for spec, team in harvest.arrivals:
            collector.assign(spec, team, RandomPolicy(spec, 1), Intake(horizon=1))
        for table in harvest.experience.values():
            scene.add(table)
    scene.agents = game.agents
    return scene


def written(**keys):
    return load_config({"default_settings": keys}, {"auto": True}).default_settings


def chosen(scene, earlier=None, **keys):
    return with_choices("A", written(**keys), choose(scene, written(**keys), earlier).chosen)


@pytest.mark.parametrize(
    ("options", "keys", "trainer"),
    [
        ({}, {}, "xqc"),
        ({"group_size": 2}, {}, "xqc"),
        ({"group_size": 2}, {"hyperparameters": {"beta": 0.01}}, "poca"),
        ({"agents": 200}, {}, "xqc"),
        ({"agents": 200}, {"game_speed": 10**6}, "xqc"),
        ({}, {"game_speed": 10**6, "max_steps": 40_000}, "xqc"),
        ({}, {"game_speed": 20_000, "max_steps": 10**7}, "ppo"),
        ({}, {"game_speed": 1000, "max_steps": 10**7}, "xqc"),
        ({}, {"network_settings": {"memory": {}}}, "xqc"),
        ({"teams": 2}, {"self_play": {}}, "xqc"),
        ({}, {"hyperparameters": {"beta": 0.01}}, "ppo"),
        ({}, {"hyperparameters": {"learning_rate_schedule": "constant"}}, "xqc"),
        ({}, {"game_speed": 20_000, "max_steps": 10**7, "hyperparameters": {"tau": 0.1}}, "xqc"),
        ({"group_size": 2}, {"trainer_type": "td3"}, "td3"),
    ],
)
def test_the_trainer_suits_the_scene_and_the_config(options, keys, trainer):
    assert chosen(seen(SpecScene(SPEC, **options)), **keys).trainer_type == trainer


def test_a_branch_that_would_starve_xqc_of_updates_gets_ppo():
    board = BehaviorSpec("A", SPEC.sensors, 0, (4672,))
    assert chosen(SceneStatistics(board)).trainer_type == "ppo"
    assert chosen(SceneStatistics(board), max_steps=2000).trainer_type == "ppo"


def test_a_crowd_gets_steps_enough_to_finish_episodes():
    scene = SceneStatistics(SPEC)
    scene.agents = 3000
    assert chosen(scene).planned_steps == 900_000


def test_the_cost_of_an_update_follows_the_encoder_that_the_user_chose():
    scene = SceneStatistics(BehaviorSpec("A", (SensorSpec("eye", (3, 40, 40), "uint8"),), 2))
    light, heavy = (
        chosen(scene, network_settings={"vis_encode_type": kind}).hyperparameters
        for kind in ("simple", "resnet")
    )
    assert heavy.steps_per_update > 5 * light.steps_per_update


@pytest.mark.parametrize(
    ("values", "group_size", "package", "frequency"),
    [(6, 2, "2.0.1", 2), (6, 0, "2.0.1", 0), (40, 2, "2.0.1", 0), (6, 2, "1.0.8", 0)],
)
def test_few_values_get_waves_where_others_play_too(values, group_size, package, frequency):
    spec = BehaviorSpec("A", (SensorSpec("x", (values,)),), 2, (), package)
    scene = seen(SpecScene(spec, 8, group_size=group_size))
    assert chosen(scene).network_settings.fourier_frequency == frequency
    assert not chosen(scene, Earlier({}, on_policy=False)).network_settings.fourier_frequency


@pytest.mark.parametrize(
    ("speed", "keys", "keeps_pace"),
    [
        (200, {}, True),
        (20_000, {}, False),
        (200, {"game_speed": 200}, False),
        (200, {"hyperparameters": {"steps_per_update": 3}}, False),
    ],
)
def test_only_a_guessed_pace_for_a_slow_game_follows_the_clock(speed, keys, keeps_pace):
    scene = seen(SpecScene(SPEC, 8))
    scene.speed = speed
    assert chosen(scene, **keys).hyperparameters.keeps_pace is keeps_pace


def test_the_cost_of_an_update_counts_the_images_of_mates():
    spec = BehaviorSpec("A", (SensorSpec("eye", (3, 40, 40), "uint8"),), 2)
    alone, grouped = (
        chosen(seen(SpecScene(spec, 8, **group)), hyperparameters={"batch_size": 64})
        for group in ({}, {"group_size": 4})
    )
    assert grouped.hyperparameters.steps_per_update > 1.5 * alone.hyperparameters.steps_per_update


@pytest.mark.parametrize("trainer", ["xqc", "sac", "ppo"])
def test_its_own_choices_fit_the_memory_budget(trainer):
    spec = BehaviorSpec("A", (SensorSpec("eye", (12, 84, 84), "uint8"),), 0, (3,))
    scene, keys = SceneStatistics(spec), written(trainer_type=trainer)
    scene.agents = 200
    settings = with_choices("A", keys, choose(scene, keys, memory_budget=500_000_000).chosen)
    hyper = settings.hyperparameters
    on_policy = rollout_need(spec, hyper.buffer_size, hyper.batch_size)
    need = on_policy if trainer == "ppo" else replay_need(spec, settings)
    assert 150_000_000 < need <= 500_000_000


def test_what_the_user_wrote_wins_even_where_it_is_a_default():
    result = chosen(
        seen(SpecScene(SPEC)),
        max_steps=500_000,
        hyperparameters={"steps_per_update": 7, "batch_size": 20},
        network_settings={"normalize": False, "goal_conditioning_type": "hyper"},
        reward_signals={"extrinsic": {"gamma": 0.99}},
    )
    hyper, network = result.hyperparameters, result.network_settings
    assert (result.max_steps, hyper.steps_per_update, hyper.batch_size) == (500_000, 7, 20)
    assert (network.normalize, network.goal_conditioning_type) == (False, "hyper")
    assert not hyper.adaptive_gamma and not result.auto


def test_a_config_without_the_games_reward_is_not_given_it():
    result = chosen(seen(SpecScene(SPEC)), trainer_type="ppo", reward_signals={"rnd": {}})
    assert list(result.reward_signals) == ["rnd"]


def test_a_slower_game_gets_more_updates_for_each_step():
    scene = seen(SpecScene(SPEC))
    periods = [
        chosen(scene, game_speed=speed, max_steps=10**7).hyperparameters.steps_per_update
        for speed in (1, 200, 2000)
    ]
    assert periods[0] == pytest.approx(1 / 8, abs=0.01)
    assert periods[2] / periods[1] == pytest.approx(10, rel=0.1)


def test_a_very_fast_game_gets_more_updates_from_a_longer_run():
    scene, budgets = seen(SpecScene(SPEC)), np.array([40_000, 400_000])
    runs = [chosen(scene, game_speed=10**6, max_steps=int(steps)) for steps in budgets]
    short, long = budgets / [each.hyperparameters.steps_per_update for each in runs]
    assert long == pytest.approx(2 * short, rel=0.1)
    usual = chosen(scene, game_speed=500, max_steps=40_000)
    assert runs[0].hyperparameters == usual.hyperparameters


def speed_of(*harvests):
    """Each is the decisions that it brought, and the seconds that went on the game."""
    speedometer = Speedometer()
    for decisions, game in harvests:
        seconds = {"game": game, "bridge": 0.0, "inference": 9.0}
        speedometer.add(Harvest(tallies={"A": Tally(decisions)}, seconds=seconds), "A")
    return speedometer.read()


@pytest.mark.parametrize(("speed", "said"), [(258, 200), (430, 500), (650, 500), (8000, 10_000)])
def test_the_speed_is_rounded_coarsely(speed, said):
    assert speed_of(*[(10, 10 / speed)] * 20) == said


def test_neither_a_slow_start_nor_a_pause_changes_the_speed():
    play, pause = [(10, 0.02)] * 30, [(0, 0.25)] * 400
    assert speed_of((10, 15), (10, 1), (10, 0.3), *play, *pause, *play) == 500


def test_a_slow_games_waits_count_though_they_bring_no_decision():
    assert speed_of(*[(0, 0.25), (0, 0.25), (0, 0.25), (2, 0.25)] * 10) == 2
    assert speed_of((10, 1)) is None


@pytest.mark.parametrize("trainer", ["sac", "td3", "maddpg"])
def test_every_trainer_with_replay_gets_the_same_rule_for_updates(trainer):
    scene = seen(SpecScene(SPEC))
    ours, xqc = chosen(scene, trainer_type=trainer), chosen(scene)
    for key in ("steps_per_update", "buffer_size", "buffer_init_steps", "save_replay_buffer"):
        assert getattr(ours.hyperparameters, key) == getattr(xqc.hyperparameters, key)
    assert ours.threaded and ours.hyperparameters.steps_per_update > 1


@pytest.mark.parametrize(("gamma", "n_step"), [(0.9, 1), (0.99, 3), (1.0, 5)])
def test_a_written_gamma_gets_an_n_step_to_suit_it(gamma, n_step):
    result = chosen(seen(SpecScene(SPEC)), reward_signals={"extrinsic": {"gamma": gamma}})
    assert result.hyperparameters.n_step == n_step


@pytest.mark.parametrize(("extrinsic", "n_step"), [({}, 8), ({"gamma": 0.95}, 2)])
def test_discrete_actions_alone_get_a_longer_n_step(extrinsic, n_step):
    scene = seen(SpecScene(BehaviorSpec("A", SPEC.sensors, 0, (3,))))
    assert chosen(scene, reward_signals={"extrinsic": extrinsic}).hyperparameters.n_step == n_step


def test_ppo_gets_settings_from_the_episodes_the_crowd_and_the_rewards():
    keys = {"trainer_type": "ppo", "network_settings": {"memory": {}}}
    short = chosen(seen(SpecScene(SPEC, episode_length=5)), **keys)
    long = chosen(seen(SpecScene(SPEC, 256, episode_length=500, reward=1000)), **keys)
    assert [it.network_settings.memory.sequence_length for it in (short, long)] == [8, 64]
    assert [it.hyperparameters.buffer_size for it in (short, long)] == [1024, 8192]
    signals = [it.reward_signals["extrinsic"] for it in (short, long)]
    assert [(it.gamma, it.strength) for it in signals] == [(0.95, 1), (0.99, 1e-4)]


def test_a_run_from_a_checkpoint_gets_its_network_but_never_its_code():
    network = {"hidden_units": 24, "layer_norm": False, "custom_network": "theirs.py:Net"}
    result = chosen(seen(SpecScene(SPEC)), Earlier(network, on_policy=True))
    ours = result.network_settings
    assert (result.trainer_type, ours.hidden_units, ours.layer_norm) == ("ppo", 24, False)
    assert ours.custom_network is None


LSTM = {"sequence_length": 64, "memory_size": 16}


@pytest.mark.parametrize(
    ("before", "keys", "trainer", "memory"),
    [
        (None, {"network_settings": {"memory": {}}}, "xqc", (8, 128)),
        (LSTM | {"traces": True}, {}, "xqc", (64, 16)),
        (LSTM, {}, "ppo", (64, 16)),
        (LSTM, {"hyperparameters": {"batch_size": 32}}, "ppo", (32, 16)),
        (LSTM, {"trainer_type": "sac"}, "sac", (64, 16)),
        (LSTM, {"hyperparameters": {"policy_delay": 3}}, "xqc", (64, 16)),
        (LSTM, {"trainer_type": "td3"}, "td3", None),
        (LSTM, {"network_settings": {"memory": None}}, "xqc", None),
    ],
)
def test_the_memory_of_a_checkpoint_gives_way_to_the_config(before, keys, trainer, memory):
    result = chosen(seen(SpecScene(SPEC)), Earlier({"memory": before}, on_policy=False), **keys)
    ours = result.network_settings.memory
    assert result.trainer_type == trainer
    assert bool(ours and ours.traces) == bool(memory and trainer == "xqc")
    assert (ours and (ours.sequence_length, ours.memory_size)) == memory


def test_a_batch_fits_in_the_users_buffer():
    keys = {"network_settings": {"memory": LSTM}, "hyperparameters": {"buffer_size": 128}}
    keys["trainer_type"] = "ppo"
    assert chosen(seen(SpecScene(SPEC)), **keys).hyperparameters.batch_size == 128


def test_a_batch_that_is_shorter_than_a_sequence_is_refused_before_the_game_starts():
    with pytest.raises(InputError, match=r"sequence_length.* should be at most `batch_size`, 32"):
        written(hyperparameters={"batch_size": 32}, network_settings={"memory": LSTM})


def test_keys_of_two_trainers_are_refused_before_the_game_starts():
    with pytest.raises(InputError, match=r"tau.* belongs to xqc, and `beta` to ppo"):
        written(hyperparameters={"tau": 0.1, "beta": 0.1})


def test_a_saved_config_keeps_its_choices_open():
    config = load_config({"default_settings": {"trainer_type": "auto", "time_horizon": 9}})
    again = load_config(config).default_settings
    assert again.written().keys() <= {"trainer_type", "auto", "time_horizon"}
    assert again.auto and again.time_horizon == 9


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([(0,), (3,), (900,), (3, 4, 4), (2, 9, 9), (3, 84, 84), (2, 3)])),
    st.integers(0, 80),
    st.sampled_from([1, 30, 5000]),
    st.sampled_from([0, 1, 10**9]),
    st.sampled_from([{}, {"batch_size": 3}, {"buffer_size": 5}]),
    st.sampled_from([None, {}, {"sequence_length": 2}]),
)
def test_any_scene_gets_valid_settings(shapes, actions, agents, steps, hyper, memory):
    scene = SceneStatistics(
        BehaviorSpec("A", tuple(SensorSpec("x", it) for it in shapes), actions, (2,))
    )
    scene.agents = agents
    # Choosing builds networks only to count their work, and drawing the weights takes long.
    with patch.multiple("torch.nn.init", normal_=DEFAULT, kaiming_uniform_=DEFAULT):
        result = chosen(
            scene, max_steps=steps, hyperparameters=hyper, network_settings={"memory": memory}
        )
    assert hyper.items() <= dict(result.hyperparameters).items()
    assert bool(result.network_settings.memory) == (memory is not None)
