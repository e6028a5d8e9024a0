import gc
import itertools
import os
import random
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

from bridge.findings import Findings
from tests.networks.samples import make_actor
from trainers.accel import tape, taped
from trainers.accel.recorder import Recorder
from trainers.accel.tape import Taped, accelerated, taping
from trainers.config import PPOSettings
from trainers.optim import Adam


@pytest.fixture(autouse=True)
def findings():
    with accelerated(make_actor(), found := Findings()):
        yield found


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


class Regression(nn.Module):
    """Its step draws noise."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.SiLU(), nn.Linear(8, 1))
        self.optimizer = Adam(self.parameters(), 0.1)

    def step(self, batch):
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
    """Trains with a tape and without, and checks that nothing differs.

    Returns how often the step's Python ran, and why there is no tape.
    """
    plain = kind()
    expected = plain.train_with(plain.step, **options)
    learner = kind()
    step = Mock(wraps=learner.step, func=learner.step)  # a library's count, which no tape watches
    faster = Taped(step)
    assert_same(learner.train_with(faster, **options), expected)
    return step.call_count, faster.refusal


def test_a_tape_gives_the_same_numbers_without_the_python(findings):
    assert compare() == (2, None)  # one to record, and one to check
    assert not list(findings)


def test_a_tape_is_checked_again_from_time_to_time(monkeypatch):
    monkeypatch.setattr(tape, "CHECK_PERIOD", 4)
    assert compare(sizes=(5,) * 10) == (4, None)


def test_a_learning_rate_that_is_first_set_late_keeps_the_tape():
    def train(learner, step):
        for index in range(8):
            if index == 4:
                learner.optimizer.learning_rate = 0.01
            step({"x": torch.randn(5, 3), "y": torch.randn(5, 1)})
        return learner.state_dict()

    plain = Regression()
    expected, learner = train(plain, plain.step), Regression()
    assert_same(train(learner, step := Taped(learner.step)), expected)
    assert step.refusal is None


def test_outside_a_run_a_step_is_only_called():
    taping.set(None)
    assert compare() == (6, None)


def test_a_step_that_is_seldom_called_is_not_taped():
    step = Regression().step
    assert "seldom" in taped(step, calls=31).refusal
    assert taped(step, calls=32).refusal is None


def test_another_shape_gets_a_new_tape():
    assert compare(sizes=(5, 5, 5, 2, 2, 2, 5)) == (5, None)


def test_shapes_that_keep_changing_end_the_taping():
    assert compare(sizes=range(2, 14)) == (12, "the shapes of its arguments keep changing")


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


def test_neither_a_tape_nor_its_recording_keeps_a_temporary():
    alive = weakref.WeakSet()

    def double(x):
        alive.add((doubled := 2 * x).untyped_storage())
        return doubled

    step = Taped(lambda x: double(double(double(x))) + len([*alive]))
    assert [step(torch.ones(())).item() for _ in range(3)] == [9] * 3
    assert not alive and step.refusal is None


def test_an_argument_with_other_strides_gets_a_new_tape():
    step, square = Taped(lambda x: x[0] + 1), torch.arange(4.0).view(2, 2)
    assert [step(x).tolist() for x in [square] * 3 + [square.T]] == [[1, 2]] * 3 + [[1, 3]]


def test_a_total_that_a_step_begins_itself_misses_no_call(findings):
    tally = SimpleNamespace(total=0)

    def add(x):
        tally.total += x

    step = Taped(add)
    for _ in range(5):
        step(torch.ones(()))
    assert tally.total == 5 and [each.kind for each in findings] == ["untaped-step"]


@pytest.mark.parametrize("lost", ["aten::add_", "aten::_fused_adam_"])
def test_a_tape_that_loses_a_kernel_is_refused_and_leaves_no_trace(lost, monkeypatch):
    def faulty(recorder, outputs, program=Recorder.program):
        recorder._graph.findNode(lost).destroy()
        return program(recorder, outputs)

    monkeypatch.setattr(Recorder, "program", faulty)
    assert compare() == (6, "its tape gives other numbers than its code")


@pytest.mark.parametrize("name", ["TensorType", "_create_function_from_graph"])
def test_a_torch_without_the_interpreter_still_learns(name, monkeypatch):
    monkeypatch.delattr(torch._C, name)
    calls, refusal = compare()
    assert calls == 6
    assert name in refusal


def test_a_torch_without_torchscript_tapes_nothing(monkeypatch, findings):
    monkeypatch.delattr(torch._C, "Graph")
    with accelerated(make_actor(), findings):
        assert compare() == (6, None)


def test_a_constant_that_is_then_changed_in_place_starts_afresh():
    step = Taped(lambda x: torch.zeros(2).add_(x).unsqueeze_(0) * torch.ones(2).mul(3))
    results = [step(torch.tensor(x)).tolist() for x in (1.0, 2.0, 3.0)]
    assert results == [[[3, 3]], [[6, 6]], [[9, 9]]]
    assert step.refusal is None


class Scale:
    """Each of its steps multiplies by 1 until `change`, and then by 2."""

    on_class = 1

    def __init__(self):
        self.own, self.items, self.array = 1, {"scale": [1]}, np.ones(1)
        self.tensor, self.inner = torch.ones(()), SimpleNamespace(value=1)
        self.history = [1] * 100
        self.settings = PPOSettings(beta=1)

    def change(self, monkeypatch):
        self.own = self.items["scale"][0] = self.array[0] = self.inner.value = self.history[-1] = 2
        self.settings = PPOSettings(beta=2)
        self.tensor.fill_(2)
        monkeypatch.setattr(Scale, "on_class", 2)
        monkeypatch.setitem(globals(), "SCALE", 2)

    @property
    def derived(self):
        return self.own


SCALE = 1
READERS = {
    "own": lambda it: it.own,
    "on_class": lambda it: it.on_class,
    "items": lambda it: it.items["scale"][0],
    "value": lambda it: it.inner.value,
    "array": lambda it: float(it.array[0]),
    "history": lambda it: it.history[-1],
    "settings": lambda it: it.settings.beta,
    "SCALE": lambda _: SCALE,
}


@pytest.mark.parametrize(("name", "read"), [*READERS.items(), ("own", lambda it: it.derived)])
def test_a_python_value_that_changes_counts_at_once(name, read, findings, monkeypatch):
    scale, one = Scale(), torch.ones(())
    step = Taped(lambda x: x * read(scale))
    assert [step(one).item() for _ in range(4)] == [1] * 4 and not list(findings)
    scale.change(monkeypatch)
    assert [step(one).item() for _ in range(4)] == [2] * 4
    (finding,) = findings
    assert finding.kind == "untaped-step" and f"`{name}`" in finding.message


def test_a_list_that_is_emptied_counts_at_once():
    terms = [1, 1]
    step = Taped(lambda x: x * sum(terms))
    assert [step(torch.ones(())).item() for _ in range(3)] == [2] * 3
    terms.clear()
    assert step(torch.ones(())).item() == 0


def test_a_tensor_that_changes_in_place_keeps_the_tape(monkeypatch):
    scale, one = Scale(), torch.ones(())
    step = Taped(lambda x: x * scale.tensor)
    assert [step(one).item() for _ in range(4)] == [1] * 4
    scale.change(monkeypatch)
    assert (step(one).item(), step.refusal) == (2, None)


def counting_in_a_closure():
    calls = 0

    def step(x):
        nonlocal calls
        calls += 1
        return x * (calls > 4)

    return step


def counting_in_a_list():
    calls = []
    return lambda x: calls.append(None) or x * (len(calls) > 4)


def counting_with_an_iterator():
    calls = itertools.count(1)
    return lambda x: x * (next(calls) > 4)


def counting_in_a_default():
    return lambda x, calls=[]: calls.append(None) or x * (len(calls) > 4)


def counting_in_an_array():
    calls = np.zeros(1)
    return lambda x: x * bool(np.add(calls, 1, out=calls) > 4)


@pytest.mark.parametrize(
    "make",
    [
        counting_in_a_closure,
        counting_in_a_list,
        counting_with_an_iterator,
        counting_in_a_default,
        counting_in_an_array,
    ],
)
def test_a_step_that_counts_its_calls_misses_none(make, findings):
    step = Taped(make())
    assert [step(torch.ones(())).item() for _ in range(6)] == [0, 0, 0, 0, 1, 1]
    assert [each.kind for each in findings] == ["untaped-step"]


@pytest.mark.parametrize(
    ("seeded", "toss"),
    [
        (random.Random, lambda rng: rng.uniform(0, 1)),
        (np.random.default_rng, lambda rng: rng.uniform()),
        (lambda seed: random.Random(seed).uniform, lambda uniform: uniform(0, 1)),
        (random.seed, lambda _: random.uniform(0, 1)),
    ],
    ids=["python", "numpy", "method", "module"],
)
def test_a_step_that_tosses_a_coin_outside_torch_tosses_it_every_time(seeded, toss):
    def tosses(wrap):
        rng = seeded(0)
        step = wrap(lambda x: x * bool(toss(rng) < 0.2))
        return [step(torch.ones(())).item() for _ in range(40)]

    assert tosses(Taped) == tosses(lambda step: step)


def test_a_callback_of_the_garbage_collector_is_no_part_of_a_step():
    phases, thresholds = [], gc.get_threshold()
    gc.callbacks.append(callback := lambda phase, _: phases.append(phase))
    gc.set_threshold(50, 10**6)
    try:
        assert compare() == (2, None)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(callback)
    assert phases and gc.isenabled()


def test_a_print_in_a_step_prints_every_time(capsys):
    step = Taped(lambda x: print("here") or x + 1)
    assert [step(torch.ones(())).item() for _ in range(4)] == [2] * 4
    assert capsys.readouterr().out.count("here") == 4


def test_a_number_as_an_argument_is_never_frozen(findings):
    step = Taped(lambda x, scale: x * scale)
    assert [step(torch.ones(()), scale).item() for scale in range(4)] == [0, 1, 2, 3]
    assert "isn't a tensor" in next(iter(findings)).message


def test_a_change_that_nothing_watches_is_caught_by_the_next_check(findings, monkeypatch):
    monkeypatch.setattr(tape, "CHECK_PERIOD", 4)
    monkeypatch.setenv("SCALE", "1")
    step, one = Taped(lambda x: x * float(os.getenv("SCALE"))), torch.ones(())
    assert [step(one).item() for _ in range(3)] == [1] * 3
    monkeypatch.setenv("SCALE", "2")
    assert [step(one).item() for _ in range(5)][2:] == [2] * 3
    assert "may have for up to 4 steps" in next(iter(findings)).message


@pytest.mark.parametrize("read", [lambda it: it.tolist(), lambda it: float(it.numpy())])
def test_a_tensor_that_is_read_into_python_is_never_frozen(read, findings):
    scale, one = torch.ones(()), torch.ones(())
    step = Taped(lambda x: x * read(scale))
    assert [step(one).item() for _ in range(3)] == [1] * 3
    scale.fill_(2)
    assert step(one).item() == 2
    assert [each.kind for each in findings] == ["untaped-step"]


def test_a_hook_that_is_added_late_counts_at_once(findings):
    layer, one = nn.ReLU(), torch.ones(())
    step = Taped(lambda x: layer(x))
    assert [step(one).item() for _ in range(4)] == [1] * 4
    layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    assert [step(one).item() for _ in range(2)] == [2] * 2
