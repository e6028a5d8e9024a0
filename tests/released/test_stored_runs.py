"""What users trained with a release goes on as it would have gone on in that release."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.released.runs import KINDS, RESUMED_TO, answers, sample_of, train_kind
from trainers import load_config
from trainers.cli import main

STORED = Path(__file__).parents[1] / "fixtures/runs-v1"


@pytest.fixture(params=KINDS)
def kind(request, tmp_path, monkeypatch):
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return request.param


def assert_as_stored(found, file):
    with np.load(file) as stored:
        assert set(found) >= set(stored)
        for name in stored:
            # Adam's steps here are about 3e-3, so moments in the wrong place are far outside this.
            np.testing.assert_allclose(found[name], stored[name], 1e-4, 2e-5, err_msg=name)


def test_a_stored_run_exports_the_same_model(kind):
    assert main(["export", "run", "--output", "again.onnx"]) == 0
    assert_as_stored(answers(Path("again.onnx").read_bytes(), kind), "answers.npz")


def test_a_stored_run_resumes_to_the_same_next_updates(kind):
    assert load_config("run/configuration.yaml").default_settings.max_steps < RESUMED_TO
    learner = train_kind(kind, RESUMED_TO, resume=True).learners["A"]
    assert_as_stored(sample_of(learner), "resumed.npz")
