"""Teaching a smaller network, by DAgger (Ross et al. 2011): the student plays, and learns what the
teacher would have done there. So it also learns to get out of the trouble that it gets into."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from bridge import Actions, Array, Experience, Policy, Steps
from trainers.buffers.rollout import padded_sequences
from trainers.jobs.ship.arena import Arena
from trainers.networks import MASKED, Actor, as_tensor
from trainers.networks.tensors import as_tensors
from trainers.optim import Adam
from trainers.policy import ActorPolicy

ROUNDS, DECISIONS, UPDATES = 10, 5000, 400  # of a course, and of each round
BATCH_SIZE, LEARNING_RATE = 256, 5e-3
SEQUENCE_LENGTH = 32  # for an LSTM
DEVIATION_WEIGHT = 0.01  # of the error in the log deviation, beside that in the action
MOST_BYTES = 256_000_000  # of the newest rows. Joining them takes as much again


class Student(Policy):
    """Plays as its `actor` does, and notes the teacher's answers beside each decision. An agent's
    memory is the student's, then the teacher's."""

    def __init__(self, teacher: Actor, hidden_units: int, seed: int) -> None:
        torch.manual_seed(seed)
        settings = teacher.settings.model_copy(update={"hidden_units": hidden_units})
        self.actor = Actor(teacher.spec, settings, teacher.kind)
        self.actor.ranges = teacher.ranges
        # It begins with all that fits, such as the normalizers and convolutions.
        own = self.actor.state_dict()
        fitting = {k: v for k, v in teacher.state_dict().items() if v.shape == own[k].shape}
        fitting.pop("temperature", None)  # a board's would magnify every gradient step
        self.actor.load_state_dict(fitting, strict=False)
        self._own, self._teacher = ActorPolicy(self.actor, seed), ActorPolicy(teacher, seed)
        self._own.continuous_noise = settings.export_noise
        self.memory_size = self.actor.memory_size + teacher.memory_size
        self._optimizer = Adam(self.actor.parameters(), LEARNING_RATE)
        self._rows: deque[Experience] = deque()
        self._bytes = self._new_decisions = 0

    def act(self, steps: Steps) -> Actions:
        mine, theirs = steps[:], steps[:]
        if steps.memory is not None:
            mine.memory, theirs.memory = np.hsplit(steps.memory, [self.actor.memory_size])
        heads, right = self._own.heads(mine), self._teacher.heads(theirs)
        # An untaught student would see little of the game, so the teacher plays the first round.
        chosen = self._own.choose(steps, heads if self.version else right)
        log_std = np.broadcast_to(right.log_std, right.mean.shape)
        extras = {"mean": right.mean, "log_std": log_std, "logits": right.logits}
        memories = [each.memory for each in (heads, right) if each.memory is not None]
        memory = np.hstack(memories) if memories else None
        return Actions(chosen.continuous, chosen.discrete, memory, extras)

    def take_course(self, arena: Arena) -> None:
        game = arena.begin(lambda spec, team: self, keep=self._keep)
        length = SEQUENCE_LENGTH if self.actor.settings.lstm else 1
        for done in range(ROUNDS):
            self._new_decisions = 0
            arena.play_until(game, lambda: self._new_decisions >= DECISIONS)
            table = Experience.concatenate(self._rows)
            sequences, real = padded_sequences(table, length)
            for update in range(UPDATES):
                left = 1 - (done + update / UPDATES) / ROUNDS
                self._optimizer.learning_rate = LEARNING_RATE * left
                batch = self._own.rng.integers(len(sequences), size=BATCH_SIZE // length)
                errors = self._errors(table, sequences[batch])
                self._optimizer.minimize((errors * as_tensor(real[batch].ravel(), "cpu")).mean())
            self.version += 1

    def _keep(self, table: Experience) -> None:
        if table.spec.name == self.actor.spec.name:
            self._rows.append(table)
            self._bytes += table.nbytes
            self._new_decisions += len(table.transitions)
        while self._bytes > MOST_BYTES and len(self._rows) > 1:
            self._bytes -= self._rows.popleft().nbytes

    def _errors(self, table: Experience, sequences: Array) -> Tensor:
        """Of each row. A sequence begins with the memory that the student had."""
        actor, rows = self.actor, sequences.ravel()
        observations = [sensor[rows] for sensor in table.observations]
        if actor.ranges:
            observations = actor.ranges.clip(observations)
        mask = as_tensor(table.action_mask[rows], "cpu")
        memory = as_tensor(table.memory[sequences[:, 0], : actor.memory_size], "cpu")
        policy, _ = actor(as_tensors(observations, "cpu"), mask, memory)
        right = {name: as_tensor(column[rows], "cpu") for name, column in table.extras.items()}

        errors = [(policy.mode() - policy.to_engine(right["mean"])).square()]
        if actor.settings.export_noise:
            errors.append(DEVIATION_WEIGHT * (policy.log_std - right["log_std"]).square())
        logits = torch.where(mask, right["logits"], MASKED)
        for branch, log_prob in zip(self._own.branches, policy.log_probs, strict=True):
            errors.append(-logits[:, branch].softmax(dim=1) * log_prob)
        return torch.cat(errors, dim=1).sum(dim=1)
