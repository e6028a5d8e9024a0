"""One round of an evaluation: follows the episodes, and stops play once each seat has its share."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bridge.experience.teams import waves
from bridge.players import AgentList, Break, Players, Report
from bridge.steps import Array, Steps
from trainers.jobs.evaluate.matches import Ending, Games
from trainers.jobs.evaluate.seats import Seats
from trainers.play.wrappers import PlayersWrapper
from trainers.results.metrics import MOST_TAGS, Series

_CHECK_EVERY = 64  # exchanges between looks for seats that have gone quiet


class Rules(NamedTuple):
    episodes: int  # of each behavior
    longest: int  # decisions, after which an episode counts as it stands
    silence_limit: int  # exchanges


class Episode(NamedTuple):
    reward: float  # with the group's
    group_reward: float
    length: int
    game: tuple[int, ...]  # group mates who end together share it, and most of their luck
    cut: bool


class Referee(PlayersWrapper):
    """`side_of` gives a behavior and team its contestant, 0 or 1, or None to leave it unscored.

    With `match`, it also counts who wins.
    """

    def __init__(
        self,
        players: Players,
        rules: Rules,
        side_of: Callable[[str, int], int | None],
        match: bool = False,
    ) -> None:
        super().__init__(players)
        self.seats: defaultdict[tuple[str, int], Seats[Episode]]  # by behavior and side
        self.seats = defaultdict(lambda: Seats(rules.episodes))
        self.games = Games(rules.episodes, rules.longest) if match else None
        self.stats: dict[str, Series] = {}
        self.is_over = False
        self._rules, self._side_of = rules, side_of
        self._tick = 0  # exchanges, over all players
        self._seen: set[int] = set()  # players

    def poll(self, timeout: float) -> Sequence[Report | Break]:
        if self.is_over:
            time.sleep(timeout)
            return ()
        events = self._players.poll(timeout)
        for event in events:
            if isinstance(event, Report):
                self._follow(event)
                continue
            for seats in self._all_seats():
                rows = seats.rows
                seats.lose(np.flatnonzero(rows["open"] & (rows["player"] == event.player)))
        for key, value, aggregation, _ in self._players.take_stats():
            if np.isfinite(value) and (key in self.stats or len(self.stats) < MOST_TAGS):
                self.stats.setdefault(key, Series(aggregation)).add(value)
        return events

    def _all_seats(self) -> list[Seats[Episode] | Seats[int]]:
        return [*self.seats.values(), *([self.games.seats] if self.games else [])]

    def _follow(self, report: Report) -> None:
        self._tick += 1
        self._seen.add(report.player)
        endings = [each for entries in report.lists for each in self._apply(report.player, entries)]
        if len(self.seats) > 1:
            self._lose_switched(report.player)
        if self.games:
            sides = [(side, seats.rows) for (_, side), seats in self.seats.items()]
            self.games.follow(report.player, self._tick, sides, endings)
        long_ago = self._tick - self._rules.silence_limit * len(self._seen)
        if check := self._tick % _CHECK_EVERY == 0:
            for seats in self._all_seats():
                seats.retire(long_ago)
        if endings or check:
            full = all(seats.is_full() for seats in self._all_seats())
            self.is_over = full if self.seats else long_ago > 0

    def _apply(self, player: int, entries: AgentList) -> list[Ending]:
        spec, team, steps = entries
        if (side := self._side_of(spec.name, team)) is None:
            return []
        seats, endings = self.seats[spec.name, side], []
        for at in waves(steps.agent_id.tolist(), steps.done.tolist()):
            found = seats.find(player, team, steps.agent_id[at].tolist())
            # A first decision's rewards follow no action, and nor do those of a zero-step episode.
            known, own = at[found >= 0], found[found >= 0]
            seats.rows["reward"][own] += steps.reward[known]
            seats.rows["group_reward"][own] += steps.group_reward[known]
            seats.rows["seen"][own] = self._tick
            if steps.done[at[0]]:
                last = (steps.reward[known] + steps.group_reward[known]).tolist()
                columns = seats.rows["group"][own].tolist(), last, steps.interrupted[known].tolist()
                endings += [Ending(side, *each) for each in zip(*columns, strict=True)]
                seats.leave(self._record(seats, own, cut=False))
                continue
            if (new := found < 0).any():
                found[new] = seats.begin(player, team, steps.agent_id[at[new]].tolist(), self._tick)
            self._decide(seats, found, steps, at)
        return endings

    def _decide(self, seats: Seats[Episode], own: Array, steps: Steps, at: Array) -> None:
        rows, groups = seats.rows, steps.group_id[at].astype(np.int64)
        alone = steps.agent_id[at].astype(np.uint32)
        rows["group"][own] = np.where(groups != 0, groups << 32, alone)
        if len(endless := own[rows["length"][own] >= self._rules.longest]):
            self._record(seats, endless, cut=True)
            for name in ("reward", "group_reward", "length"):
                rows[name][endless] = 0
        rows["length"][own] += 1

    def _record(self, seats: Seats[Episode], own: Array, cut: bool) -> Array:
        """Loses the episodes whose reward isn't a number, and returns the others."""
        rows = seats.rows
        finite = np.isfinite(rows["reward"][own] + rows["group_reward"][own])
        seats.lose(own[~finite])
        totals = rows[["reward", "group_reward", "length", "group"]]
        for seat in own[finite].tolist():
            reward, shared, length, group = totals[seat].tolist()
            seats.record(seat, Episode(reward + shared, shared, length, (self._tick, group), cut))
        sound: Array = own[finite]
        return sound

    def _lose_switched(self, player: int) -> None:
        """An id that has begun under one behavior has left the others, with no done."""
        here = [
            (seats, seats.rows["open"] & (seats.rows["player"] == player))
            for seats in self.seats.values()
        ]
        begun = [it.rows["holder"][own & (it.rows["began"] == self._tick)] for it, own in here]
        if len(ids := np.concatenate(begun)):
            for seats, own in here:
                earlier = own & (seats.rows["began"] < self._tick)
                seats.lose(np.flatnonzero(earlier & np.isin(seats.rows["holder"], ids)))
