"""Calling a learner: under the guard, on its threads, and with `threaded` beside the game."""

import copy
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from bridge import Experience, Findings
from trainers.accel.threads import Share, ThreadPlan, share_of
from trainers.config import Traits
from trainers.learner import Job, Learner
from trainers.learning import UpdateSchedule
from trainers.run.guard import Guard

Results: TypeAlias = list[Mapping[str, float]]

CLONING = "cloning"  # the module that `behavioral_cloning` adds to a learner

_start_job: ContextVar[Callable[[Job], None] | None] = ContextVar("start_job", default=None)


def defer(job: Job) -> Mapping[str, float]:
    """A learner's `context.defer`. An update's first job runs beside it, if a thread is free."""
    if (start := _start_job.get()) is None:
        return job()
    _start_job.set(None)
    start(job)
    return {}


class LearningThread(ThreadPoolExecutor):
    """A run has one, so the order in which learners draw from torch's generator is fixed."""

    def __init__(self) -> None:
        super().__init__(1, "playbridge-learner")
        self.last_round: Future[Results] | None = None  # of any `threaded` learner

    def wait_for_rounds(self) -> None:
        """A round draws random numbers, so whoever else does takes a turn after it."""
        if self.last_round:
            self.last_round.exception()


@dataclass
class Trainer:
    """Learns while the game waits."""

    learner: Learner
    traits: Traits
    findings: Findings
    thread: LearningThread
    threads: ThreadPlan
    accel: Callable[[], AbstractContextManager[None]]
    lag: int | None = None  # the gradient steps by which `policy` last trailed, if it trails
    _running: Future[Results] | None = field(default=None, init=False)  # in the learning thread

    def __post_init__(self) -> None:
        self.policy = self.learner.policy
        self.guard = Guard(self.learner, self.findings)

    def demand(self) -> int:
        return self.learner.demand()

    def learn(self, experience: Experience, step: int) -> Results:
        """Returns the metrics of whatever learning has just ended."""
        only_gathers = self.traits.on_policy and self.learner.demand() > len(experience)
        if not only_gathers:
            self.thread.wait_for_rounds()
        return [self._update(experience, step)]

    def catch_up(self) -> Results:
        """Learns from all that is waiting, and plays with the result."""
        return []

    def wait(self) -> None:
        """Until nothing changes the learner."""
        if self._running:
            self._running.exception()

    def _update(self, experience: Experience, step: int) -> Mapping[str, float]:
        learner, threads = self.learner, self.threads
        before, began = learner.updates, time.perf_counter()
        with share_of(threads, threads.learning) as share, self.accel():
            token = _start_job.set(partial(self._start_job, share) if threads.job else None)
            try:
                metrics = dict(learner.learn(experience, step))
            finally:
                _start_job.reset(token)
            if (cloning := getattr(learner, CLONING, None)) and learner.updates > before:
                metrics |= cloning.follow(learner.policy, learner.updates - before, step)
        if threads.job:
            for results in self._take_results():
                metrics |= results
        if learner.updates == before or self.guard.accept(metrics, time.perf_counter() - began):
            return metrics
        return {}

    def _start_job(self, share: Share, job: Job) -> None:
        def work() -> Results:
            with share_of(self.threads, self.threads.job), self.accel():
                return [job()]

        self._running = self.thread.submit(work)
        share.resize(max(self.threads.learning - self.threads.job, 1))  # the update has the rest

    def _take_results(self) -> Results:
        """Waits for the learning thread, and gives its metrics or raises its error."""
        self.wait()  # while the work is still known: a Ctrl-C here must not hide it from the save
        running, self._running = self._running, None
        return running.result() if running else []


class ThreadedTrainer(Trainer):
    """`threaded`: the game plays with a copy of the policy, while the round before is learnt.

    A round is as much experience as the learner demands. The copy gets its new weights when the
    next round is full, however early they were ready. So it lags by one round exactly, two rounds
    at most are in memory, and without `keeps_pace` a seed still repeats a run.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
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
        was_late = self._running is not None and not self._running.done()
        return [] if self._demand > 0 and self._room > 0 else self._next_round(was_late)

    def catch_up(self) -> Results:
        return self._next_round() + self._next_round()

    def _next_round(self, was_late: bool = False) -> Results:
        results = self._take_results()
        learner, parts, self._round = self.learner, self._round, []
        if isinstance(schedule := getattr(learner, "schedule", None), UpdateSchedule):
            schedule.keep_pace(was_late)
        if self.policy.version != learner.policy.version:
            self.policy.load_weights(learner.policy.weights())
            self.policy.version = learner.policy.version
        if learner.updates > self._updates:
            self.lag, self._updates = learner.updates - self._updates, learner.updates
        self._demand = self._room = learner.demand()
        if parts:
            self._running = self.thread.submit(lambda: [self._update(*each) for each in parts])
            self.thread.last_round = self._running
        return results
