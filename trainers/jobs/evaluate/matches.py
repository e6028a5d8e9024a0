"""Who wins a game, and what wins say of a policy's strength."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridge.steps import Array
from trainers.jobs.evaluate.seats import Seats

MEAN_RATING = 1200.0


class Ending(NamedTuple):
    """Of one agent's episode. An agent in no group is a group of its own."""

    side: int
    group: int
    reward: float  # the last one, with the group's
    interrupted: bool


class Match(NamedTuple):
    """Counted for `a`."""

    a: int
    b: int
    wins: int
    draws: int
    losses: int

    @property
    def is_clear(self) -> bool:
        """By the sign test, at 5%."""
        return abs(self.wins - self.losses) - 1 > 1.96 * math.sqrt(self.wins + self.losses)


class Games:
    """Each group of side 0 has a seat, whose results are 1, 0 or -1 for a win, draw or loss.

    A game lasts until all of a group's members have ended. Whoever leaves early loses nothing yet.
    """

    def __init__(self, total: int, longest: int) -> None:
        self.seats: Seats[int] = Seats(total)
        self._longest = longest

    def follow(
        self, player: int, tick: int, agents: Sequence[tuple[int, Array]], endings: list[Ending]
    ) -> None:
        """After each message. `agents` has the side and the seats' rows of each behavior."""
        going_on: list[set[int]] = [set(), set()]  # by side, groups with a member from before
        playing, asked = set[int](), set[int]()
        for side, rows in agents:
            live = rows[rows["open"] & (rows["player"] == player)]
            going_on[side].update(live["group"][live["began"] < tick].tolist())
            if side == 0:
                playing.update(live["group"].tolist())
                asked.update(live["group"][live["seen"] == tick].tolist())
        over = [each for each in endings if each.group not in going_on[each.side]]
        for group, result in _results(over).items():
            if (found := self.seats.find(player, 0, [group]))[0] >= 0:
                self.seats.record(found[0], result)
                self.seats.leave(found)

        rows = self.seats.rows
        games = np.flatnonzero(rows["open"] & (rows["player"] == player))
        self.seats.lose(games[~np.isin(rows["holder"][games], list(playing))])
        groups = np.array(sorted(asked), int)
        found = self.seats.find(player, 0, groups.tolist())
        found[found < 0] = self.seats.begin(player, 0, groups[found < 0].tolist(), tick)
        rows = self.seats.rows
        rows["seen"][found] = tick
        rows["length"][found] += 1
        for seat in found[rows["length"][found] > self._longest].tolist():
            self.seats.record(seat, 0)
            rows["length"][seat] = 1


def _results(endings: Sequence[Ending]) -> dict[int, int]:
    """For the groups of side 0 whose games have ended in one message.

    The wire doesn't say who played whom, so the lowest of one side is paired with the highest of
    the other. Where the two sides don't end together, a game is taken to be zero-sum.
    """
    ranked = sorted(endings, key=lambda each: each.reward)  # so a group keeps its highest
    groups = sorted({it[:2]: it for it in ranked}.values(), key=lambda each: each.reward)
    ours, theirs = ([it for it in groups if it.side == side] for side in (0, 1))
    paired = len(ours) == len(theirs)
    against = [it.reward for it in reversed(theirs)] if paired else [-it.reward for it in ours]
    results = {}
    for (_, group, reward, interrupted), other in zip(ours, against, strict=True):
        timed_out = interrupted and not (paired and reward * other < 0)
        results[group] = 0 if timed_out else (reward > other) - (reward < other)
    return results


def ratings(matches: Sequence[Match]) -> dict[int, float]:
    """On Elo's scale, fitted to all games at once: Bradley and Terry's model by Zermelo's
    iteration. Each pair gets one more draw, so that a clean sweep has a finite rating."""
    if not matches:
        return {}
    count = 1 + max(each.b for each in matches)
    points = np.zeros((count, count))
    for a, b, wins, draws, losses in matches:
        points[a, b], points[b, a] = wins + (draws + 1) / 2, losses + (draws + 1) / 2
    strength, games = np.ones(count), points + points.T
    for _ in range(2000):
        strength = points.sum(axis=1) / (games / np.add.outer(strength, strength)).sum(axis=1)
        strength /= np.exp(np.log(strength).mean())
    return dict(enumerate((MEAN_RATING + 400 * np.log10(strength)).tolist()))
