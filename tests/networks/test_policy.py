import pickle

import numpy as np
import pytest
import torch

from tests.networks.samples import KINDS, NETWORKS, make_actor, make_steps
from trainers.accel.acting import ActorSession
from trainers.config import NetworkSettings
from trainers.networks import Actor, Body
from trainers.networks.actor import torch_heads
from trainers.networks.encoders.vector import update_normalizers
from trainers.networks.tensors import as_tensors
from trainers.optim import Adam
from trainers.policy.actor_policy import ActorPolicy


@pytest.mark.parametrize("kind", ["clipped", "squashed"])
@pytest.mark.parametrize("network", NETWORKS)
def test_n_decisions_get_n_actions_with_independent_noise(network, kind):
    actor = make_actor(network, kind)
    with torch.no_grad():
        for weight in actor.parameters():
            weight *= 0.1  # or the noise could be lost in the clipping
    policy = ActorPolicy(actor)
    for count in 0, 1, 2, 7:
        memory = np.zeros((count, policy.memory_size), np.float32)
        actions = policy.act(make_steps(actor.spec, count, memory=memory, alike=True))
        assert (actions.continuous.shape, actions.continuous.dtype) == ((count, 2), np.float32)
        assert (actions.discrete.shape, actions.discrete.dtype) == ((count, 2), np.int32)
        assert len(np.unique(actions.continuous)) == 2 * count
        assert not policy.memory_size or actions.memory.shape == memory.shape


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("network", "rows"),
    [
        *((each, 9) for each in ("vector", "normalized", "empty sensor", "table")),
        *((each, 9) for each in ("simple", "resnet", "entities")),
        ("normalized", 2000),
        ("goals, one layer", 1),
    ],
)
def test_onnxruntime_agrees_with_torch_as_the_weights_change(network, rows, kind, monkeypatch):
    served, heads_of = [], ActorSession.heads
    monkeypatch.setattr(ActorSession, "heads", lambda *given: served.append(1) or heads_of(*given))
    actor = make_actor(network, kind)
    policy, steps = ActorPolicy(actor), make_steps(actor.spec, rows)
    steps.observations[0][0] *= 100
    changes = [
        lambda: None,
        lambda: Adam(actor.parameters(), 0.1).minimize(sum(w.sum() for w in actor.parameters())),
        lambda: update_normalizers([actor], steps.observations),
        lambda: actor.load_state_dict(make_actor(network, kind).state_dict()),
        lambda: actor.mean_head.weight.detach()[0, 1].add_(1),
        lambda: actor.half().float(),
    ]
    for change in changes:
        change()
        wanted = torch_heads(actor, None, steps)
        first = policy.heads(steps)
        served.clear()
        for heads in first, policy.heads(steps), policy.heads(steps):
            for ours, theirs in zip(heads[:3], wanted, strict=False):
                np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4, strict=True)
        assert len(served) == 2


@pytest.mark.parametrize("with_critic", [False, True])
@pytest.mark.parametrize("network", ["memory", "everything"])
def test_memory_is_advanced_outside_torch_as_the_weights_change(network, with_critic):
    actor = make_actor(network)
    critic = Body(actor.spec.sensors, actor.settings) if with_critic else None
    policy = ActorPolicy(actor, critic=critic)
    steps = make_steps(actor.spec, 5, memory=torch.randn(5, policy.memory_size).numpy())
    for changed in actor.body, critic or actor.body:
        Adam(changed.parameters(), 0.1).minimize(sum(w.sum() for w in changed.parameters()))
        for _ in range(3):
            heads = policy._fast.heads(steps)
            for ours, theirs in zip(heads, torch_heads(actor, critic, steps), strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4, strict=True)
            steps.memory = heads.memory


def test_an_actor_with_a_layer_that_has_no_translation_acts_in_torch():
    actor = make_actor("simple")
    actor.body.encoder.stages[0].append(torch.nn.Mish())
    steps = make_steps(actor.spec, 3)
    np.testing.assert_equal(ActorPolicy(actor).heads(steps), torch_heads(actor, None, steps))


@pytest.mark.parametrize("network", ["vector", "table"])
def test_an_actor_whose_python_changes_goes_back_to_torch_and_says_so(network, monkeypatch, caplog):
    monkeypatch.setattr("trainers.accel.acting.CHECK_PERIOD", 5)
    actor, offset = make_actor(network), [0]
    actor.mean_head.register_forward_hook(lambda _, __, mean: mean + offset[0])
    policy, steps = ActorPolicy(actor), make_steps(actor.spec, 3)
    for _ in range(12):
        policy.heads(steps)
    assert not caplog.messages
    offset[0] = 1
    latest = [policy.heads(steps) for _ in range(12)][2:]
    np.testing.assert_equal(latest, [torch_heads(actor, None, steps)] * 10)
    assert caplog.text.count("acts in torch from here on") == 1


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("continuous", "branches"), [(2, ()), (0, (4,)), (1, (2, 3))])
def test_recorded_log_probabilities_are_the_learners(continuous, branches, deterministic):
    actor = make_actor(continuous=continuous, branches=branches)
    steps = make_steps(actor.spec, 50)
    steps.action_mask[0] = False
    actions = ActorPolicy(actor, deterministic=deterministic).act(steps)
    distribution, _ = actor(as_tensors(steps.observations, "cpu"), torch.tensor(steps.action_mask))
    raw = torch.tensor(actions.extras["raw_action"])
    expected = distribution.log_prob(raw, torch.tensor(actions.discrete) if branches else None)
    torch.testing.assert_close(torch.tensor(actions.extras["log_prob"]), expected.detach())
    if continuous:
        torch.testing.assert_close(torch.tensor(actions.continuous), distribution.to_engine(raw))


def test_choices_follow_the_probabilities_and_the_mask():
    actor = make_actor(continuous=0, branches=(4, 3))
    steps = make_steps(actor.spec, 20_000, alike=True)
    steps.action_mask[:] = [1, 0, 1, 1, 0, 0, 0]
    choices = ActorPolicy(actor).act(steps).discrete
    distribution, _ = actor(as_tensors(steps.observations, "cpu"), torch.tensor(steps.action_mask))
    assert not (choices[:, 0] == 1).any()
    for column, log_probs in zip(choices.T, distribution.log_probs, strict=True):
        shares = np.bincount(column, minlength=log_probs.shape[1]) / len(column)
        np.testing.assert_allclose(shares, log_probs[0].exp().detach(), atol=0.015)


def test_a_recurrent_critic_has_its_own_memory_for_each_agent():
    actor = make_actor("memory")
    critic = Body(actor.spec.sensors, actor.settings)
    memory = torch.randn(3, 16)
    steps = make_steps(actor.spec, 3, memory=memory.numpy())
    observations = as_tensors(steps.observations, "cpu")
    expected = [actor.body(observations, memory[:, :8])[1], critic(observations, memory[:, 8:])[1]]
    actual = ActorPolicy(actor, critic=critic).act(steps).memory
    torch.testing.assert_close(torch.tensor(actual), torch.cat(expected, dim=1).detach())


@pytest.mark.parametrize("plain_torch", [False, True])
def test_a_critic_may_have_memory_though_its_actor_has_none(plain_torch):
    critic = make_actor("memory").body
    settings = NetworkSettings(hidden_units=8)
    policy = ActorPolicy(Actor(make_actor("memory").spec, settings, "clipped"), critic=critic)
    policy.plain_torch, memory = plain_torch, torch.randn(3, policy.memory_size)
    steps = make_steps(policy.actor.spec, 3, memory=memory.numpy())
    _, expected = critic(as_tensors(steps.observations, "cpu"), memory)
    torch.testing.assert_close(torch.tensor(policy.act(steps).memory), expected.detach())


@pytest.mark.parametrize("part", ["actor", "critic"])
def test_a_network_that_a_learner_replaces_acts_at_once(part):
    actor = make_actor("memory")
    policy = ActorPolicy(actor, critic=Body(actor.spec.sensors, actor.settings))
    steps = make_steps(actor.spec, 3, memory=torch.randn(3, 16).numpy())
    policy.act(steps)
    other = Actor(actor.spec, actor.settings, "clipped")
    setattr(policy, part, other if part == "actor" else other.body)
    expected = torch_heads(policy.actor, policy.critic, steps).memory
    np.testing.assert_allclose(policy.act(steps).memory, expected, atol=1e-4)


@pytest.mark.parametrize("network", ["normalized", "everything", "custom"])
@pytest.mark.parametrize("copy", [ActorPolicy.snapshot, lambda p: pickle.loads(pickle.dumps(p))])
def test_a_copy_is_independent_until_it_loads_weights(network, copy):
    policy = ActorPolicy(make_actor(network), deterministic=True)
    steps = make_steps(policy.actor.spec, 4)
    before = policy.act(steps).continuous
    twin = copy(policy)
    with torch.no_grad():
        policy.actor.mean_head.bias += 0.5
    update_normalizers([policy.actor], steps.observations)
    np.testing.assert_array_equal(twin.act(steps).continuous, before)
    twin.load_weights(policy.weights())
    np.testing.assert_array_equal(twin.act(steps).continuous, policy.act(steps).continuous)
    assert not np.allclose(twin.act(steps).continuous, before)


def test_a_seed_repeats_the_actions_whatever_torch_draws():
    actor = make_actor("simple")
    steps, state = make_steps(actor.spec, 5), torch.get_rng_state()
    first, again, other = (ActorPolicy(actor, seed).act(steps).continuous for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_dropout_is_off_while_acting_and_on_again_for_learning():
    actor = make_actor("custom")
    policy, steps = ActorPolicy(actor, deterministic=True), make_steps(actor.spec, 5)
    np.testing.assert_array_equal(policy.act(steps).continuous, policy.act(steps).continuous)
    assert all(module.training for module in actor.modules())
