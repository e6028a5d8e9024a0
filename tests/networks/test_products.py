import pytest
import torch

from trainers.accel import kernels


@pytest.fixture(autouse=True)
def on_amd(monkeypatch):
    monkeypatch.setattr(kernels, "MKL_IS_SLOW", True)


@pytest.mark.parametrize("shapes", [[(512, 130), (130, 260)], [(64, 24, 32), (64, 32, 24)]])
def test_products_in_onednn_keep_the_precision_of_float32(shapes):
    torch.manual_seed(0)
    a, b = (torch.randn(shape) for shape in shapes)
    with kernels.onednn_products():
        product = a @ b
    assert (product - a.double() @ b.double()).abs().max() < 1e-4
    assert torch.get_float32_matmul_precision() == "highest"


def test_a_processor_that_would_round_keeps_to_mkl(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: a.bfloat16().float().mm(b))
    with kernels.onednn_products():
        assert torch.get_float32_matmul_precision() == "highest"


def test_a_programs_own_precision_stands():
    torch.set_float32_matmul_precision("high")
    try:
        with kernels.onednn_products():
            assert torch.get_float32_matmul_precision() == "high"
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
