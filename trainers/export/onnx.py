"""An actor as a model for Unity's Behavior Parameters, in opset 9.

torch's own exporter changes from release to release, and now aims at opsets that Unity refuses.
So we run the actor, and translate each call that it makes (tracing.py, operators.py).
"""

import copy
import json
from collections.abc import Sequence

import numpy as np
import torch
from onnx import TensorProto, ValueInfoProto
from torch import Tensor

from bridge.experience.ranges import LARGEST, Bounds
from bridge.reward_parts import without_parts
from bridge.specs import UNKNOWN_PACKAGE, SensorSpec
from trainers.export.graph import CLIPS_OUTLIERS, ExportError, Graph, PackageError, port
from trainers.export.model_file import REWARD_PARTS
from trainers.export.packages import Package, faults
from trainers.export.runtime import open_session
from trainers.export.slips import Slips
from trainers.export.tracing import Trace
from trainers.networks import MASKED, ActionDistribution, Actor


def export_onnx(
    actor: Actor, unity_package: str | None = None, slips: Slips | None = None
) -> bytes:
    """The serialized model, by default for the package of the game that the actor was built for.

    Neither the actor nor any random generator is touched.
    """
    version = actor.spec.unity_package if unity_package is None else unity_package
    if version == UNKNOWN_PACKAGE and any(len(each.shape) == 2 for each in actor.spec.sensors):
        raise ExportError(
            "A BufferSensor's model differs with Unity's package, and a demo doesn't say which it "
            "came from. Name yours, as in: playbridge export RUN --unity-package 2.0.1"
        )
    package = Package.parse(version)
    kind = _Model if package.model_version == 3 else _ModelOfVersion2
    with torch.inference_mode(False), torch.no_grad():
        frozen = copy.deepcopy(actor).cpu().eval()
        model, twin = (kind(frozen, package, slips, batch) for batch in (2, 3))
    model.graph.free_batch_axis(twin.graph)
    for node, how in faults(model.graph.needed_by(model.outputs), package):
        raise PackageError(node.call, how, node.origin)
    metadata = {CLIPS_OUTLIERS: "true"} if actor.ranges else {}
    if parts := actor.spec.reward_parts:
        metadata[REWARD_PARTS] = json.dumps({part.name: part.index for part in parts})
    serialized = model.graph.to_bytes(model.inputs, model.outputs, **metadata)
    try:
        open_session(serialized, to_run=False)
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ExportError(f"The network can't be exported as valid ONNX: {error}") from error
    return serialized


def _clipped(x: Tensor, bounds: Bounds) -> Tensor:
    """`Bounds.clip`, by the operators of Unity's own models. Other values keep every bit."""
    if x.ndim == 3:  # Barracuda lays out rank 3 in its own way, so entities are taken as rows
        features = Bounds(bounds.limit[0], bounds.edge[0])
        return _clipped(x.flatten(0, 1), features).reshape(x.shape)
    x = x.clamp(-LARGEST, LARGEST)  # since 0 times infinity is NaN
    ratio = x * torch.from_numpy(1 / bounds.limit)
    tame = (ratio * ratio < 1 + 1e-6).float()  # the limit itself, however that was rounded
    return x * tame + ratio.clamp(-1, 1) * (1 - tame) * torch.from_numpy(bounds.edge)


class _Model:
    """The graph of one run of the actor, with the inputs and outputs that Unity looks for.

    No two outputs may be the same expression: Sentis 2.1.0 merges them, and then misses one.
    """

    def __init__(self, actor: Actor, package: Package, slips: Slips | None, batch: int) -> None:
        self.graph = Graph(for_barracuda=package.is_barracuda)
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self._trace, self._batch = Trace(self.graph), batch
        self._keeps_noise = actor.settings.export_noise
        self._is_greedy = actor.kind == "deterministic" or actor.settings.export_greedy
        spec = actor.spec
        size = actor.memory_size + (slips.memory_size(spec) if slips else 0)
        self._constant("version_number", [package.model_version])
        self._constant("memory_size", [size])
        with self._trace:
            # Unity wants an input for every sensor, so reward parts get one, which nothing reads.
            observations = without_parts(spec, self._observations(spec.as_sent().sensors))
            if actor.ranges:
                for index, bounds in actor.ranges.bounds.items():
                    observations[index] = _clipped(observations[index], bounds)
            mask = self._input("action_masks", spec.mask_size) if spec.mask_size else None
            memory = self._input("recurrent_in", 1, size).squeeze(1) if size else None
            if slips and memory is not None:
                distribution, memory = slips.play(actor, observations, memory, self._normal_like)
            else:
                distribution, memory = actor(observations, None, memory)
            masks = () if mask is None else torch.split(mask, list(spec.discrete_branches), dim=1)
            if spec.continuous_size:
                self._continuous(distribution)
            if masks:
                pairs = zip(distribution.logits, masks, strict=True)
                self._discrete(distribution, [x * mask + (1 - mask) * MASKED for x, mask in pairs])
            if memory is not None:
                self._output("recurrent_out", self._trace.name(memory.unsqueeze(1)), [1, size])

    def _observations(self, sensors: Sequence[SensorSpec]) -> list[Tensor]:
        return [self._sensor(f"obs_{index}", sensor) for index, sensor in enumerate(sensors)]

    def _sensor(self, name: str, sensor: SensorSpec) -> Tensor:
        values = self._input(name, *sensor.shape)
        if self.graph.for_barracuda and len(sensor.shape) == 2:
            # Its importer assumes another order than the one in which the package fills the input.
            return values.transpose(1, 2).reshape(self._batch, *sensor.shape)
        return values

    def _continuous(self, distribution: ActionDistribution) -> None:
        size, best = distribution.mean.shape[1], distribution.mode()
        self._output("continuous_actions", self._draw(distribution), [size])
        self._constant("continuous_action_output_shape", [size])
        self._output("deterministic_continuous_actions", self._trace.name(best), [size])

    def _draw(self, distribution: ActionDistribution) -> str:
        name, mean = self._trace.name, distribution.mean
        if distribution.kind == "deterministic" or not self._keeps_noise:
            return name(distribution.mode().clamp(-1, 1))  # changes the expression, not the value
        noise = self._normal_like(mean)
        return name(distribution.to_engine(mean + noise * distribution.log_std.exp()))

    def _normal_like(self, x: Tensor) -> Tensor:
        source = self.graph.add("RandomNormalLike", self._trace.name(x), dtype=TensorProto.FLOAT)
        return self._trace.bind(torch.zeros_like(x), source)

    def _discrete(self, distribution: ActionDistribution, logits: list[Tensor]) -> None:
        add, whole = self.graph.add, TensorProto.INT64
        branches = [self._trace.name(each) for each in logits]
        best = [add("ArgMax", each, axis=1, keepdims=1) for each in branches]
        if self._is_greedy:
            drawn = [add("ArgMax", add("Mul", each, 2), axis=1, keepdims=1) for each in branches]
        else:
            drawn = [add("Multinomial", each, dtype=whole, sample_size=1) for each in branches]
        for name, choices in ("discrete_actions", drawn), ("deterministic_discrete_actions", best):
            self._output(name, add("Concat", *choices, axis=1), [len(branches)], whole)
        self._constant("discrete_action_output_shape", [[each.shape[1] for each in logits]])

    def _input(self, name: str, *shape: int) -> Tensor:
        self.inputs.append(port(name, ["batch", *shape]))
        return self._trace.bind(torch.zeros(self._batch, *shape, device="cpu"), name)

    def _output(
        self, name: str, source: str, shape: list[int], dtype: int = TensorProto.FLOAT
    ) -> None:
        self.graph.output(name, source)
        self.outputs.append(port(name, ["batch", *shape], dtype))

    def _constant(self, name: str, values: list[int] | list[list[int]]) -> None:
        array = np.array(values, np.float32)
        self.graph.output(name, self.graph.constant(array))
        self.outputs.append(port(name, array.shape))


class _ModelOfVersion2(_Model):
    """For packages 1.x. Vectors come joined, and Unity draws the discrete choices itself."""

    def _observations(self, sensors: Sequence[SensorSpec]) -> list[Tensor]:
        sizes = [sensor.shape[0] for sensor in sensors if len(sensor.shape) == 1]
        empty = torch.zeros(self._batch, 0, device="cpu")
        joined = self._input("vector_observation", sum(sizes)) if sum(sizes) else empty
        vectors, observations, images = iter(torch.split(joined, sizes or [0], dim=1)), [], 0
        for index, sensor in enumerate(sensors):
            name = f"visual_observation_{images}" if sensor.is_image else f"obs_{index}"
            images += sensor.is_image
            is_vector = len(sensor.shape) == 1
            observations.append(next(vectors) if is_vector else self._sensor(name, sensor))
        return observations

    def _continuous(self, distribution: ActionDistribution) -> None:
        size = distribution.mean.shape[1]
        self._actions("continuous", self._draw(distribution), size, bool(distribution.logits))

    def _discrete(self, distribution: ActionDistribution, logits: list[Tensor]) -> None:
        sharpness = 1e6 if self._is_greedy else 1
        chances = torch.cat([(each * sharpness).softmax(dim=1) for each in logits], dim=1)
        source = self._trace.name((chances + 1e-30).log())
        self._actions("discrete", source, chances.shape[1], bool(distribution.mean.shape[1]))

    def _actions(self, kind: str, source: str, size: int, hybrid: bool) -> None:
        """Every package reads the oldest names, but those can't hold both kinds at once."""
        self._output(f"{kind}_actions" if hybrid else "action", source, [size])
        self._constant(f"{kind}_action_output_shape" if hybrid else "action_output_shape", [size])
        if not hybrid:
            self._constant("is_continuous_control", [int(kind == "continuous")])
