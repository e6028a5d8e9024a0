"""Learning from a teacher: a clone of its play, and two ways for a learner to follow that."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridge import Array, Experience
from trainers.buffers import Minibatch, Rows, Transitions
from trainers.networks import ActionDistribution, Actor, as_tensor, join, update_normalizers
from trainers.optim import Adam
from trainers.rewards import Demonstrations

BATCH_SIZE, LEARNING_RATE = 128, 2e-3
PASSES, LEAST_UPDATES, MOST_UPDATES = 60, 300, 2000
DOUBT = 0.15  # label smoothing, so that a choice which the teacher never makes still gets tried
MOST_ACTION = 0.97  # where a bounded action still has a slope
BONUS = 0.1  # on the critics' scale, where a large return is 2.5
HALF_LIFE, LAST_UPDATE = 500, 5000  # of the bonus, in updates
MOST_REPLAYED = 5000  # rows of a recording; the game waits for the updates that they bring


def input_dropout(values: int) -> float:
    """The share of its inputs that a network does without, or it would learn a few episodes by
    heart. Of a few values it needs each one."""
    return 0.3 if values >= 32 else 0.0


def fit_clone(actor: Actor, demos: Sequence[Demonstrations]) -> Actor:
    """A copy of the actor that does as the teacher did. How much it explores is left as it was."""
    clone = copy.deepcopy(actor)
    for each in demos:
        update_normalizers([clone], each.table.observations, each.table.transitions)
    optimizer = Adam(clone.parameters(), LEARNING_RATE)
    sizes = torch.tensor([len(each.table.transitions) for each in demos], device="cpu")
    updates = int(np.clip(PASSES * int(sizes.sum()) / BATCH_SIZE, LEAST_UPDATES, MOST_UPDATES))
    for done, index in enumerate(torch.multinomial(sizes.float(), updates, True).tolist()):
        optimizer.learning_rate = LEARNING_RATE * min(1, 3 * (1 - done / updates))
        for sequences, real in demos[index].epoch(BATCH_SIZE, most=BATCH_SIZE):
            optimizer.minimize(_loss(clone, demos[index].transitions.at(sequences.ravel()), real))
    return clone


def _loss(clone: Actor, taught: Transitions, real: Array) -> Tensor:
    """Over sequences, in which `real` [S, length] tells the rows from the padding."""
    encoded = clone.body.encoder(taught.observations)
    encoded = F.dropout(encoded, input_dropout(encoded.shape[1]))
    features, _ = clone.body.after_encoder(encoded, encoded.new_zeros(len(real), clone.memory_size))
    policy = clone.distribution(features, None)  # a recording's masks are sometimes stale
    wanted = policy.to_raw(taught.continuous.clamp(-MOST_ACTION, MOST_ACTION))
    doubts = [-DOUBT * each.mean(dim=1, keepdim=True) for each in policy.log_probs]
    errors = join([(policy.mean - wanted) ** 2, -policy.log_prob(None, taught.discrete), *doubts])
    return errors[as_tensor(real.ravel() > 0, clone.device)].mean()


class Clone:
    """No torch module, so that the clone stays out of its learner's weights and normalizers."""

    def __init__(self, actor: Actor) -> None:
        self.clone: Actor | None = None
        self._actor = actor

    def teach(self, demos: Sequence[Demonstrations], begin_as_clone: bool) -> None:
        weights = fit_clone(self._actor, demos).state_dict()
        if begin_as_clone:
            self._actor.load_state_dict(weights)
        self.anchor_to(weights)

    def anchor_to(self, weights: Mapping[str, Any]) -> None:
        """An actor of another shape is no clone of this one, and is ignored."""
        clone = self._blank()
        if _shapes(weights) == _shapes(clone.state_dict()):
            clone.load_state_dict(weights)
            self.clone = clone.requires_grad_(False).eval()

    def anchor_weights(self) -> dict[str, Any]:
        return dict(self.clone.state_dict()) if self.clone else {}

    def _blank(self) -> Actor:
        return copy.deepcopy(self._actor)


class Anchor(Clone):
    """Holds a policy near the clone that it started from, while its critic learns what failure is.

    A clone of good play has seen no mistakes, and nor has its critic. So the first advantages are
    mostly noise, which standardizing makes as loud as any signal, and PPO follows it until the
    policy breaks. Training the critic alone for a while doesn't help, since the clone still makes
    no mistakes. A fading KL penalty does, as in VPT (Baker et al. 2022).
    """

    def __init__(self, actor: Actor, strength: float, steps: int) -> None:
        super().__init__(actor)
        self.strength = 0.0  # of the penalty, as `fade` last set it
        self._first_strength, self._steps = strength, steps

    def fade(self, step: int) -> None:
        left = max(1 - step / self._steps, 0.0) if self.clone else 0.0
        self.strength = self._first_strength * left
        if not self.strength:
            self.clone = None

    def divergence(self, policy: ActionDistribution, batch: Minibatch) -> Tensor:
        """KL(clone ‖ policy), averaged over action dimensions and branches as PPO's loss is.

        Only the Gaussian's mean is held. How much to explore is for PPO to say.
        """
        assert self.clone
        with torch.no_grad():
            clone, _ = self.clone(batch.observations, batch.action_mask, batch.actor_memory)
        parts = [0.5 * ((policy.mean - clone.mean) / clone.log_std.exp()).square()]
        for theirs, ours in zip(clone.log_probs, policy.log_probs, strict=True):
            parts.append((theirs.exp() * (theirs - ours)).sum(dim=1, keepdim=True))
        return batch.mean(torch.cat(parts, dim=1))


class Advice(NamedTuple):
    bonus: Tensor  # what it is worth to follow it
    continuous: Tensor  # [B, n]
    choices: Tensor  # [B, sum of branches]: the clone's probabilities


class Teacher(Clone):
    """A few episodes cover few states, and a critic can't rank the actions that a teacher never
    took. So the clone advises a learner with replay in its own states, as in kickstarting (Schmitt
    et al. 2018). That is a fading bonus on Q, so a critic that has found better overrules it.
    The clone has no memory, so it goes on advising a learner that gains one."""

    def __init__(self, actor: Actor) -> None:
        super().__init__(actor)
        self._unconfirmed: list[Experience] = []

    def teach(self, demos: Sequence[Demonstrations], begin_as_clone: bool) -> None:
        actor = self._actor
        self.clone = fit_clone(self._blank() if actor.memory_size else actor, demos).eval()
        if begin_as_clone and not actor.memory_size:
            actor.load_state_dict(self.clone.state_dict())
        recorded = [each.table for each in demos if each.is_recorded]
        self._unconfirmed = [it.take(np.arange(len(it))[:MOST_REPLAYED]) for it in recorded]

    @torch.no_grad()
    def advice(self, rows: Rows, updates: int) -> Advice | None:
        if updates > LAST_UPDATE:
            self.clone = None
        if self.clone is None:
            return None
        policy, _ = self.clone(rows.observations, rows.action_mask)
        bonus = policy.mean.new_tensor(BONUS * 0.5 ** (updates / HALF_LIFE))
        return Advice(bonus, policy.mode(), join([policy.mean[:, :0], *policy.log_probs]).exp())

    def confirmed_by(self, live: Experience) -> list[Experience]:
        """The recorded rows that may now go into replay. A game may have changed its rewards since,
        so they wait until it pays both their usual reward and their best. Other steps stay out."""
        confirmed, waiting = [], []
        for demo in self._unconfirmed:
            paid, pays = _rewards(demo), _rewards(live)[live.transitions + 1]
            usual, best = np.median(paid[demo.transitions + 1]), paid.max()
            if best > usual and _near(pays, best).any() and _near(np.median(pays), usual):
                known = _near(paid, usual) | _near(paid, best) | (demo.step == 0)
                confirmed.append(demo.take(np.flatnonzero(known)))
            else:
                waiting.append(demo)
        self._unconfirmed = waiting
        return confirmed

    def _blank(self) -> Actor:
        actor, settings = self._actor, self._actor.settings.model_copy(update={"memory": None})
        return Actor(actor.spec, settings, actor.kind).to(actor.device)


def teacher_of(learner: object) -> object:
    """What has the members for a clone: a learner's `teacher`, or else the learner itself."""
    teacher = getattr(learner, "teacher", None)
    return teacher if isinstance(teacher, Clone) else learner


def _shapes(state: Mapping[str, Any]) -> dict[str, object]:
    return {name: getattr(value, "shape", None) for name, value in state.items()}


def _rewards(table: Experience) -> Array:
    return np.add(table.reward, table.group_reward)


def _near(rewards: Array, amount: float) -> Array:
    return np.isclose(rewards, amount, rtol=0.05, atol=0)
