"""`threaded`: learning while the game plays on."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future

import numpy as np

from bridge.experience.table import Experience
from trainers.learner import Learner

Learn = Callable[[Experience, int], Mapping[str, float]]


class Overlap:
    """The game plays with a copy of the policy, while a worker learns from the round before.

    A round is as much experience as the learner demands. The copy gets its new weights when the
    next round is full, however early they were ready. So it lags by one round exactly, two rounds
    at most are in memory, and a seed still repeats a run.

    Unless it is `ahead`, the game waits for each round. That is for the other learners of a
    threaded run: all draw from torch's one generator, so they have to take turns in the worker.
    """

    def __init__(self, learner: Learner, learn: Learn, worker: Executor, ahead: bool) -> None:
        self.ahead = ahead
        self.policy = copy.deepcopy(learner.policy)
        self.policy.rng = learner.policy.rng  # the one that checkpoints keep
        self.lag = 0  # the gradient steps that the copy last had to make up
        self._updates = learner.updates
        self._learner, self._learn, self._worker = learner, learn, worker
        self._round: list[tuple[Experience, int]] = []
        self._demand = self._room = learner.demand()  # in transitions, and in lone rows
        self._job: Future[list[Mapping[str, float]]] | None = None

    def demand(self) -> int:
        return self._demand

    def learn(self, experience: Experience, step: int) -> list[Mapping[str, float]]:
        """Returns the metrics of whatever learning has reached the policy just now."""
        self._round.append((experience, step))
        lengths = np.diff(experience.segment_bounds()) - 1
        self._demand -= int(lengths.sum())
        self._room -= int(np.count_nonzero(lengths == 0))  # of agents that vanish at once
        if self._demand > 0 and self._room > 0:
            return []
        return self._turn() if self.ahead else self.finish()

    def finish(self) -> list[Mapping[str, float]]:
        """Learns from all that is left, and catches up."""
        return self._turn() + self._turn()

    def wait(self) -> None:
        """Until the learner is at rest. The policy doesn't change."""
        if self._job:
            self._job.exception()

    def _turn(self) -> list[Mapping[str, float]]:
        self.wait()  # while it is still known: a Ctrl-C here must not hide the job from the save
        job, parts, self._job, self._round = self._job, self._round, None, []
        metrics = job.result() if job else []
        if self.policy.version != self._learner.policy.version:
            self.policy.load_weights(self._learner.policy.weights())
            self.policy.version = self._learner.policy.version
        if self._learner.updates > self._updates:
            self.lag, self._updates = self._learner.updates - self._updates, self._learner.updates
        self._demand = self._room = self._learner.demand()
        if parts:
            self._job = self._worker.submit(lambda: [self._learn(*each) for each in parts])
        return metrics
