"""MADDPG (Lowe et al. 2017): DDPG whose critic also sees what its group mates saw and did.

Agents of one behavior share an actor, which sees only their own observations and exports alone.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor, nn

from bridge import BehaviorSpec, Experience, InputError, Intake
from trainers.algorithms.td3 import TD3
from trainers.buffers import Rows, Sample
from trainers.config import BehaviorSettings, MADDPGSettings, NetworkSettings, Traits
from trainers.learner import Context
from trainers.learning import Group, Member, Target
from trainers.networks import Encoder, QNetworks, join, mlp, update_normalizers
from trainers.optim import Adam

# The other behaviors that mates can have, by name. Each is encoded as its own settings say.
Others: TypeAlias = Mapping[str, tuple[BehaviorSpec, NetworkSettings]]


class MateRows(NamedTuple):
    """M mates, all of one behavior, of the rows in a batch."""

    behavior: str
    owner: Tensor  # int64 [M]: whose mate each is
    observations: list[Tensor]
    action: Tensor  # [M, continuous size + sum of branches]


class GroupCritics(QNetworks):
    """Embeds each mate's observations and action, and adds their mean and count to the features.

    The paper joins a fixed list of agents end to end. A mean needs no fixed places, so mates can
    die and join.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        others: Others,
        count: int,
        outputs: int,
    ) -> None:
        self.width = width = settings.hidden_units
        extra_size = width + 1 + spec.continuous_size + spec.mask_size
        super().__init__(spec, settings, count=count, extra_size=extra_size, outputs=outputs)
        self.others = others
        encoders = [Encoder(other.sensors, its) for other, its in others.values()]
        self.encoders = nn.ModuleList(encoders)  # mates of its own behavior share the trunk
        specs = [spec, *(other for other, _ in others.values())]
        self.embeddings = nn.ModuleList(
            mlp(encoder.output_size + each.continuous_size + each.mask_size, width, num_layers=1)
            for each, encoder in zip(specs, [self.trunk, *encoders], strict=True)
        )
        self.places = {each.name: place for place, each in enumerate(specs)}

    def encoder(self, behavior: str) -> nn.Module:
        """Of one of the `others`."""
        return self.encoders[self.places[behavior] - 1]

    def encode_group(self, observations: Sequence[Tensor], mates: Sequence[MateRows]) -> Tensor:
        own = self.encode(observations)
        total, count = own.new_zeros(len(own), self.width), own.new_zeros(len(own), 1)
        for behavior, owner, seen, action in mates:
            encoded = self.encoder(behavior)(seen) if behavior in self.others else self.encode(seen)
            embedded = self.embeddings[self.places[behavior]](join([encoded, action]))
            total = total.index_add(0, owner, embedded)
            count += torch.bincount(owner, minlength=len(own))[:, None]
        return join([own, total / count.clamp(min=1), count.log1p()])


class MADDPG(TD3):
    Settings = MADDPGSettings
    traits = Traits(memory=False, groups=True)
    hyper: MADDPGSettings
    critics: GroupCritics

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        hyper = cast(MADDPGSettings, settings.hyperparameters)
        super().__init__(spec, settings, context, {"mates": (np.int64, (hyper.max_mates,))})
        # Each batch has other mates, and the critics may be rebuilt, so no tape would last.
        self.critic_step, self.actor_step = self.update_critics, self.update_actor
        self.intake = Intake(horizon=1, mates=True, groups=hyper.groups)
        self.findings, names = context.findings, self.signals.names
        offer = Member(self.replay, self.actor, names, self.target_action, self.target_value)
        self.group = Group(offer, context)

    def build_critics(self, others: Others | None = None) -> GroupCritics:
        count, outputs = 2 if self.hyper.twin_critics else 1, len(self.signals.names)
        return GroupCritics(self.spec, self.network, others or {}, count, outputs)

    def encode(self, rows: Rows, *, target: bool = False) -> Tensor:
        """Mates do what they did, or in a target what their own target actors would do."""
        mates = []
        # In a target, a mate that has died does nothing more.
        for member, owner, seen in self.group.mates(rows, alive=target):
            if (name := member.replay.spec.name) in self.critics.places:
                did = [member.target_action(seen)] if target else [seen.continuous, seen.choices]
                mates.append(MateRows(name, owner, seen.observations, join(did)))
        critics = cast(GroupCritics, self.target_critics.network) if target else self.critics
        return critics.encode_group(rows.observations, mates)

    def next_value(self, sample: Sample, alive: Tensor) -> Tensor:
        """Only in a scene's own groups does a dead member share its mates' future."""
        value = super().next_value(sample, alive)
        if self.hyper.groups == "scene":
            value += self.group.value_after_death(sample)
        return value

    def remember(self, experience: Experience) -> None:
        self.group.remember(experience, self.replay.add(experience))
        for name, (rows, _) in experience.mates.items():
            if len(rows) and name != self.spec.name and name in self.group.roster:
                self.meet(self.group.roster[name], rows)
        learning = self.updates and self.replay.transitions >= self.hyper.batch_size
        if learning and not self.group.most_mates:
            self.findings.warn(
                "no-mates",
                f"{self.spec.name}: no agent has had a group mate, so this is plain DDPG.",
                "Put agents in groups in the scene, or set the hyperparameter `groups`.",
            )

    def meet(self, member: Member, rows: Experience) -> None:
        """Makes the critics able to read these rows of another behavior."""
        name, kind = rows.spec.name, (rows.spec, built_in(member.actor.settings.model_dump()))
        if self.critics.others.get(name) != kind:
            self.rebuild_critics({**self.critics.others, name: kind})
        update_normalizers([self.critics.encoder(name)], rows.observations)

    def rebuild_critics(self, others: Others) -> None:
        """Keeps the weights that still fit."""
        old = self.critics.state_dict()
        self.critics = self.build_critics(others).to(self.actor.device)
        new = self.critics.state_dict()
        kept = {key: old[key] for key in new if key in old and old[key].shape == new[key].shape}
        self.critics.load_state_dict(new | kept)
        self.target_critics = Target(self.critics)
        self.critic_optimizer = Adam(self.critics.parameters(), self.hyper.learning_rate)

    def get_extra_state(self) -> str:
        """The other behaviors, whose encoders have to exist before their weights are loaded."""
        others = self.critics.others.values()
        return json.dumps([(spec.to_dict(), each.model_dump(mode="json")) for spec, each in others])

    def set_extra_state(self, state: str) -> None:
        if state == self.get_extra_state():
            return
        try:
            saved = [(BehaviorSpec.from_dict(a), built_in(b)) for a, b in json.loads(state)]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The checkpoint of {self.spec.name!r} has a damaged list of mates. To go back to "
                "an earlier checkpoint, copy a numbered one over it."
            ) from error
        self.rebuild_critics({s.name: (s, its) for s, its in saved if s.name != self.spec.name})

    def grow_to_fit(self, state: Mapping[str, Any]) -> None:
        self.set_extra_state(state.get("_extra_state", self.get_extra_state()))


def built_in(network: Mapping[str, Any]) -> NetworkSettings:
    """How a critic encodes another behavior: never by its `custom_network`.

    These settings come back from checkpoints, and a file must not choose code to run.
    """
    return NetworkSettings.model_validate({**network, "custom_network": None})
