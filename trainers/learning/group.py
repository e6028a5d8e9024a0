"""An agent's group mates, for a learner with replay. They may be of other behaviors."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridge import Array, Experience
from trainers.buffers import ReplayBuffer, Rows, Sample
from trainers.learner import Context
from trainers.networks import Actor, as_tensor


class Member(NamedTuple):
    """What a behavior offers its mates' critics. A row is kept once, in its own `replay`."""

    replay: ReplayBuffer
    actor: Actor
    signals: list[str]  # the columns of its values
    target_action: Callable[[Rows], Tensor]
    target_value: Callable[[Rows], Tensor]  # in the game's units of reward


class Roster(dict[str, Member]):
    """By behavior. A run has one, which is `context.shared(Roster)`."""


class Group:
    """One behavior's view of the roster. Its replay has a column `mates`, of links to rows."""

    SUMMARY_SIZE = 64

    def __init__(self, own: Member, context: Context) -> None:
        self.roster, self._own, self._findings = context.shared(Roster), own, context.findings
        self.most_mates = 0  # that any agent has had
        self.roster[own.replay.spec.name] = own

    def remember(self, experience: Experience, links: Array) -> None:
        """Stores the mates of the rows that have just come into replay."""
        replay, name = self._own.replay, self._own.replay.spec.name
        buffers = {}
        for other, (rows, _) in experience.mates.items():
            if other in self.roster:
                buffers[other] = self.roster[other].replay
            elif len(rows):
                what = f"its mates in {other} have no group critic, so its own leaves them out."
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
    def summary(self, rows: Rows) -> Tensor:
        """[N, SUMMARY_SIZE]: the mean of random features of what the living mates see, and their
        count. It has one shape and no weights, whoever dies or joins."""
        total = rows.continuous.new_zeros(len(rows.continuous), self.SUMMARY_SIZE)
        for member, owner, mates in self.mates(rows, alive=True):
            encoded = member.actor.body.encoder(mates.observations)
            features = (encoded @ _projection(encoded.shape[1], encoded.device)).relu()
            features[:, 0] = 1
            total.index_add_(0, owner, features)
        count = total[:, :1]
        return torch.cat([count.log1p(), total[:, 1:] / count.clamp(min=1)], dim=1)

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


@cache
def _projection(size: int, device: torch.device) -> Tensor:
    """The seed is fixed, so that a critic reads the same features after a resume."""
    weights = np.random.default_rng(0).standard_normal((size, Group.SUMMARY_SIZE), np.float32)
    return as_tensor(weights / np.float32(size**0.5), device)
