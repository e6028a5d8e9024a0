"""No key or flag is missing from the docs."""

import re

import pytest

from tests.docs import REFERENCE, code_blocks
from trainers.cli import COMMANDS, parser_of
from trainers.config.base import Settings
from trainers.config.hyperparameters import AutoSettings
from trainers.config.trainer_types import TRAINER_TYPES


def code_in(*pages):
    text = "".join((REFERENCE / page).read_text(encoding="utf-8") for page in pages)
    spans = re.findall("`([^`]+)`", re.sub("```.*?```", "", text, flags=re.DOTALL))
    return set(re.findall(r"[\w-]+", " ".join(spans)))


def sections(base=Settings):
    for section in base.__subclasses__():
        if section.__module__.startswith("trainers."):  # other tests define learners' settings
            yield section
        yield from sections(section)


def test_every_key_is_documented():
    missing = set(TRAINER_TYPES) - code_in("configuration.md", "trainers.md")
    for section in set(sections()) - {AutoSettings}:  # which has only the keys of two others
        page = (
            "trainers.md" if section.__module__ == AutoSettings.__module__ else "configuration.md"
        )
        missing |= {*section.model_fields, *section.obsolete} - code_in(page)
    assert not missing


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_documented(command):
    parser = parser_of(command)
    flags = {flag for flag in parser._option_string_actions if flag.startswith("--")}
    assert not {command, *flags} - code_in("cli.md")


def test_every_key_in_a_table_exists():
    known = {key for it in sections() for key in (*it.model_fields, *it.obsolete)}
    text = "".join(
        (REFERENCE / it).read_text("utf-8") for it in ("configuration.md", "trainers.md")
    )
    tables = re.findall(r"^\| [^\n]*\| Meaning \|\n(.*?)\n\n", text, re.M | re.S)
    cells = re.findall(r"^\| (.*?) \|", "\n".join(tables), re.M)
    listed = set(re.findall(r"`(\w+)`", " ".join(cells)))
    assert len(listed) > 80 and not listed - known


def test_the_examples_load_together(load, caplog):
    config = load("".join(code_blocks("configuration.md", "yaml")))
    assert config.behaviors and config.environment_parameters and not caplog.text
