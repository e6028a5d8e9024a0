"""An algorithm is a file that a user can copy, name in a config, and edit."""

import ast
import importlib
import math
from pathlib import Path

import pytest

from tests.algorithms.tiny import FOLDER, assert_same_state, run, take_away
from trainers.cli import main
from trainers.config.imports import import_object
from trainers.config.trainer_types import TRAINER_TYPES
from trainers.export.loader_checks import check_model
from trainers.optim import BETA2

API = Path(__file__).parents[2] / "docs/reference/api.md"
FILES = sorted(each for each in FOLDER.glob("*.py") if each.stem != "__init__")


@pytest.mark.parametrize("trainer", TRAINER_TYPES)
def test_a_copy_trains_resumes_and_exports_as_the_built_in_does(trainer, tmp_path):
    copy = take_away(trainer, tmp_path)
    for flags in {"steps": 120}, {"steps": 240, "resume": True}:
        ours = run(trainer, tmp_path, run_id="ours", **flags)
        theirs = run(trainer, tmp_path, "normalized", copy, run_id="theirs", **flags)
        assert type(theirs.learners["A"]) is not type(ours.learners["A"])
        assert_same_state(ours, theirs)
    assert theirs.learners["A"].hyper == ours.learners["A"].hyper

    exported = tmp_path / "exported.onnx"
    assert main(["export", str(theirs.folder), "--output", str(exported)]) == 0
    assert exported.read_bytes() == theirs.models["A"].read_bytes() == ours.models["A"].read_bytes()
    assert check_model(exported.read_bytes(), ours.learners["A"].actor.spec) == []


@pytest.mark.parametrize("trainer", TRAINER_TYPES)
def test_the_table_of_trainer_types_repeats_what_each_class_declares(trainer):
    row = TRAINER_TYPES[trainer]
    learner = import_object(row.learner)
    assert (learner.Settings, learner.traits) == (row.settings, row.traits)


def test_every_algorithm_file_is_in_the_table():
    modules = {row.learner.partition(":")[0] for row in TRAINER_TYPES.values()}
    assert modules == {f"trainers.algorithms.{each.stem}" for each in FILES}


def imports_of_ours(file):
    """Pairs of a module and a name. A whole module's name is `*`."""
    found = []
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "a copy has no package to be relative to"
            found += [(node.module, each.name) for each in node.names]
        elif isinstance(node, ast.Import):
            found += [(each.name, "*") for each in node.names]
    return [each for each in found if each[0].partition(".")[0] in ("bridge", "trainers")]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_an_algorithm_imports_only_building_blocks(file):
    imports = imports_of_ours(file)
    assert imports
    for module, name in imports:
        assert f"`{module}`" in API.read_text("utf-8") or module.startswith("trainers.algorithms.")
        assert name in getattr(importlib.import_module(module), "__all__", [name])


# The line of each file that an edit goes in front of.
PLACES = {
    "ppo": "        self.optimizer.minimize(loss * ",
    "sac": "        # No weight gets a gradient",
    "td3": "        self.actor_optimizer.minimize(",
}
PULL = "-1e4 * self.actor.mean_head.bias.sum()"  # a gradient that dwarfs all others


@pytest.mark.parametrize(
    ("trainer", "lines", "before", "warnings"),
    [
        ("ppo", ["self.calls += 1", f"if self.calls > 100: loss = {PULL}"], 100, 1),
        ("ppo", [f"if self.updates > 100: loss = {PULL}"], 108, 0),  # a new tape every 36 updates
        ("sac", [f"if self.updates > 100: policy_loss = {PULL}"], 100, 1),
        ("td3", ["self.calls += 2", f"penalty = {PULL} * (self.calls > 100)"], 50, 1),
        ("sac", [f"if self.optimizer.step >= 100: policy_loss = {PULL}"], 100, 0),  # never taped
        ("sac", [f"policy_loss = {PULL} * (self.optimizer.step >= 100)"], 100, 0),  # stays taped
    ],
    ids=["ppo counter", "ppo branch", "sac branch", "td3 counter", "tensor branch", "tensor"],
)
def test_a_copy_whose_loss_changes_after_100_updates_does_so(
    trainer, lines, before, warnings, tmp_path, caplog
):
    added = "".join(f"        {line}\n" for line in lines)
    counter = "self.updates = 0", "self.updates = self.calls = 0"
    copy = take_away(trainer, tmp_path, counter, (PLACES[trainer], added + PLACES[trainer]))
    learner = run(trainer, tmp_path, "vector", copy, steps=520).learners["A"]
    optimizer = learner.actor_optimizer if trainer == "td3" else learner.optimizer
    # After k steps of a constant gradient g, Adam's second moment is g² (1 - beta2^k).
    pulled = math.log(1 - optimizer.moments[1].max() / 1e8, BETA2)
    assert round(pulled) == optimizer.step - before > 0
    assert caplog.text.count("runs as plain torch from here on") == warnings
