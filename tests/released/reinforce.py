"""The learner of the first release's manual, word for word. Never edit it."""

import numpy as np
import torch

from bridge import Experience, Intake
from trainers import Actor, ActorPolicy, Adam


class Reinforce(torch.nn.Module):
    def __init__(self, spec, settings, context):
        super().__init__()
        self.hyper = settings.hyperparameters  # whatever keys the config has
        self.actor = Actor(spec, settings.network_settings, "clipped")
        self.optimizer = Adam(self.actor.parameters(), self.hyper.learning_rate)
        self.policy = ActorPolicy(self.actor, context.seed)
        self.intake = Intake(horizon=None)  # whole episodes
        self.updates, self.parts = 0, []

    def demand(self):
        return self.hyper.rows - sum(map(len, self.parts))

    def learn(self, experience, step):
        self.parts.append(experience)
        if self.demand() > 0:
            return {}
        table, self.parts = Experience.concatenate(self.parts), []
        rows, returns = table.transitions, np.zeros(len(table), np.float32)
        for row in rows[::-1]:
            following = table.next[row]
            returns[row] = table.reward[following] + self.hyper.gamma * returns[following]
        advantage = (returns[rows] - returns[rows].mean()) / (returns[rows].std() + 1e-8)

        def take(column):
            return torch.from_numpy(column[rows])

        policy, _ = self.actor([take(each) for each in table.observations], take(table.action_mask))
        log_prob = policy.log_prob(take(table.extras["raw_action"]), take(table.discrete).long())
        loss = -(log_prob.sum(dim=1) * torch.from_numpy(advantage)).mean()
        self.optimizer.minimize(loss)
        self.updates += 1
        self.policy.version += 1
        return {"Losses/Policy Loss": loss.item()}
