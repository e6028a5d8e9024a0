"""One round of an evaluation: counts the episodes that the queues report, until it has enough."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from bridge import Ending, Harvest
from bridge.experience.episodes import Episode, Episodes, rows_of
from trainers.jobs.evaluate.shares import Seat, Shares
from trainers.play.games import DRAW, Event, Games, Party, Phase, party_name
from trainers.results.metrics import MOST_TAGS, Series

_CHECK_EVERY = 64  # exchanges between looks for seats that stay vacant
_PATIENCE_USED = 0.9  # the round must end before the players' supervisor gives the game up


class Rules(NamedTuple):
    episodes: int  # of each behavior, or games
    longest: int  # decisions, after which an episode counts as it stands
    silence_limit: int  # exchanges, after which a vacant seat isn't waited for
    patience: float | None  # seconds, after which a game that sends nothing isn't waited for


class Return(NamedTuple):
    """Of an episode, or of a stretch of `Rules.longest` decisions that was `cut` from one."""

    reward: float  # with the group's
    group_reward: float
    length: int
    game: tuple[object, ...]  # group mates who end together share it, and most of their luck
    cut: bool
    episode: Episode  # as it stood then


@dataclass
class _Seated:
    """A running episode's seat, and how much of the episode has been counted in cuts."""

    seat: Seat
    reward: float = 0.0
    group_reward: float = 0.0
    length: int = 0


class Referee:
    """`side_of` gives a behavior and team its contestant, 0 or 1, or None to leave it unscored.

    With `match`, it also counts the games of side 0.
    """

    def __init__(
        self, rules: Rules, side_of: Callable[[str, int], int | None], match: bool = False
    ) -> None:
        self.shares: defaultdict[tuple[str, int], Shares[Return]]  # by behavior and side
        self.shares = defaultdict(lambda: Shares(rules.episodes))
        self.match = _MatchReferee(rules) if match else None
        self.stats: dict[str, Series] = {}
        self.is_over = False
        self.game_fell_silent = False
        self._rules, self._side_of = rules, side_of
        self._seated: dict[int, _Seated] = {}  # by episode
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
                for episode, seat in zip(episodes, seats, strict=True):
                    self._seated[episode.id] = _Seated(seat)
                continue
            for episode in episodes:
                self._count(shares, episode, episode.length)
                shares.leave(self._seated.pop(episode.id).seat, self._exchanges)

    def _cut_long_episodes(self, running: Mapping[str, Episodes]) -> None:
        longest, most_uncounted = self._rules.longest, 0
        for side, behavior, episode in self._scored(running):
            answered = episode.length - 1  # the reward of its latest decision is still to come
            uncounted = answered - self._seated[episode.id].length
            if uncounted >= longest:
                self._count(self.shares[behavior, side], episode, answered)
            else:
                most_uncounted = max(most_uncounted, uncounted)
        self._next_cut = self._exchanges + longest - most_uncounted

    def _count(self, shares: Shares[Return], episode: Episode, length: int) -> None:
        """Counts an episode's first `length` decisions, less those that earlier cuts took."""
        seated, cut = self._seated[episode.id], episode.ending == Ending.OPEN
        group_reward = episode.group_reward - seated.group_reward
        reward = episode.reward - seated.reward + group_reward
        game = episode.player, episode.tick, party_name(episode)
        counted = Return(reward, group_reward, length - seated.length, game, cut, episode)
        is_sound = not episode.spoiled if cut else episode.has_return
        shares.record(seated.seat, counted if is_sound else None)
        seated.reward, seated.group_reward = episode.reward, episode.group_reward
        seated.length = length
        if self.match:
            self.match.note_played(episode, counted.length)

    def _check_shares(self) -> None:
        every: list[Shares[Return] | Shares[float]] = [*self.shares.values()]
        if self.match:
            every.append(self.match.shares)
        long_ago = self._exchanges - self._rules.silence_limit
        for shares in every:
            shares.retire(long_ago)
        self.is_over = all(shares.is_full() for shares in every) if self.shares else long_ago > 0

    def _check_silence(self, is_stalled: bool) -> None:
        """A game that stalls in mid-episode is left to the supervisor, which restarts a build."""
        if not (self._rules.patience and self._heard_at) or (is_stalled and self._seated):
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
                self.shares.leave(self._seats[party], exchange)
                del self._played[party]
            else:
                self.shares.record(self._seats.pop(party), party.result)
        for party, decisions in self._played.items():
            if decisions >= self._longest * len(party.members):  # a game with no end is a draw
                self.shares.record(self._seats[party], DRAW)
                self._played[party] = 0

    def note_played(self, episode: Episode, decisions: int) -> None:
        party = self._games.party_of(episode)
        if party is not None and party in self._played:
            self._played[party] += decisions
