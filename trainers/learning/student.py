"""Teaching a smaller network, by DAgger (Ross et al. 2011): the student plays, and learns what the
teacher would have done there. So it also learns to get out of the trouble that it gets into."""

import numpy as np
import torch
from torch import Tensor

from bridge import Actions, Array, Experience, Policy, Steps
from trainers.buffers.rollout import padded_sequences
from trainers.networks.actor import Actor
from trainers.networks.distributions import MASKED
from trainers.networks.tensors import as_tensor, as_tensors
from trainers.optim import Adam
from trainers.policy import ActorPolicy

ROUNDS, DECISIONS, UPDATES = 10, 5000, 400  # of a course, and of each round
BATCH_SIZE, LEARNING_RATE = 256, 5e-3
SEQUENCE_LENGTH = 32  # for an LSTM
MOST_BYTES = 256_000_000  # of the newest rows. Joining them takes twice as much again


class Student(Policy):
    """Plays as its `actor` does, and notes the teacher's answers beside each decision. An agent's
    memory is the student's, then the teacher's."""

    def __init__(self, teacher: Actor, hidden_units: int, seed: int) -> None:
        torch.manual_seed(seed)
        changes = {"hidden_units": hidden_units, "export_noise": False}  # it learns only the mean
        self.actor = Actor(teacher.spec, teacher.settings.model_copy(update=changes), teacher.kind)
        self.actor.ranges = teacher.ranges
        # It begins with all that fits, such as the normalizers and convolutions.
        own = self.actor.state_dict()
        fitting = {k: v for k, v in teacher.state_dict().items() if v.shape == own[k].shape}
        fitting.pop("temperature", None)  # a board's would magnify every gradient step
        self.actor.load_state_dict(fitting, strict=False)
        self._own, self._teacher = ActorPolicy(self.actor, seed), ActorPolicy(teacher, seed)
        self._own.continuous_noise = False
        self.memory_size = self.actor.memory_size + teacher.memory_size
        self._optimizer = Adam(self.actor.parameters(), LEARNING_RATE)
        self._tables: list[Experience] = []
        self.rounds = self._decisions = 0  # in this course, and in this round

    def act(self, steps: Steps) -> Actions:
        mine, theirs = steps[:], steps[:]
        if steps.memory is not None:
            mine.memory, theirs.memory = np.hsplit(steps.memory, [self.actor.memory_size])
        heads, right = self._own.heads(mine), self._teacher.heads(theirs)
        # An untaught student would see little of the game, so the teacher plays the first round.
        actions = self._own.choose(steps, heads if self.version else right)
        actions.extras = {"mean": right.mean, "logits": right.logits}
        if heads.memory is not None and right.memory is not None:
            actions.memory = np.hstack([heads.memory, right.memory])
        return actions

    def learn(self, played: Experience) -> None:
        """Takes what it has played. As a round ends, it learns from all the rounds so far."""
        if played.spec.name == self.actor.spec.name:
            self._tables.append(played)
            self._decisions += len(played.transitions)
        if self._decisions < DECISIONS:
            return
        table = Experience.concatenate(self._tables)
        most_rows = MOST_BYTES * len(table) // table.nbytes
        table = table.take(np.arange(len(table))[-most_rows:])
        length = SEQUENCE_LENGTH if self.actor.settings.lstm else 1
        sequences, real = padded_sequences(table, length)
        for update in range(UPDATES):
            left = 1 - (self.rounds + update / UPDATES) / ROUNDS
            self._optimizer.learning_rate = LEARNING_RATE * left
            batch = self._own.rng.integers(len(sequences), size=BATCH_SIZE // length)
            errors = self._errors(table, sequences[batch])
            self._optimizer.minimize((errors * as_tensor(real[batch].ravel(), "cpu")).mean())
        self._tables, self._decisions = [table], 0
        self.rounds, self.version = self.rounds + 1, self.version + 1

    def _errors(self, table: Experience, sequences: Array) -> Tensor:
        """Of each row. A sequence begins with the memory that the student had."""
        actor, rows = self.actor, sequences.ravel()
        observations = [sensor[rows] for sensor in table.observations]
        observations = actor.ranges.clip(observations) if actor.ranges else observations
        memory = table.memory[sequences[:, 0], : actor.memory_size]
        columns = table.action_mask, table.extras["mean"], table.extras["logits"]
        mask, mean, logits = as_tensors((each[rows] for each in columns), "cpu")
        policy, _ = actor(as_tensors(observations, "cpu"), mask, as_tensor(memory, "cpu"))
        errors = [(policy.mode() - policy.to_engine(mean)).square()]
        for branch, log_prob in zip(self._own.branches, policy.log_probs, strict=True):
            errors.append(-torch.where(mask, logits, MASKED)[:, branch].softmax(dim=1) * log_prob)
        return torch.cat(errors, dim=1).sum(dim=1)
