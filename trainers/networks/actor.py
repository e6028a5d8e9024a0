"""The network that chooses actions, and the only one that is exported."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from bridge import Array, BehaviorSpec, InputError, Steps
from bridge.experience.ranges import UsualRanges
from trainers.config import NetworkSettings
from trainers.networks.board import BoardBody, MoveHead
from trainers.networks.body import Body
from trainers.networks.distributions import LOG_STD_RANGE, MASKED, ActionDistribution, Kind
from trainers.networks.layers import linear
from trainers.networks.tensors import as_floats, as_tensor, as_tensors, join

_LARGE = 2**23  # multiplications


class Actor(nn.Module):
    """A body, with a head for the continuous actions and one for all discrete branches.

    `ranges` are those of the observations that it was trained on. Its policy and its exported model
    clip outliers by them, before the network sees them.
    """

    log_std: Tensor
    logits_head: nn.Module | None

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, kind: Kind) -> None:
        super().__init__()
        if not spec.continuous_size and not spec.discrete_branches:
            raise InputError(
                f"Behavior {spec.name!r} has no actions to learn. Give it continuous actions or "
                "discrete branches in its Behavior Parameters, or `policy: zero` in the config."
            )
        self.spec, self.settings, self.kind = spec, settings, kind
        self.ranges: UsualRanges | None = None
        try:
            if settings.board:
                self.body = cast(Body, BoardBody(spec, settings))
            else:
                self.body = Body(spec.sensors, settings)
        except InputError as error:
            raise InputError(f"Behavior {spec.name!r}: {error}") from error
        self.memory_size = self.body.memory_size
        width, n = self.body.output_size, spec.continuous_size
        self.mean_head = linear(width, n, gain=0.2) if n else None
        self.log_std_head = linear(width, n, gain=0.2) if n and kind == "squashed" else None
        if settings.board:
            self.logits_head = MoveHead(settings.board, width, spec.mask_size)
            self.temperature = nn.Buffer(torch.ones(1))  # that head gives advantages
        else:
            self.logits_head = linear(width, spec.mask_size, gain=0.1) if spec.mask_size else None
        if n and kind == "clipped":
            self.log_std = nn.Parameter(torch.zeros(n))
        else:
            self.register_buffer("log_std", torch.zeros(n), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.log_std.device

    @property
    def is_traceable(self) -> bool:
        """Whether one pass can be recorded and repeated. Both ways to do so are for the CPU, and a
        user's network may branch on data or draw random numbers."""
        return self.device.type == "cpu" and not self.settings.custom_network

    def is_large(self, batch_size: int) -> bool:
        """Whether a pass over so many rows has kernels that are worth splitting among threads."""
        products = batch_size * sum(each.numel() for each in self.parameters())
        has_images = any(sensor.is_image for sensor in self.spec.sensors)
        return products >= _LARGE or has_images or self.settings.board is not None

    def forward(
        self,
        observations: Sequence[Tensor],
        action_mask: Tensor | None,
        memory: Tensor | None = None,
    ) -> tuple[ActionDistribution, Tensor | None]:
        """See `Body.forward`. The mask is bool [B, sum of branches]; None allows everything."""
        features, memory = self.body(observations, memory)
        return self.distribution(features, action_mask), memory

    def distribution(self, features: Tensor, action_mask: Tensor | None) -> ActionDistribution:
        """The heads alone."""
        mean, log_std, branches = None, self.log_std, []
        if self.mean_head is not None:
            mean = self.mean_head(features)
        if self.log_std_head is not None:
            log_std = self.log_std_head(features).clamp(*LOG_STD_RANGE)
        if self.logits_head is not None:
            logits = self.logits_head(features)
            if self.settings.board:
                logits = logits / self.temperature
            if action_mask is not None:
                logits = torch.where(action_mask, logits, MASKED)
            sizes = list(self.spec.discrete_branches)
            branches = list(torch.split(logits, sizes, dim=1)) if len(sizes) > 1 else [logits]
        if mean is None:
            mean = features.new_empty(features.shape[0], 0)
        return ActionDistribution(self.kind, mean, log_std, branches, features)


class Heads(NamedTuple):
    """What an actor says about N decisions. A kind of action that it lacks has width 0."""

    mean: Array  # [N, n], raw
    log_std: Array  # [N, n] or [n]
    logits: Array  # [N, sum of branches], not yet masked
    memory: Array | None = None  # [N, memory size]


def forward_heads(
    actor: Actor, critic: Body | None, observations: list[Tensor], memory: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """`Heads` as tensors. The memory of a recurrent `critic` is advanced after the actor's own."""
    split = actor.memory_size
    own, other = (None, None) if memory is None else (memory[:, :split], memory[:, split:])
    policy, memory = actor(observations, None, own)
    if critic is not None and critic.memory_size:
        _, other = critic(observations, other)
        memory = other if memory is None else torch.cat([memory, other], dim=1)
    logits = policy.logits or [policy.mean.new_empty(len(policy.mean), 0)]
    return policy.mean, policy.log_std, join(logits), memory


def torch_heads(actor: Actor, critic: Body | None, steps: Steps) -> Heads:
    """The forward pass for acting, for any actor: arrays in, arrays out."""
    with torch.inference_mode():
        observations = as_floats(as_tensors(steps.observations, actor.device))
        memory = None if steps.memory is None else as_tensor(steps.memory, actor.device)
        *heads, memory = forward_heads(actor, critic, observations, memory)
        mean, log_std, logits = (each.numpy(force=True) for each in heads)
        return Heads(mean, log_std, logits, None if memory is None else memory.numpy(force=True))
