"""`builtin:pixels`: walk to a goal that only a camera shows. Perfect play averages 0.92."""

from collections.abc import Sequence

import numpy as np

from bridge import AgentList, Array, BehaviorSpec, SensorSpec
from bridge.sim import Answer, Engine, agent_list, with_restarts

CELLS = 4  # along each side
ZOOM = 9  # pixels to a cell
EPISODE_LENGTH = 20
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])  # up, down, left, right
FLOOR, WALKER, GOAL = (30, 30, 30), (60, 90, 255), (60, 255, 90)

CAMERA = SensorSpec("camera", (3, CELLS * ZOOM, CELLS * ZOOM), "uint8")
SPEC = BehaviorSpec("Pixels", (CAMERA,), discrete_branches=(len(MOVES),))


class Pixels:
    """Reaching the goal earns 1, and any other move -0.05. Moves off the board are masked."""

    def __init__(self, agents: int = 16) -> None:
        self.agents = agents

    def reset(self, engine: Engine) -> Sequence[AgentList]:
        count = self.agents * engine.num_areas
        self.walker, self.goal = np.zeros((2, count, 2), int)  # row and column
        self.age = np.zeros(count, int)
        self._restart(np.arange(count), engine)
        return [agent_list(SPEC, self._observe(), action_mask=self._mask())]

    def step(self, actions: Sequence[Answer], engine: Engine) -> Sequence[AgentList]:
        self.walker = (self.walker + MOVES[actions[0].discrete[:, 0]]).clip(0, CELLS - 1)
        self.age += 1
        arrived = (self.walker == self.goal).all(axis=1)
        entries = agent_list(
            SPEC,
            self._observe(),
            reward=np.where(arrived, 1.0, -0.05),
            done=arrived,
            interrupted=self.age >= EPISODE_LENGTH,
        )
        self._restart(np.flatnonzero(entries.steps.done), engine)
        return [with_restarts(entries, self._observe(), self._mask())]

    def _restart(self, rows: Array, engine: Engine) -> None:
        start = engine.rng.integers(CELLS**2, size=len(rows))
        goal = (start + engine.rng.integers(1, CELLS**2, size=len(rows))) % CELLS**2
        self.walker[rows] = np.stack(np.divmod(start, CELLS), axis=1)
        self.goal[rows] = np.stack(np.divmod(goal, CELLS), axis=1)
        self.age[rows] = 0

    def _mask(self) -> Array:
        reached = self.walker[:, None] + MOVES
        return np.asarray(((reached >= 0) & (reached < CELLS)).all(axis=2))

    def _observe(self) -> list[Array]:
        agents = np.arange(len(self.age))
        board = np.full((len(agents), CELLS, CELLS, 3), FLOOR, np.uint8)
        board[agents, *self.goal.T] = GOAL
        board[agents, *self.walker.T] = WALKER
        return [board.transpose(0, 3, 1, 2).repeat(ZOOM, axis=3).repeat(ZOOM, axis=2)]
