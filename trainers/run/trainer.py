"""Calling a learner: under the guard, on its threads, and while the game plays on."""

import copy
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from bridge.experience.table import Experience
from bridge.findings import Findings
from trainers.accel.threads import Share, ThreadPlan, share_of
from trainers.learner import Job, Learner
from trainers.rewards.cloning import Cloning
from trainers.run.guard import Guard, copy_of_state
from trainers.run.worker import Jobs, Results


class Trainer:
    """Learns while the game waits, but for a job that the learner defers. Such a job changes no
    weight that acts, so the policy doesn't lag, and no number depends on the timing."""

    lag: int | None = None  # the gradient steps by which `policy` last trailed, if it trails

    def __init__(
        self,
        name: str,
        learner: Learner,
        jobs: Jobs,
        threads: ThreadPlan,
        accel: Callable[[], AbstractContextManager[None]],
        cloning: Cloning | None,
        findings: Findings | None = None,
        on_policy: bool = False,
    ) -> None:
        self.learner, self.policy = learner, learner.policy
        self._name, self._jobs, self._threads = name, jobs, threads
        self._accel, self._cloning, self._on_policy = accel, cloning, on_policy
        self._findings = findings or Findings(name)
        self._guard: Guard | None = None
        self._seconds = 0.0  # that the last update took
        self._before_job: dict[str, Any] = {}  # the state, while a job runs beside the game

    @property
    def rollbacks(self) -> int:
        return self._guard.rollbacks if self._guard else 0

    def demand(self) -> int:
        return self.learner.demand()

    def learn(self, experience: Experience, step: int) -> Results:
        """Returns the metrics of whatever learning has just ended."""
        due = self.learner.demand() <= len(experience)
        if due or not self._on_policy:  # until then, such a learner only gathers
            self._jobs.wait_for_rounds()
        return [*(self.wait() if due else ()), self._update(experience, step)]

    def wait(self) -> Results:
        """Until nothing changes the learner."""
        self._before_job = {}
        return [metrics for metrics in self._jobs.take() if self._accept(metrics)]

    def catch_up(self) -> Results:
        """Learns from all that is waiting, and plays with the result."""
        return self.wait()

    def begin(self) -> None:
        """Once the learner has its first weights."""

    def verify(self) -> None:
        """Before a save, and after `wait`: rolls back a state that isn't finite."""
        if self._guard:
            self._guard.verify()

    def state_beside_job(self) -> dict[str, Any] | None:
        """While a job runs: today's actor, and the rest as it was before the job, if finite."""
        if not (self._before_job and self._guard):
            return None
        state = self._before_job | self.policy.actor.state_dict(prefix="actor.")
        return state if self._guard.is_finite(state) else None

    def _update(self, experience: Experience, step: int) -> Mapping[str, float]:
        learner, jobs, threads = self.learner, self._jobs, self._threads
        self._guard = self._guard or Guard(self._name, learner, self._findings)
        before, began, later = learner.updates, time.perf_counter(), list[Job]()
        try:
            with share_of(threads, threads.learning) as share, self._accel():
                if threads.job and not jobs.busy:
                    beside_update = partial(self._start_beside_update, share)
                    jobs.on_defer = later.append if threads.beside_game else beside_update
                metrics = dict(learner.learn(experience, step))
                if self._cloning and (made := learner.updates - before):
                    metrics |= self._cloning.follow(learner.policy, made, step)
        finally:
            jobs.on_defer = None
        if threads.job and not threads.beside_game:
            metrics |= next(iter(jobs.take()), {})
        if learner.updates != before:
            self._seconds = time.perf_counter() - began
            # With a job to come, the guard looks at the rest once that has ended.
            if not (self._guard.accept_actor(metrics) if later else self._accept(metrics)):
                return {}
        for job in later:
            self._before_job = copy_of_state(learner)
            self._start(job)
            jobs.protect(learner)
        return metrics

    def _start_beside_update(self, share: Share, job: Job) -> None:
        self._start(job)
        share.resize(self._threads.job)  # the other half, until the update ends

    def _start(self, job: Job) -> None:
        def work() -> Results:
            with share_of(self._threads, self._threads.job), self._accel():
                return [job()]

        self._jobs.start(work)

    def _accept(self, metrics: Mapping[str, float]) -> bool:
        assert self._guard
        return self._guard.accept(metrics, self._seconds)


class ThreadedTrainer(Trainer):
    """`threaded`: the game plays with a copy of the policy, while the round before is the job.

    A round is as much experience as the learner demands. The copy gets its new weights when the
    next round is full, however early they were ready. So it lags by one round exactly, two rounds
    at most are in memory, and a seed still repeats a run.
    """

    def begin(self) -> None:
        policy = self.learner.policy
        # Rows of vectors take less time on the CPU than the way to a GPU that is busy learning.
        images = any(each.is_image for each in policy.actor.spec.sensors)
        light = not (images or policy.actor.settings.custom_network)
        self.policy = policy.snapshot() if light else copy.deepcopy(policy)
        self.policy.rng = policy.rng  # the one that checkpoints keep
        self.lag, self._updates = 0, self.learner.updates
        self._round: list[tuple[Experience, int]] = []
        self._demand = self._room = self.learner.demand()  # in transitions, and in lone rows

    def demand(self) -> int:
        return self._demand

    def learn(self, experience: Experience, step: int) -> Results:
        self._round.append((experience, step))
        lengths = np.diff(experience.segment_bounds()) - 1
        self._demand -= int(lengths.sum())
        self._room -= int(np.count_nonzero(lengths == 0))  # of agents that vanish at once
        return [] if self._demand > 0 and self._room > 0 else self._next_round()

    def wait(self) -> Results:
        """The policy doesn't change, and the metrics come with the weights."""
        self._jobs.wait()
        return []

    def catch_up(self) -> Results:
        begun = self.policy is not self.learner.policy
        return self._next_round() + self._next_round() if begun else []

    def _next_round(self) -> Results:
        self._jobs.wait()
        learner, parts, self._round = self.learner, self._round, []
        results = self._jobs.take()
        if self.policy.version != learner.policy.version:
            self.policy.load_weights(learner.policy.weights())
            self.policy.version = learner.policy.version
        if learner.updates > self._updates:
            self.lag, self._updates = learner.updates - self._updates, learner.updates
        self._demand = self._room = learner.demand()
        if parts:
            self._jobs.start_round(lambda: [self._update(*each) for each in parts])
        return results
