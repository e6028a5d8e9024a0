"""The one way to learn beside the game: as a job in the run's worker thread."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from torch import nn
from torch.utils.hooks import RemovableHandle

from trainers.learner import Job, Learner

Results: TypeAlias = list[Mapping[str, float]]


class Worker(ThreadPoolExecutor):
    """A run has one, so the order in which learners draw from torch's generator is fixed."""

    def __init__(self) -> None:
        super().__init__(1, "playbridge-learner")
        self.last_round: Future[Results] | None = None  # of any `threaded` learner


class Jobs:
    """One learner's jobs, one at a time: a whole round of `threaded`, or what it deferred."""

    def __init__(self, worker: Worker | None = None) -> None:
        self.on_defer: Callable[[Job], None] | None = None  # set while the loop takes such jobs
        self._worker = worker
        self._running: Future[Results] | None = None
        self._hook: RemovableHandle | None = None

    @property
    def busy(self) -> bool:
        """Whether there is a job whose results haven't been taken."""
        return self._running is not None

    def defer(self, job: Job) -> Mapping[str, float]:
        """A learner's `context.defer`."""
        if (accept := self.on_defer) is None:
            return job()
        self.on_defer = None  # one for each update
        accept(job)
        return {}

    def start(self, work: Callable[[], Results]) -> None:
        assert self._worker and not self._running
        self._running = self._worker.submit(work)

    def start_round(self, work: Callable[[], Results]) -> None:
        assert self._worker
        self.start(work)
        self._worker.last_round = self._running

    def wait_for_rounds(self) -> None:
        """A round draws random numbers, so a learner that isn't threaded takes its turn after."""
        if self._worker and self._worker.last_round:
            self._worker.last_round.exception()

    def protect(self, learner: Learner) -> None:
        """Until the job is taken, whoever asks for the learner's state waits for it."""
        if isinstance(learner, nn.Module):
            self._hook = learner.register_state_dict_pre_hook(self.wait)  # type: ignore[no-untyped-call]

    def wait(self, *_: object) -> None:
        if self._running:
            self._running.exception()

    def take(self) -> Results:
        """Waits for the job, and gives its metrics or raises its error."""
        self.wait()  # while it is still known: a Ctrl-C here must not hide the job from the save
        running, self._running = self._running, None
        if self._hook:
            self._hook.remove()
        return running.result() if running else []

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a learner is whole, and runs its jobs itself."""
        self.wait()
        return Jobs, ()
