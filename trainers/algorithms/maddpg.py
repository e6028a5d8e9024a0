"""MADDPG (Lowe et al. 2017): DDPG whose critic also sees what its group mates saw and did.

Agents of one behavior share an actor, which sees only their own observations and exports alone.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from typing import cast

import numpy as np
from torch import Tensor

from bridge.experience.intake import Intake
from bridge.experience.table import Experience
from bridge.specs import BehaviorSpec
from bridge.steps import Array
from trainers.algorithms.group_critics import GroupCritics, MateRows
from trainers.algorithms.q_networks import Target, show_normalizers
from trainers.algorithms.replay.batches import Rows, gather
from trainers.algorithms.replay.budget import flight_bytes
from trainers.algorithms.replay.ring import NO_LINK
from trainers.algorithms.td3 import TD3
from trainers.config import BehaviorSettings, NetworkSettings
from trainers.config.off_policy import MADDPGSettings
from trainers.learner import Context
from trainers.networks.encoders import join
from trainers.networks.optimizer import Adam
from trainers.networks.tensors import as_tensor

logger = logging.getLogger(__name__)


class MADDPG(TD3):
    """A mate's row is kept once, in its own behavior's replay, and reached by a link."""

    hyper: MADDPGSettings
    critics: GroupCritics

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        self.intake = Intake(horizon=1, mates=True, groups=self.hyper.groups)
        self._peers = context.peers
        self._known: list[tuple[BehaviorSpec, NetworkSettings]] = []  # the other behaviors
        self._warned: set[str] = set()
        self._met_a_mate = False

    def build_critics(self) -> GroupCritics:
        count, outputs = 2 if self.hyper.twin_critics else 1, len(self.signals.names)
        return GroupCritics(self.spec, self.settings.network_settings, count=count, outputs=outputs)

    def encode(self, rows: Rows, *, target: bool = False) -> Tensor:
        """Mates do what they did, or in a target what their own target actors would do."""
        device, mates = self.actor.device, []
        for kind, peer in self._group():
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
                mates.append(MateRows(kind, owner, seen.observations, action))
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
        for _, peer in self._group():
            replay = peer.practice.replay
            if (held := replay.ring.holds(heir)).any() and "extrinsic" in peer.signals.names:
                view = gather(replay, replay.ring.slots(heir[held]), device)
                theirs = TD3.future(peer, view._replace(mates=others[held]), alive.new_ones(1))
                at = as_tensor(dead[held], device)
                value[at, column] = theirs[:, peer.signals.names.index("extrinsic")]
        return value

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
            self._warn(
                f"a group has more than {width} mates, so the critic sees only that many. Raise max_mates."
            )
        if self.updates and not self._met_a_mate and replay.transitions >= self.hyper.batch_size:
            self._warn(
                "no agent has had a group mate, so this is plain DDPG. Put agents in groups in the scene, or set `groups`."
            )

    def get_extra_state(self) -> str:
        """The other behaviors, whose encoders have to exist before their weights are loaded."""
        known = [(spec.to_dict(), each.model_dump(mode="json")) for spec, each in self._known]
        return json.dumps(known)

    def set_extra_state(self, state: str) -> None:
        for spec, settings in json.loads(state)[len(self._known) :]:
            self._add_behavior(
                BehaviorSpec.from_dict(spec), NetworkSettings.model_validate(settings)
            )

    def _peer(self, name: str) -> MADDPG | None:
        peer = self if name == self.spec.name else self._peers.get(name)
        return peer if isinstance(peer, MADDPG) else None

    def _group(self) -> Iterator[tuple[int, MADDPG]]:
        for kind, spec in enumerate(self.critics.specs):
            if peer := self._peer(spec.name):
                yield kind, peer

    def _meet(self, name: str, rows: Experience) -> MADDPG | None:
        """The learner of some mates, once the critics can read their rows."""
        peer = self._peer(name)
        if peer is None:
            self._warn(f"its mates in {name} don't learn by maddpg, so the critic leaves them out.")
        elif peer is not self:
            if name not in (names := [spec.name for spec, _ in self._known]):
                self._add_behavior(peer.spec, peer.settings.network_settings)
                names.append(name)
            encoder = self.critics.encoders[names.index(name)]
            show_normalizers([encoder], rows.observations, np.arange(len(rows)))
        return peer

    def _add_behavior(self, spec: BehaviorSpec, settings: NetworkSettings) -> None:
        self._known.append((spec, settings))
        self.critics.add_behavior(spec, settings)
        self.target_critics = Target(self.critics.to(self.actor.device))
        self.critic_optimizer = Adam(self.critics.parameters(), self.hyper.learning_rate)

    def _pick_survivors(self, mates: Array) -> tuple[Array, Array]:
        """For each row of links, one living mate at random, if any, and the rest."""
        living = np.zeros(mates.shape, bool)
        for _, peer in self._group():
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
