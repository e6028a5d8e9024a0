"""When to update, and with what settings. Both follow from the steps, so they resume with them."""

import math
from collections.abc import Iterator

from bridge import BehaviorSpec, Experience
from trainers.buffers import ReplayBuffer, Transitions
from trainers.config import BehaviorSettings
from trainers.learner import Context
from trainers.rewards import RewardSignals


def scheduled(
    start: float, schedule: str, progress: float, span: float = 1.0, *, end: float = 1e-10
) -> float:
    """`start` if the schedule is `constant`. If it is `linear`, the value goes from there to `end`
    as `progress` goes from 0 to `span`."""
    share = min(max(progress / span, 0.0), 1.0)
    return start if schedule == "constant" else start + (end - start) * share


def third_left(schedule: str, progress: float, start: float = 2 / 3) -> float:
    """The schedule from 1 to 0, over the third of the run that begins at the share `start`."""
    return scheduled(1.0, schedule, progress - start, span=1 / 3)


class UpdateSchedule:
    """One update for every `period` steps that replay has taken, past `buffer_init_steps`.

    Steps are counted by the buffer, not the run: after a resume without a saved buffer, it
    refills and then goes on at the usual pace, instead of making up for the whole run.
    """

    def __init__(self, replay: ReplayBuffer, period: float) -> None:
        self._replay, self._period = replay, period
        self._made = 0
        self._share = 1.0  # of the updates that are due, that are made; see `keep_pace`

    def rounds(self, most: int | None = None) -> Iterator[int]:
        """The updates that are due, so many at a time: by default, all that a sample serves."""
        replay = self._replay
        due = self._due(replay.transitions) if replay.transitions >= replay.hyper.batch_size else 0
        while (count := min(due - self._done, most or replay.most_batches)) > 0:
            self._made = self._done + count
            yield math.ceil(count * self._share)

    def keep_pace(self, was_late: bool) -> None:
        """After a round beside the game. With `keeps_pace`, a round that made the game wait is
        followed by shorter ones, down to a quarter, until only about one in ten does."""
        if self._replay.hyper.keeps_pace:
            self._share = min(max(self._share * (0.9 if was_late else 1.01), 0.25), 1)

    def demand(self) -> int:
        """Transitions until a whole round is due, but no more than a round's rows, nor so many
        that they would overwrite each other as they arrive."""
        replay = self._replay
        due_at = replay.hyper.buffer_init_steps + (self._done + replay.most_batches) * self._period
        missing = max(math.ceil(due_at), replay.hyper.batch_size) - replay.transitions
        if replay.hyper.keeps_pace:  # the rows of a round that has just begun aren't in replay yet
            missing = min(missing, math.ceil(replay.most_batches * self._period))
        return max(min(missing, replay.most_rows, replay.table.capacity // 4), 1)

    @property
    def _done(self) -> int:
        return max(self._made, self._due(self._replay.loaded))

    def _due(self, transitions: int) -> int:
        steps = max(transitions - self._replay.hyper.buffer_init_steps, 0)
        return int(steps / self._period + 1e-6)  # or 0.3 / 0.1 would be 2


class ReplaySignals(RewardSignals):
    """Their models learn from replay, once in `reward_signal_steps_per_update` steps."""

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context, replay: ReplayBuffer
    ) -> None:
        super().__init__(spec, settings, context)
        period = replay.hyper.reward_signal_steps_per_update or replay.hyper.steps_per_update
        self._replay, self._device = replay, context.device
        self._schedule = UpdateSchedule(replay, period)

    def count(self, experience: Experience) -> dict[str, float]:
        """Adds what new rows earned to each signal's reward per episode, and may give those."""
        reward = self.by_row(Transitions.of(experience, self._device), self._replay.most_rows)
        return self.episode_metrics(experience, reward)

    def fit(self) -> dict[str, float]:
        """Makes the updates that are due."""
        metrics: dict[str, float] = {}
        if self.learns:
            for _ in self._schedule.rounds(1):
                if batch := self._replay.sample_transitions():
                    metrics = self.update(batch)
        return metrics
