"""A weaker player inside the model: now and then it holds a wrong action for a moment.

Play is cut into spells of a few decisions. As a spell begins, the model draws whether it is a slip,
and the action that it would hold. The draws stay in `recurrent_in`, after the actor's own memory.
Any such state is a sound one, so it doesn't matter that Unity may begin an episode a step late.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor

from bridge import BehaviorSpec
from trainers.networks import ActionDistribution, Actor

_TO_UNIFORM = 0.851  # the tanh of a normal draw times this is nearly uniform from -1 to 1
_DECISIVE = 1e3  # makes logits of normal draws leave nothing to chance. A mask is far stronger


class Slips(NamedTuple):
    """They take a `share` of all decisions, above 0 and below 1, in spells of about `length`."""

    share: float
    length: float

    @staticmethod
    def memory_size(spec: BehaviorSpec) -> int:
        """The spell's remaining decisions, its luck, and a draw for each action and choice."""
        return 2 + spec.continuous_size + spec.mask_size

    def play(
        self,
        actor: Actor,
        observations: Sequence[Tensor],
        memory: Tensor,
        normal_like: Callable[[Tensor], Tensor],
    ) -> tuple[ActionDistribution, Tensor]:
        """As `Actor.forward` with no mask."""
        own, spell = memory[:, : actor.memory_size], memory[:, actor.memory_size :]
        policy, own = actor(observations, None, own if actor.memory_size else None)

        # The spell counts down, or a new one begins. So does one from an episode's first zeros.
        draws = normal_like(spell)
        length = (draws[:, :1].clamp(-1, 1) * 0.4 + 1) * self.length
        spell = _where(spell[:, :1] < 0.5, torch.cat([length, draws[:, 1:]], dim=1), spell)
        spell = torch.cat([spell[:, :1] - 1, spell[:, 1:]], dim=1)

        slips = spell[:, 1:2] < NormalDist().inv_cdf(self.share)
        mean, logits, n = policy.mean, [], actor.spec.continuous_size
        if n:
            raw = spell[:, 2 : 2 + n] * _TO_UNIFORM
            wrong = policy.to_raw(raw.tanh()) if policy.kind == "clipped" else raw
            mean = _where(slips, wrong, mean)
        if branches := [*actor.spec.discrete_branches]:
            choices = torch.split(spell[:, 2 + n :] * _DECISIVE, branches, dim=1)
            logits = [_where(slips, *pair) for pair in zip(choices, policy.logits, strict=True)]
        memory = spell if own is None else torch.cat([own, spell], dim=1)
        return ActionDistribution(policy.kind, mean, policy.log_std, logits), memory


def _where(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """`torch.where`, by the operators of Unity's own models."""
    weight = condition.float()
    return then * weight + otherwise * (1 - weight)
