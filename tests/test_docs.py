"""The manual agrees with the code."""

import argparse
import importlib
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml

import trainers
from tests.docs import code_blocks
from trainers.cli.flags import PLAYER_FLAGS, TRAIN_FLAGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "unity_sample/README.md", *sorted(ROOT.glob("docs/*.md"))]


def text(path):
    return path.read_text(encoding="utf-8")


def prose(path):
    return re.sub("```.*?```", "", text(path), flags=re.DOTALL)


def anchors(path):
    headings = re.findall("^#+ (.*)", prose(path), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def public_names():
    """By module: the names in the first column under its heading in api.md."""
    sections = re.findall(r"^## `(.*?)`\n(.*?)(?=^## )", text(ROOT / "docs/api.md"), re.M | re.S)
    return {
        module: set(re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))))
        for module, section in sections
    }


@pytest.mark.parametrize("name", public_names())
def test_the_public_names_are_those_listed(name):
    listed, module = public_names()[name], importlib.import_module(name)
    assert listed and all(getattr(module, each) for each in listed)
    if hasattr(module, "__path__") or hasattr(module, "__all__"):  # a package has to have one
        assert listed - {"GymEnv", "GymVectorEnv", "PettingZooEnv"} == set(module.__all__)


def test_every_package_of_building_blocks_is_listed():
    exports = re.compile(r"__all__|import (\w+) as \1")
    exporting = [it for it in ROOT.glob("trainers/*/__init__.py") if exports.search(text(it))]
    page = text(ROOT / "docs/api.md")
    assert exporting and all(f"| `trainers.{it.parent.name}` |" in page for it in exporting)


def test_every_flag_of_train_is_described():
    groups, page = [*PLAYER_FLAGS.values(), *TRAIN_FLAGS.values()], text(ROOT / "docs/cli.md")
    flags = [
        it for group in groups for it, meaning in group.items() if meaning != argparse.SUPPRESS
    ]
    assert not [flag for flag in flags if f"`{flag}`" not in page]


def test_the_documented_copy_of_ppo_takes_its_edits_and_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (command,) = code_blocks("python.md", "sh")
    exec(shlex.split(command)[-1], {})
    copy = tmp_path / "my_ppo.py"
    for diff in code_blocks("python.md", "diff"):
        lines = diff.lstrip("\n").splitlines(keepends=True)
        old, new = ("".join(it[1:] for it in lines if it[0] != sign) for sign in "+-")
        assert text(copy).count(old) == 1
        copy.write_text(text(copy).replace(old, new), encoding="utf-8")

    config = yaml.safe_load(*code_blocks("python.md", "yaml"))
    hyperparameters = {"batch_size": 16, "buffer_size": 256, "action_penalty": "5e-1"}
    config["behaviors"]["Balance"]["hyperparameters"] = hyperparameters
    learner = trainers.train(config, env="builtin:balance", max_steps=1000).learners["Balance"]
    assert learner.hyper.action_penalty == 0.5
    assert learner.updates > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\(((?!http)[^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert not [p.name for p in PAGES[2:] if f"(docs/{p.name})" not in text(ROOT / "README.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_source_path_exists(page):
    paths = re.findall(r"\b(?:bridge|trainers|tests|benchmarks)/[\w/]*(?:\.\w+)?", text(page))
    assert not [path for path in paths if not (ROOT / path).exists()]


@pytest.mark.parametrize("package", ["bridge", "trainers"])
def test_the_architecture_page_has_the_layers_that_are_checked(package):
    contracts = tomllib.loads(text(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    (layers,) = (it["layers"] for it in contracts if it.get("containers") == [package])
    table = text(ROOT / "docs/architecture.md").partition(f"| In `{package}/` |")[2]
    cells = re.findall(r"^\| (`.*?) \|", table.partition("\n\n")[0], re.M)
    named = [it for it in layers if it != "__main__" and ":" not in it]  # but the base modules
    assert [" | ".join(re.findall(r"`(\w+)", cell)) for cell in cells] == named


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall("^.*pytest.*$", text(ROOT / ".ci/run"), flags=re.MULTILINE)
    assert command in text(ROOT / "README.md").splitlines()
