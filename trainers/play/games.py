"""Who won a game of two sides. Self-play's Elo and `evaluate --tournament` both go by this."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from bridge import Break, Ending
from bridge.experience.episodes import Episode

WIN, DRAW, LOSS = 1.0, 0.5, 0.0
_ONE_STEP = 1.5  # times the usual reward, since steps vary


class Finish(NamedTuple):
    """How a game ended for one side."""

    last_reward: float  # with the group's
    usual_reward: float = 0.0  # what its earlier decisions paid, on average
    timed_out: bool = False

    @staticmethod
    def of(episode: Episode) -> "Finish":
        earlier = episode.total_reward - episode.last_reward
        usual = earlier / max(episode.length - 1, 1)
        return Finish(episode.last_reward, usual, episode.ending == Ending.INTERRUPTED)


def result(ours: Finish, theirs: Finish) -> float:
    """The side with the higher last reward wins.

    A lead that one ordinary step could have paid, such as unlike time penalties, is a draw. So is
    a time limit, unless it pays one side and not the other.
    """
    low, high = sorted([ours.last_reward, theirs.last_reward])
    usual = ours.usual_reward, theirs.usual_reward, ours.usual_reward - theirs.usual_reward
    if high - low <= _ONE_STEP * max(map(abs, usual)):
        return DRAW
    if (ours.timed_out or theirs.timed_out) and not low <= 0 < high:
        return DRAW
    return WIN if ours.last_reward == high else LOSS


class Event(NamedTuple):
    """An episode's start or end, on side 0 or 1."""

    side: int
    behavior: str
    episode: Episode


@dataclass(eq=False)
class Party:
    """A group, or an agent that is in none, during one game. It plays until all its members have
    ended, so whoever leaves early has lost nothing yet."""

    player: int
    side: int
    name: tuple[int, str, int]  # see `party_name`
    members: set[int] = field(default_factory=set)  # the ids of its running episodes
    finishers: list[Event] = field(default_factory=list)  # those that ended last, with a return
    result: float | None = None  # once it is decided, unless the game had no result

    @property
    def finish(self) -> Finish:
        return max(Finish.of(each.episode) for each in self.finishers)


def party_name(episode: Episode) -> tuple[int, str, int]:
    """It is the same from game to game, and unique within a player."""
    if episode.group_id:
        return episode.team, "group", episode.group_id
    return episode.team, "agent", episode.agent_id


class Phase(Enum):
    BEGAN = auto()
    ENDED = auto()
    DECIDED = auto()  # with or without a result; it comes in the same message or a later one


class Games:
    """Follows the parties of all players."""

    def __init__(self) -> None:
        self._players: defaultdict[int, _PlayerGames] = defaultdict(_PlayerGames)

    def follow(self, events: Iterable[Event]) -> Iterator[tuple[Phase, Party]]:
        """Takes whole messages' events, and tells what they mean for the parties of side 0."""
        for (player, tick), message in groupby(sorted(events, key=_message_of), _message_of):
            for change, party in self._players[player].apply(tick, list(message)):
                if party.side == 0:
                    yield change, party

    def results(
        self, events: Iterable[Event], breaks: Iterable[Break]
    ) -> Iterator[tuple[float, list[Event]]]:
        """Of each game that side 0 has played to a result, with the members that finished it."""
        for player, cause in breaks:
            if cause == "crash":  # its episodes may never be reported as ended
                self._players.pop(player, None)
        for phase, party in self.follow(events):
            if phase is Phase.DECIDED and party.result is not None:
                yield party.result, party.finishers

    def party_of(self, episode: Episode) -> Party | None:
        return self._players[episode.player].playing.get(party_name(episode))


def _message_of(event: Event) -> tuple[int, int]:
    return event.episode.player, event.episode.tick


class _PlayerGames:
    """The games in one player, which may have many arenas.

    The wire doesn't say who plays whom. So parties that have ended wait until their rivals must
    have ended too, and then the worst of one side is paired with the best of the other.
    """

    def __init__(self) -> None:
        self.playing: dict[tuple[int, str, int], Party] = {}
        self._waiting: tuple[list[Party], list[Party]] = [], []  # by side
        self._at_once: Counter[int] = Counter()  # by side, the parties that are playing
        self._most_at_once: Counter[int] = Counter()
        self._last_end = 0  # a tick
        self._sides_end_apart = False  # as in a game of turns

    def apply(self, tick: int, events: Sequence[Event]) -> Iterator[tuple[Phase, Party]]:
        if tick > self._last_end + 1 and self._is_balanced():
            yield from self._decide()
        ends = [each for each in events if each.episode.ending != Ending.OPEN]
        yield from self._end([each for each in ends if each.episode.began < tick])
        yield from self._begin([each for each in events if each.episode.ending == Ending.OPEN])
        yield from self._end([each for each in ends if each.episode.began == tick])

        # Where sides end apart, equal numbers may be the halves of different arenas' games.
        rounds = max(len(self._waiting[side]) / max(self._most_at_once[side], 1) for side in (0, 1))
        if not self._is_balanced():
            self._sides_end_apart = True
        elif rounds >= 1 or not self._sides_end_apart:
            yield from self._decide()
        if rounds >= 2:  # their rivals aren't coming
            yield from self._decide()

    def _begin(self, starts: Sequence[Event]) -> Iterator[tuple[Phase, Party]]:
        for side, _, episode in starts:
            name = party_name(episode)
            if name not in self.playing:
                self.playing[name] = Party(episode.player, side, name)
                self._at_once[side] += 1
                self._most_at_once[side] = max(self._most_at_once[side], self._at_once[side])
                yield Phase.BEGAN, self.playing[name]
            self.playing[name].members.add(episode.id)

    def _end(self, ends: Sequence[Event]) -> Iterator[tuple[Phase, Party]]:
        by_party: defaultdict[Party, list[Event]] = defaultdict(list)
        for event in ends:
            party = self.playing.get(party_name(event.episode))
            if party and event.episode.id in party.members:
                party.members.remove(event.episode.id)
                by_party[party].append(event)
        for party, last in by_party.items():
            if party.members:
                continue
            del self.playing[party.name]
            self._at_once[party.side] -= 1
            party.finishers = [each for each in last if each.episode.has_return]
            yield Phase.ENDED, party
            if any(each.episode.ending in (Ending.TERMINAL, Ending.INTERRUPTED) for each in last):
                self._waiting[party.side].append(party)
                self._last_end = last[0].episode.tick
            else:
                yield Phase.DECIDED, party

    def _is_balanced(self) -> bool:
        """Whether the same share of each side is waiting. One side may have more parties."""
        ours, theirs = map(len, self._waiting)
        return ours == theirs or ours * self._most_at_once[1] == theirs * self._most_at_once[0] > 0

    def _decide(self) -> Iterator[tuple[Phase, Party]]:
        (ours, theirs), self._waiting = self._waiting, ([], [])
        worst_first = sorted((it for it in ours if it.finishers), key=lambda it: it.finish)
        best_first = sorted((it.finish for it in theirs if it.finishers), reverse=True)
        if not theirs:  # a side that never ends is paid nothing for it
            best_first = [Finish(0.0)]
        if best_first:
            for rank, party in enumerate(worst_first):
                rival = best_first[int((rank + 0.5) / len(worst_first) * len(best_first))]
                party.result = result(party.finish, rival)
        for party in ours:
            yield Phase.DECIDED, party
