import pytest
import torch
from torch import nn

from trainers.accel import program as kernels
from trainers.accel import tape
from trainers.accel.tape import Taped, before_each
from trainers.optim import Adam


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


class Regression(nn.Module):
    """Its step draws noise, and counts the times that its Python runs."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.SiLU(), nn.Linear(8, 1))
        self.optimizer = Adam(self.parameters(), 0.1)
        self.calls = 0

    def step(self, batch):
        self.calls += 1
        error = self.network(batch["x"] + torch.randn_like(batch["x"])) - batch["y"]
        self.optimizer.minimize(self.loss(error))
        return error.detach(), {"nothing": None, "size": error.abs().mean().detach()}

    def loss(self, error):
        return error.square().mean()

    def train_with(self, step, sizes=(5,) * 6):
        results = []
        for index, size in enumerate(sizes):
            self.optimizer.learning_rate = 0.1 / (1 + index)
            results.append(step({"x": torch.randn(3, size).T, "y": torch.randn(size, 1)}))
        return results, self.state_dict(), torch.get_rng_state()


def compare(kind=Regression, **options):
    """Trains with a tape and without, and checks that nothing differs."""
    plain = kind()
    expected = plain.train_with(plain.step, **options)
    learner = kind()
    taped = Taped(learner.step)
    assert_same(learner.train_with(taped, **options), expected)
    return learner.calls, taped.refusal


def test_a_tape_gives_the_same_numbers_without_the_python():
    assert compare() == (1, None)


def test_another_shape_gets_a_new_tape():
    assert compare(sizes=(5, 5, 2, 2, 2, 5)) == (3, None)


@pytest.mark.parametrize(
    "loss",
    [
        lambda error: error.square().mean() if error.sum() > 0 else error.abs().mean(),
        lambda error: error[error > error.min()].sum(),
        lambda error: error.sum() / (1 + len(error.relu().nonzero())),
    ],
    ids=["a branch", "a mask", "a count"],
)
def test_a_step_that_depends_on_its_data_is_called_every_time(loss):
    calls, refusal = compare(type("Fickle", (Regression,), {"loss": staticmethod(loss)}))
    assert (calls, refusal[:8]) == (6, "it calls")


def test_a_large_step_keeps_no_tape(monkeypatch):
    monkeypatch.setattr(tape, "MOST_BYTES", 500)
    assert compare() == (6, "it is too large")


@pytest.mark.parametrize("lost", [0, 5, -1])
def test_a_tape_that_loses_a_kernel_is_refused_and_leaves_no_trace(lost, monkeypatch):
    def faulty(needed, *ends):
        return kernels.assemble([each for each in needed if each is not needed[lost]], *ends)

    monkeypatch.setattr(tape, "assemble", faulty)
    assert compare() == (6, "its tape gives other numbers")


def test_a_torch_without_the_interpreter_still_learns(monkeypatch):
    monkeypatch.delattr(torch._C, "_create_function_from_graph")
    calls, refusal = compare()
    assert calls == 6
    assert "_create_function_from_graph" in refusal


def test_a_constant_that_is_then_changed_in_place_starts_afresh():
    taped = Taped(lambda x: torch.zeros(2).add_(x).unsqueeze_(0) * torch.ones(2).mul(3))
    assert [taped(torch.tensor(x)).tolist() for x in (1.0, 2.0)] == [[[3, 3]], [[6, 6]]]
    assert taped.refusal is None


def test_a_chore_precedes_every_playing():
    counter = torch.zeros(())

    def step(x):
        before_each(lambda: counter.fill_(counter.item() + 1))
        return x * counter

    taped = Taped(step)
    assert [taped(torch.tensor(2.0)).item() for _ in range(3)] == [2, 4, 6]
    assert taped.refusal is None
