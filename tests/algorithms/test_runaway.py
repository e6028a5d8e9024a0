"""An update that moves the policy too far ends early. Any other is left alone."""

import math

import pytest

from tests.run.helpers import Hooks, same
from tests.scenes import Identity
from tests.training import small, train_on
from trainers.algorithms import ppo


def one_update(folder, rate, trainer="ppo", prepare=lambda experience: None, **flags):
    """Of 64 gradient steps. Returns the result and the metrics."""
    hyper = {"batch_size": 64, "num_epoch": 8, "learning_rate": rate}
    config = small(hyperparameters=hyper, max_steps=600, trainer_type=trainer)
    metrics = {}
    hooks = Hooks(
        on_harvest=lambda run, it: it.experience and prepare(it.experience["Identity"]),
        on_summary=lambda run, _, it: metrics.update({k: v.value for k, v in it.series.items()}),
    )
    return train_on(Identity(2), config, folder, callbacks=[hooks], **flags), metrics


@pytest.mark.parametrize(("trainer", "plain"), [("ppo", False), ("ppo", True), ("poca", False)])
def test_an_update_that_runs_away_is_stopped_and_said(trainer, plain, tmp_path):
    result, metrics = one_update(tmp_path, 0.3, trainer, plain_torch=plain)
    entry = result.behaviors["Identity"]
    assert 1 < entry["updates"] < 8 and metrics["Policy/Stopped Early"] == 1
    assert [(it["kind"], it["level"]) for it in entry["health"]] == [("updates-stopped", "note")]


def test_an_ordinary_update_is_the_same_to_the_bit(tmp_path, monkeypatch):
    guarded, metrics = one_update(tmp_path, 1e-3)
    monkeypatch.setattr(ppo, "MOST_KL", math.inf)
    free, _ = one_update(tmp_path, 1e-3)
    assert metrics["Policy/Stopped Early"] == 0 < metrics["Policy/Approx KL"]
    assert same(*(each.learners["Identity"].state_dict() for each in (guarded, free)))


def test_rows_that_an_older_policy_played_stop_no_update(tmp_path):
    def age(experience):
        experience.extras["log_prob"] += 1

    result, metrics = one_update(tmp_path, 1e-4, prepare=age)
    assert metrics["Policy/Approx KL"] > ppo.MOST_KL
    assert result.behaviors["Identity"]["updates"] == 64
