import copy

import pytest
import torch
from torch import nn

from trainers.accel.kernels import fused_adam_step
from trainers.optim import Adam, adam_step, step_function


@pytest.fixture(params=[adam_step, fused_adam_step])
def either_kernel(request):
    token = step_function.set(request.param)
    yield
    step_function.reset(token)


def test_a_torch_without_the_fused_kernel_gets_the_plain_step(monkeypatch):
    monkeypatch.delattr(torch, "_fused_adam_")
    weight, gradient, first, second = ([torch.full([1], each)] for each in (5.0, 3.0, 0.0, 0.0))
    fused_adam_step(weight, gradient, first, second, torch.ones(()), torch.tensor(2.0))
    assert weight[0].item() == pytest.approx(3)


@pytest.mark.usefixtures("either_kernel")
def test_steps_follow_the_paper_whatever_the_strides():
    torch.manual_seed(0)
    weight, target = nn.Parameter(torch.randn(3, 4).T), torch.randn(3, 4)
    expected, first, second = weight.detach().clone(), 0, 0
    optimizer = Adam([weight, weight], learning_rate=1)
    for step in range(1, 20):
        optimizer.learning_rate = rate = 0.1 / step
        optimizer.minimize((weight.T - target).square().sum())
        gradient = 2 * (expected - target.T)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        expected -= rate * first / (1 - 0.9**step) / ((second / (1 - 0.999**step)).sqrt() + 1e-8)
    torch.testing.assert_close(weight.detach(), expected)


def test_a_state_dict_resumes_exactly():
    def learner():
        layer = nn.Linear(2, 2)
        return nn.ModuleDict({"layer": layer, "adam": Adam(layer.parameters(), 0.1)})

    def train(each):
        for _ in range(3):
            each.adam.minimize(each.layer(torch.ones(1, 2)).square().sum())

    original, resumed = learner(), learner()
    train(original)
    resumed.load_state_dict(copy.deepcopy(original.state_dict()))
    train(original), train(resumed)
    torch.testing.assert_close(resumed.state_dict(), original.state_dict(), atol=0, rtol=0)


def test_optimizers_share_weights_and_leave_others_alone():
    shared, unused, other = (nn.Parameter(torch.zeros(1)) for _ in range(3))
    for optimizer in [Adam([shared, unused], 1.0), Adam([shared], 1.0)]:
        optimizer.minimize((shared + other).sum())
    torch.testing.assert_close(shared.detach(), torch.tensor([-2.0]))
    assert unused.item() == other.item() == 0
    assert other.grad is None


@pytest.mark.parametrize("scheduled", [False, True])
def test_an_idle_weights_moments_never_become_denormal(scheduled):
    weight = nn.Parameter(torch.zeros(1))
    optimizer = Adam([weight], 0.1)
    optimizer.minimize(weight.sum())
    for step in range(1000):
        if scheduled and step % 128 == 0:
            optimizer.learning_rate = 0.1
        optimizer.minimize(weight.sum() * 0)
        assert not 0 < optimizer.moments[0] < torch.finfo(torch.float32).tiny
