"""The one estimator: from episodes to a mean return with a 95% interval.

The episodes that have ended are too often the short ones. So a sample is all the episodes that
began in some stretch of play, and one that is still running hands its weight to those that lasted
longer than it has so far. That is Kaplan and Meier's estimate, in Efron's form.
"""

import math
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from bridge import Array, Ending
from bridge.experience.episodes import NO_EPISODES, Episodes, Tally, join

FEW_EPISODES = 16  # fewer are too thin to rest anything on
_UNSEEN_TAIL = 50
_OPEN_ENDED = 0.2  # the share of the decisions, in episodes that outlast all that have ended
_MOST_KEPT = 20_000  # ended episodes, of each behavior
LEAST_RECENT, _MOST_RECENT = 32, 1000  # ended episodes behind a behavior's present score


class Estimate(NamedTuple):
    """The interval reaches so far `below` and `above` the mean: for ever, if nothing bounds it."""

    mean: float
    below: float
    above: float
    episodes: int = 0  # that have ended. In a `score`, group mates who end together are one

    @property
    def is_constant(self) -> bool:
        """Whether all its episodes had one result, which says nothing of how others might end."""
        return self.episodes > 0 and self.below + self.above <= 1e-5 * abs(self.mean)

    @property
    def interval(self) -> list[float] | None:
        """By the rule of three, 3 in so many may end as none has yet. Those are taken to lose as
        much as the others score, and unless that is above 0, to gain as much, or else 1."""
        mean, below, above = self.mean, self.below, self.above
        if self.is_constant:
            unseen = min(3 / self.episodes, 1.0)
            below, above = unseen * abs(mean), 0.0 if mean > 0 else unseen * (-mean or 1.0)
        return [mean - below, mean + above] if math.isfinite(below + above) else None

    @property
    def is_measured(self) -> bool:
        """Whether it is bounded, and from enough episodes for its interval to be trusted."""
        return self.episodes >= FEW_EPISODES and self.interval is not None

    def beats(self, other: "Estimate", by: float = 0.0, caution: float = 1.0) -> bool:
        """Whether the interval of the difference, times `caution`, lies above `by`. A constant one
        of fewer episodes may only have missed the other's rare outcome, so variances are pooled."""
        reach = caution * math.hypot(self.below, other.above)
        fewer, more = sorted((self, other), key=lambda each: each.episodes)
        if fewer.is_constant:
            reach *= math.sqrt(more.episodes / fewer.episodes)
        rounding = 1e-6 * abs(other.mean) + 1e-9  # rewards come as 32-bit floats
        return self.mean - other.mean > reach + by + rounding

    def to_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "interval": self.interval, "episodes": self.episodes}

    def __str__(self) -> str:
        if self.interval:
            return "{:.4g} ({:.4g} to {:.4g})".format(self.mean, *self.interval)
        return f"{self.mean:.4g} so far"


def estimate(values: Sequence[float] | Array, games: Iterable[Hashable] | None = None) -> Estimate:
    """Of whole results, at least one. Those of one game aren't independent, so count as one."""
    mean = math.fsum(values) / len(values)
    influence = np.asarray(values, np.float64) - mean
    return _with_interval(mean, influence, games or range(len(values)), len(values))


def score(episodes: Episodes, values: Array | None = None) -> Estimate | None:
    """The mean return, with the group's, or else the mean of `values`. None until one has ended.

    Give it a row for every episode that began in some stretch: its end, or else how it stands.
    """
    returns = episodes.reward + episodes.group_reward if values is None else values
    ended = (episodes.ending == Ending.TERMINAL) | (episodes.ending == Ending.INTERRUPTED)
    order = np.lexsort((episodes.id, ended, episodes.length))
    order = order[~episodes.spoiled[order]]
    episodes, returns, ended = episodes[order], returns[order].astype(np.float64), ended[order]
    if not ended.any():
        return None
    # Those that have outlasted every ended episode have no heirs, and count as they stand.
    heirless = np.arange(len(ended)) > np.flatnonzero(ended)[-1]
    counts = ended | heirless
    longer = np.arange(len(ended))[::-1].clip(min=1)
    weight = np.cumprod(np.r_[1.0, np.where(counts, 1.0, 1 + 1 / longer)[:-1]])
    mean = float(np.average(returns[counts], weights=weight[counts]))

    # Each episode's influence on the mean. A running one stands for the mean of its heirs.
    own = np.where(counts, weight * (returns - mean), 0.0)
    handed_on = np.where(counts, 0.0, _sum_from(own) / _sum_from(weight * counts) * weight)
    influence = own + handed_on - np.cumsum(np.r_[0.0, (handed_on / longer)[:-1]])
    result = _with_interval(mean, influence, _games(episodes), len({*_games(episodes[ended])}))
    if not heirless.any():
        return result

    # They may earn as much again, and then end with any reward that has ended an episode.
    share = weight[heirless].sum() / len(ended)
    again, last = float(returns[heirless].mean()), episodes.last_reward[ended]
    if values is not None:
        again, last = 0.0, returns[ended] - returns[heirless].mean()
    loss = share * (max(-again, 0) + max(-last.min(), 0))
    gain = share * (max(again, 0) + max(last.max(), 0))
    decisions = weight * counts * episodes.length
    if decisions[heirless].sum() > _OPEN_ENDED * decisions.sum():  # nobody knows how long they last
        loss, gain = math.inf if again < 0 else loss, math.inf
    return result._replace(below=float(result.below + loss), above=float(result.above + gain))


def success_of(episodes: Episodes) -> Estimate | None:
    """The mean of `Episode.success`, if they have one. A running episode hasn't succeeded yet."""
    known = ~np.isnan(episodes.success)
    if not known.any():
        return None
    return score(episodes, np.where(known, episodes.success, episodes.success[known].min()))


def average(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent means. Each side of the interval adds up as a standard error would."""
    means, below, above, episodes = zip(*estimates, strict=True)
    count = len(estimates)
    reach = math.hypot(*below) / count, math.hypot(*above) / count
    return Estimate(sum(means) / count, *reach, sum(episodes))


def t_975(freedom: int) -> float:
    """Abramowitz and Stegun's series 26.7.5, which is within 0.2% from 3 degrees of freedom."""
    series = sum(c / freedom**n for n, c in enumerate((1.96, 2.3723, 2.8225, 2.5558, 1.5895)))
    return {1: 12.706, 2: 4.303}.get(freedom, series)


def _with_interval(
    mean: float, influence: Array, games: Iterable[Hashable], episodes: int
) -> Estimate:
    """Student's interval misses too often when rewards are lopsided, as with rare failures. So the
    side of the long tail is stretched, by Johnson's correction of t for skewness. A small sample
    has mostly missed the end of its tail, so that is raised, by a factor found by simulation."""
    numbers: dict[Hashable, int] = {}
    errors = np.bincount([numbers.setdefault(each, len(numbers)) for each in games], influence)
    count = min(len(errors), episodes)
    if count < 2:
        return Estimate(mean, math.inf, math.inf, episodes)
    squares = float(errors @ errors)
    error, t = math.sqrt(squares * count / (count - 1)) / len(influence), t_975(count - 1)
    units = errors / (math.sqrt(squares) or 1)
    skew = float((units**3).sum())  # of the mean
    # Pearson's bound makes this 0 if there are only two values, which hide no tail.
    variety = min(max(len(errors) * (float((units**4).sum()) - skew**2) - 1, 0), 1)
    stretch = skew * (2 * t**2 + 1) / 6 * (1 + _UNSEEN_TAIL * variety / count)
    return Estimate(mean, max(t, t - stretch) * error, max(t, t + stretch) * error, episodes)


def _sum_from(values: Array) -> Array:
    """Of each value and all after it."""
    return np.cumsum(values[::-1])[::-1]


def _games(episodes: Episodes) -> Iterable[Hashable]:
    """Group mates who end together share a game, and most of their luck."""
    party = np.where(episodes.group_id != 0, episodes.group_id, -1 - np.arange(len(episodes)))
    return zip(episodes.player.tolist(), episodes.tick.tolist(), party.tolist(), strict=True)


@dataclass
class _Stretch:
    """The play up to a harvest that the clock didn't end, so that a seed repeats every score."""

    decisions: int = 0  # by its end, since `restart`


class _Ended(NamedTuple):
    """A tally's ended episodes, and how many had begun by then."""

    episodes: Episodes
    begun: int
    stretch: _Stretch


class RecentEpisodes:
    """One behavior's latest episodes, of those that began since `restart`.

    An episode's `id` here is its place in the order in which they began, over all players.
    """

    def __init__(self, guest: int = 0) -> None:
        self.guest = guest  # whose episodes these are; 0 for the behavior's own policy
        self.begun = self.ended = 0
        self._decisions, self._stretch = 0, _Stretch()  # since `restart`, and the one under way
        self._first = 0  # before this place, ended episodes may be missing
        self._places: dict[int, int] = {}  # of the running episodes, by the queues' id
        self._running = NO_EPISODES
        self._ended: deque[_Ended] = deque()
        self._kept = self._most_running = self._resting = 0

    def restart(self) -> None:
        """The game has changed, so no episode that has begun counts any more. Nor does the next of
        an agent that is between two: a game reads its parameters as the last one ends."""
        self._resting = self._most_running - len(self._running)
        self._places.clear()
        self._ended.clear()
        self._first, self._kept, self._decisions = self.begun, 0, 0

    def add(
        self, tally: Tally, left_out: Collection[int] = (), stale: bool = False, early: bool = False
    ) -> None:
        """Takes every tally. Only its `guest`'s episodes count, and none of the `left_out` teams.
        With `stale`, any of it may be from before the game had its latest parameters."""
        self._running, events = tally.running, tally.events
        self._most_running = max(self._most_running, tally.peak_live_agents)
        self._decisions += tally.decisions
        stretch, self._stretch = self._stretch, self._stretch if early else _Stretch()
        stretch.decisions = self._decisions
        if not len(events):
            return
        starts = events.ending == Ending.OPEN
        own = (events.guest == self.guest) & ~np.isin(events.team, list(left_out))
        counted = starts & own & ~(events.stale | stale)
        resting, self._resting = self._resting, max(self._resting - int(starts.sum()), 0)
        counted[np.flatnonzero(starts)[:resting]] = False
        for episode_id in events.id[counted].tolist():
            self._places[episode_id] = self.begun
            self.begun += 1
        if len(ended := self._placed(events[~starts])):
            self._ended.append(_Ended(ended, self.begun, stretch))
            self.ended += len(ended)
            self._kept += len(ended)
        while self._kept > _MOST_KEPT and len(self._ended) > 1:
            oldest, self._first, _ = self._ended.popleft()
            self._kept -= len(oldest)
        if len(self._places) > 2 * len(self._running):
            running = self._places.keys() & self._running.id.tolist()
            self._places = {each: self._places[each] for each in running}

    @property
    def running(self) -> Episodes:
        return self._placed(self._running)

    def since(self, begun: int) -> Episodes:
        """Those that began after `self.begun` had this value, ready for `score`."""
        begun = max(begun, self._first)
        newer = takewhile(lambda each: each.begun > begun, reversed(self._ended))
        episodes = join([*(each.episodes for each in newer), self.running])
        sample: Episodes = episodes[episodes.id >= begun]
        return sample

    def latest(self, least: int = LEAST_RECENT, most: int = _MOST_RECENT) -> Episodes:
        """Those that ended in the last tenth of play, and all that have begun since they did.

        It goes further back for the `least` number, and for one of each agent's.
        """
        mates = len(self._running) // max(len({*_games(self._running)}), 1)
        least, count, first = max(least * max(mates, 1), len(self._running)), 0, self.begun
        for ended, _, stretch in reversed(self._ended):
            wanted = max(least, most) if stretch.decisions > 0.9 * self._decisions else least
            if count >= wanted:
                return self.since(first)
            first = min(first, int(ended.id[count - wanted :].min()))
            count += len(ended)
        return self.since(first if count >= least else self._first)

    def _placed(self, episodes: Episodes) -> Episodes:
        places = np.array([self._places.get(each, -1) for each in episodes.id.tolist()], np.int64)
        known = episodes[places >= 0].view(np.recarray)
        known["id"] = places[places >= 0]
        return known
