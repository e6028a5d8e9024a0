"""Models for each of Unity's packages, and what `inspect` says of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional as F

from bridge.errors import InputError
from bridge.specs import UNKNOWN_PACKAGE, BehaviorSpec, SensorSpec
from tests.export.test_operators import SUPPORTED, WEIGHTS, Calls, actor_of
from tests.networks.samples import KINDS, make_actor, make_steps
from tests.play.harness import command  # noqa: F401
from tests.scenes import SpecScene
from tests.training import small, train_on
from tests.wire.messages import agent, decode, raw
from trainers.config import NetworkSettings
from trainers.export.graph import PackageError
from trainers.export.loader_checks import check_model
from trainers.export.model_file import ModelFile, parse_model
from trainers.export.onnx import export_onnx
from trainers.export.packages import suitability
from trainers.export.runtime import OnnxPolicy
from trainers.networks import Actor
from trainers.policy.actor_policy import ActorPolicy

ALL = ["1.x", "2.0 to 2.2", "2.3", "3.0", "4.0", "4.1"]
BEST = "deterministic_continuous_actions"


def suited(model):
    return [name for name, reasons in suitability(ModelFile(model)).items() if not reasons]


def assert_plays_alike(model, actor):
    steps = make_steps(actor.spec, 7)
    expected = ActorPolicy(actor, deterministic=True).act(steps)
    actual = OnnxPolicy(model, actor.spec, deterministic=True).act(steps)
    for field in "continuous", "discrete", "memory":
        if getattr(expected, field) is not None:
            np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=2e-5)


@pytest.mark.parametrize(
    ("network", "package", "expected"),
    [
        ("vector", "2.0.1", ALL[1:]),
        ("vector", "1.0.8", ALL),
        ("simple", "1.x", ALL),
        ("memory", "1.9.1-preview", ALL[:1]),
        ("traces", "2.0.1", ALL[1:]),
        ("traces", "4.0.0", ALL[1:]),
        ("entities", "1.9.1", ALL[:3]),
        ("entities", "2.3.0-exp.3", ALL[1:3]),
        ("table", "2.0.1", ALL[1:3]),
        ("entities", "3.0.0-exp.1", ALL[3:]),
        ("everything", "", ALL[3:]),
        ("custom", "2.0.1", ALL[1:]),
        ("custom", "4.0.0", ALL[3:]),
    ],
)
def test_each_form_plays_rightly_and_tells_its_packages(network, package, expected):
    actor = make_actor(network)
    model = export_onnx(actor, package)
    onnx.checker.check_model(model, full_check=True)
    assert (check_model(model, actor.spec), suited(model)) == ([], expected)
    assert_plays_alike(model, actor)


def test_barracudas_form_undoes_the_order_in_which_it_is_fed():
    actor = make_actor("entities alone", branches=())
    (rows,) = make_steps(actor.spec, 5).observations
    sentis, barracuda = (onnxruntime.InferenceSession(export_onnx(actor, it)) for it in "42")
    expected = sentis.run([BEST], {"obs_0": rows})
    fed = np.ascontiguousarray(rows.reshape(5, 3, 4).transpose(0, 2, 1))
    np.testing.assert_allclose(barracuda.run([BEST], {"obs_0": fed}), expected, atol=1e-6)
    assert not np.allclose(barracuda.run([BEST], {"obs_0": rows}), expected, atol=1e-3)


def operators_of(model):
    return {node.op_type for node in parse_model(model).graph.node}


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        ("entities", {}),
        ("entities", {"entity_encode_type": "pooling"}),
        ("entities alone", {"entity_encode_type": "pooling"}),
        ("goal", {}),
        ("everything", {}),
    ],
)
def test_barracuda_gets_no_matmul_which_is_wrong_on_its_cpu_device(network, settings):
    actor = make_actor(network, **settings)
    model = export_onnx(actor, "2.0.1")
    assert "MatMul" in operators_of(export_onnx(actor, "4.0.0")) - operators_of(model)
    inferred = onnx.shape_inference.infer_shapes(parse_model(model)).graph.value_info
    assert max(len(each.type.tensor_type.shape.dim) for each in inferred) <= 4
    assert_plays_alike(model, actor)


def test_a_users_products_become_sums_for_barracuda():
    def products(x):
        constants = x @ WEIGHTS[:6], WEIGHTS[:4] @ x, WEIGHTS[:12].view(3, 4) @ x
        batched = x @ x.transpose(2, 3) / 9, x.flatten(1) @ WEIGHTS.view(48, 1)
        return *SUPPORTED["products"](x), *SUPPORTED["linear"](x), *constants, *batched

    model = export_onnx(actor := actor_of(products), "2.0.1")
    assert "MatMul" not in operators_of(model)
    assert_plays_alike(model, actor)
    with pytest.raises(PackageError, match="`matmul` wrong where only some leading axes"):
        export_onnx(actor_of(lambda x: [x @ x[:, :1].transpose(2, 3)]), "2.0.1")


def test_an_earlier_releases_model_with_a_matmul_does_not_suit_barracuda():
    proto = parse_model(export_onnx(make_actor("entities"), "2.0.1"))
    next(node for node in proto.graph.node if node.op_type == "Gemm").op_type = "MatMul"
    assert (
        "Inference Device is CPU"
        in suitability(ModelFile(proto.SerializeToString()))["2.0 to 2.2"][0]
    )


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("stride", [(1, 2), (2, 1), (2, 4), (2, 3), (4, 1), (3, 2), (5, 7)])
def test_barracuda_gets_equal_strides_since_it_swaps_them(stride, padding):
    kernel = torch.linspace(-1, 1, 24).view(3, 2, 2, 2)
    actor = actor_of(lambda x: [F.conv2d(x, kernel, None, stride, padding)])
    model = export_onnx(actor, "2.0.1")
    assert suited(model) == ALL[1:] and suited(export_onnx(actor, "4.0.0")) == ALL[3:]
    assert_plays_alike(model, actor)


@pytest.mark.parametrize("package", ["1.0", "3.0"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("continuous", "branches"), [(3, ()), (0, (4,)), (1, (2, 3))])
def test_no_two_outputs_are_the_same_expression(package, kind, continuous, branches):
    actor = make_actor("vector", kind, continuous=continuous, branches=branches)
    model = export_onnx(actor, package)
    assert "3.0" in suited(model)
    assert_plays_alike(model, actor)


@pytest.mark.parametrize("operator", ["Clip", "ArgMax"])
def test_twin_outputs_are_found_through_an_identity_or_a_copy(operator):
    proto = onnx.load_from_string(export_onnx(make_actor("vector", "deterministic")))
    makers = {node.output[0]: node for node in proto.graph.node}
    for node in (each for each in proto.graph.node if each.op_type == operator):
        if operator == "Clip":
            node.op_type = "Identity"
        elif makers[node.input[0]].op_type == "Mul":
            node.input[0] = makers[node.input[0]].input[0]
    assert (
        "are the same" in suitability(ModelFile(proto.SerializeToString()))["3.0"][0]
        and not suitability(ModelFile(proto.SerializeToString()))["4.0"]
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("function", "name", "first_right"),
    [
        (SUPPORTED["pools"], "adaptive_avg_pool2d", "3.0"),
        (lambda x: [F.max_pool2d(x, (2, 3))], "max_pool2d", "3.0"),
        (SUPPORTED["conv2d"], "conv2d", "3.0"),
        (SUPPORTED["gelu"], "gelu", "2.3"),
        (SUPPORTED["softmax"], "log_softmax", "2.3"),
        (SUPPORTED["layer norm"], "layer_norm", "2.3"),
    ],
)
def test_what_a_package_gets_wrong_is_refused_by_name(function, name, first_right):
    actor = actor_of(function)
    with pytest.raises(PackageError, match=rf"`{name}`.*test_\w+\.py:\d+"):
        export_onnx(actor, "2.3" if first_right == "3.0" else "2.0.1")
    assert suited(export_onnx(actor, first_right))[0] == first_right


def test_fourier_features_for_the_first_packages_are_refused_before_training(tmp_path):
    spec = BehaviorSpec("Old", (SensorSpec("x", (2,)),), 1, unity_package="1.0.8")
    with pytest.raises(PackageError, match="fourier_frequency"):
        train_on(SpecScene(spec), small(network_settings={"fourier_frequency": 2}), tmp_path)
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize("name", ["reductions", "batch norm", "conv1d", "activations"])
def test_what_every_package_gets_right_is_exported(name):
    assert suited(export_onnx(actor_of(SUPPORTED[name]), "2.0.1")) == ALL[1:]


@pytest.mark.parametrize(
    ("sent", "kept"),
    [("2.3.0-exp.3", "2.3.0"), ("4.0.0", "4.0.0"), ("playbridge", ""), ("0.1.2", "")],
)
def test_the_handshakes_package_is_in_the_spec(sent, kept):
    spec = decode(agent(raw([1.0])), package=sent, continuous=1).spec
    assert BehaviorSpec.from_dict(spec.to_dict()).unity_package == spec.unity_package == kept


def test_a_run_exports_for_its_games_package_and_remembers_it(command, tmp_path):  # noqa: F811
    def packages(path):
        return command("inspect --json", path).data["unity_packages"]

    spec = replace(make_actor("entities alone").spec, unity_package="2.0.1")
    config = small(network_settings={"attention_size": 8}, max_steps=8)
    train_on(SpecScene(spec), config, tmp_path / "results")
    assert command("export ppo --output same.onnx").status == 0
    assert command("export ppo --output new.onnx --unity-package 4.0.0").status == 0
    assert packages("ppo/Test.onnx") == packages("same.onnx") == ALL[1:3]
    assert packages("new.onnx") == ALL[3:]
    assert "obs_0 is read in the wrong order" in command("inspect new.onnx").out
    done = command("export ppo --unity-package 0.30.0")
    assert done.status == 2 and "Package Manager" in done.err

    upgraded = SpecScene(replace(spec, unity_package="3.0.0"))
    train_on(upgraded, config, tmp_path / "results", resume=True, max_steps=60)
    assert packages("ppo/Test.onnx") == ALL[3:]
    assert command("inspect ppo/Test --json").data["unity_package"] == "3.0.0"


def test_a_network_that_the_games_package_gets_wrong_never_starts(tmp_path):
    spec = replace(actor_of(SUPPORTED["gelu"]).spec, unity_package="2.0.1")
    config = small(network_settings={"custom_network": f"{Calls.__module__}:Calls"})
    with pytest.raises(InputError, match="`gelu`"):
        train_on(scene := SpecScene(spec), config, tmp_path)
    assert not scene.decisions and not list(Path(tmp_path).rglob("*.pt"))


@pytest.mark.parametrize("batch", [-1, 1])
def test_a_model_from_tensorflow_plays(batch):
    """Its names end in `:0`, its images have their channels last, and Unity gives it its noise."""
    weights = np.linspace(-1, 1, 24, dtype="f").reshape(12, 2)
    numbers = {"version_number": 2, "memory_size": 0}
    numbers |= {"is_continuous_control": 1, "action_output_shape": 2}
    constants = {f"{name}:0": np.int32(it) for name, it in numbers.items()} | {"w:0": weights}
    inputs = {"visual_observation_0:0": [-1, 2, 3, 2], "epsilon:0": [batch, 2]}
    inputs["vector_observation:0"] = [-1, 0]
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["visual_observation_0:0"], ["flat:0"]),
            helper.make_node("MatMul", ["flat:0", "w:0"], ["mean:0"]),
            helper.make_node("Add", ["mean:0", "epsilon:0"], ["action:0"]),
        ],
        "",
        [helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in inputs.items()],
        [helper.make_tensor_value_info("action:0", TensorProto.FLOAT, ["n", 2])]
        + [helper.make_tensor_value_info(f"{name}:0", TensorProto.INT32, []) for name in numbers],
        [numpy_helper.from_array(np.asarray(it), name) for name, it in constants.items()],
    )
    opsets = [helper.make_opsetid("", 9)]
    model = helper.make_model(graph, producer_name="tf2onnx", opset_imports=opsets, ir_version=4)
    spec = BehaviorSpec("Old", (SensorSpec("camera", (2, 2, 3)),), 2)
    steps = make_steps(spec, 500)
    mean = steps.observations[0].transpose(0, 2, 3, 1).reshape(500, 12) @ weights
    best, drawn = (OnnxPolicy(model.SerializeToString(), spec, it).act(steps) for it in (1, 0))
    np.testing.assert_allclose(best.continuous, mean, atol=1e-5)
    assert 0.9 < (drawn.continuous - mean).std() < 1.1


def test_a_buffer_sensor_learnt_from_a_demo_gets_no_model_for_a_guessed_package():
    entities = SensorSpec("entities", (4, 3), variable_length=True)
    plain = BehaviorSpec("A", (SensorSpec("x", (3,)),), 1, unity_package=UNKNOWN_PACKAGE)
    assert "4.0" in suited(export_onnx(Actor(plain, NetworkSettings(), "clipped")))
    actor = Actor(replace(plain, sensors=(entities,)), NetworkSettings(), "clipped")
    with pytest.raises(InputError, match="--unity-package"):
        export_onnx(actor)
    assert "2.0 to 2.2" in suited(export_onnx(actor, "2.0.1"))
