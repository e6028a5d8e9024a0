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

LONGEST = 6  # decisions
_TO_UNIFORM = 0.851  # the tanh of a normal draw times this is nearly uniform from -1 to 1
_DECISIVE = 1e3  # makes logits of normal draws leave nothing to chance. A mask is far stronger
_CERTAIN = 1e-9  # keeps a share's quantile finite


class Slips(NamedTuple):
    """They take a `share` of all decisions, in spells of about `length`."""

    share: float
    length: float

    @classmethod
    def in_episodes_of(cls, decisions: float, share: float) -> "Slips":
        """They are shorter in a game of few moves, and near a share of 1 become random play."""
        return cls(share, max(min(LONGEST, decisions / 5, LONGEST * (1 - share) / 0.02), 1))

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
        spell = self._advance(spell, normal_like(spell))
        threshold = NormalDist().inv_cdf(min(max(self.share, _CERTAIN), 1 - _CERTAIN))
        slipping = (spell[:, 1:2] < threshold).float()

        def blend(right: Tensor, wrong: Tensor) -> Tensor:
            return right * (1 - slipping) + wrong * slipping

        mean, n = policy.mean, actor.spec.continuous_size
        if n:
            raw = spell[:, 2 : 2 + n] * _TO_UNIFORM
            mean = blend(mean, policy.to_raw(raw.tanh()) if policy.kind == "clipped" else raw)
        logits = []
        if policy.logits:
            draws = torch.split(
                spell[:, 2 + n :] * _DECISIVE, [*actor.spec.discrete_branches], dim=1
            )
            logits = list(map(blend, policy.logits, draws))
        memory = spell if own is None else torch.cat([own, spell], dim=1)
        return ActionDistribution(policy.kind, mean, policy.log_std, logits), memory

    def _advance(self, spell: Tensor, draws: Tensor) -> Tensor:
        """Counts down, or begins a new spell. So does the state of zeros that an episode gets."""
        left = spell[:, :1]
        is_over = (left < 0.5).float()
        length = (draws[:, :1].clamp(-1, 1) * 0.4 + 1) * self.length
        going_on = torch.cat([left - 1, spell[:, 1:]], dim=1)
        fresh = torch.cat([length - 1, draws[:, 1:]], dim=1)
        return going_on * (1 - is_over) + fresh * is_over
