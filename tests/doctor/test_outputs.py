import base64
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bridge.errors import InputError
from bridge.link import pool
from bridge.sim.local import LocalPlayers
from bridge.specs import SensorSpec
from tests.docs import REFERENCE
from tests.doctor.sick import SENSORS, SPEC, Sick, sets
from tests.pages import Page
from tests.scenes import SpecScene
from trainers import doctor, train
from trainers.config import load_config
from trainers.jobs.doctor import checks

BRIEF = "doctor --steps 400 --seconds 600 --seed 1"
ODD = '<script>x</script>"&\x1b[2J\n: #'


def test_the_report_holds_frames_and_ranges(command, tmp_path):
    picture = np.arange(3 * 6 * 8, dtype=np.uint8).reshape(3, 6, 8)
    command(f"{BRIEF} --report r.html", on=Sick(sets(1, picture)))
    page = Page(tmp_path / "r.html")
    assert page.values("src") and not page.values("href")
    for source in page.values("src"):
        data = base64.b64decode(source.removeprefix("data:image/png;base64,"))
        assert np.array_equal(Image.open(io.BytesIO(data)), picture.transpose(1, 2, 0))
    assert "IndexLeastGreatest0" in page.text
    assert "Error: frozen-camera" in page.text


def test_names_from_the_game_stay_text(command, tmp_path):
    spec = replace(SPEC, name=ODD, sensors=tuple(replace(each, name=ODD) for each in SENSORS))
    done = command(f"{BRIEF} --report r.html --write-config c.yaml", on=Sick(sets(0, 0), spec))
    page = Page(tmp_path / "r.html")
    assert "script" not in dict(page.tags) and "<script>x</script>" in page.text
    assert "\x1b" not in done.out + done.err + page.text
    assert list(load_config("c.yaml").behaviors) == [ODD]


@pytest.mark.parametrize(
    ("options", "shape", "trainer"),
    [({}, (5, 6, 8), "xqc"), ({"teams": 2, "group_size": 2}, (1, 20, 24), "xqc")],
)
def test_the_first_config_trains(command, monkeypatch, options, shape, trainer):
    monkeypatch.setattr("trainers.auto.pace.Speedometer.read", lambda _: 2000.0)
    spec = replace(SPEC, sensors=(SENSORS[0], SensorSpec("grid", shape)))
    command(f"{BRIEF} --write-config c.yaml --report r.html", on=SpecScene(spec, **options))
    settings = load_config("c.yaml").behaviors["Patient"]
    assert (settings.trainer_type, settings.hyperparameters.stays_mixed) == (
        trainer,
        "teams" in options,
    )
    assert settings.game_speed == 2000
    players = LocalPlayers([SpecScene(spec, 16, **options)])
    result = train("c.yaml", players=players, max_steps=2400, seed=1)
    assert result.behaviors["Patient"]["updates"] > 0


@pytest.mark.parametrize(
    "flags", ["--write-config mine", "--report mine", "--report a --json a", "--seconds 0"]
)
def test_a_bad_flag_is_refused_before_the_game_starts(command, tmp_path, flags):
    (tmp_path / "mine").write_text("behaviors:")
    scene = SpecScene(SPEC)
    assert (command(f"{BRIEF} {flags}", on=scene).status, scene.resets) == (2, 0)
    assert (tmp_path / "mine").read_text() == "behaviors:"


def test_every_kind_of_finding_is_documented():
    source = "".join(map(Path.read_text, Path(checks.__file__).parent.glob("*checks.py")))
    kinds = set(re.findall(r'Finding\(\s*[^,]+,\s*"([a-z-]+)"', source))
    page = (REFERENCE / "findings.md").read_text(encoding="utf-8")
    assert kinds == set(
        re.findall(r"^\| `([a-z-]+)` \| (?:error|warning|note)", page, re.MULTILINE)
    )


def rounded(report):
    """The clock decides which episodes are summed together, and so the last digits."""
    return json.loads(json.dumps(report), parse_float=lambda text: f"{float(text):.9g}")


def test_the_function_returns_what_the_command_writes(command, monkeypatch):
    written = command(f"{BRIEF} --policy zero --json -", on=Sick(sets(0, 0))).data
    monkeypatch.setattr(pool, "PlayerPool", lambda *_: LocalPlayers([Sick(sets(0, 0))], seed=1))
    assert written["findings"]
    assert rounded(doctor(policy="zero", steps=400, seconds=600, seed=1)) == rounded(written)


@pytest.mark.parametrize("arguments", [{"seconds": 0}, {"steps": 0}, {"sede": 1}])
def test_the_function_refuses_a_bad_argument(arguments):
    with pytest.raises(InputError):
        doctor(env="builtin:balance", **arguments)
