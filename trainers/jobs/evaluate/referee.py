"""One round of an evaluation: counts the episodes that the queues report, until it has enough."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from bridge import Ending, Harvest
from bridge.experience.episodes import Episode, Episodes, rows_of
from trainers.jobs.evaluate.shares import Seat, Shares
from trainers.play.games import DRAW, Event, Games, Party, Phase
from trainers.results.metrics import MOST_TAGS, Series

_CHECK_EVERY = 64  # exchanges between looks for seats that stay vacant
_PATIENCE_USED = 0.9  # the round must end before the players' supervisor gives the game up


class Rules(NamedTuple):
    episodes: int  # of each behavior, or games
    longest: int  # decisions, after which an episode counts as it stands
    silence_limit: int  # exchanges, after which a vacant seat isn't waited for
    patience: float | None  # seconds, after which a game that sends nothing isn't waited for


class Referee:
    """`side_of` gives a behavior and team its contestant, 0 or 1, or None to leave it unscored.

    What it counts of an episode that was cut is the stretch up to the cut, with no `ending`.
    With `match`, it also counts the games of side 0.
    """

    def __init__(
        self, rules: Rules, side_of: Callable[[str, int], int | None], match: bool = False
    ) -> None:
        self.shares: defaultdict[tuple[str, int], Shares[Episode]]  # by behavior and side
        self.shares = defaultdict(lambda: Shares(rules.episodes))
        self.match = _MatchReferee(rules) if match else None
        self.stats: dict[str, Series] = {}
        self.is_over = False
        self.game_fell_silent = False
        self._rules, self._side_of = rules, side_of
        self._seats: dict[int, Seat] = {}  # by running episode
        self._cuts: dict[int, Episode] = {}  # how it stood at its last cut, if it has had one
        self._exchanges = 0
        self._next_cut = rules.longest  # the first exchange in which an episode could be too long
        self._heard_at: float | None = None

    def follow(self, harvest: Harvest) -> None:
        """Takes harvests of one exchange with each player."""
        if harvest.early:
            self._check_silence(is_stalled=harvest.waiting_for is not None)
            return
        self._exchanges += 1
        self._heard_at = None if harvest.breaks else time.monotonic()  # it may be starting again
        for key, value, aggregation, _ in harvest.stats:
            if math.isfinite(value) and (key in self.stats or len(self.stats) < MOST_TAGS):
                self.stats.setdefault(key, Series(aggregation)).add(value)

        events = self._scored({name: tally.events for name, tally in harvest.tallies.items()})
        self._apply(events)
        may_cut = self._exchanges >= self._next_cut
        if may_cut:
            self._cut_long_episodes({name: it.running for name, it in harvest.tallies.items()})
        if self.match:
            self.match.follow(events, self._exchanges)
        if events or may_cut or self._exchanges % _CHECK_EVERY == 0:
            self._check_shares()

    def _scored(self, tables: Mapping[str, Episodes]) -> list[Event]:
        return [
            Event(side, behavior, episode)
            for behavior, table in tables.items()
            for episode in rows_of(table)
            if (side := self._side_of(behavior, episode.team)) is not None
        ]

    def _apply(self, events: Sequence[Event]) -> None:
        def batch(event: Event) -> tuple[str, int, tuple[int, int], bool]:
            side, behavior, episode = event
            return behavior, side, (episode.player, episode.team), episode.ending == Ending.OPEN

        for (behavior, side, place, starting), alike in groupby(events, batch):
            shares, episodes = self.shares[behavior, side], [each.episode for each in alike]
            if starting:
                seats = shares.seat(place, [each.agent_id for each in episodes])
                self._seats.update(zip((each.id for each in episodes), seats, strict=True))
                continue
            for episode in episodes:
                self._count(shares, episode)
                shares.leave(self._seats.pop(episode.id), episode.agent_id, self._exchanges)

    def _cut_long_episodes(self, running: Mapping[str, Episodes]) -> None:
        longest, most_uncounted = self._rules.longest, 0
        for side, behavior, episode in self._scored(running):
            answered = episode.length - 1  # the reward of its latest decision is still to come
            uncounted = answered - (cut.length if (cut := self._cuts.get(episode.id)) else 0)
            if uncounted >= longest:
                self._count(self.shares[behavior, side], episode._replace(length=answered))
                self._cuts[episode.id] = episode._replace(length=answered)
            else:
                most_uncounted = max(most_uncounted, uncounted)
        self._next_cut = self._exchanges + longest - most_uncounted

    def _count(self, shares: Shares[Episode], episode: Episode) -> None:
        if cut := self._cuts.pop(episode.id, None):  # so much has been counted
            episode = episode._replace(
                reward=episode.reward - cut.reward,
                group_reward=episode.group_reward - cut.group_reward,
                length=episode.length - cut.length,
            )
        is_sound = not episode.spoiled if episode.ending == Ending.OPEN else episode.has_return
        shares.record(self._seats[episode.id], episode if is_sound else None)
        if self.match:
            self.match.note_played(episode)

    def _check_shares(self) -> None:
        every: list[Shares[Episode] | Shares[float]] = [*self.shares.values()]
        if self.match:
            every.append(self.match.shares)
        long_ago = self._exchanges - self._rules.silence_limit
        for shares in every:
            shares.retire(long_ago)
        self.is_over = all(shares.is_full() for shares in every) if self.shares else long_ago > 0

    def _check_silence(self, is_stalled: bool) -> None:
        """A game that stalls in mid-episode is left to the supervisor, which restarts a build."""
        if not (self._rules.patience and self._heard_at) or (is_stalled and self._seats):
            return
        if time.monotonic() - self._heard_at > _PATIENCE_USED * self._rules.patience:
            self.is_over = self.game_fell_silent = True


class _MatchReferee:
    """Each party of side 0 has a seat, whose results are those of its games."""

    def __init__(self, rules: Rules) -> None:
        self.shares: Shares[float] = Shares(rules.episodes)
        self._longest = rules.longest
        self._games = Games()
        self._seats: dict[Party, Seat] = {}  # until their games are decided
        self._played: dict[Party, int] = {}  # decisions, over the members of those that play

    def follow(self, events: Sequence[Event], exchange: int) -> None:
        for change, party in self._games.follow(events):
            if change is Phase.BEGAN:
                [self._seats[party]] = self.shares.seat(party.player, [party.name])
                self._played[party] = 0
            elif change is Phase.ENDED:
                self.shares.leave(self._seats[party], party.name, exchange)
                del self._played[party]
            else:
                self.shares.record(self._seats.pop(party), party.result)
        for party, decisions in self._played.items():
            if decisions >= self._longest * len(party.members):  # a game with no end is a draw
                self.shares.record(self._seats[party], DRAW)
                self._played[party] = 0

    def note_played(self, episode: Episode) -> None:
        party = self._games.party_of(episode)
        if party is not None and party in self._played:
            self._played[party] += episode.length
