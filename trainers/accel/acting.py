"""An actor's forward pass for acting, in onnxruntime.

On a few rows, torch spends several times longer on entering its kernels than in them.
"""

import logging
from typing import Any

import numpy as np
import torch
from onnxruntime import OrtValue
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from bridge.findings import Findings
from bridge.steps import Steps, scaled
from trainers.export.graph import Graph, port
from trainers.export.runtime import open_session
from trainers.export.tracing import Trace
from trainers.networks import Actor, Body
from trainers.networks.actor import Heads, forward_heads, torch_heads

logger = logging.getLogger(__name__)

CHECK_PERIOD = 1000  # calls between comparisons with torch
_TOLERANCE = 1e-3  # of the largest output


class ActorSession:
    """A graph that reads the weights where torch keeps them, and so follows them."""

    def __init__(self, actor: Actor, critic: Body | None) -> None:
        networks = nn.ModuleList([actor, critic] if critic else [actor])
        weights = dict(networks.named_buffers()) | dict(networks.named_parameters())
        self._fixed_log_std = actor.log_std.detach().numpy()
        self._shapes = {f"obs_{i}": sensor.shape for i, sensor in enumerate(actor.spec.sensors)}
        if size := actor.memory_size + (critic.memory_size if critic else 0):
            self._shapes["memory"] = (size,)
        graph, twin = (self._trace(actor, critic, weights, batch) for batch in (2, 3))
        graph.free_batch_axis(twin)
        used = {name for node in graph.nodes for name in node.inputs}
        views = {name: each.detach().numpy() for name, each in weights.items() if name in used}
        # An initializer that is also an input is never folded or repacked, so it stays a view.
        graph.constants |= views
        self._shared = {name: OrtValue.ortvalue_from_numpy(view) for name, view in views.items()}
        inputs = [port(name, view.shape) for name, view in views.items()]
        inputs += [port(name, ["batch", *shape]) for name, shape in self._shapes.items()]
        outputs = [port(name, ["batch", f"{name}_size"]) for name in self._heads]
        model = graph.to_bytes(inputs, outputs)
        self._session = open_session(model, torch.get_num_threads(), shared=self._shared)

    def heads(self, steps: Steps) -> Heads:
        given = *map(scaled, steps.observations), steps.memory
        results = self._session.run(self._heads, dict(zip(self._shapes, given, strict=False)))
        found = dict(zip(self._heads, results, strict=True))
        nothing = np.empty((len(steps), 0), np.float32)
        mean, logits = found.get("mean", nothing), found.get("logits", nothing)
        return Heads(mean, found.get("log_std", self._fixed_log_std), logits, found.get("state"))

    def _trace(
        self, actor: Actor, critic: Body | None, weights: dict[str, Tensor], batch: int
    ) -> Graph:
        graph = Graph()
        trace = Trace(graph)
        with torch.inference_mode(False), torch.no_grad():
            for name, weight in weights.items():
                trace.bind(weight, name)
            given = [
                trace.bind(torch.zeros(batch, *shape, device="cpu"), name)
                for name, shape in self._shapes.items()
            ]
            memory = given.pop() if "memory" in self._shapes else None
            with trace, _SpelledOutLSTM():
                found = forward_heads(actor, critic, given, memory)
        self._heads = []
        for name, head in zip(("mean", "log_std", "logits", "state"), found, strict=True):
            if head is not None and head.ndim == 2 and head.shape[1]:
                graph.output(name, trace.name(head))
                self._heads.append(name)
        return graph


class FastActor:
    """Runs a built-in actor on the CPU, and its recurrent critic, on their live weights.

    A learner may have put any layer into its actor. So the session has to agree with torch, on its
    first call and from time to time.
    """

    def __init__(self, actor: Actor, critic: Body | None = None) -> None:
        self.actor, self.critic = actor, critic
        self._session: ActorSession | None = None
        self._addresses: list[tuple[Any, int]] = []  # of the weights, when the session was built
        self._calls = 0

    def heads(self, steps: Steps) -> Heads | None:
        """None where it takes torch."""
        if not self._addresses or any(it.data_ptr() != address for it, address in self._addresses):
            weights = [*self.actor.parameters(), *(self.critic.parameters() if self.critic else ())]
            self._addresses = [(each, each.data_ptr()) for each in weights]
            self._session = self._build(steps) if self.actor.is_traceable else None
        if self._session is None:
            return None
        self._calls += 1
        heads = self._session.heads(steps)
        if self._calls % CHECK_PERIOD or self._agrees(heads, steps):
            return heads
        self._session = None
        Findings(self.actor.spec.name).warn(
            "slow-acting",
            f"{self.actor.spec.name} acts in torch from here on, which is slower: its network has "
            f"changed in a way that up to {CHECK_PERIOD} exchanges didn't follow.",
            "To act in torch from the start, add --plain-torch.",
        )
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return FastActor, (self.actor, self.critic)  # a copied view would no longer follow

    def _build(self, steps: Steps) -> ActorSession | None:
        try:
            session = ActorSession(self.actor, self.critic)
            if self._agrees(session.heads(steps), steps):
                return session
            raise ValueError("it gives other numbers")
        except Exception as error:  # a layer that has no translation can fail in any way
            logger.debug("%r acts in torch: %s", self.actor.spec.name, error)
            return None

    def _agrees(self, heads: Heads, steps: Steps) -> bool:
        pairs = zip(heads, torch_heads(self.actor, self.critic, steps), strict=True)
        return all(
            ours.shape == theirs.shape
            and not (np.abs(ours - theirs) > _TOLERANCE * np.abs(theirs).max(initial=1e-2)).any()
            for ours, theirs in pairs
            if ours is not None and theirs is not None
        )


class _SpelledOutLSTM(TorchFunctionMode):
    """One step of it. ONNX's own has its weights in another order, so it couldn't follow ours."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.lstm:
            return func(*args, **(kwargs or {}))
        x, (h, c), (from_x, from_h, x_bias, h_bias), *_ = args
        z = F.linear(x.squeeze(1), from_x, x_bias) + F.linear(h.squeeze(0), from_h, h_bias)
        enter, forget, cell, leave = z.chunk(4, dim=1)
        c = forget.sigmoid() * c.squeeze(0) + enter.sigmoid() * cell.tanh()
        h = leave.sigmoid() * c.tanh()
        return h.unsqueeze(1), h.unsqueeze(0), c.unsqueeze(0)
