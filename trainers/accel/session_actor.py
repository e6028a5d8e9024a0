"""An actor's forward pass for acting, in onnxruntime.

On a few rows, torch spends several times longer on entering its kernels than in them.
"""

import numpy as np
import torch
from torch import Tensor

from bridge.steps import Array, scaled
from trainers.export.graph import Graph
from trainers.export.sessions import open_session
from trainers.export.tracing import Trace
from trainers.export.writing import port
from trainers.networks.actor import Actor
from trainers.networks.inference import Heads

PATIENCE = 32  # calls on the same weights. Building them in takes 5 to 30 ms: less than an update
_SAMPLE = 16  # numbers from each tensor; any gradient step or load changes some of them


class SessionActor:
    """For any built-in network on the CPU that has no memory.

    One graph takes the weights as inputs, and so follows them. Another has them built in, which is
    up to twice as fast, and serves once they have stood still for a while. It doesn't notice a
    change to a few of them through `.data` or numpy.
    """

    def __init__(self, actor: Actor) -> None:
        self._fixed_log_std = actor.log_std.detach().numpy()
        self._actor = actor
        self._following = _Pass(actor, dict([*actor.named_parameters(), *actor.named_buffers()]))
        self._built_in: _Pass | None = None
        flat = [(each, each.detach().numpy().ravel()) for each in actor.parameters()]
        self._samples = [(each, view[:: view.size // _SAMPLE + 1]) for each, view in flat]
        self._seen: object = None
        self._age = 0

    def heads(self, observations: list[Array]) -> Heads:
        seen = [(each._version, sample.tobytes()) for each, sample in self._samples]
        if seen != self._seen:
            self._seen, self._age, self._built_in = seen, 0, None
        self._age += 1
        if self._age == PATIENCE:  # the normalizers move all the time, so they stay inputs
            self._built_in = _Pass(self._actor, dict(self._actor.named_buffers()))
        found = (self._built_in or self._following).run(observations)
        nothing = np.empty((len(observations[0]), 0), np.float32)
        log_std = found.get("spread", self._fixed_log_std)
        return Heads(found.get("mean", nothing), log_std, found.get("logits", nothing))


class _Pass:
    """The actor as a session that reads `weights` anew at each run, and has copies of the rest."""

    def __init__(self, actor: Actor, weights: dict[str, Tensor]) -> None:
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

    def run(self, observations: list[Array]) -> dict[str, Array]:
        feed = self._weights | dict(zip(self._sensors, map(scaled, observations), strict=True))
        return dict(zip(self._heads, self._session.run(self._heads, feed), strict=True))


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
            policy, _ = actor(observations, None)
            heads = {"mean": policy.mean} if actor.mean_head else {}
            heads |= {"spread": policy.log_std} if actor.log_std_head else {}
            heads |= {"logits": torch.cat(policy.logits, dim=1)} if policy.logits else {}
    for name, head in heads.items():
        graph.output(name, trace.name(head))
    return graph, list(heads)
