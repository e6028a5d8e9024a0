"""A reward in named parts. The game sends each as a sensor, which no policy may see.

Experience keeps the parts as the game paid them, so that it can be paid anew by other weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from bridge.specs import BehaviorSpec
from bridge.steps import Array, Steps

Values = TypeVar("Values")

_ROUNDING = 1e-5  # of the parts' sizes: a smaller remainder comes from adding in float32


def without_parts(spec: BehaviorSpec, observations: Sequence[Values]) -> list[Values]:
    """Of all that the game sent, the observations of `spec.sensors`."""
    places = {part.index for part in spec.reward_parts}
    return [values for index, values in enumerate(observations) if index not in places]


def take_parts(spec: BehaviorSpec, steps: Steps) -> Steps:
    """Steps as the game sent them, to those of `spec`, with its weighted reward."""
    sent = steps.observations
    paid = {part.name: sent[part.index][:, 0] for part in spec.reward_parts[:-1]}
    reward, parts = weigh(spec, steps.reward, paid)
    return replace(steps, observations=without_parts(spec, sent), reward=reward, reward_parts=parts)


def weigh(spec: BehaviorSpec, reward: Array, paid: Mapping[str, Array]) -> tuple[Array, Array]:
    """From the game's `reward` [N] and what some parts have `paid` of it: the weighted reward, and
    the unweighted parts [N, parts]. `other` takes the rest, and any part that isn't finite."""
    parts = np.zeros((len(reward), len(spec.reward_parts)), np.float32)
    for column, part in enumerate(spec.reward_parts[:-1]):
        parts[:, column] = paid.get(part.name, 0)
    parts[~np.isfinite(parts)] = 0
    rest = reward - parts.sum(axis=1)
    counts = np.isfinite(rest) & (np.abs(rest) > _ROUNDING * np.abs(parts).sum(axis=1))
    parts[:, -1] = np.where(counts, rest, 0)
    extra = np.array([part.weight - 1 for part in spec.reward_parts], np.float32)
    return reward + parts @ extra, parts


def follow_clipping(before: Steps, after: Steps) -> Steps:
    """Shrinks the parts of each reward that was clipped, or paying anew would bring it back."""
    if after.reward_parts is None or after.reward is before.reward:
        return after
    ratio = np.ones(len(after), np.float32)
    np.divide(after.reward, before.reward, out=ratio, where=before.reward != 0)
    return replace(after, reward_parts=after.reward_parts * ratio[:, None])
