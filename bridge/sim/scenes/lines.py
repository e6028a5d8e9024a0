"""`builtin:lines`: two teams take turns to put a stone on any free cell. Four in a line win."""

from collections.abc import Sequence

import numpy as np

from bridge import AgentList, Array, BehaviorSpec, SensorSpec, Steps
from bridge.sim import Answer, Engine, agent_list

SIDE, LENGTH = 6, 4
SPEC = BehaviorSpec("Lines", (SensorSpec("cells", (SIDE**2,)),), discrete_branches=(SIDE**2,))
STONES = 1, -1  # of each team
LINES = np.array(
    [
        [(row + down * k) * SIDE + column + across * k for k in range(LENGTH)]
        for down, across in [(0, 1), (1, 0), (1, 1), (1, -1)]
        for row, column in np.ndindex(SIDE, SIDE)
        if row + down * (LENGTH - 1) < SIDE and 0 <= column + across * (LENGTH - 1) < SIDE
    ]
)


class Lines:
    """A player sees 1 for its own stones and -1 for the other's. A win earns 1, and a loss -1."""

    def __init__(self, agents: int = 32) -> None:
        self.boards = (agents + 1) // 2

    def reset(self, engine: Engine) -> Sequence[AgentList]:
        count = self.boards * engine.num_areas
        self.cells = np.zeros((count, SIDE**2), int)
        self.turn = engine.rng.integers(2, size=count)  # the team that moves
        return [self._entries(team, self.turn == team) for team in (0, 1)]

    def step(self, actions: Sequence[Answer], engine: Engine) -> Sequence[AgentList]:
        for team, answer in enumerate(actions):
            self.cells[np.flatnonzero(self.turn == team), answer.discrete[:, 0]] = STONES[team]
        has_line = (np.abs(self.cells[:, LINES].sum(axis=2)) == LENGTH).any(axis=1)
        is_over = has_line | self.cells.all(axis=1)
        results = [np.where(self.turn == team, 1, -1) * has_line for team in (0, 1)]
        endings = [self._entries(team, is_over, results[team]) for team in (0, 1)]

        self.cells[is_over] = 0
        self.turn = np.where(is_over, engine.rng.integers(2, size=len(is_over)), 1 - self.turn)
        moves = [self._entries(team, self.turn == team) for team in (0, 1)]
        return [
            move._replace(steps=Steps.concatenate([ending.steps, move.steps]))
            for ending, move in zip(endings, moves, strict=True)
        ]

    def _entries(self, team: int, boards: Array, result: Array | None = None) -> AgentList:
        return agent_list(
            SPEC,
            [self.cells[boards] * STONES[team]],
            agent_id=2 * np.flatnonzero(boards) + team,
            reward=0 if result is None else result[boards],
            done=result is not None,
            action_mask=self.cells[boards] == 0,
            team=team,
        )
