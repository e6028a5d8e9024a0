"""A critic that is fitted beside the actor, or while the game plays on."""

import copy
import itertools
import math
import threading
import time

import pytest
import torch

from bridge.errors import PlaybridgeError
from tests.run.helpers import Hooks, latest, same
from tests.run.test_trouble import all_saved_are_finite, warnings
from tests.training import read_json, small
from trainers.algorithms import ppo
from trainers.learning.returns import gae
from trainers.networks.actor import Actor
from trainers.optim import Adam
from trainers.results.checkpoints import Checkpoint
from trainers.run.trainer import Trainer
from trainers.run.worker import Jobs

NORMALIZED = {"network_settings": {"normalize": True}, "max_steps": 3000, "summary_freq": 1500}


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(Actor, "is_large", lambda *_: True)


@pytest.fixture
def meddle(monkeypatch):
    """`meddle(f)` calls `f(number of the fit)` before each of the critic's background steps."""

    def meddle(before):
        fits, fit, start, minimize = [], threading.local(), Trainer._start, Adam.minimize

        def numbered(trainer, job):
            fits.append(number := len(fits) + 1)
            start(trainer, lambda: setattr(fit, "number", number) or job())

        def step(optimizer, loss):
            if hasattr(fit, "number"):
                before(fit.number)
            minimize(optimizer, loss)

        monkeypatch.setattr(Trainer, "_start", numbered)
        monkeypatch.setattr(Adam, "minimize", step)
        return fits

    return meddle


def with_a_job(run):
    """The learners whose job has outlasted its update."""
    return [each.learner for each in run.behaviors.values() if each._trainer._jobs.busy]


def keeping(learners):
    return [Hooks(on_team=lambda run, behavior, team: learners.append(behavior.learner))]


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_it_changes_no_number_however_late_the_critic_is(trainer, run, large, meddle, monkeypatch):
    config, played_on, losses = small(NORMALIZED, trainer_type=trainer), [], []
    hooks = Hooks(
        on_harvest=lambda run, _: played_on.extend(with_a_job(run)),
        on_summary=lambda run, _, summary: losses.append(summary.series["Losses/Value Loss"].value),
    )
    meddle(lambda _: time.sleep(0.01))
    late = run(config, run_id="late", torch_threads=2, callbacks=[hooks])
    assert played_on
    start = Jobs.start
    monkeypatch.setattr(Jobs, "start", lambda jobs, work: start(jobs, work) or jobs.wait())
    prompt = run(config, run_id="prompt", torch_threads=2, callbacks=[hooks])
    saved = latest(late.folder).learner
    assert same(saved, latest(prompt.folder).learner)
    assert saved["critic_optimizer.step"] == late.behaviors["Identity"]["updates"] > 0
    best = [Checkpoint.read(each.folder / "Identity/Identity-best.pt") for each in (late, prompt)]
    assert same(best[0].learner, best[1].learner)
    # A best model doesn't wait for the fit that is under way, which is 12 steps.
    assert best[0].learner["critic_optimizer.step"] == best[0].updates - 12 > 0
    assert losses[: len(losses) // 2] == losses[len(losses) // 2 :]


def test_a_critic_that_acts_is_fitted_before_the_game_goes_on(run, large, meddle):
    fits, seen = meddle(lambda _: None), []
    hooks = Hooks(on_harvest=lambda run, _: seen.extend(with_a_job(run)))
    memory = {"memory_size": 4, "sequence_length": 2}
    run(small(network_settings={"memory": memory}), torch_threads=2, callbacks=[hooks])
    assert fits
    assert not seen


@pytest.mark.parametrize(
    ("settings", "flags"), [({"threaded": True}, {}), ({}, {"plain_torch": True})]
)
def test_threaded_and_plain_runs_fit_the_critic_in_the_update(settings, flags, run, large, meddle):
    fits = meddle(lambda _: None)
    learner = run(small(settings), torch_threads=2, **flags).learners["Identity"]
    assert learner.critic_optimizer.step == learner.updates > 0
    assert not fits


def test_a_small_critic_beside_the_actor_learns_as_one_after_it(run, meddle):
    fits = meddle(lambda _: None)
    beside, after = (run(small(NORMALIZED), run_id=str(n), torch_threads=n) for n in (2, 1))
    assert len(fits) == beside.behaviors["Identity"]["updates"] // 12 > 0
    torch.testing.assert_close(latest(beside.folder).learner, latest(after.folder).learner)


@pytest.mark.parametrize("spoilt", [{2}, range(2, 99)])
def test_a_nan_in_a_job_is_rolled_back_and_never_saved(
    spoilt, run, large, meddle, caplog, tmp_path
):
    learners = []

    def spoil(number):
        if number in spoilt:
            learners[0].critic.head.bias.data.fill_(math.nan)

    meddle(spoil)
    config = small(max_steps=5000, checkpoint_interval=2000, keep_checkpoints=0)
    if len(spoilt) == 1:
        assert run(config, torch_threads=2, callbacks=keeping(learners)).status == "finished"
    else:
        with pytest.raises(PlaybridgeError, match="5 updates of 'Identity' in a row"):
            run(config, torch_threads=2, callbacks=keeping(learners))
    entry = read_json(tmp_path / "run/summary.json")["behaviors"]["Identity"]
    assert (entry["rollbacks"], len(warnings(caplog))) == (min(len(spoilt), 5), 1)
    assert all_saved_are_finite(tmp_path / "run")


def test_a_best_model_that_does_not_wait_is_finite_too(run, large, monkeypatch, tmp_path):
    update, saves = ppo.PPO.update, []

    def spoil_the_second(learner, *given):
        metrics = update(learner, *given)
        if learner.updates == 24 and not saves:
            learner.optimizer.moments[1, 0] = math.inf
        return metrics

    def save(run, harvest):
        if not saves and any(each.updates == 24 for each in with_a_job(run)):
            saves.append(run.save_best(run.behaviors["Identity"]))

    monkeypatch.setattr(ppo.PPO, "update", spoil_the_second)
    run(small(summary_freq=10**6), torch_threads=2, callbacks=[Hooks(on_harvest=save)])
    best = Checkpoint.read(tmp_path / "run/Identity/Identity-best.pt")
    assert best.updates == 12
    assert best.learner["optimizer.moments"].isfinite().all()


def test_an_update_that_spoils_both_networks_is_rolled_back_once(run, large, monkeypatch, caplog):
    calls = itertools.count(1)
    monkeypatch.setattr(
        ppo, "gae", lambda *given: gae(*given) * [1, math.nan][2 <= next(calls) <= 5]
    )
    result = run(small(max_steps=5000), torch_threads=2)
    assert result.status == "finished"
    assert (result.behaviors["Identity"]["rollbacks"], len(warnings(caplog))) == (4, 1)


@pytest.mark.parametrize(
    "read",
    [lambda it: it.state_dict(), lambda it: copy.deepcopy(it).state_dict()],
    ids=["state", "copy"],
)
def test_a_callback_that_reads_the_learner_waits_for_the_critic(read, run, large, meddle):
    behind = []

    def look(run, harvest):
        for learner in with_a_job(run):
            behind.append(learner.updates - int(read(learner)["critic_optimizer.step"]))

    meddle(lambda _: time.sleep(0.01))
    run(torch_threads=2, callbacks=[Hooks(on_harvest=look)])
    assert set(behind) == {0}


@pytest.mark.parametrize("outlasts", [False, True])
def test_a_critic_that_fails_ends_the_run_with_a_save(outlasts, run, meddle, monkeypatch, tmp_path):
    steps = itertools.count(1)

    def fail(number):
        if number == 3 and next(steps) == 5:
            raise MemoryError

    monkeypatch.setattr(Actor, "is_large", lambda *_: outlasts)
    meddle(fail)
    with pytest.raises(MemoryError):
        run(small(max_steps=5000), torch_threads=2)
    saved = latest(tmp_path / "run")
    assert saved.step > 1500
    if outlasts:
        assert (saved.updates, saved.learner["critic_optimizer.step"]) == (36, 28)
    assert not any("learner" in each.name for each in threading.enumerate())
