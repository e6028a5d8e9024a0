"""Plays the games: takes what players report to the queues, and the policies' answers back."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bridge.experience.episodes import Tally
from bridge.experience.intake import Intake, QueueLimits
from bridge.experience.queues import TrajectoryQueues
from bridge.experience.table import Experience
from bridge.players import Break, Players, Report, Sampler, Stat
from bridge.specs import BehaviorSpec
from bridge.steps import Actions, Policy

MOST_EXCHANGES = 50
_MOST_READY_BYTES = 32_000_000


class Arrival(NamedTuple):
    """A team that has no policy yet. Its player waits until it is assigned one."""

    spec: BehaviorSpec
    team: int


@dataclass
class Harvest:
    """What a stretch of play brought, by behavior.

    One that the clock ended is `early`, and holds no experience: which rows come together then
    depends on the games alone, so a seed can repeat a run.
    """

    experience: dict[str, Experience] = field(default_factory=dict)
    tallies: dict[str, Tally] = field(default_factory=dict)
    stats: list[Stat] = field(default_factory=list)
    stat_ticks: list[int] = field(default_factory=list)  # of the message that brought each stat
    arrivals: list[Arrival] = field(default_factory=list)
    breaks: list[Break] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # game, bridge, inference
    waiting_for: str | None = None
    early: bool = False
    stale: bool = False  # some of it was played before the last reset or change of parameters

    @property
    def idle(self) -> bool:
        """Whether its time went on waiting for a game to start or go on, rather than on play."""
        decided = any(each.decisions for each in self.tallies.values())
        return self.early and self.waiting_for is not None and not decided


class Collector:
    """Runs `players` with the policies that it is given.

    With `policy_for`, each behavior gets that policy as it appears, and whole trajectories are
    kept. Otherwise new teams show as `Harvest.arrivals`, to be `assign`ed. A harvest spans at most
    `most_exchanges`, whatever the demand, so the queues are drained that often.
    """

    def __init__(
        self,
        players: Players,
        limits: QueueLimits | None = None,
        *,
        policy_for: Callable[[BehaviorSpec], Policy] | None = None,
        origin: int = 0,
        most_exchanges: int = MOST_EXCHANGES,
    ) -> None:
        self.players = players
        self._queues = TrajectoryQueues(limits, origin)
        self._policy_for = policy_for
        self._held: Sequence[Report | Break] = ()
        self._exchanges, self._most_exchanges = 0, most_exchanges

    def assign(self, spec: BehaviorSpec, team: int, policy: Policy, intake: Intake | None) -> None:
        """Says who answers a team's decisions, and how its rows are kept: with None, not at all."""
        self._queues.assign(spec, team, policy, intake)

    def collect(
        self,
        demand: Mapping[str, int] | None = None,
        timeout: float = math.inf,
        most_bytes: int = _MOST_READY_BYTES,
        until: Callable[[dict[str, Tally]], bool] | None = None,
    ) -> Harvest:
        """Plays until some behavior has its `demand` of transitions ready, or for a short stretch.

        It also returns for an arrival, for a break, once `most_bytes` are ready, once `until` holds
        for its tallies, and after `timeout` seconds; with 0, after one round of exchanges at most.
        """
        harvest, wanted = Harvest(), list((demand or {}).items())
        began, busy = time.perf_counter(), time.thread_time()
        self._queues.inference_seconds = 0.0
        while True:
            left = min(max(began + timeout - time.perf_counter(), 0.0), 1.0)
            events, self._held = self._held or self.players.poll(left), ()
            self._serve(events, harvest)
            for stat in self.players.take_stats():
                harvest.stats.append(stat)
                harvest.stat_ticks.append(self._queues.tick(stat.player))
            is_due = self._is_due(wanted, most_bytes) or (until and until(self._queues.tallies()))
            if is_due or harvest.arrivals or harvest.breaks:
                harvest.experience, self._exchanges = self._queues.drain(), 0
                break
            if time.perf_counter() - began >= timeout:
                harvest.early = True
                break
        harvest.tallies = self._queues.take_tallies()
        harvest.waiting_for = self.players.waiting_for
        whole, inference = time.perf_counter() - began, self._queues.inference_seconds
        busy = min(max(time.thread_time() - busy, inference), whole)
        harvest.seconds = {"game": whole - busy, "bridge": busy - inference, "inference": inference}
        return harvest

    def reset(self) -> None:
        self.players.reset()

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self.players.set_parameters(parameters)
        self._queues.note_new_parameters()

    def finish(self) -> Harvest:
        """The last harvest, with every row that is left. Running episodes count as no ending."""
        tallies = self._queues.take_tallies()
        self._queues.abandon()
        for name, last in self._queues.take_tallies().items():
            tallies[name].left_out.update(last.left_out)
        return Harvest(self._queues.drain(), tallies)

    def _is_due(self, wanted: list[tuple[str, int]], most_bytes: int) -> bool:
        return (
            self._exchanges >= self._most_exchanges
            or any(self._queues.ready(name) >= max(count, 1) for name, count in wanted)
            or self._queues.ready_bytes >= most_bytes
        )

    def _serve(self, events: Sequence[Report | Break], harvest: Harvest) -> None:
        reports = [event for event in events if isinstance(event, Report)]
        arrivals = {
            (spec.name, team): Arrival(spec.with_parts_split(), team)
            for report in reports
            for spec, team, _ in report.lists
            if not self._queues.is_assigned(spec.name, team)
        }
        if self._policy_for:
            for spec, team in arrivals.values():
                self.assign(spec, team, self._policy_for(spec), Intake())
        elif arrivals:
            self._held, harvest.arrivals = events, list(arrivals.values())
            return

        if early_answers := self._queues.act_early(reports):
            self._reply(reports, early_answers)
        asked = []
        for event in events:
            if isinstance(event, Report):
                asked += self._queues.observe(event)
            else:
                self._queues.abandon(event.player)
                harvest.breaks.append(event)
        answers = self._queues.answer(asked, early_answers)
        if not early_answers:
            self._reply(reports, answers)

    def _reply(self, reports: Sequence[Report], answers: list[Actions | None]) -> None:
        remaining = iter(answers)
        for report in reports:
            self.players.reply(report.player, [next(remaining) for _ in report.lists])
        self._exchanges += len(reports)
