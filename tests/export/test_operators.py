"""What users may write in a custom network, and what they are told about the rest."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from bridge.specs import SensorSpec
from tests.networks.samples import fresh_actor, make_steps
from trainers.export import tracing
from trainers.export.graph import ExportError
from trainers.export.loader_checks import check_model
from trainers.export.onnx import export_onnx
from trainers.export.operators import RULES
from trainers.export.runtime import OnnxPolicy
from trainers.policy.actor_policy import ActorPolicy

GRID = SensorSpec("grid", (2, 4, 6))
WEIGHTS = torch.linspace(-1, 1, 48)
STATISTICS = torch.tensor([0.5, -1]), torch.tensor([2, 0.3]), WEIGHTS[:2], WEIGHTS[-2:]


class Calls(nn.Module):
    """Applies the function that a test has set, and flattens the tensors that it returns."""

    function = None

    def __init__(self, sensors, settings):
        super().__init__()

    def forward(self, observations):
        results = Calls.function(observations[0])
        return torch.cat([each.reshape(len(each), -1).float() for each in results], dim=1)


def actor_of(function):
    Calls.function = function
    return fresh_actor([GRID], continuous=16, branches=(), custom_network=f"{__name__}:Calls")


def in_place(x):
    y = x.clone()
    y += 1
    y *= x
    y -= 2
    y /= 3
    total = torch.zeros(2, 4, 6).add(x)
    return y.relu_(), F.leaky_relu(total, 0.3, inplace=True), total


SUPPORTED = {
    "arithmetic": lambda x: (1 + x, 2 - x, x - 3 * x, x / 3, 1 / (x.abs() + 1), -x, x**2, 1.1**x),
    "functions": lambda x: (
        x.square().sqrt(),
        (x.abs() + 1).rsqrt(),
        x.tanh().exp().log(),
        x.erf(),
    ),
    "activations": lambda x: (F.elu(x, 0.5), F.softplus(x, 2), F.silu(x), x.sigmoid(), F.relu(x)),
    "gelu": lambda x: (F.gelu(x), F.gelu(x, approximate="tanh")),
    "clamps": lambda x: (x.clamp(min=0), x.clip(max=1), F.relu6(x), F.hardtanh(x, -2, 1)),
    "masks": lambda x: (x < 1, x > 1, x <= 0, x >= 2, ~(x > 0), x * (x > 1), (x > 0).type_as(x)),
    "choices": lambda x: (torch.where(x > 0, x, 0.5), x.masked_fill(x < 1, -2), x.where(x > 1, -x)),
    "shapes": lambda x: (
        x.view(-1, 8, 6),
        x.unsqueeze(1).squeeze(1),
        x.flatten(1).unflatten(1, (6, 8)),
    ),
    "batch folded in": lambda x: [x.reshape(-1, 6).softmax(1).reshape(x.size(0), 48)],
    "orders": lambda x: (x.permute(0, 3, 1, 2), x.permute((0, -1, 2, 1)), x.transpose(-1, 1)),
    "swaps": lambda x: (x.swapaxes(1, 2),),
    "joins": lambda x: (torch.concat([x, -x], -1), torch.stack([x, -x], dim=2)),
    "splits": lambda x: (*x.split([1, 3], dim=2)[::-1], x.chunk(3, -1)[1]),
    "indexing": lambda x: (x[:, 1], x[..., -1], x[:, :, 1:3, :-2], x[:, None, 0, ..., 2:], x[:]),
    "reductions": lambda x: (x.sum(1), x.mean((2, 3), keepdim=True), x.amax(-1), x.amin(dim=2)),
    "softmax": lambda x: (x.softmax(1), F.softmax(x, dim=-1), F.log_softmax(x, dim=2)),
    "products": lambda x: (x @ WEIGHTS.view(6, 8), torch.bmm(x[:, 0], x[:, 1].transpose(1, 2)) / 9),
    "linear": lambda x: [F.linear(x, WEIGHTS.view(8, 6))],
    "conv2d": lambda x: [F.conv2d(x, WEIGHTS[:12].view(2, 1, 3, 2), padding="same", groups=2)],
    "conv1d": lambda x: [F.conv1d(x[:, 0], WEIGHTS.view(6, 4, 2), None, 2, 1, 2)],
    "pools": lambda x: (F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, 2)),
    "waves": lambda x: [x.sin(), x.cos()],
    "layer norm": lambda x: [F.layer_norm(x, (4, 6), *WEIGHTS.view(2, 4, 6))],
    "batch norm": lambda x: [F.batch_norm(x, *STATISTICS)],
    "no-ops": lambda x: (x.detach().contiguous().to(x.device), F.dropout2d(x, training=False)),
    "dropout": lambda x: (F.dropout(x, training=False), F.dropout1d(x[:, 0], training=False)),
    "in place": in_place,
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", SUPPORTED)
def test_a_supported_operation_gives_torchs_result(name):
    actor = actor_of(SUPPORTED[name])
    model, steps = export_onnx(actor), make_steps(actor.spec, 5)
    onnx.checker.check_model(model, full_check=True)
    assert check_model(model, actor.spec) == []
    expected = ActorPolicy(actor, deterministic=True).act(steps).continuous
    actual = OnnxPolicy(model, actor.spec, deterministic=True).act(steps).continuous
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_invalid_graph_is_never_returned():
    with pytest.raises(ExportError, match="Exp"):
        export_onnx(actor_of(lambda x: [(x > 0).exp()]))


def test_every_rule_is_reached_by_some_test(monkeypatch):
    called, name_of = set(), tracing._call_name
    monkeypatch.setattr(tracing, "_call_name", lambda f: called.add(name_of(f)) or name_of(f))
    for function in SUPPORTED.values():
        export_onnx(actor_of(function))
    assert set(RULES) - called == {"lstm"}  # which is part of our own networks


def write_through_view(x):
    y = x.clone()
    y[:, 0].mul_(2)
    return [y]


def write_into_zeros(x):
    y = x.new_zeros(x.shape)
    y[:, 0].add_(x[:, 1])
    return [y]


REFUSED = {
    "`cumprod`": lambda x: [x.cumprod(1)],
    "`item`": lambda x: [x * x.sum((0, 1, 2, 3)).item()],
    "`bool`": lambda x: [x if x.sum((0, 1, 2, 3)) > 0 else -x],
    "`add` with these arguments": lambda x: [x.add(x, alpha=2)],
    "`clamp` with these arguments": lambda x: [x.clamp(min=-x)],
    "plain slices": lambda x: [x[..., ::2]],
    "whole numbers": lambda x: [x[:, [1, 0]]],
    "`randn`": lambda x: [x + torch.randn(6)],
    "`dropout` in training mode": lambda x: [F.dropout(x)],
    "neither float32 nor bool": lambda x: [x.to(torch.int64)],
    "ceil_mode": lambda x: [F.max_pool2d(x, 3, ceil_mode=True)],
    "batch size": lambda x: [x / len(x)],
    "through a view": write_through_view,
    "part of another tensor": write_into_zeros,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_anything_else_is_refused_with_the_users_line(cause):
    actor = actor_of(REFUSED[cause])
    random_state = torch.get_rng_state()
    with pytest.raises(ExportError, match=r"test_operators\.py:\d+") as error:
        export_onnx(actor)
    assert cause in str(error.value)
    assert torch.equal(torch.get_rng_state(), random_state)
