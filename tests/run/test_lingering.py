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
from tests.training import small
from trainers.algorithms import on_policy, ppo
from trainers.algorithms.descent import Background, descend
from trainers.learning.returns import gae
from trainers.networks.actor import Actor
from trainers.results.checkpoints import Checkpoint

NORMALIZED = {"network_settings": {"normalize": True}, "max_steps": 3000, "summary_freq": 1500}


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(Actor, "is_large", lambda *_: True)


@pytest.fixture
def meddle(monkeypatch):
    """`meddle(f)` calls `f(number of the fit)` before each of the critic's background steps."""

    def meddle(before):
        fits = []

        def start(step, batches, threads):
            fits.append(number := len(fits) + 1)
            return Background(lambda batch: before(number) or step(batch), batches, threads)

        monkeypatch.setattr(on_policy, "Background", start)
        return fits

    return meddle


def keeping(learners):
    return [Hooks(on_team=lambda run, behavior, team: learners.append(behavior.learner))]


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_it_changes_no_number_however_late_the_critic_is(trainer, run, large, meddle, monkeypatch):
    class AtOnce:
        def __init__(self, step, batches, threads):
            torch.set_num_threads(threads)
            losses = descend(step, batches, traceable=True)
            self.result = lambda: losses

    config, played_on, losses = small(NORMALIZED, trainer_type=trainer), [], []
    hooks = Hooks(
        on_harvest=lambda run, _: played_on.extend(
            b.learner.lingering for b in run.behaviors.values()
        ),
        on_summary=lambda run, _, summary: losses.append(summary.series["Losses/Value Loss"].value),
    )
    meddle(lambda _: time.sleep(0.01))
    late = run(config, run_id="late", torch_threads=2, callbacks=[hooks])
    assert any(played_on)
    monkeypatch.setattr(on_policy, "Background", AtOnce)
    prompt = run(config, run_id="prompt", torch_threads=2, callbacks=[hooks])
    saved = latest(late.folder).learner
    assert same(saved, latest(prompt.folder).learner)
    assert saved["critic_optimizer.step"] == late.behaviors["Identity"]["updates"] > 0
    best = [Checkpoint.read(each.folder / "Identity/Identity-best.pt") for each in (late, prompt)]
    assert same(best[0].learner, best[1].learner)
    assert best[0].learner["critic_optimizer.step"] == best[0].updates - 12
    assert losses[: len(losses) // 2] == losses[len(losses) // 2 :]


@pytest.mark.parametrize(
    "settings",
    [
        {"threaded": True},
        {"network_settings": {"memory": {"memory_size": 4, "sequence_length": 2}}},
    ],
)
def test_a_critic_that_acts_or_is_threaded_never_lingers(settings, run, large, meddle):
    fits, seen = meddle(lambda _: None), []
    hooks = Hooks(
        on_harvest=lambda run, _: seen.extend(b.learner.lingering for b in run.behaviors.values())
    )
    run(small(settings), torch_threads=2, callbacks=[hooks])
    assert fits
    assert not any(seen)


def test_a_small_critic_beside_the_actor_learns_as_one_after_it(run, meddle):
    fits = meddle(lambda _: None)
    beside, after = (run(small(NORMALIZED), run_id=str(n), torch_threads=n) for n in (2, 1))
    assert len(fits) == beside.behaviors["Identity"]["updates"] // 12 > 0
    torch.testing.assert_close(latest(beside.folder).learner, latest(after.folder).learner)


@pytest.mark.parametrize("spoilt", [{2}, range(2, 99)])
def test_a_lingering_nan_is_rolled_back_and_never_saved(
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
    assert len(warnings(caplog)) == min(len(spoilt), 5)
    assert all_saved_are_finite(tmp_path / "run")


def test_an_update_that_spoils_both_networks_is_rolled_back_once(run, large, monkeypatch, caplog):
    calls = itertools.count(1)
    monkeypatch.setattr(
        ppo, "gae", lambda *given: gae(*given) * [1, math.nan][2 <= next(calls) <= 5]
    )
    assert run(small(max_steps=5000), torch_threads=2).status == "finished"
    assert len(warnings(caplog)) == 4


def test_a_copy_waits_for_the_critic(run, large, meddle):
    copies = []

    def take_a_copy(run, harvest):
        for behavior in run.behaviors.values():
            if behavior.learner.lingering:
                copies.append(copy.deepcopy(behavior.learner))

    meddle(lambda _: time.sleep(0.01))
    run(torch_threads=2, callbacks=[Hooks(on_harvest=take_a_copy)])
    assert copies
    assert all(each.critic_optimizer.step == each.updates for each in copies)


@pytest.mark.parametrize("lingers", [False, True])
def test_a_critic_that_fails_ends_the_run_with_a_save(lingers, run, meddle, monkeypatch, tmp_path):
    steps = itertools.count(1)

    def fail(number):
        if number == 3 and next(steps) == 5:
            raise MemoryError

    monkeypatch.setattr(Actor, "is_large", lambda *_: lingers)
    meddle(fail)
    with pytest.raises(MemoryError):
        run(small(max_steps=5000), torch_threads=2)
    saved = latest(tmp_path / "run")
    assert saved.step > 1500
    if lingers:
        assert (saved.updates, saved.learner["critic_optimizer.step"]) == (36, 24)
    assert not any("critic" in each.name for each in threading.enumerate())
