import math

import pytest
import torch
from torch.distributions import Categorical, Normal, TanhTransform, TransformedDistribution

from tests.networks.samples import KINDS, make_actor
from trainers.networks.distributions import ActionDistribution, one_hot


def distribution(kind, mask=None, **actions):
    return make_actor(kind=kind, **actions)([torch.randn(6, 5)], mask)[0]


def test_log_probabilities_and_entropy_match_torchs():
    ours = distribution("clipped")
    gaussian = Normal(ours.mean, ours.log_std.exp())
    branches = [Categorical(logits=logits) for logits in ours.logits]
    raw, choices = gaussian.sample(), [branch.sample() for branch in branches]
    expected = [b.log_prob(choice) for b, choice in zip(branches, choices, strict=True)]
    actual = ours.log_prob(raw, torch.column_stack(choices).int())
    torch.testing.assert_close(actual, torch.column_stack([gaussian.log_prob(raw), *expected]))
    entropy = gaussian.entropy().mean(dim=1) + sum(branch.entropy() for branch in branches)
    torch.testing.assert_close(ours.entropy(), entropy)


def test_a_squashed_draw_has_the_density_of_a_tanh_gaussian():
    ours = ActionDistribution("squashed", torch.full((50, 2), 0.3), torch.full((50, 2), -0.5), [])
    action, log_prob = ours.rsample(torch.Generator().manual_seed(0))
    theirs = TransformedDistribution(Normal(ours.mean, ours.log_std.exp()), TanhTransform())
    torch.testing.assert_close(log_prob, theirs.log_prob(action), atol=1e-4, rtol=0)


def test_a_saturated_draw_keeps_a_finite_density_and_gradient():
    mean = torch.tensor([[-80.0, 80.0]], requires_grad=True)
    _, log_prob = ActionDistribution("squashed", mean, torch.zeros(1, 2), []).rsample()
    assert log_prob.isfinite().all()
    assert torch.autograd.grad(log_prob.sum(), mean)[0].tolist() == [[-2, 2]]


@pytest.mark.parametrize("kind", KINDS)
def test_the_two_scales_are_inverses(kind):
    ours, action = distribution(kind), torch.linspace(-1, 1, 9)
    assert ours.to_raw(action).isfinite().all()
    torch.testing.assert_close(ours.to_engine(ours.to_raw(action)), action, atol=2e-3, rtol=0)
    assert ours.to_engine(torch.tensor([-50.0, 50.0])).tolist() == [-1, 1]


def test_a_masked_choice_has_no_chance_and_a_wholly_masked_branch_is_uniform():
    mask = torch.tensor([[False, True, False, False, False]]).expand(6, 5)
    ours = distribution("clipped", mask, continuous=0)
    assert ours.log_probs[0].exp().tolist() == [[0, 1]] * 6
    torch.testing.assert_close(ours.entropy(), torch.full((6,), math.log(3)))


@pytest.mark.parametrize(("continuous", "branches"), [(2, ()), (0, (3,))])
def test_a_missing_kind_of_action_has_width_zero(continuous, branches):
    ours = distribution("clipped", continuous=continuous, branches=branches)
    action, _ = ours.rsample()
    choices = torch.zeros(6, len(branches), dtype=torch.int32)
    assert ours.log_prob(action, choices).shape == (6, continuous + len(branches))
    assert ours.entropy().shape == (6,)
    assert one_hot(choices, branches).shape == (6, sum(branches))


def test_one_hot_joins_the_branches():
    assert one_hot(torch.tensor([[1, 0], [0, 2]]), (2, 3)).tolist() == [
        [0, 1, 1, 0, 0],
        [1, 0, 0, 0, 1],
    ]
