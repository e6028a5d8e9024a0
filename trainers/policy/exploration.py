"""Ways to explore beyond an actor's own noise."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from bridge.steps import Actions, Array, Steps, best_choices
from trainers.config.hyperparameters import TD3Settings
from trainers.networks.actor import Actor, Heads
from trainers.networks.distributions import MASKED
from trainers.policy.actor_policy import ActorPolicy

GROUP_SLOTS = 256  # of shared noise; more groups than that share theirs
HELD_FOR, APART = 5, 0.25  # decisions, on average; and the share of the time that none is shared


class NoisyPolicy(ActorPolicy):
    """Adds noise to continuous actions, and draws discrete ones from their softmax.

    An agent's Ornstein-Uhlenbeck noise is its `memory`, so the queues keep it, and drop it when
    the trajectory ends. A `deterministic` policy adds nothing.
    """

    def __init__(
        self, actor: Actor, settings: TD3Settings, seed: int = 0, deterministic: bool = False
    ) -> None:
        super().__init__(actor, seed, deterministic)
        self.untrained = settings.random_start  # cleared when weights are loaded from a file
        self._sigma, self._theta = settings.exploration_noise, settings.exploration_theta
        self._epsilon = settings.exploration_epsilon
        if settings.exploration == "ornstein_uhlenbeck":
            self.memory_size = actor.spec.continuous_size

    def act(self, steps: Steps) -> Actions:
        return self.choose(steps, self.heads(steps))

    def choose(self, steps: Steps, heads: Heads) -> Actions:
        if self.deterministic:
            actions = super().choose(steps, heads)
            actions.memory = np.zeros((len(steps), self.memory_size), np.float32)
            return actions
        actions, rng, uniform = Actions(), self.rng, self.untrained and not self.version
        if heads.mean.shape[1]:
            noise = self._sigma * rng.standard_normal(heads.mean.shape, np.float32)
            if self.memory_size:
                if steps.memory is not None:
                    noise += (1 - self._theta) * steps.memory
                actions.memory = noise
            if uniform:
                actions.continuous = 2 * rng.random(noise.shape, np.float32) - 1
            else:
                actions.continuous = (np.tanh(heads.mean) + noise).clip(-1, 1)
        if self.branches:
            chance = 1.0 if uniform else self._epsilon
            learnt = rng.random((len(steps), len(self.branches))) >= chance
            logits = heads.logits * learnt.repeat(self.actor.spec.discrete_branches, axis=1)
            scores = np.where(steps.action_mask, logits, MASKED) + rng.gumbel(size=logits.shape)
            actions.discrete = best_choices(scores, self.branches)
        return actions


class WarmUpPolicy(ActorPolicy):
    """Acts uniformly while it is told to. That travels with its weights, to reach its copies.

    If it `explores_together`, a group's members mostly draw their choices with the same noise, and
    keep it for some decisions. Each one's chances stay as they are. But where they have no better
    plan they move as one, and so come upon what takes several, such as pushing a heavy box.
    """

    _random = False

    @cached_property
    def _shared_noise(self) -> Array:
        """By group. It is NaN while the members draw apart."""
        return np.full((GROUP_SLOTS, self.actor.spec.mask_size), np.nan)

    def gumbel(self, steps: Steps, branch: slice) -> Array:
        own, rng = super().gumbel(steps, branch), self.rng
        if not self.explores_together:
            return own
        shared, slots = self._shared_noise[:, branch], steps.group_id % GROUP_SLOTS
        deciding = np.unique(slots)
        due = deciding[rng.random(len(deciding)) < 1 / HELD_FOR]
        shared[due] = rng.gumbel(size=shared[due].shape)
        shared[due[rng.random(len(due)) < APART]] = np.nan
        is_alone = (steps.group_id == 0)[:, None] | np.isnan(shared[slots])
        return np.where(is_alone, own, shared[slots])

    def act_randomly(self, random: bool) -> None:
        self.version += random != self._random
        self._random = random

    def choose(self, steps: Steps, heads: Heads) -> Actions:
        if self.deterministic or not self._random:
            return super().choose(steps, heads)
        raw = np.arctanh(self.rng.uniform(-1, 1, heads.mean.shape)).astype(np.float32)
        return super().choose(steps, Heads(raw, np.full_like(raw, -np.inf), 0 * heads.logits))

    def weights(self) -> dict[str, Array]:
        return super().weights() | {"random": np.array(self._random)}

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        super().load_weights({name: it for name, it in weights.items() if name != "random"})
        self._random = bool(weights.get("random"))
