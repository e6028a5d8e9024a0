"""A file that ML-Agents takes means the same here, and whatever it would pass over is said."""

import pytest

from bridge.errors import InputError
from tests.config.texts import in_behavior, in_lesson, in_parameter
from trainers.config import load_config
from trainers.config.document import write_document


@pytest.mark.parametrize(
    ("written", "meant", "warning"),
    [
        ("network_settings: {hiden_units: 8}", "", "Did you mean `hidden_units`?"),
        ("network_settings: {encoding_size: 8}", "", "have `hidden_units`"),
        ("network_settings: {use_recurrent: true}", "", "have `memory`"),
        ("network_settings: {memory_size: 8}", "", "under `network_settings: memory`"),
        ("network_settings: {memory: {size: 8}}", "network_settings: {memory: {}}", "is ignored"),
        ("network_settings: {normalize: }", "", "so it is false"),
        ("threaded: fasle", "threaded: true", "takes it for true"),
        ("threaded: 'false'", "", "is false here"),
        ("max_steps: 2.5", "max_steps: 2", "counts as 2"),
        ("max_steps: 500.000", "max_steps: 500", "counts as 500"),
        ("max_steps: 1e30", "max_steps: 9e18", "counts as 9e+18"),
        ("max_steps: 0x20", "max_steps: 32", "is 32"),
        ("max_steps: 010", "max_steps: 10", "takes it for 8"),
        ("time_horizon: 0", "time_horizon: 1", "counts as 1"),
        ("checkpoint_interval: -1", "", "so it is 500000"),
        ("summary_freq: -1", "", "so it is 50000."),
        ("self_play: {swap_steps: 0}", "self_play: {swap_steps: 1}", "counts as 1"),
        (
            "reward_signals: {rnd: {network_settings: {learning_rate: 1}}}",
            "reward_signals: {rnd: }",
            "under `reward_signals: rnd`",
        ),
        (
            "behavioral_cloning: {demo_path: a, num_epoch: 0}",
            "behavioral_cloning: {demo_path: a}",
            "the default",
        ),
    ],
)
def test_a_slip_has_ml_agents_meaning_and_one_warning(load, caplog, written, meant, warning):
    expected = load(in_behavior(meant))
    assert not caplog.records
    assert load(in_behavior(written)) == expected
    (said,) = caplog.messages
    assert said.startswith("run.yaml:3: `") and warning in said


@pytest.mark.parametrize(
    ("text", "written", "meant"),
    [
        ("engine_settings: {time_scale: X}", "0", "1"),
        ("env_settings: {restarts_rate_limit_period_s: X}", "-1", "1e-30"),
        ("checkpoint_settings: {run_id: X}", "", "ppo"),
        ("checkpoint_settings: {results_dir: X}", "null", "results"),
        (in_lesson("{behavior: Ball, threshold: X}"), ".inf", "3.4e38"),
        (in_parameter("X"), "-.inf", "-3.4e38"),
    ],
)
def test_a_value_that_it_trains_with_is_taken_with_a_warning(load, caplog, text, written, meant):
    assert load(text.replace("X", written)) == load(text.replace("X", meant))
    assert len(caplog.messages) == 1


def test_a_game_without_a_window_may_be_given_no_size(load):
    engine = load("engine_settings: {width: 0, height: -1}").player_settings(seed=0).engine
    assert (engine.width, engine.height) == (0, -1)


def test_the_other_sections_that_it_doesnt_check(load, caplog):
    config = load("""
behaviors: {memory: {max_steps: 7}}
torch_settings: {devise: cuda}
environment_parameters:
  self_play: {sampler_type: uniform, sampler_parameters: {max_value: 2}, seed: 3}
  lights: yes
""")
    assert config.behaviors["memory"].max_steps == 7 and config.torch_settings.device is None
    assert config.lesson_values(0)["lights"] == [1]
    assert [said.split("`")[1] for said in caplog.messages] == ["devise", "lights", "seed"]


def test_of_a_key_given_twice_the_last_counts_whole(load, caplog):
    config = load("behaviors:\n  A: {max_steps: 1, threaded: 1,2}\n  B:\n  A: {time_horizon: 2}")
    assert (config.behaviors["A"].max_steps, config.behaviors["A"].time_horizon) == (500_000, 2)
    assert caplog.messages == [
        "run.yaml:4: `A` is given twice. This one counts, and line 2 is ignored, as in ML-Agents."
    ]


def test_an_inherited_slip_is_said_once(load, caplog):
    load("default_settings:\n  self_play: {windows: 1}\nbehaviors: {A: , B: }")
    assert len(caplog.messages) == 1


def test_a_mapping_from_python_gets_no_such_patience():
    with pytest.raises(InputError, match="Did you mean `hidden_units`"):
        load_config({"default_settings": {"network_settings": {"hiden_units": 8}}})


def test_a_users_learner_keeps_its_own_keys(load, caplog):
    config = load("behaviors: {A: {trainer_type: a.py:B, hyperparameters: {steps: 0.5}}}")
    assert config.behaviors["A"].hyperparameters.steps == 0.5 and not caplog.text


def test_what_follows_another_key_is_settled_within_the_defaults(load):
    behavior = load("""
default_settings: {trainer_type: ppo, self_play: {save_steps: 10}}
behaviors:
  A: {hyperparameters: {learning_rate_schedule: constant}, self_play: {save_steps: 99}}
""").behaviors["A"]
    assert (behavior.hyperparameters.beta_schedule, behavior.self_play.team_change) == (
        "linear",
        50,
    )


OLD = """\
default:
    trainer: ppo
    batch_size: 1024
    beta: 5.0e-3
    hidden_units: 128
    max_steps: 5.0e5
    memory_size: 64
    sequence_length: 32
    use_recurrent: true
    summary_path: here
    reward_signals:
        extrinsic: {strength: 1.0, gamma: 0.9}
Ball:
    batch_size: 64
    use_recurrent: false
Walker:
    trainer: sac
    tau: 0.1
    use_curiosity: true
    curiosity_enc_size: 32
"""


def test_the_format_from_before_0_17_is_converted(load, caplog):
    config = load(OLD)
    ball, walker, other = (config.for_behavior(name) for name in ("Ball", "Walker", "Other"))
    assert (ball.hyperparameters.batch_size, other.hyperparameters.batch_size) == (64, 1024)
    assert ball.network_settings.memory is None and other.network_settings.memory.memory_size == 64
    assert (walker.trainer_type, walker.hyperparameters.tau) == ("sac", 0.1)
    assert walker.reward_signals["curiosity"].network_settings.hidden_units == 32
    assert {each.reward_signals["extrinsic"].gamma for each in (ball, walker, other)} == {0.9}
    assert "before ML-Agents 0.17" in caplog.messages[0]
    assert caplog.messages[1:] == ["run.yaml:10: `summary_path` is ignored: it no longer exists."]
    assert load(write_document(config.to_data())) == config


def test_an_old_behaviors_signals_replace_the_defaults(load):
    config = load(OLD + "Mimic:\n    reward_signals: {gail: {demo_path: a.demo}}\n")
    assert list(config.behaviors["Mimic"].reward_signals) == ["gail"]


def test_a_mistake_in_an_old_file_is_named_on_its_own_line(refusal):
    assert refusal(OLD.replace("0.1", "much")).startswith("run.yaml:18: `tau` is 'much'")
