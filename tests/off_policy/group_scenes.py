"""Tiny tasks for groups. A perfect episode returns 1, as a group reward."""

import numpy as np

from bridge.sim.scene import agent_list, with_restarts
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Steps

GROUPS = np.arange(16)


class Relay:
    """A scout sees a bar on the left or right of a picture, and says a word. A pilot, who decides
    one tick later and sees only that word, has to steer to the bar's side."""

    scout = BehaviorSpec("Scout", (SensorSpec("eye", (1, 20, 20), "uint8"),), 0, (2,))
    pilot = BehaviorSpec("Pilot", (SensorSpec("word", (2,)),), 1)

    def reset(self, engine):
        self.word = None
        return [self.scouts(self.draw(engine.rng))]

    def step(self, actions, engine):
        if self.word is None:
            self.word = np.eye(2)[actions[0].discrete[:, 0]]
            return [self.pilots()]
        earned = (1 + actions[-1].continuous[:, 0] * (2 * self.side - 1)) / 2
        ended = {"done": True, "group_reward": earned}
        lists = [self.scouts(self.picture, **ended), self.pilots(**ended)]
        self.word = None
        return [with_restarts(lists[0], [self.draw(engine.rng)]), lists[1]]

    def draw(self, rng):
        self.side = rng.integers(2, size=len(GROUPS))
        bar = np.arange(20) // 10 == self.side[:, None, None, None]
        self.picture = np.broadcast_to(255 * bar, (len(GROUPS), 1, 20, 20))
        return self.picture

    def scouts(self, picture, **columns):
        return agent_list(self.scout, [picture], agent_id=GROUPS, group_id=GROUPS + 1, **columns)

    def pilots(self, **columns):
        ids = 100 + GROUPS
        return agent_list(self.pilot, [self.word], agent_id=ids, group_id=GROUPS + 1, **columns)


class Sacrifice:
    """A hero may give its life, at a small cost. Only then does a mate, who joins just before it
    falls, win the group's reward."""

    spec = BehaviorSpec("Hero", (SensorSpec("is hero, tick, fallen", (3,)),), 0, (2,))

    def reset(self, engine):
        self.tick, self.fallen = 0, np.zeros(len(GROUPS), bool)
        return [self.entries(True, GROUPS)]

    def step(self, actions, engine):
        self.tick += 1
        if self.tick == 1:
            self.fallen = actions[0].discrete[:, 0] == 1
            return [self.entries(False, GROUPS)]
        if self.tick == 2:
            falls = self.entries(True, GROUPS[self.fallen], reward=-0.2, done=True)
            return [self.join(self.entries(False, GROUPS), falls)]
        mates = self.entries(False, GROUPS, group_reward=self.fallen, done=True)
        cowards = self.entries(True, GROUPS[~self.fallen], done=True)
        return [self.join(mates, cowards, *self.reset(engine))]

    def entries(self, hero, groups, **columns):
        seen = np.stack(np.broadcast_arrays(hero, self.tick / 3, self.fallen[groups]), axis=1)
        ids = groups if hero else 100 + groups
        return agent_list(self.spec, [seen], agent_id=ids, group_id=groups + 1, **columns)

    def join(self, *lists):
        return lists[0]._replace(steps=Steps.concatenate([each.steps for each in lists]))


class Gifts:
    """In no group, as far as the scene says. An agent's reward is its neighbour's action times
    what that neighbour saw."""

    spec = BehaviorSpec("Giver", (SensorSpec("sign", (1,)),), 1)

    def reset(self, engine):
        self.sign = engine.rng.choice([-1.0, 1.0], (16, 1))
        return [agent_list(self.spec, [self.sign])]

    def step(self, actions, engine):
        gifts = (actions[0].continuous * self.sign).reshape(-1, 2)[:, ::-1].ravel()
        ended = agent_list(self.spec, [self.sign], reward=gifts, done=True)
        self.reset(engine)
        return [with_restarts(ended, [self.sign])]
