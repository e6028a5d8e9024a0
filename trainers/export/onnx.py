"""An actor as a model for Unity's Behavior Parameters: model version 3, opset 9.

torch's own exporter changes from release to release, and now aims at opsets that Unity refuses.
So we run the actor, and translate each call that it makes (tracing.py, operators.py).
"""

import copy

import numpy as np
import torch
from torch import Tensor

from trainers.export import model_pb2 as pb
from trainers.export.graph import ExportError, Graph
from trainers.export.sessions import open_session
from trainers.export.tracing import Trace
from trainers.export.writing import port
from trainers.networks.actor import Actor
from trainers.networks.distributions import MASKED, ActionDistribution

_MODEL_VERSION = 3


def export_onnx(actor: Actor) -> bytes:
    """The serialized model. Neither the actor nor any random generator is touched."""
    with torch.inference_mode(False), torch.no_grad():
        frozen = copy.deepcopy(actor).cpu().eval()
        model, twin = _Model(frozen, batch=2), _Model(frozen, batch=3)
    model.graph.free_batch_axis(twin.graph)
    serialized = model.graph.to_bytes(model.inputs, model.outputs)
    try:
        open_session(serialized, to_run=False)
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ExportError(f"The network can't be exported as valid ONNX: {error}") from error
    return serialized


class _Model:
    """The graph of one run of the actor, with the inputs and outputs that Unity looks for."""

    def __init__(self, actor: Actor, batch: int) -> None:
        self.graph = Graph()
        self.inputs: list[pb.Port] = []
        self.outputs: list[pb.Port] = []
        self._trace, self._batch = Trace(self.graph), batch
        spec, size = actor.spec, actor.memory_size
        self._constant("version_number", [_MODEL_VERSION])
        self._constant("memory_size", [size])
        observations = [self._input(f"obs_{i}", *s.shape) for i, s in enumerate(spec.sensors)]
        mask = self._input("action_masks", spec.mask_size) if spec.mask_size else None
        memory = self._input("recurrent_in", 1, size) if size else None
        with self._trace:
            memory = None if memory is None else memory.squeeze(1)
            distribution, memory = actor(observations, None, memory)
            if spec.continuous_size:
                self._continuous(distribution)
            if mask is not None:
                self._discrete(distribution, torch.split(mask, list(spec.discrete_branches), dim=1))
            if memory is not None:
                self._output("recurrent_out", self._trace.name(memory.unsqueeze(1)), [1, size])

    def _continuous(self, distribution: ActionDistribution) -> None:
        name, mean = self._trace.name, distribution.mean
        best = drawn = name(distribution.mode())
        if distribution.kind != "deterministic":
            source = self.graph.add("RandomNormalLike", name(mean), dtype=pb.FLOAT)
            noise = self._trace.bind(torch.zeros_like(mean), source)
            drawn = name(distribution.to_engine(mean + noise * distribution.log_std.exp()))
        self._output("continuous_actions", drawn, [mean.shape[1]])
        self._constant("continuous_action_output_shape", [mean.shape[1]])
        self._output("deterministic_continuous_actions", best, [mean.shape[1]])

    def _discrete(self, distribution: ActionDistribution, masks: tuple[Tensor, ...]) -> None:
        add, whole = self.graph.add, pb.INT64
        branches = [
            self._trace.name(logits * mask + (1 - mask) * MASKED)
            for logits, mask in zip(distribution.logits, masks, strict=True)
        ]
        best = drawn = [add("ArgMax", each, axis=1, keepdims=1) for each in branches]
        if distribution.kind != "deterministic":
            drawn = [add("Multinomial", each, dtype=whole, sample_size=1) for each in branches]
        for name, choices in ("discrete_actions", drawn), ("deterministic_discrete_actions", best):
            self._output(name, add("Concat", *choices, axis=1), [len(branches)], whole)
        self._constant("discrete_action_output_shape", [[mask.shape[1] for mask in masks]])

    def _input(self, name: str, *shape: int) -> Tensor:
        self.inputs.append(port(name, ["batch", *shape]))
        return self._trace.bind(torch.zeros(self._batch, *shape, device="cpu"), name)

    def _output(
        self, name: str, source: str, shape: list[int], dtype: pb.Element = pb.FLOAT
    ) -> None:
        self.graph.output(name, source)
        self.outputs.append(port(name, ["batch", *shape], dtype))

    def _constant(self, name: str, values: list[int] | list[list[int]]) -> None:
        array = np.array(values, np.float32)
        self.graph.output(name, self.graph.constant(array))
        self.outputs.append(port(name, array.shape))
