import numpy as np

from bridge.sim.scene import agent_list
from bridge.specs import BehaviorSpec, SensorSpec

SPEC = BehaviorSpec("Walker", (SensorSpec("eye", (1,)),), 1)


class Lives:
    """`draw(agent, rng)` gives an episode's length and its one, last reward, to which the last
    action is added. With `new_ids`, each episode has another id. Agents in `leaving` play once."""

    def __init__(self, draw, agents=4, new_ids=False, leaving=()):
        self.draw, self.agents, self.new_ids, self.leaving = draw, agents, new_ids, leaving

    def reset(self, engine):
        self.ids = {agent: agent for agent in range(self.agents)}
        self.lives = {agent: list(self.draw(agent, engine.rng)) for agent in self.ids}
        return self.entries([(each, 5.0, False) for each in self.ids])  # the 5 follows no action

    def step(self, actions, engine):
        ended = []
        for agent, (action,) in zip(list(self.ids), actions[0].continuous, strict=True):
            self.lives[agent][0] -= 1
            if self.lives[agent][0] == 0:
                ended.append((self.ids[agent], self.lives[agent][1] + action, True))
                self.lives[agent] = list(self.draw(agent, engine.rng))
                self.ids[agent] += self.agents * self.new_ids
                if agent in self.leaving:
                    del self.ids[agent]
        return self.entries(ended + [(each, 0.0, False) for each in self.ids.values()])

    def entries(self, rows):
        ids, reward, done = zip(*rows, strict=True)
        return [agent_list(SPEC, [np.zeros((len(ids), 1))], agent_id=ids, reward=reward, done=done)]


class Duel:
    """Three fields of one against one, over two decisions. The higher last action wins 1, and the
    other gets `losing`. Team 0's counts `edge` more. Equals get -0.01 each."""

    def __init__(self, edge=0.0, losing=-1.0):
        self.edge, self.losing = edge, losing

    def reset(self, engine):
        self.age = 0
        return [self.entries(team) for team in (0, 1)]

    def step(self, actions, engine):
        self.age += 1
        if self.age % 2:
            return [self.entries(team) for team in (0, 1)]
        lead = actions[0].continuous[:, 0] + self.edge - actions[1].continuous[:, 0]
        rewards = (np.select([it > 0, it < 0], [1, self.losing], -0.01) for it in (lead, -lead))
        return [self.entries(team, last) for team, last in enumerate(rewards)]

    def entries(self, team, last=()):
        count = len(last) + 3
        return agent_list(
            SPEC,
            [np.zeros((count, 1))],
            agent_id=3 * team + np.arange(count) % 3,
            reward=[*last, 0, 0, 0],
            done=np.arange(count) < len(last),
            team=team,
        )
