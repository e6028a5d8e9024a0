"""A behavior's reward signals, as one column each."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge import Array, BehaviorSpec, Ending, Experience
from trainers.buffers import Transitions
from trainers.config import BehaviorSettings
from trainers.learner import Context
from trainers.networks.tensors import equal_chunks
from trainers.rewards.curiosity import RND, Curiosity
from trainers.rewards.gail import GAIL

_MODELS: dict[str, Any] = {"curiosity": Curiosity, "gail": GAIL, "rnd": RND}
_ENDLESS = {"curiosity", "rnd"}  # or dying would be a way out of boredom, or a thing to fear


class RewardSignals(nn.Module):
    """`names`, `gammas` and `endless` (a terminal doesn't stop it) describe the S columns."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        signals = settings.reward_signals
        self.names = list(signals)
        self.gammas = np.array([each.gamma for each in signals.values()], np.float32)
        self.endless = np.array([name in _ENDLESS for name in signals])
        self._strengths = [each.strength for each in signals.values()]
        learnt = {name: each for name, each in signals.items() if name != "extrinsic"}
        models = {name: _MODELS[name](spec, each, context) for name, each in learnt.items()}
        self.models = nn.ModuleDict(models)
        self.learns = bool(self.models)
        self._earned, self._period = np.zeros(len(signals)), settings.summary_freq // 4
        self._episodes = self._steps = 0

    @torch.no_grad()
    def forward(self, batch: Transitions) -> Tensor:
        """[B, S], each signal times its strength."""
        columns = [
            strength * (batch.reward if name == "extrinsic" else self.models[name](batch))
            for name, strength in zip(self.names, self._strengths, strict=True)
        ]
        return torch.stack(columns, dim=1)

    def by_row(self, transitions: Transitions, batch_size: int) -> Array:
        """[N, S], for all of a table's transitions: what each row's action earned."""
        rewards = np.zeros((len(transitions.columns["reward"]), len(self.names)), np.float32)
        rows = transitions.rows
        for chunk in equal_chunks(rows, batch_size if self.learns else max(len(rows), 1)):
            rewards[chunk] = self(transitions.at(chunk)).numpy(force=True)
        return rewards

    def update(self, batch: Transitions) -> dict[str, float]:
        """One gradient step for each model."""
        models: list[Any] = list(self.models.values())
        metrics = {tag: value for model in models for tag, value in model.update(batch).items()}
        values = torch.stack([*metrics.values()]).tolist() if metrics else []
        return dict(zip(metrics, values, strict=True))

    def tagged(self, kind: str, values: Array | Tensor) -> dict[str, float]:
        """A metric for each signal, such as `Policy/Extrinsic Reward`."""
        tags = (f"Policy/{name.title()} {kind}" for name in self.names)
        return dict(zip(tags, values.tolist(), strict=True))

    def episode_metrics(self, table: Experience, reward: Array) -> dict[str, float]:
        """Each signal's sum per episode, given `by_row`'s rewards. An episode can span many
        tables, so they add up until a quarter of a summary period holds an ending."""
        self._earned += np.nan_to_num(reward, posinf=0, neginf=0).sum(axis=0, dtype=np.float64)
        self._episodes += int(np.count_nonzero(table.ending != Ending.OPEN))
        self._steps += len(table.transitions)
        if not self._episodes or self._steps < self._period:
            return {}
        means = self._earned / self._episodes
        self._earned[:], self._episodes, self._steps = 0, 0, 0
        return self.tagged("Reward", means)
