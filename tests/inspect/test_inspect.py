import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.scenes import Identity
from tests.training import small, train_on
from trainers import inspect

RECORDING = Path(__file__).parents[1] / "fixtures" / "recording-v1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_on(Identity(2, (3,)), small(max_steps=1000), tmp_path_factory.mktemp("r")).folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "results" / "first")


def shape_of(data):
    return data["observation_shapes"], data["continuous_size"], data["discrete_branches"]


def test_a_recording_gives_its_decisions_and_shapes(command):
    command("play --steps 160 --record rec", on=Identity(branches=(3,), image=True))
    data = command("inspect rec --json").data
    assert (data["kind"], data["steps"]) == ("recording", 160)
    assert shape_of(data) == ([[3, 20, 20]], 0, [3])
    command("play --steps 32 --record rec", on=Identity(2, name="Ot\x1bher"))
    behaviors = command("inspect rec --json").data["behaviors"]
    assert {name: each["steps"] for name, each in behaviors.items()} == {
        "Identity": 160,
        "Ot\x1bher": 32,
    }
    assert "Ot\\x1bher\n" in command("inspect rec").out


def test_a_damaged_shard_is_a_problem_and_the_rest_is_described(command, tmp_path):
    last = sorted(shutil.copytree(RECORDING, tmp_path / "rec").glob("*/*.parquet"))[-1]
    whole = command("inspect rec --json")
    last.write_bytes(last.read_bytes()[:-20])
    done = command("inspect rec --json")
    assert (whole.status, done.status) == (0, 2)
    assert 0 < done.data["steps"] < whole.data["steps"]
    assert done.err.count(last.name) == 1


@pytest.mark.parametrize(
    ("name", "steps", "shape"),
    [
        ("Expert3DBall", 549, ([[8]], 2, [])),
        ("ExpertGridWorld", 53, ([[3, 64, 84]], 0, [5])),
        ("testdcvis", 38, ([[3, 84, 84], [0]], 0, [3, 3, 3, 2])),
    ],
)
def test_unitys_demos_are_described(command, unity_samples, name, steps, shape):
    done = command("inspect --json", unity_samples / "demos" / f"{name}.demo")
    assert (done.status, done.data["steps"], shape_of(done.data)) == (0, steps, shape)


def test_unitys_configs_and_models_pass(command, unity_samples):
    paths = [*unity_samples.glob("configs/*/*.yaml"), *unity_samples.glob("models/*.onnx")]
    assert len(paths) > 10
    for path in paths:
        assert command("inspect", path).status == 0, path
        assert command("inspect --json", path).data["problems"] == []


def test_a_config_is_checked_and_its_missing_files_only_warn(command, tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text(
        "behaviors:\n"
        "  A: {max_steps: 1e3, reward_signals: {gail: {demo_path: gone.demo}}}\n"
        "  B: {policy: 'boom.py:act', hyperparameters: {batch_size: 99999}}\n"
    )
    (tmp_path / "boom.py").write_text("open('ran', 'w')")
    done = command("inspect c.yaml --json")
    assert (done.status, done.data["behaviors"]["A"]["max_steps"]) == (0, 1000)
    assert len(done.data["warnings"]) == done.err.count("Warning") == 2
    assert "gone.demo" in done.err and not (tmp_path / "ran").exists()

    config.write_text("behaviors:\n  A:\n    max_step: 5")
    done = command("inspect c.yaml")
    assert done.status == 2 and "max_steps" in done.err


def test_a_run_its_checkpoint_and_its_model_agree(command, run):
    data = command("inspect first --json").data
    behavior = data["behaviors"]["Identity"]
    assert (data["kind"], data["status"], data["problems"]) == ("run", "finished", [])
    assert behavior["training_steps"] >= 1000 and "checkpoint.pt" in behavior["checkpoints"]
    for part in ("Identity", "Identity/checkpoint.pt", "Identity.onnx"):
        assert shape_of(command("inspect --json", run / part).data) == shape_of(behavior)
    assert shape_of(behavior) == ([[5]], 2, [3])
    assert "loader_checks: passed" in command("inspect first").out


@pytest.mark.parametrize("part", ["Identity/checkpoint.pt", "Identity.onnx"])
def test_a_damaged_part_of_a_run_is_named(command, run, part):
    (run / part).write_bytes((run / part).read_bytes()[:300])
    done = command("inspect first")
    assert done.status == 2 and Path(part).name in done.err


def test_a_model_that_unity_would_refuse_or_that_is_ruined_fails(command, run):
    model = onnx.load(run / "Identity.onnx")
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 2 and min(tensor.dims) > 1:
            ruined = np.full_like(numpy_helper.to_array(tensor), np.nan)
            tensor.CopyFrom(numpy_helper.from_array(ruined, tensor.name))
    onnx.save(model, "nan.onnx")
    model.opset_import[0].version = 20
    onnx.save(model, "new.onnx")
    for file, said in (("nan.onnx", "aren't finite"), ("new.onnx", "opset is 20")):
        done = command("inspect", file)
        assert done.status == 2 and said in done.err


def test_data_that_doesnt_fit_shows_as_a_short_difference(command, run):
    command("play --steps 32 --record fits", on=Identity(2, (3,), name="Renamed"))
    command("play --steps 32 --record other", on=Identity(2, (4,)))
    command("doctor --steps 32 --json scene.json", on=Identity(2, (3,)))
    for against in ("first", "first/Identity.onnx", "scene.json"):
        assert "'Renamed' fits 'Identity'" in command("inspect fits --against", against).out
        done = command("inspect other --against", against)
        assert done.status == 2 and len(done.err.splitlines()) == 3
        assert "'cue' [6] float32 vs" in done.err and "branches: [4] vs [3]" in done.err


@pytest.mark.parametrize("content", [b"", b"\x00\xff" * 50, b"[1, 2]"])
@pytest.mark.parametrize("suffix", ["demo", "parquet", "onnx", "pt", "yaml", "json", "exe"])
def test_a_file_that_isnt_what_it_claims_is_refused(command, tmp_path, suffix, content):
    (tmp_path / f"x.{suffix}").write_bytes(content)
    done = command(f"inspect x.{suffix}")
    assert done.status == 2 and f"x.{suffix}" in done.err


@pytest.mark.parametrize(
    "line",
    [
        *(f"inspect x.{suffix}" for suffix in ("demo", "parquet", "onnx", "pt")),
        *(f"play --policy x.{suffix}" for suffix in ("onnx", "pt")),
        *(f"train bc.yaml --data x.{suffix}" for suffix in ("demo", "parquet")),
    ],
)
def test_a_git_lfs_pointer_is_named_as_one(command, tmp_path, line):
    (tmp_path / "bc.yaml").write_text("default_settings: {trainer_type: bc}")
    (tmp_path / line.split()[-1]).write_text("version https://git-lfs.github.com/spec/v1\n")
    done = command(line)
    assert done.status == 2 and "git lfs pull" in done.err


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("nowhere", "no file or folder"),
        ("results", "Name one of them: first"),
        ("first/run_logs", "is no run, and holds no recording or demo"),
    ],
)
def test_a_wrong_path_says_what_to_name(command, run, path, said):
    done = command("inspect", path)
    assert done.status == 2 and said in done.err


def test_a_scene_that_doctor_wrote_in_format_1_still_reads(command):
    data = command("inspect --json", RECORDING.with_name("doctor-v1.json")).data
    assert shape_of(data["behaviors"]["Balance"]) == ([[8]], 2, [])


def test_the_function_returns_what_the_command_prints(command, run):
    found = inspect("first", against=RECORDING)
    assert found["kind"] == "run" and found["problems"]
    assert found == command("inspect first --json --against", RECORDING).data
