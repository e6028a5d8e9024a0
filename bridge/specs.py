"""What a behavior sees and what it can do."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate, pairwise, zip_longest
from typing import Any, Literal

from bridge.errors import InputError

PART_PREFIX = "reward/"  # of the name of a sensor that reports a part of the reward
OTHER = "other"  # the part of the reward that no other accounts for
UNKNOWN_PACKAGE = "unknown"  # a demo comes from Unity, but doesn't say from which version
NO_CHANNELS = (  # the cure for an image of 0 channels
    "A grid sensor has a channel for each of its Detectable Tags: add a tag, or remove the sensor."
)


@dataclass(frozen=True)
class SensorSpec:
    """One observation: a vector `(n,)`, entities `(most, features)` or an image `(C, H, W)`.

    A `uint8` sensor holds 0 to 255 where Unity means 0 to 1.
    """

    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"
    goal: bool = False
    variable_length: bool = False

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def part(self) -> str | None:
        """The part of the reward that it reports, if that is its job."""
        is_part = self.name.startswith(PART_PREFIX) and self.shape == (1,)
        return self.name.removeprefix(PART_PREFIX) if is_part else None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * (1 if self.dtype == "uint8" else 4)

    def __str__(self) -> str:
        goal = " goal" if self.goal else ""
        variable = " variable length" if self.variable_length else ""
        return f"{self.name!r} {list(self.shape)} {self.dtype}{goal}{variable}"


@dataclass(frozen=True)
class RewardPart:
    name: str
    index: int = -1  # of its sensor, among all that the game sends; -1 if it has none
    weight: float = field(default=1.0, compare=False)

    @property
    def key(self) -> str:
        """The name of its sensor, and of its column in experience and replay."""
        return PART_PREFIX + self.name


@dataclass(frozen=True)
class BehaviorSpec:
    """A behavior's sensors, in wire order, and its actions. `name` has no team suffix.

    `unity_package` is the version of the ML-Agents package that sent it, if one did, or
    `UNKNOWN_PACKAGE`. A game sends the parts of its reward among its sensors. From the collector
    on they are `reward_parts` instead, of which the last is `other`.
    """

    name: str
    sensors: tuple[SensorSpec, ...]
    continuous_size: int = 0
    discrete_branches: tuple[int, ...] = ()
    unity_package: str = field(default="", compare=False)
    reward_parts: tuple[RewardPart, ...] = ()

    @property
    def mask_size(self) -> int:
        return sum(self.discrete_branches)

    @property
    def reward_weights(self) -> dict[str, float]:
        return {part.name: part.weight for part in self.reward_parts}

    def weighted(self, weights: Mapping[str, float]) -> BehaviorSpec:
        """A part that `weights` doesn't name gets 1."""
        parts = (replace(it, weight=weights.get(it.name, 1.0)) for it in self.reward_parts)
        return replace(self, reward_parts=tuple(parts))

    def with_parts_split(self) -> BehaviorSpec:
        """With the sensors that report parts of the reward as `reward_parts`."""
        places = {it.part: index for index, it in enumerate(self.sensors) if it.part}
        sensors = tuple(sensor for sensor in self.sensors if not sensor.part)
        if len(places) + len(sensors) < len(self.sensors):
            raise InputError(f"{self.name!r} reports a part of its reward twice. Rename one.")
        if not places:
            return self
        places[OTHER] = places.pop(OTHER, -1)
        parts = tuple(RewardPart(name, index) for name, index in places.items())
        return replace(self, sensors=sensors, reward_parts=parts)

    def as_sent(self) -> BehaviorSpec:
        """The reverse of `with_parts_split`: every sensor in the place that Unity gives it."""
        sensors = list(self.sensors)
        for part in sorted(self.reward_parts, key=lambda it: it.index):
            if part.index >= 0:
                sensors.insert(part.index, SensorSpec(part.key, (1,)))
        return replace(self, sensors=tuple(sensors), reward_parts=())

    def differences(self, other: BehaviorSpec) -> list[str]:
        """What keeps data of `other` from fitting this behavior, a line each, as `ours vs theirs`.

        Names don't matter, nor do `reward_parts`, nor whether an image comes as bytes or floats.
        """
        lines = [
            f"sensor {index}: {ours or 'none'} vs {theirs or 'none'}"
            for index, (ours, theirs) in enumerate(zip_longest(self.sensors, other.sensors))
            if ours is None
            or theirs is None
            or (ours.shape, ours.part) != (theirs.shape, theirs.part)
        ]
        if self.continuous_size != other.continuous_size:
            lines.append(f"continuous actions: {self.continuous_size} vs {other.continuous_size}")
        if self.discrete_branches != other.discrete_branches:
            branches = list(self.discrete_branches), list(other.discrete_branches)
            lines.append("discrete branches: {} vs {}".format(*branches))
        return lines

    def to_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        optional = "unity_package", "reward_parts"
        return {key: it for key, it in asdict(self).items() if it or key not in optional}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> BehaviorSpec:
        sensors = (
            SensorSpec(**{**each, "shape": tuple(each["shape"])}) for each in data["sensors"]
        )
        branches, package = tuple(data["discrete_branches"]), str(data.get("unity_package", ""))
        parts = tuple(RewardPart(**each) for each in data.get("reward_parts", ()))
        return cls(data["name"], tuple(sensors), data["continuous_size"], branches, package, parts)


def branch_slices(spec: BehaviorSpec) -> list[slice]:
    """Where each branch lies in an action mask."""
    return [slice(*ends) for ends in pairwise(accumulate(spec.discrete_branches, initial=0))]


def spec_facts(spec: BehaviorSpec) -> dict[str, Any]:
    """The keys by which JSON reports describe a behavior."""
    return {
        "observation_shapes": [list(sensor.shape) for sensor in spec.sensors],
        "sensor_names": [sensor.name for sensor in spec.sensors],
        "continuous_size": spec.continuous_size,
        "discrete_branches": list(spec.discrete_branches),
    }
