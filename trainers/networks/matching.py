"""Which of a changed behavior's sensors, and of their values, are the ones that it had before."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from bridge import Array, SensorSpec
from bridge.moments import Moments

Old = TypeVar("Old")
New = TypeVar("New")

_STACKED = re.compile(r"StackingSensor_size([1-9]\d{0,3})_")
_UNPAIRED = 10.0  # costs more than any pair that is possible

# How far one value's statistics usually move between a trained policy's play and random play.
_MEAN_SHIFT = 0.3  # in standard deviations
_SPREAD_CHANGE = 0.7  # as the log of the ratio
_INSERTION = 1.0  # the cost of each change that isn't at the end, where people usually add
_SURE = 2.0  # by how much the best alignment must beat every other
_MISFIT = 2.5  # above this mean cost, the statistics have moved too far to tell anything

Alignment = tuple[list[int | None], bool]  # each new value's old place, and whether that is sure


def pair_in_order(
    old: Sequence[Old], new: Sequence[New], distance: Callable[[Old, New], float]
) -> list[tuple[int, int]]:
    """The closest pairs that keep both orders, as in an edit distance. A tie goes to the earlier
    items, since people add at the end."""
    # The least cost of old[i:] with each new[j:], and the pairs that have it.
    best: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])] * (len(new) + 1)
    for i in reversed(range(len(old))):
        later = best.copy()
        for j in reversed(range(len(new))):
            cost, pairs = later[j + 1]
            together = cost + distance(old[i], new[j]) - _UNPAIRED, [(i, j), *pairs]
            best[j] = min(together, best[j + 1], later[j], key=lambda each: each[0])
    return best[0][1]


def pair_sensors(old: Sequence[SensorSpec], new: Sequence[SensorSpec]) -> dict[int, int]:
    """The old index of each new one that has any: by name, or else by kind, shape and order."""
    pairs = {}
    old_keys, new_keys = ([_key(each) for each in sensors] for sensors in (old, new))
    for index, key in enumerate(new_keys):
        if old_keys.count(key) == new_keys.count(key) == 1:
            pairs[index] = old_keys.index(key)
    olds = [index for index in range(len(old)) if index not in pairs.values()]
    news = [index for index in range(len(new)) if index not in pairs]
    rest = pair_in_order(olds, news, lambda i, j: _distance(old[i], new[j]))
    return pairs | {news[j]: olds[i] for i, j in rest}


def sources(
    old: SensorSpec, new: SensorSpec, seen: tuple[Moments, Moments] | None = None
) -> Alignment:
    """For each of a vector's values, an entity's features or an image's channels, its old place.

    `seen` has the statistics of the old values and of the new. Without it, new values are taken to
    come last. A stack's frames are all alike, and the newest is last.
    """
    axis = 1 if len(new.shape) == 2 else 0
    old_frames, new_frames = (_frames(each, each.shape[axis]) for each in (old, new))
    if old.name.startswith("obs_") and old.shape[axis] % new_frames == 0:  # its name is lost
        old_frames = new_frames
    before, now = old.shape[axis] // old_frames, new.shape[axis] // new_frames
    places: list[int | None] = [place if place < before else None for place in range(now)]
    is_sure, rays = before == now or not before or not now, now - before
    if "RayPerception" in new.name and rays > 1 and rays % 2 and not before % rays:
        # Rays come in pairs, so it has gained a tag. Each ray has its tags, a miss and a distance.
        places, is_sure = [*range(before)], True
        for end in range(before, 0, -before // rays):
            places.insert(end - 2, None)
    elif seen and not is_sure:
        places, is_sure = align(_last(seen[0], before), _last(seen[1], now))
    stacked = [
        frame * before + place if frame >= 0 and place is not None else None
        for frame in range(old_frames - new_frames, old_frames)
        for place in places
    ]
    return stacked, is_sure


def _last(moments: Moments, size: int) -> Moments:
    return Moments(moments.count, moments.mean[-size:], moments.squares[-size:])


def _frames(sensor: SensorSpec, size: int) -> int:
    stacked = _STACKED.match(sensor.name)
    return int(stacked[1]) if stacked and size % int(stacked[1]) == 0 else 1


def _key(sensor: SensorSpec) -> tuple[object, ...]:
    """Unity puts sizes in names, as in StackingSensor_size3_VectorSensor_size8."""
    name = re.sub(r"_size\d+", "", _STACKED.sub("", sensor.name))
    is_made_up = re.fullmatch(r"obs_\d+", name)  # and tells only of the place
    return object() if is_made_up else name, len(sensor.shape), sensor.variable_length


def _distance(old: SensorSpec, new: SensorSpec) -> float:
    if (len(old.shape), old.variable_length) != (len(new.shape), new.variable_length):
        return math.inf
    before, now = (max(math.prod(each.shape), 1) for each in (old, new))
    change = 1 - min(before, now) / max(before, now)
    return (old.shape != new.shape) + change + 2 * (now < before) + 2 * (old.goal != new.goal)


def align(old: Moments, new: Moments) -> Alignment:
    """Where a vector's old values lie among more or fewer new ones, by their means and spreads.

    The old values are taken to keep their order. Costs are negative log-likelihoods, in nats.
    """
    costs = _costs(old, new)
    before, now = costs.shape
    found, is_sure = _embed(costs if before < now else costs.T)
    if before > now:
        return [*found], is_sure
    old_places = {place: was for was, place in enumerate(found)}
    return [old_places.get(place) for place in range(now)], is_sure


def _costs(old: Moments, new: Moments) -> Array:
    """[old values, new values]. The tails are Student's, as a few values change a lot with play."""
    # A normalizer's first guess, mean 0 and variance 1, leaves this much variance in a constant.
    floor = (1 + old.mean[:, None] ** 2) / old.count
    old_variance, new_variance = old.variance[:, None] + floor, new.variance + floor
    shift = (old.mean[:, None] - new.mean) / np.sqrt(old_variance + new_variance)
    change = np.log(old_variance / new_variance) / 2
    costs: Array = np.log1p((shift / _MEAN_SHIFT) ** 2) + np.log1p((change / _SPREAD_CHANGE) ** 2)
    return 2 * costs


def _embed(costs: Array) -> tuple[list[int], bool]:
    """The cheapest rising places for the shorter side's values in the longer, and whether they
    stand out. Value i lies at i + its offset, and offsets never fall (Viterbi's algorithm).

    Without clear evidence against it, the change is taken to be at the end.
    """
    count, longer = costs.shape
    values, offsets = np.arange(count), np.arange(longer - count + 1)
    own = costs[values[:, None], values[:, None] + offsets]
    earlier, later = np.zeros_like(own), np.zeros_like(own)  # the least cost of the other values
    earlier[0, 1:] = _INSERTION
    for i in range(1, count):
        earlier[i] = _stay_or_skip(earlier[i - 1] + own[i - 1])
        later[-1 - i] = _stay_or_skip((later[-i] + own[-i])[::-1])[::-1]
    totals = earlier + own + later  # of the best alignment that gives a value an offset
    best = np.maximum.accumulate(totals.argmin(axis=1))
    least, next_least = np.sort(totals, axis=1)[:, :2].T
    if own[values, best].mean() > _MISFIT:
        return values.tolist(), False
    beats_the_end = own[:, 0].sum() - least.min() >= _SURE
    places = values + best if beats_the_end else values
    return places.tolist(), bool((next_least - least).min() >= _SURE)


def _stay_or_skip(costs: Array) -> Array:
    """For each offset, the least cost of coming from the same one, or from any before it."""
    cheapest: Array = np.minimum(costs, np.minimum.accumulate(costs) + _INSERTION)
    return cheapest
