"""One actor's place in a run, which outlasts the actors that fill it."""

import logging
import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, NamedTuple

from bridge import Break, Ending, Findings, Harvest, PlaybridgeError, PlayerError, Policy
from bridge.experience.episodes import Episodes, Tally
from trainers.cluster.messages import Assignment, Delivery, Launch, Orders, Remote, policy_update

logger = logging.getLogger(__name__)

MOST_LOSSES = 3  # in a row, of actors that never played


class ActorCall(NamedTuple):
    answer: Future[bytes]
    round: int  # the learner's, when the orders went out
    generation: int  # how often the games had been reset or changed by then


class ActorSlot:
    """`launch` gives the first orders for the slot's actor number 0, 1, and so on."""

    def __init__(
        self, number: int, start: Callable[[], Remote], launch: Callable[[int], Launch]
    ) -> None:
        self.number = number
        self.node: str | None = None
        self.steps = self.bytes = self.replacements = self.peak_lag = 0
        self._start, self._launch = start, launch
        self._losses = 0
        self.findings = Findings()
        self._fill()

    def _fill(self) -> None:
        """Starts an actor, which knows nothing yet."""
        launch = self._launch(self.replacements)
        first = launch.players.first_player
        self._players = range(first, first + launch.players.num_envs)
        self._remote = self._start()
        self._assignments: dict[tuple[str, int], Assignment] = {}
        self._sent: dict[int, tuple[Policy, int]] = {}  # with the version that the actor has
        self.pid: int | None = None  # None until it has started
        self.running: dict[str, Episodes] = {}  # by behavior, at its latest delivery
        self.waiting_for: str | None = None
        self.calls: deque[ActorCall] = deque()
        self.silence = 0.0  # seconds for which the learner has waited for it in vain
        self.send(Orders(launch))

    def __str__(self) -> str:
        return f"Actor {self.number}" + (f" on {self.node}" if self.node else "")

    @property
    def started(self) -> bool:
        return self.pid is not None

    def tailor(self, orders: Orders, policies: Iterable[Policy]) -> Orders:
        """With only the assignments and the parts of `policies` that this actor lacks."""
        known, self._assignments = self._assignments, dict(orders.assignments)
        assignments = {key: it for key, it in self._assignments.items() if it != known.get(key)}
        versions = {key: version for key, (_, version) in self._sent.items()}
        # The policies are kept too, or a new one could take the id of one that has been freed.
        self._sent = {id(policy): (policy, policy.version) for policy in policies}
        updates = {key: policy_update(it, versions.get(key)) for key, (it, _) in self._sent.items()}
        return replace(orders, assignments=assignments, policies=updates)

    def send(self, orders: Orders, round: int = 0, generation: int = 0) -> None:
        data = pickle.dumps(orders, pickle.HIGHEST_PROTOCOL)
        self.calls.append(ActorCall(self._remote.call(data), round, generation))
        self.bytes += len(data)

    def receive(self) -> Harvest:
        """The answer to the oldest call. Raises what the actor has raised, or TimeoutError."""
        data = self.calls.popleft().answer.result(timeout=0)
        delivery: Delivery = pickle.loads(data)
        harvest, self.node, self.pid, log, findings = delivery
        self.bytes += len(data)
        for level, text in log:
            logger.log(level, "%s: %s", self, text)
        for finding, about in findings:
            Findings().add(finding, about)  # the run, which listens, drops those that repeat
        if isinstance(harvest, PlaybridgeError):
            raise type(harvest)(f"{self}: {harvest}")
        self.silence, self.waiting_for = 0.0, harvest.waiting_for
        for name, tally in harvest.tallies.items():
            self.steps += tally.decisions
            self.running[name] = tally.running
            self._losses = 0 if tally.decisions else self._losses
        return harvest

    def replace(self, reason: str) -> Harvest:
        """Asks for a new actor. To the learner, it is as if the old one's players had crashed."""
        self.kill()
        self._losses += 1
        if self._losses > MOST_LOSSES:
            raise PlayerError(
                f"{self} was lost {self._losses} times in a row. The last time: {reason}\n"
                "Check that every node has playbridge installed, and memory to spare."
            )
        self.findings.warn(
            "actor-lost",
            f"{self} is lost, and will be replaced: {reason.splitlines()[0]}",
            "Its undelivered steps are lost too. Check that its node has memory to spare.",
            about=str(self.number),
        )
        lost = Harvest(breaks=[Break(player, "crash") for player in self._players])
        for name, running in self.running.items():
            lost.tallies[name] = Tally(endings=Counter({Ending.ABANDONED: len(running)}))
        self.replacements += 1
        self._fill()
        return lost

    def kill(self) -> None:
        self._remote.kill()
        self.calls.clear()

    def report(self) -> dict[str, Any]:
        """Its entry in summary.json."""
        names = "steps", "bytes", "replacements", "peak_lag", "node", "pid"
        return {name: getattr(self, name) for name in names}
