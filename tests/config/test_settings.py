"""What settings mean, and how they combine."""

from pathlib import Path

import numpy as np
import pytest

from bridge.errors import InputError
from bridge.players import Sampler
from trainers.config import BehaviorSettings, load_config
from trainers.config.document import write_document
from trainers.config.imports import import_object
from trainers.config.trainer_types import TRAINER_TYPES

LESSONS = """
behaviors: {A: {}}
environment_parameters:
  gravity: -9.8
  mass:
    sampler_type: multirangeuniform
    sampler_parameters: {intervals: [[1, 2], [5e0, 7.5]]}
  wall:
    curriculum:
      - name: low
        value: {sampler_type: uniform, sampler_parameters: {max_value: 2, seed: 7}}
        completion_criteria: {behavior: A, measure: progress, threshold: 0.1}
      - name: high
        value: {sampler_type: gaussian, sampler_parameters: {mean: 4}}
"""


def behavior(**settings):
    return load_config({"behaviors": {"A": settings}}).for_behavior("A")


def test_unitys_own_configs_load_and_survive_writing(unity_samples, unity_configs, load, caplog):
    paths = [*(unity_samples / "configs").rglob("*.yaml"), *unity_configs.glob("*.yaml")]
    assert len(paths) > 20
    for path in paths:
        config = load_config(path)
        assert config.behaviors and load(write_document(config.to_data())) == config


def test_the_spellings_in_a_results_folder_of_ml_agents_load(load, caplog):
    config = load("""
default_settings: null
behaviors:
  A:
    reward_signals: {rnd: {encoding_size: null, network_settings: {memory: null}}}
    behavioral_cloning: {demo_path: a.demo, num_epoch: null, batch_size: null}
    self_play: null
env_settings: {env_path: null, env_args: null}
checkpoint_settings: {load_model: false, train_model: false, initialize_from: null}
torch_settings: {device: null}
environment_parameters:
  mass:
    curriculum:
    - {name: mass, completion_criteria: null,
       value: {sampler_type: constant, sampler_parameters: {seed: 3, value: 2.0}}}
""")
    assert config.for_behavior("A").behavioral_cloning.num_epoch == 3
    assert config.lesson_values(0) == {"mass": [2.0]}
    assert not caplog.text


def test_flags_beat_the_behavior_which_beats_the_defaults(load):
    config = load(
        """
default_settings:
  max_steps: 1
  time_horizon: 1
  network_settings: {hidden_units: 1, num_layers: 1, memory: {memory_size: 2}}
behaviors:
  A: {max_steps: 2, time_horizon: 2, network_settings: {num_layers: 2, memory: null}}
  B:
    network_settings:
""",
        max_steps="3",
        deterministic=True,
    )
    a, b = config.for_behavior("A"), config.for_behavior("B")
    assert (a.max_steps, a.time_horizon, a.summary_freq) == (3, 2, 50_000)
    network = a.network_settings
    assert (network.hidden_units, network.num_layers, network.memory) == (1, 2, None)
    assert b == config.for_behavior("unlisted")
    assert b.max_steps == 3 and b.network_settings.deterministic and b.network_settings.memory


def test_another_trainer_inherits_only_the_hyperparameters_that_it_has(load):
    config = load("""
default_settings: {trainer_type: ppo, hyperparameters: {batch_size: 7, beta: 0.1}}
behaviors: {A: {trainer_type: sac}, B: {trainer_type: bc}, C: {trainer_type: poca}}
""")
    sac, bc, poca = (config.for_behavior(name).hyperparameters for name in "ABC")
    assert (sac.batch_size, sac.buffer_size, sac.learning_rate_schedule) == (7, 50_000, "constant")
    assert (bc.beta, poca.beta) == (0, 0.1)  # the same name, but not an entropy weight


def test_an_unlisted_behavior_is_an_error_only_with_a_file(load):
    assert load_config().for_behavior("Any") == BehaviorSettings()
    with pytest.raises(InputError, match=r"'Ball3D'.*'3DBall', 'Other'"):
        load("behaviors: {3DBall: {}, Other: {}}").for_behavior("Ball3D")


def test_settings_that_follow_from_others():
    stated = {"learning_rate_schedule": "constant", "beta_schedule": "linear"}
    ppo = behavior(hyperparameters=stated).hyperparameters
    assert (ppo.beta_schedule, ppo.epsilon_schedule) == ("linear", "constant")
    assert behavior(self_play={"save_steps": 10}).self_play.team_change == 50
    assert behavior(even_checkpoints=True, max_steps=100).checkpoint_interval == 20


def test_a_map_of_signals_turns_extrinsic_off_unless_defaults_bring_it():
    curious = {"behaviors": {"A": {"reward_signals": {"curiosity": None}}}}
    assert list(behavior().reward_signals) == ["extrinsic"]
    assert list(load_config(curious).for_behavior("A").reward_signals) == ["curiosity"]
    inheriting = load_config({**curious, "default_settings": {"max_steps": 1}})
    assert list(inheriting.for_behavior("A").reward_signals) == ["extrinsic", "curiosity"]


@pytest.mark.parametrize("name", TRAINER_TYPES)
def test_every_trainers_settings_survive_a_checkpoint(name):
    settings = behavior(trainer_type=name, hyperparameters={"batch_size": "1e1"})
    assert settings.hyperparameters.batch_size == 10
    assert BehaviorSettings.model_validate(settings.model_dump(mode="json")) == settings


def test_lessons_become_what_players_are_sent(load):
    config = load(LESSONS)
    assert config.lesson_values(100) == {
        "gravity": [-9.8],
        "mass": [Sampler("multirangeuniform", (1, 2, 5, 7.5), 101)],
        "wall": [Sampler("uniform", (0, 2), 7), Sampler("gaussian", (4, 1), 102)],
    }
    assert load(write_document(config.to_data())) == config


def test_python_values_serve_as_flags():
    flags = {"env": Path("game"), "num_envs": np.int64(2), "env_args": ("-n", 3), "seed": None}
    flags |= {"time_scale": 1, "no_graphics": True, "max_open_bytes": "1MiB", "listen": "::1"}
    config = load_config(load_config(), flags)
    players = config.player_settings(5, None)
    assert (players.env, players.num_envs, players.env_args) == ("game", 2, ("-n", "3"))
    assert (players.seed, players.host, players.no_graphics) == (5, "::1", True)
    assert (players.engine.time_scale, config.queue_limits().max_open_bytes) == (1, 2**20)
    with pytest.raises(InputError, match="Did you mean `num_envs`"):
        load_config(None, {"num_env": 2})


@pytest.mark.parametrize(
    ("in_file", "flags", "resume", "start"),
    [
        ({"initialize_from": "a"}, {"resume": True}, True, None),
        ({"resume": True, "initialize_from": "a"}, {}, True, None),
        ({}, {"resume": True, "initialize_from": "a"}, True, None),
        ({"resume": True}, {"initialize_from": "a"}, False, "a"),
        ({"resume": True}, {"force": True}, True, None),
        ({}, {"load": True}, True, None),
    ],
)
def test_resume_wins_unless_only_its_rival_is_a_flag(in_file, flags, resume, start, caplog):
    settings = load_config({"checkpoint_settings": in_file}, flags).checkpoint_settings
    assert (settings.resume, settings.initialize_from, settings.force) == (resume, start, False)
    assert len(caplog.records) == 1


def test_a_users_learner_gets_free_hyperparameters_and_isnt_imported(load):
    config = load("""
behaviors:
  A:
    trainer_type: absent.py:Learner
    hyperparameters: {rate: 3e-4, sizes: [1, 2], fast: true, name: '1e1'}
""")
    given = config.for_behavior("A").hyperparameters
    assert (given.rate, given.sizes, given.fast, given.name) == (3e-4, [1, 2], True, "1e1")
    assert load(write_document(config.to_data())) == config


def test_users_code_is_imported_once_and_its_faults_are_named(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "random.py").write_text("class Net: ...")
    (tmp_path / "bad.py").write_text("\n1 / 0")
    assert import_object(f"{tmp_path}/random.py:Net") is import_object(f"{tmp_path}/random.py:Net")
    assert import_object("pathlib:Path") is Path
    for path, cause in {
        f"{tmp_path}/random.py:Nett": "has no `Nett`",
        f"{tmp_path}/bad.py:Net": "ZeroDivisionError.*line 2",
        f"{tmp_path}/absent.py:Net": "no file",
        "absent_package.net:Net": "no module `absent_package`",
        "net.py": "file.py:Name",
    }.items():
        with pytest.raises(InputError, match=cause):
            import_object(path)
