"""`accel`'s ways to compute a layer give the plain layer's values and gradients."""

import pytest
import torch

from bridge.findings import Findings
from tests.networks.samples import make_actor, make_steps
from trainers.accel.kernels import attend_without_copies
from trainers.accel.tape import accelerated
from trainers.networks import SelfAttention, mlp
from trainers.networks.encoders.image import Convolution
from trainers.networks.layers import HyperLayer
from trainers.networks.tensors import as_tensors


def both_ways(layer, *inputs, **options):
    def run():
        output = layer(*inputs)
        wanted = [each for each in (*inputs, *layer.parameters()) if each.requires_grad]
        return output, *torch.autograd.grad(output.sin().mean(), wanted)

    with accelerated(make_actor(), Findings(), **options):
        fast = run()
    return fast, run()


@pytest.mark.parametrize(("channels", "padding"), [(1, 0), (1, 1), (3, 0), (5, 1)])
@pytest.mark.parametrize("rows", [0, 3])
def test_a_convolution_is_the_same_for_any_number_of_channels(channels, padding, rows):
    layer = Convolution(channels, 6, (4, 3), (2, 3), padding)
    images = torch.randn(rows, channels, 9, 11, requires_grad=True)
    torch.testing.assert_close(*both_ways(layer, images))


@pytest.mark.parametrize(("members", "width"), [(1, 8), (2, 16), (12, 6), (13, 16)])
def test_attention_is_the_same_for_full_partial_and_empty_sets(members, width):
    present = torch.rand(9, members) < 0.6
    present[0], present[1] = True, False
    tokens = torch.randn(9, members, width, requires_grad=True)
    torch.testing.assert_close(*both_ways(SelfAttention(width), tokens, present))


@pytest.mark.parametrize(("members", "taken"), [(12, True), (13, False)])
def test_only_a_small_set_takes_the_way_without_copies(members, taken):
    x = torch.randn(2, members, 8)
    found = attend_without_copies(x, x, x, torch.zeros(2, members), 4, 8)
    assert (found is not NotImplemented) == taken


@pytest.mark.parametrize(
    ("goals", "learnt", "generated"),
    [(1, False, 1), (3, False, 3), (3, True, 128), (99, False, 128)],
)
def test_weights_are_generated_once_for_each_of_a_few_goals(goals, learnt, generated):
    layer, rows = HyperLayer(32, 32, 2), []
    layer.generator.register_forward_hook(lambda _, __, weights: rows.append(len(weights)))
    goal = torch.randn(goals, 2)[torch.arange(128) % goals].requires_grad_(learnt)
    torch.testing.assert_close(*both_ways(layer, torch.randn(128, 32, requires_grad=True), goal))
    assert rows == [generated, 128]


def test_a_vector_goal_beside_a_learnt_encoder_needs_no_gradient():
    actor, seen = make_actor("everything"), []
    actor.body.goal_layer.register_forward_pre_hook(lambda _, given: seen.append(given[1]))
    observations = as_tensors(make_steps(actor.spec, 3).observations, "cpu")
    actor.body(observations)
    actor.body([each.float().requires_grad_() for each in observations])  # as GAIL's penalty does
    assert [goal.requires_grad for goal in seen] == [False, True]


@pytest.mark.parametrize(("rows", "rounded"), [(1024, True), (64, False)])
def test_bfloat16_rounds_only_large_products_and_gives_float32(rows, rounded):
    ways = both_ways(mlp(256, 256, 1), torch.randn(rows, 256), bfloat16=True)
    for ours, theirs in zip(*ways, strict=True):
        assert ours.dtype == torch.float32
        assert torch.equal(ours, theirs) != rounded
        assert (ours - theirs).norm() < 0.02 * theirs.norm()
