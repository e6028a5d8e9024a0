"""What its weights tell of the sensors, and what only a game or a model can add.

They give an image's channels but not its size, and a BufferSensor's features but not its length.
Unless vectors are normalized, they give only the sum of their sizes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

from bridge import InputError, SensorSpec
from trainers.config import NetworkSettings
from trainers.mlagents.weights import Tensors, numbered, under
from trainers.networks.encoders.image import image_encoder
from trainers.networks.matching import pair_in_order

_MOST_TRIALS = 10_000  # of subsets of the sensors


class UnknownSensors(InputError):
    """Its text names what is missing, such as "the size of sensor 0, an image"."""


class SensorTrace(NamedTuple):
    """What one sensor has left in the weights."""

    rank: int
    size: int | None = None  # a vector's values, an entity's features, or an image's channels
    flat: int = 0  # what an image's dense layer reads

    def __str__(self) -> str:
        kinds = ("vector", "values"), ("BufferSensor", "features"), ("image", "channels")
        kind, unit = kinds[self.rank - 1]
        return kind if self.size is None else f"{kind} of {self.size} {unit}"


class Sensors:
    """`processors` has the tensors of each sensor's encoder. Their `count` may be unknown."""

    def __init__(self, processors: dict[int, Tensors], count: int | None, body: Tensors) -> None:
        own = len(body.get("encoder.entities.own_layer.bias", ()))
        self._traces = {index: _trace(each, own) for index, each in processors.items()}
        self._count = count
        first = body.get("hidden.layers.0.bias", body.get("goal_layer.bias"))
        assert first is not None
        if "hidden.layers.0.weight" in body:
            width = body["hidden.layers.0.weight"].shape[1]
        else:
            width = len(body["goal_layer.generator.bias"]) // len(first)
        attention = len(body.get("encoder.entities.attention.output.bias", ()))
        images = [processors[index] for index, each in self._traces.items() if each.rank == 3]
        self._vector_size = width - attention - len(images) * len(first)
        goal = body.get("goal_layer.hidden.layers.0.weight")
        self._goal_size = 0 if goal is None else goal.shape[1]
        self.normalized = any(each.rank == 1 for each in self._traces.values())
        self.network = NetworkSettings.model_validate(
            {
                "normalize": self.normalized,
                "hidden_units": len(first),
                "num_layers": len(numbered(body, "hidden.layers")) + (goal is not None),
                **({"attention_size": attention} if attention else {}),
                **({"vis_encode_type": _encoder_type(images[0])} if images else {}),
            }
        )

    def traces(self, vectors: int = 1) -> list[SensorTrace]:
        """In the order of the sensors. So many `vectors` are assumed if the count is unknown."""
        hidden = vectors if self._vector_size and not self.normalized else 0
        count = self._count or max(len(self._traces) + hidden, max(self._traces, default=0) + 1)
        traces = [self._traces.get(index, SensorTrace(1)) for index in range(count)]
        if traces.count(SensorTrace(1)) == 1 and self._count:
            traces[traces.index(SensorTrace(1))] = SensorTrace(1, self._vector_size)
        return traces

    def resolve(self, like: Sequence[SensorSpec]) -> tuple[SensorSpec, ...]:
        """The sensors that it was trained on, with what it leaves open taken from `like`.

        Those may have grown since, or have been added to. Raises UnknownSensors.
        """
        traces = self.traces(max(sum(len(each.shape) == 1 for each in like), 1))
        open_vectors = [index for index, each in enumerate(traces) if each == SensorTrace(1)]
        found = dict(zip(open_vectors, self._split(len(open_vectors), like), strict=True))
        left = [index for index in range(len(traces)) if index not in found]
        pairs = dict(pair_in_order([traces[index] for index in left], like, self._distance))
        for place, index in enumerate(left):
            trace = traces[index]
            if place not in pairs and trace.rank > 1:
                what = "size" if trace.rank == 3 else "length"
                raise UnknownSensors(f"the {what} of sensor {index} ({trace})")
            model = like[pairs[place]] if place in pairs else SensorSpec(f"obs_{index}", (0,))
            found[index] = _shaped(model, trace)
        return self._with_goals([found[index] for index in range(len(traces))])

    def wrong_images(self, sensors: Sequence[SensorSpec]) -> list[str]:
        """For what `resolve` gave: a line for each image of a size that the weights don't fit."""
        return [
            f"sensor {index}: {sensors[index]} vs an image of another size"
            for index, trace in self._traces.items()
            if trace.rank == 3 and self._flat_size(sensors[index]) != trace.flat
        ]

    def _split(self, count: int, like: Sequence[SensorSpec]) -> Sequence[SensorSpec]:
        """The `count` vectors whose sizes come nearest to the sum. The agent's own observations,
        or else the last vector, take up any difference."""

        def excess(chosen: Sequence[SensorSpec]) -> int:
            return sum(each.shape[0] for each in chosen) - self._vector_size

        if not count:
            return ()
        vectors = [each for each in like if len(each.shape) == 1]
        subsets = islice(combinations(vectors, count), _MOST_TRIALS)
        best = list(min(subsets, key=lambda it: (excess(it) < 0, abs(excess(it))), default=()))
        able = [place for place, each in enumerate(best) if each.shape[0] >= excess(best)]
        if not able:
            raise UnknownSensors(f"how its {self._vector_size} values divide into vector sensors")
        place = max(able, key=lambda place: ("VectorSensor" in best[place].name, place))
        best[place] = replace(best[place], shape=(best[place].shape[0] - excess(best),))
        return best

    def _distance(self, trace: SensorTrace, sensor: SensorSpec) -> float:
        if trace.rank != len(sensor.shape):
            return math.inf
        resized = _shaped(sensor, trace)
        other_image = trace.rank == 3 and self._flat_size(resized) != trace.flat
        return (resized.shape != sensor.shape) + 2 * other_image

    def _flat_size(self, image: SensorSpec) -> int:
        try:
            dense = image_encoder(image, self.network.vis_encode_type, 1)[-2]
        except InputError:  # it is too small
            return 0
        return dense.get_parameter("weight").shape[1]

    def _with_goals(self, sensors: list[SensorSpec]) -> tuple[SensorSpec, ...]:
        """Only the hypernetwork's width shows of them, so unmarked goals have to add up to that."""
        sizes = {
            index: self.network.hidden_units if each.is_image else each.shape[0]
            for index, each in enumerate(sensors)
            if len(each.shape) != 2 and each.shape[0]
        }
        marked = sum(size for index, size in sizes.items() if sensors[index].goal)
        if self._goal_size in (0, marked):
            return tuple(sensors)
        subsets = (each for count in range(len(sizes)) for each in combinations(sizes, count + 1))
        tried = list(islice(subsets, _MOST_TRIALS))
        fitting = [each for each in tried if sum(sizes[i] for i in each) == self._goal_size]
        if len(fitting) != 1 or len(tried) == _MOST_TRIALS:
            raise UnknownSensors("which of its sensors are goals")
        return tuple(replace(each, goal=index in fitting[0]) for index, each in enumerate(sensors))


def _trace(processor: Tensors, own_width: int) -> SensorTrace:
    if statistics := under(processor, "normalizer"):
        return SensorTrace(1, len(statistics["running_mean"]))
    if layer := under(processor, "self_ent_encoder.seq_layers.0"):
        return SensorTrace(2, layer["weight"].shape[1] - own_width)
    first = processor.get("conv_layers.0.weight", processor.get("sequential.0.weight"))
    dense = under(processor, "dense.0") or under(processor, "dense")
    return SensorTrace(3, None if first is None else first.shape[1], dense["weight"].shape[1])


def _encoder_type(processor: Tensors) -> str:
    if "conv_layers.0.weight" not in processor:
        return "resnet" if "sequential.0.weight" in processor else "fully_connected"
    if "conv_layers.4.weight" in processor:
        return "nature_cnn"
    return "match3" if processor["conv_layers.0.weight"].shape[-1] == 3 else "simple"


def _shaped(sensor: SensorSpec, trace: SensorTrace) -> SensorSpec:
    """With the size that the weights have."""
    shape = list(sensor.shape)
    if trace.size is not None:
        shape[trace.rank == 2] = trace.size
    elif trace.flat and math.prod(shape[1:]) and trace.flat % math.prod(shape[1:]) == 0:
        shape[0] = trace.flat // math.prod(shape[1:])  # fully_connected
    return replace(sensor, shape=tuple(shape), variable_length=trace.rank == 2)
