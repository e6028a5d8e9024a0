"""How far ahead to look, and how large returns get, from the experience so far."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from bridge.experience.table import Ending, Experience
from bridge.specs import BehaviorSpec
from bridge.steps import Array
from trainers.config.off_policy import n_step_for
from trainers.rewards import RewardSignals

WINDOW = 2000  # steps, over which the recent past fades
PEAK_HALF_LIFE = 10_000  # steps
MOST_SLACK = 4  # by which `largest` may exceed the fading peak: a new scale upsets a critic
LEAST_HORIZON = 10
EPISODES_AHEAD = 2
STEPS_PER_HORIZON = 100  # for each action, to look one decision further


class ReturnStatistics(nn.Module):
    """With `adaptive`, the extrinsic signal looks 1 / (1 - gamma) decisions ahead, where that is:

    - no further than the episodes last, since nothing lies beyond them;
    - no further than the experience supports (Jiang et al. 2015). A long horizon buries an action's
      effect in the noise of all later actions, unless rewards are so rare that it is needed,
      or episodes end in a death, which a short horizon would trade for a quick reward.
    """

    def __init__(self, spec: BehaviorSpec, signals: RewardSignals, adaptive: bool) -> None:
        super().__init__()
        self._actions = spec.continuous_size + len(spec.discrete_branches)
        self._continuous = spec.continuous_size > 0
        self._given, self._endless = signals.gammas.copy(), signals.endless
        self._adapts = np.array([adaptive and name == "extrinsic" for name in signals.names])
        # By signal. The rows are named in `add`. From the fourth on, they fade over the window.
        self._state = np.zeros((8, len(signals.names)))

    @property
    def steps(self) -> int:
        """All that it has seen, those of the run that it was loaded from included."""
        return int(self._state[0, 0])

    @property
    def largest(self) -> Array:
        """[signals]: about the largest size that a return has had of late, and never 0."""
        size: Array = np.maximum(self._state[1], 1e-20)
        return size

    def add(self, table: Experience, reward: Array) -> None:
        """`reward` is `RewardSignals.by_row`'s."""
        total, largest, peak, steps, episodes, terminals, rewarded, sizes = self._state
        size = np.abs(reward[table.transitions], dtype=np.float64)
        if not len(size) or not np.isfinite(size).all():
            return
        self._state[3:] *= math.exp(-len(size) / WINDOW)
        total += len(size)
        steps += len(size)
        episodes += table.done.sum()
        terminals += np.count_nonzero(table.ending == Ending.TERMINAL) * ~self._endless
        rewarded += np.count_nonzero(size, axis=0)
        sizes += size.sum(axis=0)
        goes_on = self.gammas() * (1 - np.minimum(terminals / steps, 1))
        usual = sizes / steps / np.maximum(1 - goes_on, 1e-3)
        peak *= np.where(size.any(axis=0), 0.5 ** (len(size) / PEAK_HALF_LIFE), 1)
        peak[:] = np.max([peak, size.max(axis=0), usual], axis=0)
        largest.clip(peak, MOST_SLACK * peak, out=largest)

    def gammas(self) -> Array:
        total, _, _, steps, episodes, terminals, rewarded, _ = self._state
        steps, episodes, rewarded = (each + 1e-9 for each in (steps, episodes, rewarded))
        most = EPISODES_AHEAD * steps / episodes
        needed = np.maximum(steps / rewarded, most * terminals / episodes)
        supported = total / (STEPS_PER_HORIZON * self._actions)
        horizon = np.minimum(most, np.maximum(supported, needed)).clip(LEAST_HORIZON)
        found = np.minimum(1 - 1 / horizon, self._given).astype(np.float32)
        return np.where(self._adapts, found, self._given)

    def n_step(self, most: int) -> int:
        found = n_step_for(float(self.gammas().max()), most, self._continuous)
        return found if self._adapts.any() else most

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._state.copy())

    def set_extra_state(self, state: Tensor) -> None:
        self._state[:] = state.cpu().numpy()
