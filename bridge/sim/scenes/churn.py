"""`builtin:churn`: every way for an agent to come and go, around a task that can be learnt.

An agent sees a one-hot cue, and earns 0.1 for choosing its index. The two behaviors differ in size,
so an action that reaches the wrong agent shows in the stat `Churn/Accuracy`.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from bridge import AgentList, Array, BehaviorSpec, SensorSpec, Steps
from bridge.sim import Answer, Engine, agent_list

SPECS = tuple(
    BehaviorSpec(name, (SensorSpec("cue", (size,)),), discrete_branches=(size,))
    for name, size in (("ChurnA", 3), ("ChurnB", 4))
)
CHOICES = np.array([spec.mask_size for spec in SPECS])
EPISODE_LENGTH = 10
CHANCE = 0.02  # of each fate but the last, at each decision


class Fate(IntEnum):
    ENDS = 0  # and begins again
    SWITCHES = 1  # to the other behavior after a done, as with SetModel
    SWITCHES_SILENTLY = 2  # as when the behavior's name is set
    DIES = 3  # with a done; a new agent takes its place
    VANISHES = 4  # the same, with no done
    SEES_A_ZERO_STEP = 5  # plays on, while a new agent ends before its first decision
    PLAYS_ON = 6


class Churn:
    """Has `agents` places, each of which always holds one agent that awaits a decision."""

    def __init__(self, agents: int = 32) -> None:
        self.agents = agents
        self.spawned = 0

    def reset(self, engine: Engine) -> Sequence[AgentList]:
        count = self.agents * engine.num_areas
        self.ids = self._spawn(count)
        self.behavior = np.arange(count) % len(SPECS)
        self.age = np.zeros(count, int)
        return self._decisions(np.zeros(count), engine)

    def step(self, actions: Sequence[Answer], engine: Engine) -> Sequence[AgentList]:
        right = np.empty(len(self.ids), bool)
        for behavior, answer in enumerate(actions):
            rows = self.behavior == behavior
            right[rows] = answer.discrete[:, 0] == self.cue[rows]
        engine.record("Churn/Accuracy", right.mean())
        reward = 0.1 * right
        self.age += 1

        fate = np.minimum(engine.rng.random(len(right)) // CHANCE, Fate.PLAYS_ON)
        done = (fate == Fate.ENDS) | (fate == Fate.SWITCHES) | (fate == Fate.DIES)
        switches = (fate == Fate.SWITCHES) | (fate == Fate.SWITCHES_SILENTLY)
        leaves = (fate == Fate.DIES) | (fate == Fate.VANISHES)
        zero_step = fate == Fate.SEES_A_ZERO_STEP
        timed_out = (self.age >= EPISODE_LENGTH) & ~(switches | leaves | zero_step)

        ids = self.ids.copy()
        ids[zero_step] = self._spawn(zero_step.sum())
        endings = self._lists(
            done | timed_out | zero_step, ids, reward * ~zero_step, done | zero_step, timed_out
        )
        self.ids[leaves] = self._spawn(leaves.sum())
        self.behavior[switches] ^= 1
        new = done | timed_out | switches | leaves
        self.age[new] = 0
        decisions = self._decisions(reward * ~new, engine)
        return [
            ending._replace(steps=Steps.concatenate([ending.steps, decision.steps]))
            for ending, decision in zip(endings, decisions, strict=True)
        ]

    def _spawn(self, count: int) -> Array:
        self.spawned += count
        return np.arange(self.spawned - count, self.spawned) % 2**31

    def _decisions(self, reward: Array, engine: Engine) -> list[AgentList]:
        self.cue = engine.rng.integers(CHOICES[self.behavior])
        nobody = np.zeros(len(reward), bool)
        return self._lists(~nobody, self.ids, reward, nobody, nobody)

    def _lists(
        self, chosen: Array, ids: Array, reward: Array, done: Array, interrupted: Array
    ) -> list[AgentList]:
        """The `chosen` places, sorted into a list for each behavior."""
        places = [chosen & (self.behavior == behavior) for behavior in range(len(SPECS))]
        return [
            agent_list(
                spec,
                [np.eye(spec.mask_size)[self.cue[rows]]],
                agent_id=ids[rows],
                reward=reward[rows],
                done=done[rows],
                interrupted=interrupted[rows],
            )
            for spec, rows in zip(SPECS, places, strict=True)
        ]
