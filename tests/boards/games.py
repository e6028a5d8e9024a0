"""Small games of two sides."""

import numpy as np

from bridge import BehaviorSpec, Collector, Experience, Intake, SensorSpec
from bridge.sim import LocalPlayers, agent_list, with_restarts
from trainers.play.policies import RandomPolicy


def random_play(game, steps, horizon=None):
    collector, tables, spec = Collector(LocalPlayers([game], seed=1)), [], None
    while sum(len(each.transitions) for each in tables) < steps:
        harvest = collector.collect({spec.name: 100} if spec else {})
        for spec, team in harvest.arrivals:
            collector.assign(spec, team, RandomPolicy(spec, team), Intake(horizon=horizon))
        tables += harvest.experience.values()
    return Experience.concatenate(tables)


class Hands:
    """Rock, paper, scissors, `rounds` times. Both sides see which hand wins double this time."""

    spec = BehaviorSpec("Hands", (SensorSpec("double", (3,)),), 0, (3,))

    def __init__(self, rounds=1):
        self.rounds = rounds

    @staticmethod
    def payoffs(double):
        """[our hand, theirs]."""
        wins = np.roll(np.eye(3), 1, axis=0) * (1 + np.eye(3)[double][:, None])
        return wins - wins.T

    def reset(self, engine):
        self.round = 0
        return self.lists(engine, 0, False)

    def step(self, actions, engine):
        ours, theirs = (each.discrete[:, 0] for each in actions)
        table = np.array([self.payoffs(double) for double in range(3)])
        self.round += 1
        return self.lists(engine, table[self.double, ours, theirs], self.round % self.rounds == 0)

    def lists(self, engine, result, done):
        self.double = engine.rng.integers(3, size=16)
        seen, lists = [np.eye(3)[self.double]], []
        for team, sign in enumerate([1, -1]):
            ids = 16 * team + np.arange(16)
            entries = agent_list(
                self.spec, seen, agent_id=ids, reward=sign * result, done=done, team=team
            )
            lists.append(with_restarts(entries, seen))
        return lists
