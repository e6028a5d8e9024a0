"""Gymnasium's spaces as sensors and actions. Dicts and Tuples are taken leaf by leaf, in order."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from bridge import Array, BehaviorSpec, InputError, SensorSpec

Space: TypeAlias = spaces.Space[Any]
Keys: TypeAlias = tuple[str | int, ...]

MASK = "action_mask"  # its key in an observation or in `info`
MIN_SIDE = 20  # a smaller grid of numbers is a vector: the default image encoder couldn't take it
_LEAVES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Translator:
    """Between one agent's values in its two spaces, and rows of the behavior `spec`."""

    def __init__(self, name: str, observation_space: Space, action_space: Space) -> None:
        self._action_space = action_space
        self._seen = [leaf for leaf in _leaves(observation_space) if leaf[0] != (MASK,)]
        if not self._seen:
            raise InputError(f"{name} observes nothing: its space is {observation_space}.")
        actions = [space for _, space in _leaves(action_space)]
        self.spec = BehaviorSpec(
            name,
            tuple(_sensor(keys, space) for keys, space in self._seen),
            sum(each.low.size for each in actions if isinstance(each, spaces.Box)),
            tuple(size for each in actions for size in _branches(each)),
        )

    def observation(self, value: Any) -> list[Array]:
        """A new array for each sensor: environments often reuse theirs."""
        arrays = []
        for (keys, space), sensor in zip(self._seen, self.spec.sensors, strict=True):
            try:
                leaf = reduce(getitem, keys, value)
                if not isinstance(space, spaces.Box):
                    leaf = spaces.flatten(space, np.asarray(leaf))  # choices become one-hot
                elif sensor.is_image and _has_channels_last(space.shape):
                    leaf = np.moveaxis(leaf, -1, -3)
                arrays.append(np.array(leaf, sensor.dtype).reshape(sensor.shape))
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"{self.spec.name}: {sensor.name} doesn't fit its space {space}: {error}"
                ) from None
        return arrays

    def mask(self, observation: Any, info: Mapping[str, Any]) -> Array:
        """True where allowed. Environments give it flat, or with a part for each branch."""
        mask = observation.get(MASK) if isinstance(observation, Mapping) else None
        mask = info.get(MASK) if mask is None else mask
        if mask is None or not self.spec.mask_size:
            return np.ones(self.spec.mask_size, bool)
        flat = _flat_mask(mask, self._action_space)
        if len(flat) != self.spec.mask_size:
            raise InputError(
                f"{self.spec.name}: {MASK} has {len(flat)} values, but needs one for each choice "
                f"in the branches {list(self.spec.discrete_branches)}."
            )
        return flat

    def action(self, continuous: Array, discrete: Array) -> Any:
        """One agent's rows as a member of its action space."""
        return _action(self._action_space, iter(continuous.tolist()), iter(discrete.tolist()))


def _children(space: Space) -> list[tuple[Any, Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else []


def _leaves(space: Space, keys: Keys = ()) -> Iterator[tuple[Keys, Space]]:
    if isinstance(space, _LEAVES):
        yield keys, space
    elif not isinstance(space, spaces.Dict | spaces.Tuple):
        raise InputError(
            f"The space {space} has no fixed size. Wrap the environment so that it uses only Box, "
            "Discrete, MultiDiscrete, MultiBinary, Dict and Tuple."
        )
    for key, child in _children(space):
        yield from _leaves(child, (*keys, key))


def _sensor(keys: Keys, space: Space) -> SensorSpec:
    name = ".".join(map(str, keys)) or "observation"
    if isinstance(space, spaces.Box) and len(shape := space.shape) >= 2:
        height, width = shape[-3:-1] if _has_channels_last(shape) else shape[-2:]
        image = (math.prod(shape) // (height * width), height, width)  # frames stack on channels
        large = min(height, width) >= MIN_SIDE
        if space.dtype == np.uint8 and space.high.max() == 255 and (large or len(shape) > 2):
            return SensorSpec(name, image, "uint8")
        if large and len(shape) > 2:
            return SensorSpec(name, image)
    return SensorSpec(name, (int(spaces.flatdim(space)),))


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """The channels are at whichever end is shorter."""
    return len(shape) > 2 and shape[-1] <= shape[-3]


def _branches(space: Space) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return [int(size) for size in space.nvec.flat]
    return [2] * math.prod(space.shape) if isinstance(space, spaces.MultiBinary) else []


def _flat_mask(mask: Any, space: Space | None) -> Array:
    if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
        mask = [mask.get(key) for key in space.spaces]
    if not (isinstance(mask, tuple | list) and mask):
        if mask is None and space is not None:  # a part that has no mask
            return np.ones(sum(sum(_branches(leaf)) for _, leaf in _leaves(space)), bool)
        return np.array(mask, bool).ravel()
    children = dict(enumerate(child for _, child in _children(space))) if space is not None else {}
    return np.concatenate([_flat_mask(part, children.get(i)) for i, part in enumerate(mask)])


def _action(space: Space, continuous: Iterator[float], discrete: Iterator[int]) -> Any:
    """Takes as many values as `space` needs from the two iterators."""
    if isinstance(space, spaces.Box):
        return _rescale(np.fromiter(continuous, float, space.low.size).reshape(space.shape), space)
    if isinstance(space, spaces.Discrete):
        return int(space.start) + next(discrete)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        choices = np.fromiter(discrete, int, math.prod(space.shape)).reshape(space.shape)
        return (choices + getattr(space, "start", 0)).astype(space.dtype)
    parts = {key: _action(child, continuous, discrete) for key, child in _children(space)}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def _rescale(values: Array, box: spaces.Box) -> Array:
    """From -1 to 1 onto the bounds. An axis that lacks either bound is only clipped."""
    bounded = box.bounded_below & box.bounded_above
    low, high = np.where(bounded, box.low, -1.0), np.where(bounded, box.high, 1.0)
    scaled = low * (1 - values) / 2 + high * (1 + values) / 2
    if box.low.dtype.kind != "f":
        scaled = np.rint(scaled)
    return np.asarray(np.clip(scaled, box.low, box.high), box.dtype)
