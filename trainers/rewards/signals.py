"""A behavior's reward signals, as one column each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bridge.specs import BehaviorSpec
from trainers.config import BehaviorSettings
from trainers.config.imports import import_object
from trainers.learner import Context

_MODELS = {
    "curiosity": "trainers.rewards.curiosity:Curiosity",
    "gail": "trainers.rewards.gail:GAIL",
    "rnd": "trainers.rewards.rnd:RND",
}
_ENDLESS = {"curiosity", "rnd"}  # or dying would be a way out of boredom, or a thing to fear


class Transitions(NamedTuple):
    """B transitions. The observations may be left out when no signal `learns`."""

    observations: list[Tensor]
    next_observations: list[Tensor]
    continuous: Tensor  # [B, n], on the engine's scale
    discrete: Tensor  # [B, branches]
    reward: Tensor  # [B]: the game's, group reward included
    done: Tensor  # bool [B]: a terminal follows


class RewardSignals(nn.Module):
    """`names`, `gammas` and `endless` (a terminal doesn't stop it) describe the S columns."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        signals = settings.reward_signals
        self.names = list(signals)
        self.gammas = np.array([each.gamma for each in signals.values()], np.float32)
        self.endless = np.array([name in _ENDLESS for name in signals])
        self._strengths = [each.strength for each in signals.values()]
        self.models = nn.ModuleDict(
            {
                name: import_object(_MODELS[name])(spec, signal, context)
                for name, signal in signals.items()
                if name != "extrinsic"
            }
        )
        self.learns = bool(self.models)

    @torch.no_grad()
    def rewards(self, batch: Transitions) -> Tensor:
        """[B, S], each signal times its strength."""
        columns = [
            strength * (batch.reward if name == "extrinsic" else self.models[name](batch))
            for name, strength in zip(self.names, self._strengths, strict=True)
        ]
        return torch.stack(columns, dim=1)

    def update(self, batch: Transitions) -> dict[str, float]:
        """One gradient step for each model."""
        models: list[Any] = list(self.models.values())
        metrics = {tag: value for model in models for tag, value in model.update(batch).items()}
        values = torch.stack([*metrics.values()]).tolist() if metrics else []
        return dict(zip(metrics, values, strict=True))
