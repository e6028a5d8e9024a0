"""A behavior's observations, actions and masks in Gymnasium's terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge import Actions, Array, BehaviorSpec, PolicyError


def observation_space(spec: BehaviorSpec) -> spaces.Space[Any]:
    """A Box for one sensor, and for several a Dict of `obs_0`, `obs_1`, ..."""
    boxes = [
        spaces.Box(0, 255, sensor.shape, np.uint8)
        if sensor.dtype == "uint8"
        else spaces.Box(-np.inf, np.inf, sensor.shape, np.float32)
        for sensor in spec.sensors
    ]
    if len(boxes) == 1:
        return boxes[0]
    return spaces.Dict([(f"obs_{index}", box) for index, box in enumerate(boxes)])


def observation(sensors: Sequence[Array], seats: int | slice = slice(None)) -> Any:
    """A copy of one seat's observation, or of all of them, in that space's layout."""
    if len(sensors) == 1:
        return sensors[0][seats].copy()
    return {f"obs_{index}": sensor[seats].copy() for index, sensor in enumerate(sensors)}


def action_space(spec: BehaviorSpec) -> spaces.Space[Any]:
    """A Box, a Discrete or a MultiDiscrete, or a Dict of `continuous` and `discrete`."""
    box = spaces.Box(-1, 1, (spec.continuous_size,), np.float32)
    branches = spec.discrete_branches
    if not branches:
        return box
    choices = spaces.MultiDiscrete(list(branches)) if branches[1:] else spaces.Discrete(branches[0])
    return spaces.Dict(continuous=box, discrete=choices) if spec.continuous_size else choices


def sampling_mask(spec: BehaviorSpec, allowed: Array) -> Any:
    """One agent's mask, as that space's `sample(mask=...)` takes it."""
    branches = np.split(allowed.astype(np.int8), np.cumsum(spec.discrete_branches)[:-1])
    mask = tuple(branches) if branches[1:] else branches[0]
    return {"continuous": None, "discrete": mask} if spec.continuous_size else mask


def to_actions(spec: BehaviorSpec, action: Any, count: int) -> Actions:
    """Checks the actions of `count` agents, given in that space's layout, and makes them rows."""
    branches = spec.discrete_branches
    try:
        if spec.continuous_size and branches:
            continuous, discrete = action["continuous"], action["discrete"]
        else:
            continuous, discrete = ((), action) if branches else (action, ())
        continuous = _rows(continuous, count, spec.continuous_size)
        discrete = _rows(discrete, count, len(branches))
        if not np.isfinite(continuous).all():
            raise ValueError("it holds NaN or infinity")
        if not ((discrete >= 0) & (discrete < branches) & (discrete % 1 == 0)).all():
            raise ValueError("a choice isn't one of its branch's")
    except (LookupError, TypeError, ValueError) as error:
        raise PolicyError(
            f"The action for {count} agent(s) of {spec.name!r} doesn't fit {action_space(spec)}: "
            f"{error}"
        ) from None
    return Actions(continuous, discrete.astype(np.int32))


def _rows(values: Any, count: int, width: int) -> Array:
    array = np.asarray(values, np.float32)
    if array.ndim > 1 and len(array) != count:  # a reshape would hide a transposed batch
        raise ValueError(f"its shape is {list(array.shape)}")
    return array.reshape(count, width)
