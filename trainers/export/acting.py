"""An actor's forward pass for acting, in onnxruntime.

On a few rows, torch spends several times longer on entering its kernels than in them. The graph
here takes the weights as inputs, so it follows whatever changes them in place. Only convolutions'
are built in, since onnxruntime is then twice as fast at them: when they change, it is stale.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from bridge.steps import Array
from trainers.export.graph import Graph
from trainers.export.sessions import open_session
from trainers.export.tracing import Trace
from trainers.export.writing import port
from trainers.networks.actor import Actor
from trainers.networks.inference import Heads, LiveActor, scaled


class SessionActor(LiveActor):
    """For any built-in network on the CPU that has no memory."""

    def __init__(self, actor: Actor) -> None:
        super().__init__(actor)
        convolutions = [each for each in actor.modules() if isinstance(each, nn.Conv2d)]
        if convolutions and actor.kind != "clipped":
            raise ValueError("off-policy weights change too often to be built in")
        fixed = {weight for each in convolutions for weight in each.parameters()}
        self._fixed = [(view, view.tobytes()) for view in (w.detach().numpy() for w in fixed)]
        named = *actor.named_parameters(), *actor.named_buffers()
        weights = {name: weight for name, weight in named if weight not in fixed}
        graph, self._heads = _trace(actor, weights, batch=2)
        twin, _ = _trace(actor, weights, batch=3)
        graph.free_batch_axis(twin)
        used = {name for node in graph.nodes for name in node.inputs}
        self._weights = {k: v.detach().numpy() for k, v in weights.items() if k in used}
        self._sensors = [f"obs_{index}" for index in range(len(actor.spec.sensors))]
        inputs = [port(name, array.shape) for name, array in self._weights.items()]
        for name, sensor in zip(self._sensors, actor.spec.sensors, strict=True):
            inputs.append(port(name, ["batch", *sensor.shape]))
        outputs = [port(name, ["batch", f"{name}_size"]) for name in self._heads]
        self._session = open_session(graph.to_bytes(inputs, outputs), torch.get_num_threads())

    def is_stale(self) -> bool:
        return super().is_stale() or any(view.tobytes() != then for view, then in self._fixed)

    def heads(self, observations: list[Array]) -> Heads:
        feed = self._weights | dict(zip(self._sensors, map(scaled, observations), strict=True))
        found = dict(zip(self._heads, self._session.run(self._heads, feed), strict=True))
        nothing = np.empty((len(observations[0]), 0), np.float32)
        return Heads(
            found.get("mean", nothing),
            found.get("spread", self.fixed_log_std),
            found.get("logits", nothing),
        )


def _trace(actor: Actor, weights: dict[str, Tensor], batch: int) -> tuple[Graph, list[str]]:
    """The graph of one pass, and its outputs."""
    graph = Graph()
    trace = Trace(graph)
    with torch.inference_mode(False), torch.no_grad():
        for name, weight in weights.items():
            trace.bind(weight, name)
        observations = [
            trace.bind(torch.zeros(batch, *sensor.shape, device="cpu"), f"obs_{index}")
            for index, sensor in enumerate(actor.spec.sensors)
        ]
        with trace:
            policy, _ = actor.forward(observations, None)
            heads = {"mean": policy.mean} if actor.mean_head else {}
            heads |= {"spread": policy.log_std} if actor.log_std_head else {}
            heads |= {"logits": torch.cat(policy.logits, dim=1)} if policy.logits else {}
    for name, head in heads.items():
        graph.output(name, trace.name(head))
    return graph, list(heads)
