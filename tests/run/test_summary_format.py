"""summary.json is read by people's scripts, so version 1 keeps every key and its type."""

from pathlib import Path

from tests.training import read_json

FIXTURE = Path(__file__).parents[1] / "fixtures/summary-v1.json"


def kinds(value, place=""):
    if not isinstance(value, dict):
        return {(place, type(value).__name__)}
    return {kind for key, each in value.items() for kind in kinds(each, f"{place}/{key}")}


def test_a_summary_has_all_that_format_1_had(run):
    now, then = read_json(run().folder / "summary.json"), read_json(FIXTURE)
    assert now["format"] == then["format"]
    assert not kinds(then) - kinds(now)
