"""Nothing is silently ignored, and each mistake says where it is and how to mend it."""

import pytest

from bridge.errors import InputError
from tests.config.texts import in_behavior, in_lesson, in_parameter
from trainers.config import load_config


def test_mistakes_come_together_in_the_order_of_the_file(refusal):
    message = refusal("""\
env_settings:
  sead: 1
behaviors:
  A:
    batch_size: 64
    network_settings:
      hidden_units: 0
      vis_encode_type: cnn
    hyperparameters:
      tau: 0.1
    reward_signals:
      gail:
        gamma: 1.5
""")
    assert message.splitlines() == [
        "run.yaml:2: `sead` isn't a key here. Did you mean `seed`?",
        "run.yaml:5: `batch_size` isn't a key here. "
        "It belongs under `hyperparameters`: check the indentation.",
        "run.yaml:7: `hidden_units` is '0': it should be greater than or equal to 1.",
        "run.yaml:8: `vis_encode_type` is 'cnn': "
        "it should be simple, nature_cnn, resnet, match3, fully_connected, grid or board.",
        "run.yaml:10: `tau` isn't a key here. It belongs to `trainer_type` sac, xqc, soft_q, td3, "
        "ddpg, maddpg.",
        "run.yaml:12: `gail` needs `demo_path`.",
        "run.yaml:13: `gamma` is '1.5': it should be less than or equal to 1.",
    ]


def test_an_inherited_mistake_is_told_once(refusal):
    message = refusal("default_settings:\n  max_stepz: 1\nbehaviors:\n  A:\n  B: {threaded: no}")
    assert message == "run.yaml:2: `max_stepz` isn't a key here. Did you mean `max_steps`?"


def test_a_flags_mistake_names_the_flag_once(refusal):
    message = refusal("behaviors: {A: {max_steps: 1}, B: }", max_steps="lots", memory_budget="1XB")
    assert [line.split(":")[0] for line in message.splitlines()] == [
        "--max-steps is 'lots'",
        "--memory-budget is '1XB'",
    ]


def test_a_mappings_mistake_names_the_whole_key():
    with pytest.raises(InputError, match=r"^`behaviors\.A\.time_horizon` is '0'"):
        load_config({"behaviors": {"A": {"time_horizon": 0}}})


def test_a_report_is_short_and_cant_steer_the_terminal(refusal):
    message = refusal("".join(f'"\\x1b{n}{"x" * 500}": 1\n' for n in range(100)))
    assert len(message.splitlines()) == 9 and len(message) < 3000 and "\x1b" not in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (in_behavior("trainer_type: a2c"), "it should be auto, ppo, poca, sac"),
        (in_behavior("trainer_type: ddpg, network_settings: {memory: {}}"), "work with ddpg"),
        (in_behavior("trainer_type: poca, hyperparameters: {shared_critic: yes}"), "with poca"),
        (in_behavior("trainer_type: bc, self_play: {}"), "`self_play` needs a running game"),
        (in_behavior("trainer_type: bc, reward_signals: {rnd: }"), "`rnd` doesn't work with bc"),
        (in_behavior("trainer_type: maddpg, hyperparameters: {groups: all}"), "scene, or player"),
        (in_behavior("policy: random, self_play: {}"), "needs a learner"),
        (in_behavior("network_settings: {memory: {memory_size: 3}}"), "multiple of 2"),
        (in_behavior("network_settings: {memory: {sequence_length: 2048}}"), "`batch_size`, 1024"),
        (in_behavior("network_settings: {custom_network: net.py}"), "file.py:Name"),
        (in_behavior("even_checkpoints: true, keep_checkpoints: 0"), "at least 1"),
        (in_behavior("self_play: false"), "or `null`"),
        (in_behavior("network_settings: {memory: None}"), "or `null`"),
        (in_behavior("network_settings: {memory: 64}"), "should be a section"),
        (in_behavior("reward_signals: {}"), "at least one of"),
        (in_behavior("reward_signals: {curiousity: }"), "Did you mean `curiosity`?"),
        (in_behavior("clip_outliers: maybe"), "true or false"),
        (in_lesson("{behavior: Ball, measure: elo}"), "needs `self_play`"),
        (in_lesson("{behavior: Ball, measure: stat}"), "needs `stat: KEY`"),
        (in_lesson("{behavior: Ball, measure: progress, threshold: 2}"), "from 0 to 1"),
        (in_lesson("null"), "`curriculum[0]` needs `completion_criteria`"),
        (in_parameter("heavy"), "`p` is 'heavy': it should be a number"),
        (in_parameter("{curiculum: []}"), "Did you mean `curriculum`?"),
        (in_parameter("{sampler_type: uniform, sampler_parameters: {min_value: 2}}"), "above"),
        (in_parameter("{sampler_type: uniform, sampler_parameters: {mean: 2}}"), "`mean` isn't"),
        ("debug: no\nenv_settings:\n  num_envs: 2", "should be 1 with the editor"),
        ("debug: no\nray_settings:\n  actors: 2", "needs --ray-address"),
        ("default_settings:\ndata_settings:\n  data: a.demo", "marwil or bc"),
        ("debug: no\ncheckpoint_settings:\n  force: fasle", "true or false"),
        ("debug: no\n\nBall: {trainer: ppo}", "Choose from: default_settings, behaviors"),
    ],
)
def test_what_cant_work_is_refused_on_its_line(refusal, text, cause):
    message = refusal(text)
    assert message.startswith("run.yaml:3: ") and cause in message


@pytest.mark.parametrize("run_id", ["..", "a/../..", "/tmp/a", "C:\\a", "..\\a", ".", " ", ""])
def test_a_run_id_cant_leave_the_results(run_id):
    with pytest.raises(InputError, match="--run-id"):
        load_config(None, {"run_id": run_id})


@pytest.mark.parametrize(
    ("text", "flags", "warning"),
    [
        (in_behavior("framework: pytorch"), {}, "`framework` is ignored"),
        (in_behavior("reward_signals: {rnd: {encoding_size: 8}}"), {}, "is obsolete"),
        (in_behavior("reward_signals: {rnd: {network_settings: {memory: {}}}}"), {}, "no memory"),
        (in_behavior("hyperparameters: {buffer_size: 8}"), {}, "larger than `buffer_size`"),
        (in_behavior("hyperparameters: {beta: -0.01}"), {}, "run.yaml:3: `beta` is below 0"),
        (in_behavior("early_stop: {min_delta: 1}"), {}, "run.yaml:3: `early_stop` has no effect"),
        (
            in_parameter("{curriculum: [{value: 1, completion_criteria: {behavior: A}}]}"),
            {},
            "the last lesson",
        ),
        (in_behavior("self_play: {windows: 1}"), {}, "Did you mean `window`?"),
        (in_behavior("behavioral_cloning: {demo_path: a, step: 1}"), {}, "Did you mean `steps`?"),
        (in_lesson("{behavior: Ball, treshold: 1}"), {}, "Did you mean `threshold`?"),
        (in_lesson("{behavior: ball}"), {}, "never passes. Did you mean `Ball`?"),
        ("debug: no\nbehaviors:\n  A?team=0: {}", {}, "without its `?team=`"),
        (in_behavior(""), {"tensorflow": True}, "--tensorflow is ignored"),
        (in_behavior(""), {"train": True}, "is obsolete"),
        (in_behavior(""), {"env_args": ["-a"]}, "--env-args has no effect"),
    ],
)
def test_what_does_nothing_warns(load, caplog, text, flags, warning):
    load(text, **flags)
    assert warning in caplog.text
