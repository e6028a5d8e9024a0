"""ML-Agents' .pt files and models in `export`, `play` and `inspect`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from bridge.errors import InputError
from tests.mlagents.kinds import KINDS, RELEASES, ROWS, STEP
from tests.mlagents.samples import EVERY, answers_in, assert_acts_as_they_did, spec_of, steps_of
from tests.scenes import SpecScene
from trainers.export.runtime import OnnxPolicy
from trainers.mlagents.checkpoint import model_flaw
from trainers.mlagents.runs import latest_model
from trainers.play.policies import PolicySource, load_policy
from trainers.results.folder import latest_checkpoint


def deterministic_outputs(path, kind):
    """With onnxruntime alone, fed as Sentis feeds it."""
    observations, mask, memory = KINDS[kind].rows()
    feed = {f"obs_{index}": rows for index, rows in enumerate(observations)}
    feed |= {"action_masks": mask.astype("f"), "recurrent_in": memory[:, None]}
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(Path(path).read_bytes(), options)
    names = [it.name for it in session.get_outputs() if it.name.startswith(("determ", "recurr"))]
    results = session.run(names, {it.name: feed[it.name] for it in session.get_inputs()})
    return dict(zip(names, results, strict=True))


@pytest.mark.parametrize(("release", "kind"), EVERY)
def test_their_model_plays_as_their_network_did(stored, release, kind):
    run = stored / release / kind
    policy = load_policy(str(run), spec_of(kind), deterministic=True)
    assert_acts_as_they_did(policy, kind, answers_in(run), lacks_tanh=release != "0.25.0")


@pytest.mark.parametrize(("release", "kind"), EVERY)
def test_their_checkpoint_plays_as_it_did_and_is_as_unsure(stored, release, kind):
    run, steps = stored / release / kind, steps_of(kind)
    played = load_policy(str(run / "A/checkpoint.pt"), spec_of(kind), deterministic=True)
    actor, answers = played.actor, answers_in(run)
    assert_acts_as_they_did(played, kind, answers)
    memory = None if steps.memory is None else torch.tensor(steps.memory)
    with torch.no_grad():
        observations = list(map(torch.tensor, steps.observations))
        policy, _ = actor(observations, torch.tensor(steps.action_mask), memory)
        if "deviation" in answers:
            np.testing.assert_allclose(
                policy.log_std.exp().expand(ROWS, -1), answers["deviation"], 1e-4
            )
        if "chances" in answers:
            chances = torch.cat(policy.log_probs, dim=1).exp()
            np.testing.assert_allclose(chances, answers["chances"], atol=1e-5)


@pytest.mark.parametrize(
    ("release", "kind"), [each for each in EVERY if each[0] != "0.25.0"]
)  # which has no deterministic outputs
def test_our_export_gives_the_actions_of_theirs(command, theirs, release, kind):
    run = theirs(kind, release, stranded=True)
    done = command("export theirs --against elsewhere.onnx")
    assert done.status == 0, done.err
    ours, expected = (deterministic_outputs(it, kind) for it in (run / "A.onnx", "elsewhere.onnx"))
    assert ours.keys() == expected.keys()
    for name, values in expected.items():
        squash = KINDS[kind].trainer == "sac" and "continuous" in name
        np.testing.assert_allclose(ours[name], np.tanh(values) if squash else values, atol=1e-5)


@pytest.mark.parametrize("kind", RELEASES["0.25.0"])
def test_a_run_of_0_25_exports_for_its_own_package_and_for_the_newest(command, theirs, kind):
    run = theirs(kind, "0.25.0")
    Path("scene.json").write_text(
        json.dumps({"behaviors": {"A": {"spec": spec_of(kind).to_dict()}}})
    )
    for package, suited in ("1.9.1", "1.x"), ("4.0.0", "4.0"):
        done = command("export theirs --against scene.json --output a --unity-package", package)
        assert done.status == 0, done.err
        policy = OnnxPolicy(Path("a/A.onnx").read_bytes(), spec_of(kind), deterministic=True)
        assert_acts_as_they_did(policy, kind, answers_in(run))
        assert suited in command("inspect a/A.onnx --json").data["unity_packages"]
    for line in "theirs/A.onnx --against scene.json", "scene.json --against theirs", "theirs":
        done = command("inspect", *line.split())
        assert done.status == 0, done.err


def test_a_run_of_0_25_is_told_of_its_package_and_inspect_claims_no_reward(command, theirs):
    theirs("plain", "0.25.0")
    assert "add --unity-package 1.x" in command("export theirs").err
    said = command("inspect theirs").out
    assert f"training_steps: {STEP}" in said and "mean_reward" not in said


@pytest.mark.parametrize(
    ("kind", "missing"),
    [
        *((kind, None) for kind in ("plain", "normalized", "memory", "goal", "sac", "poca")),
        ("vectors", "how its 7 values divide"),
        ("simple", "the size of sensor 0 (image of 3 channels)"),
        ("entities", "the length of sensor 0 (BufferSensor of 3 features)"),
        ("goal-alike", "which of its sensors are goals"),
    ],
)
def test_shapes_are_worked_out_only_where_they_are_certain(command, theirs, kind, missing):
    run = theirs(kind, stranded=True)
    described, done = command("inspect theirs/A/checkpoint.pt --json"), command("export theirs")
    assert (described.status, described.data["training_steps"]) == (0, STEP)
    assert described.data["trainer_type"] == KINDS[kind].trainer
    if missing:
        assert done.status == 2 and missing in done.err and "--against" in done.err
        assert missing in described.data["warnings"][0] and not (run / "A.onnx").exists()
        assert "fits" in command("inspect theirs --against elsewhere.onnx").out
    else:
        policy = OnnxPolicy((run / "A.onnx").read_bytes(), spec_of(kind), deterministic=True)
        assert_acts_as_they_did(policy, kind, answers_in(run))


def test_export_takes_the_shapes_from_their_model_and_keeps_it(command, theirs):
    run = theirs("everything")
    model = (run / "A.onnx").read_bytes()
    assert [command("export theirs").status for _ in range(2)] == [0, 0]
    assert [each.read_bytes() for each in run.glob("*.mlagents")] == [model]
    assert (run / "A.onnx").read_bytes() != model


@pytest.mark.parametrize(
    ("folder", "place", "model"),
    [
        (".", "theirs", "results/theirs/A.onnx"),
        ("results", "theirs/A", "theirs/A.onnx"),
        ("results/theirs/A", "checkpoint.pt", "../A.onnx"),
    ],
)
def test_export_shows_paths_as_given(command, theirs, tmp_path, monkeypatch, folder, place, model):
    theirs("plain")
    monkeypatch.chdir(folder)
    done = command(f"export {place}")
    assert f"Wrote {Path(model)}," in done.out + done.err
    assert str(tmp_path) not in done.out + done.err


@pytest.mark.parametrize("output", ["results/theirs", "results/theirs/A.onnx"])
def test_their_model_is_kept_too_if_the_output_names_its_place(command, theirs, output):
    run = theirs("plain")
    model = (run / "A.onnx").read_bytes()
    assert command(f"export theirs --output {output}").status == 0
    assert (run / "A.onnx.mlagents").read_bytes() == model


def test_a_checkpoint_that_is_in_no_run_gets_its_model_beside_it(command, theirs, tmp_path):
    shutil.copytree(theirs("plain") / "A", tmp_path / "Downloads")
    assert command("export Downloads/checkpoint.pt").status == 0
    assert (tmp_path / "Downloads/Downloads.onnx").exists()


def test_a_numbered_model_gives_the_shapes_if_the_last_export_broke_off(command, theirs):
    run = theirs("simple")
    (run / "A.onnx").rename(run / "A/A-500.onnx")
    (run / "A.onnx").touch()
    assert command("export theirs").status == 0
    policy = OnnxPolicy((run / "A.onnx").read_bytes(), spec_of("simple"), deterministic=True)
    assert_acts_as_they_did(policy, "simple", answers_in(run))


@pytest.mark.parametrize("other", ["plain", "nature_cnn", "everything"])
def test_another_behaviors_model_gives_no_shapes(command, theirs, stored, other):
    run = theirs("simple", stranded=True)
    assert command("export theirs --against", stored / "1.1.0" / other / "A.onnx").status == 2
    assert not (run / "A.onnx").exists()


def test_a_stranded_run_plays_from_its_latest_numbered_checkpoint(command, theirs):
    run = theirs("everything", stranded=True)
    (run / "A/checkpoint.pt").rename(run / "A/A-1000.pt")
    (run / "A/A-999.pt").touch()
    for path in "theirs", "theirs/A":
        scene = SpecScene(spec_of("everything"), masks=True)
        assert command("play --steps 20 --policy", path, on=scene).status == 0
        assert scene.decisions and not scene.forbidden


def older_model(run):
    """The run's model, one small update away."""
    model = onnx.load(run / "A.onnx")
    for each in model.graph.initializer:
        if each.name.startswith(("network_body.", "action_model.")):
            moved = onnx.numpy_helper.to_array(each) + np.float32(1e-4)
            each.CopyFrom(onnx.numpy_helper.from_array(moved, each.name))
    return model.SerializeToString()


@pytest.mark.parametrize("flaw", [None, "killed", "export failed", "cut short", "Git LFS pointer"])
def test_their_checkpoint_plays_if_the_model_is_older_or_broken(theirs, caplog, flaw):
    run = theirs("plain")
    model, older = run / "A.onnx", older_model(run)
    shutil.copy(run / "A/checkpoint.pt", run / f"A/A-{STEP}.pt")
    (run / "A/A-500.onnx").write_bytes(older)
    if flaw != "export failed":
        shutil.copy(model, run / f"A/A-{STEP}.onnx")
    broken = {"cut short": older[:100], "Git LFS pointer": b"version https://git-lfs.github.com"}
    if flaw:
        model.write_bytes(broken.get(flaw, older))
    source, said = PolicySource(str(run)), flaw if flaw in broken else "an earlier step"
    for _ in "two", "teams":
        policy = source.policy(spec_of("plain"), deterministic=True)
        assert_acts_as_they_did(policy, "plain", answers_in(run))
    assert isinstance(policy, OnnxPolicy) == (flaw is None)
    assert [said in each for each in caplog.messages] == [True] * bool(flaw)


def test_inspect_warns_of_an_older_model_until_it_is_exported(command, theirs):
    run = theirs("plain")
    (run / "A.onnx").write_bytes(older_model(run))
    assert "an earlier step" in str(command("inspect theirs --json").data["warnings"])
    assert command("export theirs").status == 0
    assert "an earlier step" not in str(command("inspect theirs --json").data["warnings"])


def test_each_of_their_models_is_known_for_its_checkpoints(stored):
    models = list(stored.glob("*/*/A.onnx"))
    assert models
    assert {model_flaw(each, each.parent / "A/checkpoint.pt") for each in models} == {None}


@pytest.mark.parametrize("killed", [False, True])
def test_what_force_left_of_a_longer_run_misleads_nobody(command, theirs, killed):
    run = theirs("plain")
    shutil.copy(run / "A.onnx", run / f"A/A-{STEP}.onnx")
    shutil.copy(run / "A/checkpoint.pt", run / f"A/A-{STEP}.pt")
    shutil.copy(run / "A/checkpoint.pt", run / f"A/A-{10 * STEP}.pt")
    (run / f"A/A-{10 * STEP}.onnx").write_bytes(older_model(run))
    if killed:
        (run / "A.onnx").write_bytes(older_model(run))
    assert ("an earlier step" in str(command("inspect theirs --json").data["warnings"])) == killed
    policy = PolicySource(str(run)).policy(spec_of("plain"), deterministic=True)
    assert_acts_as_they_did(policy, "plain", answers_in(run))
    assert isinstance(policy, OnnxPolicy) != killed


@pytest.mark.parametrize(("started", "latest"), [(900, 200), (1100, 600)])
def test_without_checkpoint_pt_the_latest_is_where_their_last_start_ended(
    tmp_path, started, latest
):
    end = {"steps": 200, "creation_time": 1000.5}
    status = {"A": {"final_checkpoint": end}, "metadata": {"mlagents_version": "1.1.0"}}
    for folder in (home := tmp_path / "A"), tmp_path / "run_logs":
        folder.mkdir()
    (tmp_path / "run_logs/training_status.json").write_text(json.dumps(status))
    (home / f"events.out.tfevents.{started}.pc.1.0").touch()
    for step in 90, 200, 600:
        (home / f"A-{step}.pt").touch()
        (home / f"A-{step}.onnx").touch()
    assert latest_checkpoint(home).name == f"A-{latest}.pt"
    assert latest_model(home).name == f"A-{latest}.onnx"


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("memory_size", "memory_size"),
        ("continuous_action_output_shape", "number of continuous actions"),
        ("discrete_action_output_shape", "size of the discrete branches"),
    ],
)
def test_their_checkpoint_plays_if_the_model_has_an_earlier_runs_size(theirs, caplog, output, said):
    run = theirs("everything")
    model = onnx.load(run / "A.onnx")
    [node] = [each for each in model.graph.node if output in each.output]
    [constant] = [each for each in model.graph.initializer if each.name in node.input]
    wrong = onnx.numpy_helper.to_array(constant) + 1
    constant.CopyFrom(onnx.numpy_helper.from_array(wrong, constant.name))
    onnx.save(model, run / "A.onnx")
    policy = PolicySource(str(run)).policy(spec_of("everything"), deterministic=True)
    assert_acts_as_they_did(policy, "everything", answers_in(run))
    assert f"wrote a wrong {said}" in caplog.text


@pytest.mark.parametrize(
    ("kind", "shape", "said"),
    [("plain", (6,), r"\[6\] float32 vs .*\[5\]"), ("simple", (3, 40, 40), "of another size")],
)
def test_a_checkpoint_doesnt_play_another_behavior(stored, kind, shape, said):
    spec = spec_of(kind)
    spec = replace(spec, sensors=(replace(spec.sensors[0], shape=shape), *spec.sensors[1:]))
    with pytest.raises(InputError, match=said):
        load_policy(str(stored / "1.1.0" / kind / "A/checkpoint.pt"), spec)


def test_a_model_of_version_2_draws_its_choices_by_their_probabilities(stored):
    run, spec = stored / "0.25.0/vectors", spec_of("vectors")
    choices = load_policy(str(run), spec).act(steps_of("vectors")[np.zeros(20_000, int)]).discrete
    counts = [np.bincount(choices[:, n], minlength=size) for n, size in enumerate((2, 3))]
    np.testing.assert_allclose(
        np.hstack(counts) / 20_000, answers_in(run)["chances"][0], atol=0.015
    )


def without(path, part):
    data = torch.load(path, weights_only=True)
    torch.save({"Policy": {k: v for k, v in data["Policy"].items() if part not in k}}, path)


def add(path, name, tensor):
    data = torch.load(path, weights_only=True)
    data["Policy"][name] = tensor
    torch.save(data, path)


def test_a_layer_that_ml_agents_lacks_is_not_left_out_in_silence(command, theirs):
    add(theirs("plain") / "A/checkpoint.pt", "network_body.norm.weight", torch.ones(8))
    assert "Its network_body.norm is left out" in command("export theirs").err


LOG_STD = "action_model._continuous_distribution.log_sigma"
SPOILT = {
    "diverged": (lambda path: add(path, LOG_STD, torch.full((1, 2), torch.nan)), "has a NaN"),
    "overflowed": (lambda path: add(path, LOG_STD, torch.full((1, 2), torch.inf)), "an infinity"),
    "empty": (lambda path: path.write_bytes(b""), "is damaged"),
    "cut": (lambda path: path.write_bytes(path.read_bytes()[:2000]), "is damaged"),
    "an empty dict": (lambda path: torch.save({}, path), "it is empty"),
    "another program's": (
        lambda path: torch.save(torch.nn.Linear(1, 1).state_dict(), path),
        "no policy",
    ),
    "a tensor": (lambda path: torch.save({"Policy": torch.ones(3)}, path), "no policy"),
    "a module": (lambda path: torch.save({"Policy": torch.nn.ReLU()}, path), "more than tensors"),
    "no body": (lambda path: without(path, "_body_endoder"), "0.25 to 1.1"),
    "no actions": (lambda path: without(path, "action_model"), "0.25 to 1.1"),
}


@pytest.mark.parametrize("how", SPOILT)
def test_a_file_that_is_no_checkpoint_of_theirs_is_refused_everywhere(command, theirs, how):
    path, (spoil, said) = theirs("plain", stranded=True) / "A/checkpoint.pt", SPOILT[how]
    spoil(path)
    before = path.read_bytes()
    for line in (
        "export theirs",
        "inspect theirs",
        "play --policy theirs",
        "train --initialize-from theirs",
        "train --resume --run-id theirs",
    ):
        done = command(line, on=SpecScene(spec_of("plain")))
        assert done.status == 2 and said in done.err and "checkpoint.pt" in done.err, line
    assert path.read_bytes() == before
