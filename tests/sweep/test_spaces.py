"""What is tried, with no training."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.pages import Page
from trainers import report
from trainers.jobs.sweep import search
from trainers.jobs.sweep.plan import Plan
from trainers.jobs.sweep.space import Space
from trainers.jobs.sweep.study import Attempt, Study, Trial

RATE, FIXTURES = "hyperparameters.learning_rate", Path(__file__).parents[1] / "fixtures"


def spaces(vary, config=None, **flags):
    return Plan(config, flags, own_players=True).spaces(vary)


def searched(vary, total, score, seed=0):
    study = Study(Path(), seed, total, spaces(vary), {})
    for number in range(1, total + 1):
        values = search.suggest(study)
        study.trials.append(Trial(number, values, Attempt("", 0, "finished", score=score(values))))
    return study


def test_a_range_is_of_whole_numbers_only_if_its_key_is():
    assert spaces(
        {
            "hyperparameters.lambd": "0..1",
            "time_horizon": "log:16..1e3",
            "environment_parameters.mass": "-2..-1",
            "network_settings.memory": "null, {memory_size: 8, sequence_length: 4}",
            "network_settings.normalize": [True, False],
            "hyperparameters.num_epoch": np.arange(2, 4),
        }
    ) == {
        "hyperparameters.lambd": Space(low=0, high=1),
        "time_horizon": Space(low=16, high=1000, log=True, whole=True),
        "environment_parameters.mass": Space(low=-2, high=-1),
        "network_settings.memory": Space(("null", "{memory_size: 8, sequence_length: 4}")),
        "network_settings.normalize": Space(("true", "false")),
        "hyperparameters.num_epoch": Space(("2", "3")),
    }


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ({}, "learning_rate beta num_epoch batch_size gamma"),
        ({"set": ["trainer_type=sac", f"{RATE}=1"]}, "tau n_step init_entcoef batch_size gamma"),
        ({"auto": True}, "learning_rate batch_size"),
    ],
)
def test_the_usual_space_suits_the_trainer(flags, keys):
    assert [key.rpartition(".")[2] for key in spaces(None, **flags)] == keys.split()


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ("hyperparameters.rate=1,2", "--vary hyperparameters.rate isn't a key"),
        ("learning_rate=1,2", f"Did you mean `{RATE}`?"),
        (f"{RATE}=log:0..1", "start above 0"),
        (f"{RATE}=2..1", "LOW should be below HIGH"),
        (f"{RATE}=-1..1", "greater than or equal to 0"),
        (f"{RATE}=1e-4-1e-3", "is no space"),
        (f"{RATE}=0,001,0,01", "repeated choice"),
        (f"{RATE}=low..high", "should be a number"),
        ("time_horizon=1.5..4", "whole number"),
        ("trainer_type=ppo,dqn", "should be auto, ppo"),
        ("memory_budget=1GB,2GB", "sets that itself"),
        ("env_settings.seed=1,2", "sets that itself"),
        (f"{RATE}=0,1 --set env_settings.seed=1", "Use --seed"),
        (f"{RATE}=0,1 --set {RATE}=2", "fixes what --vary varies"),
        (f"{RATE}=0,1 --vary {RATE}=2,3", "names a key twice"),
        (RATE, "needs a name and a value"),
    ],
)
def test_a_bad_key_or_space_is_refused_before_anything_starts(command, vary, words):
    done = command(f"sweep --env builtin:balance --vary {vary}")
    assert done.status == 2 and words in done.err
    assert not Path("results").exists()


def test_every_combination_is_tried_if_they_fit():
    study = searched({"time_horizon": "8,16,32", "threaded": "true,false"}, 6, lambda _: 0)
    assert len({tuple(each.values.values()) for each in study.trials}) == 6


@pytest.mark.parametrize("seed", range(3))
def test_the_search_closes_in(seed):
    def score(values):
        return -abs(math.log10(values[RATE]) + 3)

    study = searched({RATE: "log:1e-7..1e-2", "time_horizon": "8..64"}, 20, score, seed)
    assert study.best.first.score > -0.3


def test_the_best_is_the_best_on_fresh_seeds():
    def trial(number, first, *retests):
        runs = [Attempt("", 0, "finished", score=each) for each in (first, *retests)]
        return Trial(number, {"key": number}, runs[0], runs[1:])

    study = Study(Path(), 0, 3, {}, {}, [trial(1, 99, 1, 1), trial(2, 5, 4, 5), trial(3, 0)])
    assert (study.leaders[0].number, study.best.number) == (1, 2)
    study.trials.append(trial(4, 98, 2, 2))  # which takes trial 2's place among the leaders
    assert study.best.number == 2


def test_the_first_format_is_read(tmp_path):
    shutil.copy(FIXTURES / "sweep-v1.json", tmp_path / "sweep.json")
    study = Study.read(tmp_path)
    assert study.to_csv() == (FIXTURES / "trials-v1.csv").read_text(encoding="utf-8")
    page = Page(report(tmp_path))
    assert f"The best is trial {study.best.number}" in page.text
    assert "pruned" in page.text and RATE in page.text
