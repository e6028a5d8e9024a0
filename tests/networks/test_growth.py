"""A policy keeps its skill when its behavior gains sensors, values or actions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from bridge.moments import Moments
from bridge.specs import BehaviorSpec, SensorSpec
from tests.networks.samples import (
    ENTITIES,
    GOAL,
    MEMORY,
    VECTOR,
    fresh_actor,
    image,
    make_steps,
)
from tests.run.helpers import Hooks
from tests.scenes import Identity, SpecScene
from tests.training import small, train_on
from trainers.networks.encoders.vector import update_normalizers
from trainers.networks.growth import NEW_CHOICES, Growth
from trainers.networks.matching import pair_sensors, sources


def vector(name, size, **options):
    return SensorSpec(name, (size,), **options)


def stack(frames, size):
    return vector(f"StackingSensor_size{frames}_VectorSensor_size{size}", frames * size)


def grown(old_sensors, new_sensors, kind="clipped", before=(), now=(), **settings):
    """An actor with nothing at its neutral start, and one for the new behavior with its weights."""
    old = fresh_actor(old_sensors, kind, **dict(before), **settings)
    with torch.no_grad():
        for weight in old.parameters():
            weight += torch.randn_like(weight) * 0.5 / weight[0].numel() ** 0.5
    update_normalizers([old], make_steps(old.spec, 20, seed=9).observations)
    new = fresh_actor(new_sensors, kind, **dict(now), **settings)
    holders = [nn.ModuleDict({"actor": each}) for each in (old, new)]
    weights = Growth(old.spec, new.spec).adapt(holders[1], holders[0].state_dict())
    holders[1].load_state_dict(weights, strict=False)  # which still refuses a wrong shape
    return old, new


def heads(actor, observations):
    with torch.no_grad():
        return actor([torch.tensor(np.ascontiguousarray(it)) for it in observations], None)[0]


WIDER = replace(VECTOR, shape=(7,))
FIVE, ALL = np.s_[:, :5], np.s_[:]
CHANGES = {  # old sensors, new sensors, where each old one is in the new, and network settings
    "a value": ([VECTOR], [WIDER], [(0, FIVE)], {"memory": MEMORY}),
    "before another": ([VECTOR, GOAL], [WIDER, GOAL], [(0, FIVE), (1, ALL)], {}),
    "a sensor first": ([VECTOR], [vector("added", 5), VECTOR], [(1, ALL)], {}),
    "swapped": ([VECTOR, vector("b", 5)], [vector("b", 5), VECTOR], [(1, ALL), (0, ALL)], {}),
    "waves": (
        [ENTITIES, VECTOR],
        [ENTITIES, WIDER],
        [(0, ALL), (1, FIVE)],
        {"fourier_frequency": 2},
    ),
    "a stack": ([stack(2, 2)], [stack(3, 3)], [(0, np.s_[:, [3, 4, 6, 7]])], {}),
    "a tag, for three rays": (
        [vector("RayPerceptionSensor", 9)],
        [vector("RayPerceptionSensor", 12)],
        [(0, np.s_[:, [0, 2, 3, 4, 6, 7, 8, 10, 11]])],
        {},
    ),
    "a camera": ([VECTOR], [image(20), VECTOR], [(1, ALL)], {}),
    "a channel": ([image(20)], [VECTOR, image(20, channels=4)], [(1, np.s_[:, :3])], {}),
    "a channel, flat": (
        [image(2)],
        [image(2, channels=4)],
        [(0, np.s_[:, :3])],
        {"vis_encode_type": "fully_connected"},
    ),
    "entities": ([VECTOR], [ENTITIES, WIDER], [(1, FIVE)], {}),
    "beside entities": ([ENTITIES, VECTOR], [ENTITIES, WIDER], [(0, ALL), (1, FIVE)], {}),
    "a feature": ([ENTITIES], [replace(ENTITIES, shape=(4, 5))], [(0, np.s_[..., :3])], {}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_the_new_inputs_hold_the_policy_is_the_old_one(change):
    before, now, places, settings = CHANGES[change]
    old, new = grown(before, now, normalize=True, **settings)
    seen = make_steps(new.spec, 7).observations
    expected, actual = heads(old, [seen[index][part] for index, part in places]), heads(new, seen)
    torch.testing.assert_close(actual.mean, expected.mean, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["clipped", "squashed"])
def test_new_actions_start_at_rest_and_new_choices_are_rare(kind):
    now = {"continuous": 3, "branches": (2, 5, 4)}
    old, new = grown([VECTOR], [VECTOR], kind, now=now)
    seen = make_steps(new.spec, 50).observations
    expected, actual = heads(old, seen), heads(new, seen)
    torch.testing.assert_close(actual.mean, nn.functional.pad(expected.mean, (0, 1)))
    torch.testing.assert_close(actual.log_std[..., :2], expected.log_std)
    torch.testing.assert_close(actual.log_probs[0], expected.log_probs[0])
    torch.testing.assert_close(actual.logits[1][:, :3], expected.logits[1])
    for added in actual.log_probs[1][:, 3:], actual.log_probs[2][:, 1:]:
        assert added.exp().sum(dim=1).mean() > 1e-4 and added.exp().sum(dim=1).max() <= NEW_CHOICES


def test_a_goal_layer_whose_goals_have_changed_is_not_kept():
    other = vector("other", 3, goal=True)
    old, new = (fresh_actor(it, "clipped") for it in ([GOAL, other], [other, GOAL]))
    weights = Growth(old.spec, new.spec).adapt(new, old.state_dict())
    assert weights and not any("goal_layer" in name for name in weights)


def test_a_first_action_of_the_other_kind_starts_at_rest_too():
    _, new = grown([VECTOR], [VECTOR], before={"continuous": 0})
    assert not heads(new, make_steps(new.spec, 5).observations).mean.any()
    _, new = grown([VECTOR], [VECTOR], before={"branches": ()})
    assert heads(new, make_steps(new.spec, 5).observations).log_probs[1][:, 0].exp().min() > 0.97


@pytest.mark.parametrize(
    ("old", "new", "pairs"),
    [
        ([3, 4], [3, 5], {0: 0, 1: 1}),
        ([3, 4], [4, 4], {0: 0, 1: 1}),
        ([3, 4], [9, 3, 4], {1: 0, 2: 1}),
        ([4], [4, 4], {0: 0}),
        ([3, 50], [51], {0: 1}),
    ],
)
def test_sensors_without_names_are_paired_by_size_and_order(old, new, pairs):
    sensors = ([vector(f"obs_{n}", size) for n, size in enumerate(it)] for it in (old, new))
    assert pair_sensors(*sensors) == pairs


def test_a_nameless_sensor_is_taken_for_a_stack_if_it_is_one_now():
    assert sources(vector("obs_0", 4), stack(2, 3))[0] == [0, 1, None, 2, 3, None]


MEANS, DEVIATIONS = np.array([0, 0, 3, 0, -1, 0.5]), np.array([0.5, 0.5, 1, 8, 0.1, 0.5])


def seen_values(seed=0, rows=500):
    return np.random.default_rng(seed).normal(MEANS, DEVIATIONS, (rows, 6))


@pytest.mark.parametrize("at", [[0], [2], [6], [0, 0, 0], [1, 4], [0, 6]])
def test_the_data_show_where_values_were_inserted_or_removed(at):
    wide = np.insert(1.3 * seen_values(seed=1), at, np.linspace(20, 30, 500)[:, None], axis=1)
    expected = np.insert(np.arange(6, dtype=object), at, None).tolist()
    sensors = vector("a", 6), vector("a", len(expected))
    seen = Moments.of(seen_values()), Moments.of(wide)
    assert sources(*sensors, seen) == (expected, True)
    assert sources(*sensors[::-1], seen[::-1]) == ([*map(expected.index, range(6))], True)


def test_the_data_show_the_place_in_each_frame_of_a_stack():
    old, new = seen_values(), np.insert(seen_values(seed=1), 0, 25, axis=1)
    seen = Moments.of(np.tile(old, 2)), Moments.of(np.tile(new, 2))
    places, is_sure = sources(stack(2, 6), stack(2, 7), seen)
    assert is_sure and places == [None, *range(6), None, *range(6, 12)]


@pytest.mark.parametrize("case", ["no statistics", "all alike", "shuffled"])
def test_where_the_data_do_not_tell_new_values_come_last_and_that_is_a_guess(case):
    old, new = seen_values(), np.insert(seen_values(seed=1)[:, ::-1], 0, 25, axis=1)
    if case == "all alike":
        old, new = np.split(np.random.default_rng(0).normal(size=(500, 13)), [6], axis=1)
    seen = None if case == "no statistics" else (Moments.of(old), Moments.of(new))
    assert sources(vector("a", 6), vector("a", 7), seen) == ([*range(6), None], False)


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac", "td3"])
def test_the_critics_grow_too(trainer, tmp_path):
    config = {
        "default_settings": {"trainer_type": trainer, "network_settings": {"hidden_units": 8}}
    }
    stop = [Hooks(on_team=lambda run, *_: run.stop())]
    train_on(SpecScene(BehaviorSpec("A", (VECTOR,), 2, (2,))), config, tmp_path, callbacks=stop)
    scene = SpecScene(BehaviorSpec("A", (WIDER,), 3, (3, 2)))
    result = train_on(scene, config, tmp_path, callbacks=stop, initialize_from="ppo")
    kinds = {each["kind"] for each in result.behaviors["A"]["health"]}
    assert "changed-behavior" in kinds and not kinds & {"fresh-weights", "unused-weights"}


class Cluttered(Identity):
    """With a loud value after its cue, a sensor before it, a choice that is always wrong, and two
    actions that count for nothing."""

    def __init__(self):
        super().__init__(1, (3,))
        self.plain = self.spec
        self.wide = BehaviorSpec("Identity", (vector("added", 4), vector("cue", 5)), 2, (4, 2))

    def shown(self, lists):
        steps, noise = (
            lists[0].steps,
            np.random.default_rng(0).normal(0, 50, (len(lists[0].steps), 5)),
        )
        seen = [noise[:, :4], np.hstack([steps.observations[0], noise[:, 4:]])]
        mask = np.ones((len(steps), 6), bool)
        steps = replace(steps, observations=[it.astype("f") for it in seen], action_mask=mask)
        return [lists[0]._replace(spec=self.wide, steps=steps)]

    def reset(self, engine):
        return self.shown(super().reset(engine))

    def step(self, actions, engine):
        continuous, discrete = actions[0]
        self.mask = np.ones((self.agents, 4), bool)
        return self.shown(super().step([(continuous[:, :1], discrete[:, :1])], engine))


def test_a_trained_policy_scores_at_once_what_it_did(tmp_path):
    def score(scene, **flags):
        stop = Hooks(on_summary=lambda run, *_: run.stop())
        train_on(scene, config, tmp_path, initialize_from="old", callbacks=[stop], **flags)
        return scene.score

    config = small(network_settings={"normalize": True}, max_steps=5000)
    train_on(Identity(1, (3,)), config, tmp_path, run_id="old")
    old = score(Identity(1, (3,)), inference=True)
    assert old > 0.8 and score(Cluttered(), inference=True) > 0.95 * old


class Clocked(Identity):
    """With one more float, a clock, inserted `at` that place."""

    def __init__(self, at):
        super().__init__(2, (2,))
        self.at, self.ticks = at, 0
        self.spec = replace(self.spec, sensors=(vector("cue", 5),))

    def observe(self):
        self.ticks += 1
        return [np.insert(super().observe()[0], self.at, self.ticks % 10, axis=1)]


def test_a_run_finds_its_old_floats_wherever_a_new_one_was_put_or_says_it_cannot(tmp_path):
    config = small(network_settings={"normalize": True}, max_steps=5000)
    train_on(old := Identity(2, (2,)), config, tmp_path, run_id="old")
    frozen = small(config["default_settings"], hyperparameters={"learning_rate": 1e-12})

    def start(scene, **changes):
        config = small(frozen["default_settings"], max_steps=1500, **changes)
        result = train_on(scene, config, tmp_path, initialize_from="old")
        return {each["kind"]: each["message"] for each in result.behaviors["Identity"]["health"]}

    for at in 0, 1, 4:
        assert "skill-unchecked" not in start(scene := Clocked(at))
        assert scene.score > 0.95 * old.score
    assert "If they are at 0-3" in start(scene := Clocked(0), probe_steps=0)["skill-unchecked"]
    assert scene.score < 0.8 * old.score
