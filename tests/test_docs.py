"""The manual agrees with the code."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "unity_sample/README.md", *sorted(ROOT.glob("docs/*.md"))]


def text(path):
    return path.read_text(encoding="utf-8")


def prose(path):
    return re.sub("```.*?```", "", text(path), flags=re.DOTALL)


def anchors(path):
    headings = re.findall("^#+ (.*)", prose(path), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("package", ["bridge", "bridge.sim", "trainers"])
def test_the_public_names_are_those_listed(package):
    section = text(ROOT / "docs/api.md").partition(f"## `{package}`\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, flags=re.MULTILINE)
    listed, module = set(re.findall(r"\w+", " ".join(cells))), importlib.import_module(package)
    assert listed - {"GymEnv", "GymVectorEnv", "PettingZooEnv"} == set(module.__all__)
    assert all(getattr(module, name) for name in listed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\(((?!http)[^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert not [p.name for p in PAGES[2:] if f"(docs/{p.name})" not in text(ROOT / "README.md")]


def test_the_architecture_page_names_every_package():
    packages = [*ROOT.glob("bridge/*/__init__.py"), *ROOT.glob("trainers/*/__init__.py")]
    page = text(ROOT / "docs/architecture.md")
    assert not [each.parent for each in packages if f"{each.parent.name}/`" not in page]


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall("^.*pytest.*$", text(ROOT / ".ci/run"), flags=re.MULTILINE)
    assert command in text(ROOT / "README.md").splitlines()
