"""An agent's group mates, for a learner with replay. They may be of other behaviors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridge import Array, Experience
from trainers.buffers import ReplayBuffer, Rows, Sample
from trainers.learner import Context
from trainers.networks import Actor, as_tensor, bins


class Member(NamedTuple):
    """What a behavior offers its mates' critics. A row is kept once, in its own `replay`."""

    replay: ReplayBuffer
    actor: Actor
    signals: list[str]  # the columns of its values
    target_action: Callable[[Rows], Tensor]
    target_value: Callable[[Rows], Tensor]  # in the game's units of reward
    logits: Callable[[Rows, bool], Tensor] | None = None  # see `Group.add_logits`


class Roster(dict[str, Member]):
    """By behavior. A run has one, which is `context.shared(Roster)`."""


class Group:
    """One behavior's view of the roster. Its replay has a column `mates`, of links to rows."""

    def __init__(self, own: Member, context: Context) -> None:
        self.roster, self._own, self._findings = context.shared(Roster), own, context.findings
        self.most_mates = 0  # that any agent has had
        self.roster[own.replay.spec.name] = own

    def remember(self, experience: Experience, links: Array) -> None:
        """Stores the mates of the rows that have just come into replay."""
        replay, name = self._own.replay, self._own.replay.spec.name
        buffers = {}
        for other, (rows, _) in experience.mates.items():
            if other in self.roster and (self.roster[other].logits or not self._own.logits):
                buffers[other] = self.roster[other].replay
            elif len(rows):
                what = (
                    f"its mates in {other} have no such group critic, so its own leaves them out."
                )
                self._findings.warn("unseen-mates", f"{name}: {what}", about=other)
        self.most_mates = max(self.most_mates, replay.link_mates(experience, links, buffers))
        if self.most_mates > (room := replay.table.layout["mates"][1][0]):
            what = f"{name}: the critic sees only {room} mates of a larger group."
            self._findings.warn("too-many-mates", what, "Raise max_mates.")

    def mates(self, rows: Rows, alive: bool) -> Iterator[tuple[Member, Tensor, Rows]]:
        """For each behavior: which of `rows` each of its mates belongs to, and the mates' rows."""
        links = np.asarray(rows.mates)
        for member in self.roster.values():
            if (held := member.replay.holds(links, alive)).any():
                owner = as_tensor(held.nonzero()[0], member.actor.device)
                yield member, owner, member.replay.rows(links[held])

    @torch.no_grad()
    def add_logits(self, rows: Rows, weight: float, in_target: bool) -> None:
        """Gives `rows` the column that `with_mates` reads, [N, signals, 1 + BINS]: how many mates
        each has, and the sum of their critics' logits, both times `weight`. Only the game's own
        reward is shared. In a target, a mate that has died has no part."""
        signals = self._own.signals
        total = rows.continuous.new_zeros(len(rows.continuous), len(signals), 1 + bins.BINS)
        for member, owner, mates in self.mates(rows, alive=in_target):
            if weight and member.logits and "extrinsic" in set(signals) & set(member.signals):
                theirs = member.logits(mates, in_target)[:, member.signals.index("extrinsic")]
                counted = F.pad(theirs, (1, 0), value=1.0)
                total[:, signals.index("extrinsic")].index_add_(0, owner, counted, alpha=weight)
        rows.columns["group"] = total

    @torch.no_grad()
    def value_after_death(self, sample: Sample) -> Tensor:
        """[N, signals]. A member that has died shares the future of a mate who lives on, so it
        gains by a sacrifice that helps its group. All other rows get 0."""
        own = self._own
        value = torch.zeros(len(sample.terminated), len(own.signals), device=sample.device)
        dead = np.flatnonzero(sample.terminated)
        if "extrinsic" not in own.signals or not len(dead):
            return value
        survivor, others = self._pick_survivors(sample.at_end("mates")[dead])
        for member in self.roster.values():
            if (held := member.replay.holds(survivor)).any() and "extrinsic" in member.signals:
                view = member.replay.rows(survivor[held])._replace(mates=torch.tensor(others[held]))
                theirs = member.target_value(view)[:, member.signals.index("extrinsic")]
                value[as_tensor(dead[held], sample.device), own.signals.index("extrinsic")] = theirs
        return value

    def _pick_survivors(self, links: Array) -> tuple[Array, Array]:
        """For each row of links, one living mate at random, if any, and the rest. 0 is no link."""
        living = np.any([it.replay.holds(links, alive=True) for it in self.roster.values()], axis=0)
        others, rows = np.where(living, links, 0), np.arange(len(links))
        picked = (living + self._own.replay.rng.random(links.shape)).argmax(axis=1)
        survivor = others[rows, picked]
        others[rows, picked] = 0
        return survivor, others


def with_mates(logits: Tensor, rows: Rows) -> Tensor:
    """A `BinCritic`'s [critics, B, signals, 1 + choices, BINS], averaged with those of any mates.
    A mean has no fixed places, so members can die and join."""
    if "group" not in rows.columns:
        return logits
    count, total = torch.split(rows.columns["group"][:, :, None], [1, bins.BINS], dim=3)
    for_no_choice = F.pad(total, (0, 0, 0, logits.shape[3] - 1))
    return (logits + for_no_choice) / (1 + count)
