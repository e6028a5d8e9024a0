"""A cluster of collectors, which the training loop takes for one."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bridge import BehaviorSpec, Harvest, Intake, PlayerError, Policy, QueueLimits, Sampler
from bridge.experience.episodes import NO_EPISODES, Tally, join
from bridge.link.settings import BUILD_TIMEOUT, PlayerSettings
from trainers.cluster.harvests import merge
from trainers.cluster.messages import Assignment, Launch, Orders, Remote
from trainers.cluster.slot import ActorSlot

MOST_LAG = 2  # rounds
FLIGHT_BYTES = 128_000_000  # of experience, which all calls together ask for at most
GRACE = 5.0  # seconds
_DEPTH = 2  # calls to an actor at a time, so that it plays on while one travels
_LEAST_QUOTA = 128  # decisions in a call, below which its cost shows
_IDLE_QUOTA = 1024  # for when nobody learns
_TICK = 0.25  # seconds; a longer spell counts as this much, since we may have been suspended
_FINISH_SECONDS = 20.0  # seconds for the last deliveries


@dataclass
class Round(Harvest):
    """The deliveries since the last round, as one harvest."""

    decisions_by_lag: Counter[int] = field(default_factory=Counter)


class Cluster:
    """Implements `Source`. Actors play only on a call, so a slow learner slows them.

    A *round* hands the learner what has come. Every call carries the newest weights, and its *lag*
    is the number of rounds with experience between it and its answer. The learner waits rather
    than let that pass `MOST_LAG`, but only for `GRACE`: rows that come later are left out.
    An actor is replaced after a minute's silence, or as long as players may take if that is longer.
    """

    def __init__(
        self, start: Callable[[], Remote], actors: int, players: PlayerSettings, limits: QueueLimits
    ) -> None:
        self._actors, self._players, self._limits = actors, players, limits
        self._patience = max(players.timeout_wait or 0.0, BUILD_TIMEOUT)
        self._orders = Orders(most_bytes=FLIGHT_BYTES // (actors * _DEPTH))  # as they stand
        self._policies: dict[tuple[str, int], Policy] = {}  # by behavior and team
        self._round = self._generation = 0
        self._largest_demand: dict[str, int] = {}  # by behavior
        self._held: list[Harvest] = []
        self._lags: Counter[int] = Counter()
        self._oldest_generation = math.inf  # of the held deliveries
        self.slots = [ActorSlot(n, start, partial(self._launch, n)) for n in range(actors)]

    def assign(self, spec: BehaviorSpec, team: int, policy: Policy, intake: Intake | None) -> None:
        if intake and intake.most_waiting:  # each actor sees its own part of a crowd
            intake = replace(intake, most_waiting=-(-intake.most_waiting // self._actors))
        self._policies[spec.name, team] = policy
        self._orders.assignments[spec.name, team] = Assignment(spec, id(policy), intake)

    def reset(self) -> None:
        self._orders.resets += 1
        self._generation += 1

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self._orders.parameters.update(parameters)
        self._generation += 1

    def collect(self, demand: Mapping[str, int], timeout: float) -> Round:
        began, busy = time.perf_counter(), time.thread_time()
        self._largest_demand = {
            n: max(count, self._largest_demand.get(n, 1)) for n, count in demand.items()
        }
        for slot in self.slots:
            self._take_answers(slot)
        while True:
            left, due = began + timeout - time.perf_counter(), self._is_due(demand)
            ending = (due or left <= 0) and not self._has_straggler()
            if ending or not due:  # before the learner gets busy, so that the actors are too
                self._send_orders()
            if ending or left <= 0:
                break
            self._wait(min(left, _TICK))
            for slot in self.slots:
                self._take_answers(slot)
                self._check_silence(slot)
        harvest = self._hand_over() if ending else Round(early=True)
        harvest.waiting_for = self._waiting_for()
        whole = time.perf_counter() - began
        busy = min(time.thread_time() - busy, whole)
        harvest.seconds = {"game": whole - busy, "bridge": busy}  # the actors count as the game
        return harvest

    def finish(self) -> Round:
        """Closes the games, and gathers their last rows from the actors that answer in time."""
        slots = [slot for slot in self.slots if slot.started]
        for slot in slots:
            slot.send(Orders(finish=True))
        wait([call.answer for slot in slots for call in slot.calls], _FINISH_SECONDS)
        for slot in slots:
            try:
                while slot.calls:
                    self._hold(slot.receive())
            except Exception as error:  # whatever became of it, the run must be saved
                reason = str(error).strip().partition("\n")[0] or "it didn't answer in time."
                cure = "Learning had ended, so only a recording lacks them."
                slot.findings.warn("last-rows-lost", f"{slot} gave no last rows: {reason}", cure)
        harvest = self._hand_over()
        harvest.arrivals = []
        return harvest

    def close(self) -> None:
        for slot in self.slots:
            slot.kill()

    def _launch(self, number: int, replacements: int) -> Launch:
        """Players keep their numbers, but get new seeds: they would repeat their episodes."""
        players, earlier = self._players, replacements * self._actors
        seed = players.seed + earlier * players.num_envs
        players = replace(players, first_player=number * players.num_envs, seed=seed)
        origin = earlier + number
        return Launch(players, self._limits, origin, str(Path.cwd()), version("playbridge"))

    def _send_orders(self) -> None:
        """All calls together ask for about as much as the learner takes at once."""
        calls = self._actors * _DEPTH
        quota = {
            name: max(-(-most // calls), _LEAST_QUOTA)
            for name, most in self._largest_demand.items()
        }
        self._orders.quota = quota or {name: _IDLE_QUOTA for name, _ in self._policies}
        for slot in self.slots:
            while slot.started and len(slot.calls) < _DEPTH:
                orders = slot.tailor(self._orders, self._policies.values())
                slot.send(orders, self._round, self._generation)

    def _wait(self, seconds: float) -> None:
        began, asked = time.monotonic(), [slot for slot in self.slots if slot.calls]
        wait([slot.calls[0].answer for slot in asked], seconds, FIRST_COMPLETED)
        for slot in asked:
            slot.silence += min(time.monotonic() - began, _TICK)

    def _take_answers(self, slot: ActorSlot) -> None:
        while slot.calls and (call := slot.calls[0]).answer.done():
            if error := call.answer.exception():
                self._hold(slot.replace(str(error).strip() or type(error).__name__))
                return
            harvest, lag = slot.receive(), self._round - call.round
            if decisions := sum(tally.decisions for tally in harvest.tallies.values()):
                self._oldest_generation = min(self._oldest_generation, call.generation)
            if lag > MOST_LAG and harvest.experience:
                slot.findings.warn(
                    "rows-too-old",
                    f"{slot} was held up, so its latest rows are too old to use.",
                    "If its node is overloaded, lower --actors or --num-envs.",
                )
                for name, table in harvest.experience.items():
                    left_out = harvest.tallies.setdefault(name, Tally()).left_out
                    left_out["too_old"] += len(table.transitions)
                harvest.experience = {}
            elif lag <= MOST_LAG and decisions:
                self._lags[lag] += decisions
                slot.peak_lag = max(slot.peak_lag, lag)
            self._hold(harvest)

    def _check_silence(self, slot: ActorSlot) -> None:
        if slot.silence <= self._patience:
            return
        wait = f"{self._patience:g} s"
        if slot.started:
            self._hold(slot.replace(f"it hasn't answered for {wait}."))
        elif not slot.replacements or all(
            not each.started and each.silence > self._patience for each in self.slots
        ):
            raise PlayerError(
                f"Actor {slot.number} didn't start in {wait}. Each actor needs a free CPU in Ray: "
                "see `ray status`, then add a node or lower --actors. If the nodes are only slow, "
                "raise --timeout-wait."
            )

    def _hold(self, harvest: Harvest) -> None:
        """Keeps a delivery for the next round, with the live agents of all the actors."""
        known = self._policies
        harvest.arrivals = [it for it in harvest.arrivals if (it.spec.name, it.team) not in known]
        for name, tally in harvest.tallies.items():
            tally.running = join([slot.running.get(name, NO_EPISODES) for slot in self.slots])
            tally.peak_live_agents += len(tally.running) - tally.live_agents
            tally.live_agents = len(tally.running)
        self._held.append(harvest)

    def _is_due(self, demand: Mapping[str, int]) -> bool:
        rows, size = Counter[str](), 0
        for harvest in self._held:
            for name, table in harvest.experience.items():
                rows[name] += len(table.transitions)
                size += table.nbytes
        return (
            any(each.arrivals or each.breaks or not demand for each in self._held)
            or any(rows[name] >= max(count, 1) for name, count in demand.items())
            or size >= FLIGHT_BYTES
        )

    def _has_straggler(self) -> bool:
        """Whether one more round would take a call past the limit on lag."""
        return any(each.experience for each in self._held) and any(
            self._round - slot.calls[0].round >= MOST_LAG and slot.silence < GRACE
            for slot in self.slots
            if slot.started and slot.calls
        )

    def _hand_over(self) -> Round:
        harvest = Round(**vars(merge(self._held)), decisions_by_lag=self._lags)
        harvest.stale = self._oldest_generation < self._generation
        self._round += bool(harvest.experience)
        self._held, self._lags, self._oldest_generation = [], Counter(), math.inf
        return harvest

    def _waiting_for(self) -> str | None:
        wants = [
            slot.waiting_for if slot.started else f"actor {slot.number} to start"
            for slot in self.slots
        ]
        return wants[0] if all(wants) else None
