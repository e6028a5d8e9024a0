"""Which decision of the opponent answers which, in a game of turns. The wire doesn't say."""

from itertools import pairwise

import numpy as np

from bridge import Array, Experience
from trainers.config.network import BoardSettings

LEAST_AGREEMENT = 0.8  # not 1, since a pass changes nothing
MOST_CANDIDATES = 16  # for an episode's opponent: those with the nearest agent ids
MOST_IMBALANCE = 0.2  # of the results: other rewards, and by how much results fail to cancel


class Turns:
    """Two episodes are one game if they are of two teams, end together, never decide at once, and
    see the same cells change, as no other two do. So a game with hidden moves has no such pairs.
    The opponent's value is the opposite of one's own only if results cancel and little else pays.
    """

    def __init__(self, board: BoardSettings) -> None:
        self._board = board
        self._results = self._imbalance = 0.0

    def answers(self, table: Experience) -> Array:
        """For each row, the opponent's decision that came straight after it, or -1."""
        answers, reward = np.full(len(table), -1), table.reward + table.group_reward
        for ours, theirs in self._games(table):
            results = reward[[ours[-1], theirs[-1]]]
            self._results += np.abs(results).sum()
            self._imbalance += abs(results.sum()) + np.abs(reward[[*ours[:-1], *theirs[:-1]]]).sum()
            turns = np.concatenate([ours[:-1], theirs[:-1]])
            turns = turns[table.tick[turns].argsort()]
            passes_over = table.team[turns[:-1]] != table.team[turns[1:]]
            answers[turns[:-1][passes_over]] = turns[1:][passes_over]
        is_zero_sum = self._imbalance < MOST_IMBALANCE * self._results
        return answers if is_zero_sum else np.full(len(table), -1)

    def _games(self, table: Experience) -> list[tuple[Array, Array]]:
        """The rows of both sides, for each game that the table holds whole."""
        done, bounds = table.done, pairwise(table.segment_bounds())
        episodes = [np.arange(a, b) for a, b in bounds if done[b - 1] and table.step[a] == 0]
        episodes = [rows for rows in episodes if len(rows) > 1]
        ends = np.array([rows[-1] for rows in episodes], int)
        player, tick, team = table.player[ends], table.tick[ends], table.team[ends]
        if len(set(team)) != 2:
            return []
        planes = self._board.planes_of(table.observations[self._board.sensor])
        changes = (planes[table.next] != planes).any(axis=1).reshape(len(table), -1)

        opponent = {}
        for one, rows in enumerate(episodes):
            may_be = (player == player[one]) & (team != team[one]) & (abs(tick - tick[one]) <= 1)
            others = np.flatnonzero(may_be)
            distance = abs(table.agent_id[ends[others]] - table.agent_id[ends[one]])
            others = others[distance.argsort()[:MOST_CANDIDATES]]
            scores = np.array([_agreement(rows, episodes[k], table.tick, changes) for k in others])
            best = others[scores >= scores.max(initial=LEAST_AGREEMENT)]
            if len(best) == 1:
                opponent[one] = best[0]
        mutual = [(a, b) for a, b in opponent.items() if a < b and opponent.get(b) == a]
        return [(episodes[a], episodes[b]) for a, b in mutual]


def _agreement(ours: Array, theirs: Array, tick: Array, changes: Array) -> float:
    """The share of our moves that the other side saw: some cell changed for both."""
    ours, theirs = ours[:-1], theirs[:-1]
    latest = np.searchsorted(tick[theirs], tick[ours], side="right") - 1
    ours, theirs = ours[latest >= 0], theirs[latest[latest >= 0]]
    if not len(ours) or (tick[ours] == tick[theirs]).any():
        return 0.0
    return float((changes[ours] & changes[theirs]).any(axis=1).mean())
