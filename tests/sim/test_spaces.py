import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from bridge.errors import InputError
from bridge.sim.spaces import Translator

VECTOR = Box(-1, 1, (2,))


def picture(*shape):
    return Box(0, 255, shape, np.uint8)


def act(space, continuous=(), discrete=()):
    action = Translator("A", VECTOR, space).action(np.array(continuous), np.array(discrete, int))
    assert space.contains(action)
    return action


@pytest.mark.parametrize(
    ("space", "shape", "dtype", "arrange"),
    [
        (picture(24, 32, 3), (3, 24, 32), "uint8", lambda x: x.transpose(2, 0, 1)),
        (picture(3, 24, 32), (3, 24, 32), "uint8", lambda x: x),
        (picture(24, 32), (1, 24, 32), "uint8", lambda x: x[None]),
        (picture(2, 8, 9, 3), (6, 8, 9), "uint8", lambda x: np.dstack(x).transpose(2, 0, 1)),
        (picture(128), (128,), "float32", lambda x: x),
        (Box(0, 1, (24, 32, 2)), (2, 24, 32), "float32", lambda x: x.transpose(2, 0, 1)),
        (Box(0, 1, (3, 3, 2), np.int8), (18,), "float32", np.ravel),
        (Box(0, 1, ()), (1,), "float32", np.ravel),
        (Discrete(3, start=5), (3,), "float32", lambda x: np.eye(3)[x - 5]),
        (MultiDiscrete([2, 2]), (4,), "float32", lambda x: np.eye(2)[x].ravel()),
        (MultiBinary([2, 2]), (4,), "float32", np.ravel),
    ],
)
def test_an_observation_becomes_a_sensor(space, shape, dtype, arrange):
    translator = Translator("A", space, VECTOR)
    space.seed(0)
    value = space.sample()
    (sensor,), (array,) = translator.spec.sensors, translator.observation(value)
    assert (sensor.shape, sensor.dtype) == (array.shape, array.dtype) == (shape, dtype)
    np.testing.assert_equal(array, arrange(value))


def test_nested_observations_give_a_sensor_for_each_leaf_but_the_mask():
    pair = spaces.Tuple([VECTOR, Discrete(2)])
    space = spaces.Dict({"action_mask": MultiBinary(2), "body": pair})
    translator = Translator("A", space, Discrete(2))
    value = {"body": ([0.5, 0.25], 1), "action_mask": np.array([0, 1])}
    assert [sensor.name for sensor in translator.spec.sensors] == ["body.0", "body.1"]
    np.testing.assert_equal(translator.observation(value), [[0.5, 0.25], [0, 1]])
    assert translator.mask(value, {}).tolist() == [False, True]


def test_actions_are_rescaled_to_their_bounds():
    box = Box(np.float32([-2, 10, 0, -np.inf, 0]), np.float32([2, 20, 1, np.inf, np.inf]))
    assert act(box, [-1, 0.5, 3, 3, -0.5]).tolist() == [-2, 17.5, 1, 3, 0]
    assert act(Box(0, 200, (1, 2), np.uint8), [0.507, 1]).tolist() == [[151, 200]]


def test_nested_actions_are_filled_in_order():
    parts = spaces.Tuple([Discrete(3, start=-1), VECTOR, MultiBinary(2)])
    space = spaces.Dict({"a": parts, "b": MultiDiscrete([4, 5], start=[1, 0]), "c": Box(0, 2, ())})
    spec = Translator("A", VECTOR, space).spec
    assert (spec.continuous_size, spec.discrete_branches) == (3, (3, 2, 2, 4, 5))
    expected = {"a": (-1, [0.5, -0.5], [1, 0]), "b": [4, 2], "c": 1}
    np.testing.assert_equal(act(space, [0.5, -0.5, 0], [0, 1, 0, 3, 2]), expected)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (MultiDiscrete([2, 3]), [1, 1, 0, 1, 0]),
        (MultiDiscrete([2, 3]), (np.ones(2), np.array([0, 1, 0]))),
        (spaces.Tuple([Discrete(2), VECTOR, Discrete(3)]), (None, None, [0, 1, 0])),
        (spaces.Dict({"a": Discrete(2), "b": Discrete(3)}), {"b": [0, 1, 0]}),
    ],
)
def test_a_mask_may_be_flat_or_in_parts(space, mask):
    flat = Translator("A", VECTOR, space).mask(None, {"action_mask": mask})
    assert flat.tolist() == [True, True, False, True, False]


def test_what_does_not_fit_is_named():
    translator = Translator("A", VECTOR, Discrete(3))
    with pytest.raises(InputError, match="action_mask has 2 values"):
        translator.mask(None, {"action_mask": [1, 0]})
    with pytest.raises(InputError, match="observation doesn't fit"):
        translator.observation(np.zeros(3))
    with pytest.raises(InputError, match="no fixed size"):
        Translator("A", spaces.Dict({"mission": spaces.Text(9)}), VECTOR)
