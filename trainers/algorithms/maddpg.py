"""MADDPG (Lowe et al. 2017): DDPG whose critic also sees what its group mates saw and did.

Agents of one behavior share an actor, which sees only their own observations and exports alone.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
from torch import Tensor

from bridge.errors import InputError
from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from bridge.steps import Array
from trainers.algorithms.group_critics import GroupCritics, MateRows, Others
from trainers.algorithms.td3 import TD3
from trainers.buffers.replay.batches import Rows, gather
from trainers.buffers.replay.budget import flight_bytes
from trainers.buffers.replay.ring import NO_LINK
from trainers.config import BehaviorSettings, NetworkSettings
from trainers.config.off_policy import MADDPGSettings
from trainers.learner import Context
from trainers.networks.encoders import join
from trainers.networks.q_networks import Target, show_normalizers
from trainers.networks.tensors import as_tensor
from trainers.optim import Adam

logger = logging.getLogger(__name__)


class MADDPG(TD3):
    """A mate's row is kept once, in its own behavior's replay, and reached by a link."""

    hyper: MADDPGSettings
    critics: GroupCritics

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        self.intake = Intake(horizon=1, mates=True, groups=self.hyper.groups)
        self._peers = context.peers
        self._as_a_mate = _built_in(self.network.model_dump())
        self._warned: set[str] = set()
        self._met_a_mate = False

    def build_critics(self, others: Others | None = None) -> GroupCritics:
        count, outputs = 2 if self.hyper.twin_critics else 1, len(self.signals.names)
        return GroupCritics(self.spec, self.network, others or {}, count=count, outputs=outputs)

    def encode(self, rows: Rows, *, target: bool = False) -> Tensor:
        """Mates do what they did, or in a target what their own target actors would do."""
        device, mates = self.actor.device, []
        for peer in self._group():
            replay = peer.practice.replay
            held = replay.ring.holds(rows.mates)
            if target:  # a mate that has died does nothing more
                held &= ~replay.ring.columns["terminal"][replay.ring.slots(rows.mates)]
            if held.any():
                seen = gather(replay, replay.ring.slots(rows.mates[held]), device)
                action = (
                    peer.target_action(seen) if target else join([seen.continuous, seen.choices])
                )
                owner = as_tensor(held.nonzero()[0], device)
                mates.append(MateRows(peer.spec.name, owner, seen.observations, action))
        critics = cast(GroupCritics, self.target_critics.network) if target else self.critics
        return critics.encode_group(rows.observations, mates)

    def future(self, rows: Rows, alive: Tensor) -> Tensor:
        """In a scene's own groups, a dead member's future is that of a mate who lives on."""
        value = super().future(rows, alive)
        if self.hyper.groups != "scene" or "extrinsic" not in self.signals.names:
            return value
        column, device = self.signals.names.index("extrinsic"), self.actor.device
        dead = np.flatnonzero(alive[:, column].numpy(force=True) == 0)
        heir, others = self._pick_survivors(rows.mates[dead])
        for peer in self._group():
            replay = peer.practice.replay
            if (held := replay.ring.holds(heir)).any() and "extrinsic" in peer.signals.names:
                view = gather(replay, replay.ring.slots(heir[held]), device)
                theirs = TD3.future(peer, view._replace(mates=others[held]), alive.new_ones(1))
                at = as_tensor(dead[held], device)
                value[at, column] = theirs[:, peer.signals.names.index("extrinsic")]
        return value

    def routine(self) -> None:
        """Each batch has other mates."""

    def remember(self, experience: Experience) -> None:
        replay, width = self.practice.replay, self.hyper.max_mates
        links = replay.add(experience)
        found = [np.full((len(experience), width), NO_LINK)]
        costs = np.full(len(experience), flight_bytes(self.spec))
        for name, (rows, at) in experience.mates.items():
            if len(rows) and (peer := self._meet(name, rows)):
                found.append(np.where(at >= 0, peer.practice.replay.store(rows)[at], NO_LINK))
                costs += flight_bytes(peer.spec) * np.minimum((at >= 0).sum(axis=1), width)
        mates = np.concatenate(found, axis=1)
        mates = np.take_along_axis(mates, np.argsort(mates == NO_LINK, kind="stable"), axis=1)
        replay.ring.amend(links, mates=mates[:, :width])
        self.practice.fit_batches(int(costs.max(initial=0)))

        self._met_a_mate |= bool(mates.any())
        if mates[:, width:].any():
            self._warn(f"the critic sees only {width} mates of a larger group. Raise max_mates.")
        if self.updates and not self._met_a_mate and replay.transitions >= self.hyper.batch_size:
            self._warn(
                "no agent has had a group mate, so this is plain DDPG. Put agents in groups in "
                "the scene, or set the hyperparameter `groups`."
            )

    def get_extra_state(self) -> str:
        """The other behaviors, whose encoders have to exist before their weights are loaded."""
        others = self.critics.others.values()
        return json.dumps([(spec.to_dict(), each.model_dump(mode="json")) for spec, each in others])

    def set_extra_state(self, state: str) -> None:
        if state == self.get_extra_state():
            return
        try:
            saved = [(BehaviorSpec.from_dict(a), _built_in(b)) for a, b in json.loads(state)]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The checkpoint of {self.spec.name!r} has a damaged list of mates. To go back to "
                "an earlier checkpoint, copy a numbered one over it."
            ) from error
        self._rebuild_critics({s.name: (s, its) for s, its in saved if s.name != self.spec.name})

    def _peer(self, name: str) -> MADDPG | None:
        peer = self if name == self.spec.name else self._peers.get(name)
        return peer if isinstance(peer, MADDPG) else None

    def _group(self) -> Iterator[MADDPG]:
        names = [self.spec.name, *self.critics.others]
        return (peer for name in names if (peer := self._peer(name)))

    def _meet(self, name: str, rows: Experience) -> MADDPG | None:
        """The learner of some mates, once the critics can read their rows."""
        peer = self._peer(name)
        if peer is None:
            self._warn(f"its mates in {name} don't learn by maddpg, so the critic leaves them out.")
        elif peer is not self:
            if self.critics.others.get(name) != (kind := (peer.spec, peer._as_a_mate)):
                self._rebuild_critics({**self.critics.others, name: kind})
            show_normalizers([self.critics.encoder(name)], rows.observations, np.arange(len(rows)))
        return peer

    def _rebuild_critics(self, others: Others) -> None:
        """Keeps the weights that still fit."""
        old = self.critics.state_dict()
        self.critics = self.build_critics(others).to(self.actor.device)
        new = self.critics.state_dict()
        kept = {
            name: old[name] for name in new if name in old and old[name].shape == new[name].shape
        }
        self.critics.load_state_dict(new | kept)
        self.target_critics = Target(self.critics)
        self.critic_optimizer = Adam(self.critics.parameters(), self.hyper.learning_rate)

    def _pick_survivors(self, mates: Array) -> tuple[Array, Array]:
        """For each row of links, one living mate at random, if any, and the rest."""
        living = np.zeros(mates.shape, bool)
        for peer in self._group():
            ring = peer.practice.replay.ring
            living |= ring.holds(mates) & ~ring.columns["terminal"][ring.slots(mates)]
        others, rows = np.where(living, mates, NO_LINK), np.arange(len(mates))
        picked = (living + self.practice.replay.rng.random(mates.shape)).argmax(axis=1)
        heir = others[rows, picked]
        others[rows, picked] = NO_LINK
        return heir, others

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            logger.warning("%s: %s", self.spec.name, problem)


def _built_in(network: Mapping[str, Any]) -> NetworkSettings:
    """How a critic encodes another behavior: never by its `custom_network`.

    These settings come back from checkpoints, and a file must not choose code to run.
    """
    return NetworkSettings.model_validate({**network, "custom_network": None})
