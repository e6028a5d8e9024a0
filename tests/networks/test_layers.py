import pytest
import torch
from torch.nn import functional as F

from trainers.accel.kernels import LinearAsConvolution


@pytest.mark.parametrize(("rows", "convolved"), [(512, True), (513, False), (16, False)])
def test_a_product_by_convolution_equals_the_plain_one(rows, convolved, monkeypatch):
    calls, conv2d = [], F.conv2d
    monkeypatch.setattr(F, "conv2d", lambda *given: calls.append(1) or conv2d(*given))
    torch.manual_seed(0)
    given = [torch.randn(*shape, requires_grad=True) for shape in [(rows, 130), (260, 130), (260,)]]
    plain = F.linear(*given)
    with LinearAsConvolution():
        ours = F.linear(*given)
    upstream = torch.randn_like(plain)
    results = [(each, *torch.autograd.grad(each, given, upstream)) for each in (ours, plain)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)
    assert bool(calls) == convolved
