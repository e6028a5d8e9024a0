"""From an update's tensors to numbers by TensorBoard tag."""

from collections.abc import Iterable
from typing import TypeAlias

import torch
from torch import Tensor

from trainers.buffers import Batch
from trainers.rewards import RewardSignals

Losses: TypeAlias = dict[str, Tensor]  # by tag


def mean_losses(steps: Iterable[Losses]) -> dict[str, float]:
    """Each tag's mean, over the gradient steps that gave it."""
    by_tag: dict[str, list[Tensor]] = {}
    for losses in steps:
        for tag, loss in losses.items():
            by_tag.setdefault(tag, []).append(loss.detach() if loss.requires_grad else loss)
    return {tag: float(torch.stack(each).mean()) for tag, each in by_tag.items()}


@torch.no_grad()
def q_metrics(batch: Batch, error: Tensor, signals: RewardSignals) -> dict[str, float]:
    """Each critic's loss and the first one's values, given Q less its target [critics, B, S]."""
    losses = (0.5 * batch.weight * error.square()).sum(dim=1).mean(dim=1).tolist()
    return {
        **{f"Losses/Q{index} Loss": loss for index, loss in enumerate(losses, 1)},
        "Losses/Value Loss": sum(losses) / len(losses),
        **signals.tagged("Value", ((error[0] + batch.target) * batch.weight).sum(dim=0)),
    }
