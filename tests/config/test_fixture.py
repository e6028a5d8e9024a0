"""The configuration.yaml of a run made by an earlier version keeps its meaning."""

from pathlib import Path

import yaml

from trainers.config import load_config
from trainers.config.merging import merge

FIXTURE = Path(__file__).parents[1] / "fixtures/configuration-v1.yaml"


def test_every_stored_key_is_read_back_with_its_value(caplog):
    stored, read = (
        yaml.safe_load(FIXTURE.read_text(encoding="utf-8")),
        load_config(FIXTURE).to_data(),
    )
    assert len(stored["behaviors"]) > 1 and not caplog.text
    assert merge(read, stored) == read
