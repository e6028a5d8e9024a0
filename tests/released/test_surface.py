"""A program, a command line or a config written for a release is still understood."""

from enum import EnumType
from pathlib import Path
from pydoc import locate

import pytest

from tests.released import surface
from tests.training import read_json

RELEASED = read_json(Path(__file__).parents[1] / "fixtures/surface-v1.json")


def takes_every_call(now, then):
    """Whether the arguments have only gained optional ones, which move none of the others."""
    by_place = next((at for at, each in enumerate(then) if each[0] == "*"), len(then))
    added = set(now) - set(then)
    optional = all("=" in each or each[0] == "*" for each in added)
    return now[:by_place] == then[:by_place] and set(then) <= set(now) and optional


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        ("a, b=1, d=3, *, e=4, c=2", True),
        ("a, d=3, b=1, *, c=2", False),
        ("a, b=5, *, c=2", False),
        ("a, b=1, *, c=2, d", False),
        ("a, b=1", False),
    ],
)
def test_only_a_new_optional_argument_counts_as_no_change(now, fits):
    assert takes_every_call(now.split(", "), ["a", "b=1", "*", "c=2"]) == fits


def test_every_released_name_takes_the_same_calls():
    names = surface.names()
    assert not RELEASED["names"].keys() - names.keys()
    assert not {
        path: names[path]
        for path, then in RELEASED["names"].items()
        if then is not None and not isinstance(locate(path), EnumType)  # each Python has its own
        if not takes_every_call(names[path], then.split(", ") if then else [])
    }


def test_every_released_flag_is_there():
    assert not set(RELEASED["flags"]) - set(surface.flags())


def test_every_released_key_is_there():
    assert not set(RELEASED["keys"]) - set(surface.keys())
