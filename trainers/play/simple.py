"""The two policies that need no file."""

import numpy as np

from bridge.specs import BehaviorSpec, branch_slices
from bridge.steps import Actions, Array, Policy, Steps


class ZeroPolicy(Policy):
    """Zeros, and in each branch the first choice that is allowed."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._size, self._branches = spec.continuous_size, branch_slices(spec)

    def act(self, steps: Steps) -> Actions:
        continuous = np.zeros((len(steps), self._size), np.float32)
        return Actions(continuous, _highest(steps.action_mask, self._branches))


class RandomPolicy(Policy):
    """Uniform from -1 to 1, and uniform over the choices that are allowed."""

    def __init__(self, spec: BehaviorSpec, seed: int = 0) -> None:
        self._size, self._branches = spec.continuous_size, branch_slices(spec)
        self._rng = np.random.default_rng(seed)

    def act(self, steps: Steps) -> Actions:
        continuous = 2 * self._rng.random((len(steps), self._size), np.float32) - 1
        scores = steps.action_mask + self._rng.random(steps.action_mask.shape)
        return Actions(continuous, _highest(scores, self._branches))


def _highest(scores: Array, branches: list[slice]) -> Array:
    choices = np.empty((len(scores), len(branches)), np.int32)
    for index, branch in enumerate(branches):
        choices[:, index] = scores[:, branch].argmax(axis=1)
    return choices
