import pytest
import torch

from bridge.experience.table import Ending
from tests.off_policy.harness import SPEC, Run, build, segments, settings_for
from tests.scenes import Identity
from trainers.rewards.signals import RewardSignals


def feed(learner, transitions, chunk, first=0, step=0):
    """Delivers one long trajectory, and returns all metrics."""
    metrics = {}
    for start in range(first, first + transitions, chunk):
        experience = segments(range(start, start + chunk + 1))
        step += chunk
        metrics |= learner.learn(experience, step)
    return metrics


@pytest.mark.parametrize(("period", "updates"), [(10, 15), (2.5, 60), (0.75, 200)])
@pytest.mark.parametrize("chunk", [1, 50, 250])
def test_updates_follow_the_steps_whatever_the_chunks(period, updates, chunk):
    learner = build(SPEC, settings_for("td3", steps_per_update=period, policy_delay=100))
    feed(learner, 250, chunk)
    assert learner.updates == updates == learner.critic_optimizer.step


def test_updates_wait_for_a_batch_and_then_catch_up():
    learner = build(SPEC, settings_for("sac", buffer_init_steps=0))
    feed(learner, 63, 63)
    assert learner.updates == learner.policy.version == 0
    feed(learner, 1, 1, first=63)
    assert learner.updates == 16 and learner.policy.version > 0


def test_demand_is_for_a_whole_round_of_updates():
    learner = build(SPEC, settings_for("sac"))
    assert learner.demand() == 100 + 16 * 4
    feed(learner, 164, 164)
    assert (learner.updates, learner.demand()) == (16, 64)


@pytest.mark.parametrize(("saved", "updates"), [(True, 30), (False, 5)])
def test_a_resumed_learner_owes_no_updates(tmp_path, saved, updates):
    settings = settings_for("td3", save_replay_buffer=saved)
    learner = build(SPEC, settings)
    feed(learner, 200, 200)
    learner.replay.save(tmp_path)
    assert (tmp_path / "replay.zip").exists() == saved

    resumed = build(SPEC, settings)
    resumed.load_state_dict(learner.state_dict())
    resumed.replay.load(tmp_path)
    feed(resumed, 120, 120, step=400_000)
    assert resumed.updates == updates


def test_a_missing_buffer_is_only_a_warning(tmp_path, caplog):
    build(SPEC, settings_for("sac", save_replay_buffer=True)).replay.load(tmp_path)
    assert "starts empty" in caplog.text


@pytest.mark.parametrize("trainer", ["sac", "td3"])
def test_a_linear_schedule_reaches_every_optimizer(trainer):
    settings = settings_for(trainer, behavior={"max_steps": 480}, learning_rate_schedule="linear")
    learner = build(SPEC, settings)
    rate = feed(learner, 120, 120)["Policy/Learning Rate"]
    assert rate == pytest.approx(0.75 * 3e-3)
    assert {each.learning_rate for each in learner.modules() if hasattr(each, "minimize")} == {rate}


def test_reward_models_update_at_their_own_pace_on_true_transitions(monkeypatch):
    batches = []
    monkeypatch.setattr(RewardSignals, "update", lambda _, batch: batches.append(batch) or {"a": 1})
    learner = build(SPEC, settings_for("sac", reward_signal_steps_per_update=20))
    learner.signals.learns = True
    assert feed(learner, 200, 50)["a"] == 1
    assert len(batches) == 5
    assert all(torch.equal(b.observations[0] + 1, b.next_observations[0]) for b in batches)


def test_a_signals_reward_is_reported_per_episode_with_its_strength():
    behavior = {"summary_freq": 4, "reward_signals": {"extrinsic": {"strength": 2}}}
    learner = build(SPEC, settings_for("sac", behavior=behavior))
    metrics = learner.learn(segments([0, 1, 2], [3, 4], ending=Ending.TERMINAL), 3)
    assert metrics == {"Policy/Extrinsic Reward": 2 * (1 + 2 + 4) / 2}


def test_sac_logs_the_tags_of_ml_agents():
    run = Run(Identity(1, (2,)), settings_for("sac", behavior={"summary_freq": 100})).train(150)
    policy = ["Entropy", "Learning Rate", "Extrinsic Reward", "Extrinsic Value"]
    policy += ["Continuous Entropy Coeff", "Discrete Entropy Coeff"]
    losses = [f"Losses/{name} Loss" for name in ("Policy", "Value", "Q1", "Q2")]
    assert set(run.metrics) == {*losses, *(f"Policy/{name}" for name in policy)}
