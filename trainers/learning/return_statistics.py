"""How far ahead to look, and how large returns get, from the experience so far."""

import math
from typing import Any

import numpy as np
from torch import Tensor, nn

from bridge import Array, BehaviorSpec, Ending, Experience
from trainers.config.hyperparameters import n_step_for
from trainers.rewards import RewardSignals

USUAL_RETURN = 2.5  # what the largest return that we expect is scaled to
WINDOW = 2000  # steps, over which the recent past fades
PEAK_HALF_LIFE = 10_000  # steps
MOST_RISE, MOST_FALL = 1.25, 4  # by which the peak may move before `size` follows it
REPEATS, MOST_SURPRISE = 3, 10  # see `clipped`
MIXING = 0.7  # see `mixing`
LEAST_HORIZON = 10
EPISODES_AHEAD = 2
STEPS_PER_HORIZON = 100  # for each action, to look one decision further


class ReturnStatistics(nn.Module):
    """With `adaptive`, the extrinsic signal looks 1 / (1 - gamma) decisions ahead, where that is:

    - no further than the longest episode, since nothing lies beyond it. The mean would not do:
      quick exits would shorten the horizon, and a short horizon favors quick exits;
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
        count = len(signals.names)
        self.steps = 0  # all that it has seen, those of the run that it was loaded from included
        self.longest_episode = 0  # in decisions
        self.most_horizon = math.inf  # its learner may lower this
        self.episodes = 0  # that have ended
        self.paid_alone = self.paid_together = 0.0  # the sizes of all own, and all group rewards
        # The rest are by signal.
        self.size = np.zeros(count)  # about that of the largest return of late; it moves in jumps
        self.peak = np.zeros(count)  # the same, moving freely
        self.highest, self.lowest = np.zeros((2, REPEATS, count))  # rewards, in rising order
        # These are sums that fade over the window.
        self.recent_steps, self.recent_episodes, self.recent_terminals = np.zeros((3, count))
        self.recent_rewards, self.recent_sizes = np.zeros((2, count))

    @property
    def scale(self) -> Array:
        """[signals]: the reward that a critic counts as 1. It is never 0."""
        scale: Array = np.maximum(self.size, 1e-20) / USUAL_RETURN
        return scale

    @property
    def mean_episode(self) -> float:
        return min(self.steps / max(self.episodes, 1), self.longest_episode)

    @property
    def group_share(self) -> float:
        """Of all reward. The less a group shares, the less a mate's value says of one's own."""
        return self.paid_together / (self.paid_alone + self.paid_together + 1e-20)

    @property
    def mixing(self) -> float:
        """A temperature, in units of reward, that keeps a policy from going round in circles
        against a rival. It follows what one step pays on average. So it is high where each choice
        is a gamble, and low in a long game, whose single choices are worth little."""
        return MIXING * float((self.recent_sizes / (self.recent_steps + 1e-9)).sum())

    def add(self, table: Experience, reward: Array) -> None:
        """`reward` is `RewardSignals.by_row`'s."""
        reward = reward[table.transitions].astype(np.float64)
        steps = len(reward)
        if not steps or not np.isfinite(reward).all():
            return
        self.steps += steps
        self.episodes += int(table.done.sum())
        if table.mates:  # rows that come back from replay have none, and one sum for a reward
            self.paid_alone += float(np.abs(table.reward[table.transitions + 1]).sum())
            self.paid_together += float(np.abs(table.group_reward[table.transitions + 1]).sum())
        self.longest_episode = max(self.longest_episode, int(table.step.max()))
        self.highest = np.sort(np.concatenate([self.highest, reward]), axis=0)[-REPEATS:]
        self.lowest = np.sort(np.concatenate([self.lowest, reward]), axis=0)[:REPEATS]
        sizes = np.abs(self.clipped(reward))

        kept = math.exp(-steps / WINDOW)
        terminals = np.count_nonzero(table.ending == Ending.TERMINAL) * ~self._endless
        self.recent_steps = kept * self.recent_steps + steps
        self.recent_episodes = kept * self.recent_episodes + table.done.sum()
        self.recent_terminals = kept * self.recent_terminals + terminals
        self.recent_rewards = kept * self.recent_rewards + np.count_nonzero(sizes, axis=0)
        self.recent_sizes = kept * self.recent_sizes + sizes.sum(axis=0)

        goes_on = self.gammas() * (1 - np.minimum(self.recent_terminals / self.recent_steps, 1))
        usual = self.recent_sizes / self.recent_steps / np.maximum(1 - goes_on, 1e-3)
        faded = self.peak * np.where(sizes.any(axis=0), 0.5 ** (steps / PEAK_HALF_LIFE), 1)
        self.peak = np.max([faded, sizes.max(axis=0), usual], axis=0)
        has_moved = (self.peak > MOST_RISE * self.size) | (self.peak < self.size / MOST_FALL)
        self.size = np.where(has_moved, self.peak, self.size)

    def clipped(self, reward: Array) -> Array:
        """[N, signals]. A reward that is over ten times all others counts in full once it has come
        three times. Until then it may be luck, and would outweigh all that has been learnt."""
        low, high = MOST_SURPRISE * self.lowest[-1], MOST_SURPRISE * self.highest[0]
        # The first rewards of each sign have nothing to outweigh, and no limit.
        low, high = np.where(low < 0, low, -np.inf), np.where(high > 0, high, np.inf)
        clipped: Array = reward.clip(low, high)
        return clipped

    def scaled(self, reward: Tensor) -> Tensor:
        """[N, signals]: clipped, and on a critic's scale."""
        clipped = reward.new_tensor(self.clipped(reward.numpy(force=True)))
        return clipped / reward.new_tensor(self.scale)

    def gammas(self) -> Array:
        most = min(EPISODES_AHEAD * self.longest_episode, self.most_horizon)
        between_rewards = self.recent_steps / (self.recent_rewards + 1e-9)
        terminal_share = self.recent_terminals / (self.recent_episodes + 1e-9)
        needed = np.maximum(between_rewards, most * terminal_share)
        supported = self.steps / (STEPS_PER_HORIZON * self._actions)
        horizon = np.minimum(most, np.maximum(supported, needed)).clip(LEAST_HORIZON)
        found = np.minimum(1 - 1 / horizon, self._given).astype(np.float32)
        return np.where(self._adapts, found, self._given)

    def n_step(self, most: int) -> int:
        found = n_step_for(float(self.gammas().max()), self._continuous, most)
        return found if self._adapts.any() else most

    def get_extra_state(self) -> dict[str, Any]:
        return {name: np.asarray(getattr(self, name)).tolist() for name in _SAVED}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Those of a learner with another number of signals are of no use."""
        if np.shape(state["size"]) == self.size.shape:
            for name, value in state.items():
                setattr(self, name, np.array(value) if isinstance(value, list) else value)


_SAVED = [
    *("steps", "longest_episode", "size", "peak", "highest", "lowest"),
    *("episodes", "paid_alone", "paid_together"),
    *("recent_steps", "recent_episodes", "recent_terminals", "recent_rewards", "recent_sizes"),
]
