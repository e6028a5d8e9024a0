"""The manual agrees with the code."""

import importlib
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml

import trainers
from tests.docs import DOCS, REFERENCE, code_blocks
from trainers.cli import COMMANDS, parser_of

ROOT = Path(__file__).parents[1]
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "unity_sample/README.md", ROOT / "CHANGELOG.md", *MANUAL]


def text(path):
    return path.read_text(encoding="utf-8")


def prose(path):
    return re.sub("```.*?```", "", text(path), flags=re.DOTALL)


def anchors(path):
    headings = re.findall("^#+ (.*)", prose(path), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def first_cells(path):
    return " ".join(re.findall(r"^\| (.*?) \|", text(path), flags=re.MULTILINE))


def public_names():
    """By module: the names in the first column under its heading in api.md."""
    sections = re.findall(r"^## `(.*?)`\n(.*?)(?=^## )", text(REFERENCE / "api.md"), re.M | re.S)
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
    page = text(REFERENCE / "api.md")
    assert exporting and all(f"`trainers.{it.parent.name}`" in page for it in exporting)


def test_every_flag_in_a_table_exists():
    """tests/config/test_docs.py checks that none is missing."""
    known = {flag for command in COMMANDS for flag in parser_of(command)._option_string_actions}
    listed = set(re.findall(r"`(--[a-z][\w-]*)", first_cells(REFERENCE / "cli.md")))
    assert len(listed) > 70 and not listed - known


def test_the_findings_are_those_listed():
    """A finding's kind is known by its hyphen, so a new one of a single word goes unnoticed."""
    files = [*ROOT.glob("bridge/**/*.py"), *ROOT.glob("trainers/**/*.py")]
    words = set(re.findall(r'"([a-z]+(?:-[a-z]+)*)"', "".join(map(text, files))))
    listed = set(re.findall(r"`([a-z-]+)`", first_cells(REFERENCE / "findings.md")))
    others = ("content-", "grpc-", "playbridge-", "mlagents-")  # headers, threads and a folder
    assert not listed - words
    assert not {it for it in words if "-" in it and not it.startswith(others)} - listed


def test_the_manual_is_short():
    guide, reference = (
        sum(len(text(page).split()) for page in DOCS.glob(f"{part}/*.md"))
        for part in ("guide", "reference")
    )
    assert 0 < guide <= 8000
    assert guide + reference <= 25_000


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
    links = re.findall(r"\]\((docs/[^)#]+\.md)", text(ROOT / "README.md"))
    assert {ROOT / link for link in links} == set(MANUAL)


def test_the_source_names_pages_that_exist():
    files = [
        it for part in ("bridge", "trainers", "benchmarks") for it in ROOT.glob(f"{part}/**/*.py")
    ]
    named = re.findall(r"docs/[\w/-]+\.md", "".join(map(text, files)))
    assert named and not [it for it in named if not (ROOT / it).exists()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_source_path_exists(page):
    paths = re.findall(r"\b(?:bridge|trainers|tests|benchmarks)/[\w/]*(?:\.\w+)?", text(page))
    assert not [path for path in paths if not (ROOT / path).exists()]


@pytest.mark.parametrize("package", ["bridge", "trainers"])
def test_the_architecture_page_has_the_layers_that_are_checked(package):
    contracts = tomllib.loads(text(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    (layers,) = (it["layers"] for it in contracts if it.get("containers") == [package])
    table = text(DOCS / "contributing/architecture.md").partition(f"| In `{package}/` |")[2]
    cells = re.findall(r"^\| (`.*?) \|", table.partition("\n\n")[0], re.M)
    named = [it for it in layers if it != "__main__" and ":" not in it]  # but the base modules
    assert [" | ".join(re.findall(r"`(\w+)", cell)) for cell in cells] == named


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall("^.*pytest.*$", text(ROOT / ".ci/run"), flags=re.MULTILINE)
    assert command in text(ROOT / "README.md").splitlines()
