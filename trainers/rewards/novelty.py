"""A bonus for seeing something new within an episode, after NGU (Badia et al. 2020):

    novelty(s) = (1 + Σ exp(-d²(s, s') / WIDTH)) ^ -1/2,  over the episode's earlier states s'

d² is the mean squared distance between two encodings, in a random projection. Nothing is learnt,
so the bonus for a step never goes stale in replay.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from bridge.steps import Array
from trainers.buffers import Layout, ReplayBuffer, Transitions
from trainers.networks import as_tensor

CODE_SIZE = 32
HISTORY = 256  # earlier states
WIDTH = 0.3  # of the kernel, in variances of the codes
_ROWS_AT_A_TIME = 256


class Novelty:
    """It keeps all that it knows in two columns of replay."""

    COLUMNS: ClassVar[Layout] = {"code": (np.float32, (CODE_SIZE,)), "novelty": (np.float32, ())}

    def __init__(
        self, replay: ReplayBuffer, encoder: Callable[[list[Tensor]], Tensor], encoding_size: int
    ) -> None:
        self._replay, self._encoder = replay, encoder
        shape = encoding_size, CODE_SIZE  # the seed is fixed, so that codes outlast a resume
        self._projection = np.random.default_rng(0).standard_normal(shape, np.float32)
        self._mean, self._deviation = 0.0, 1.0

    @torch.no_grad()
    def add(self, links: Array) -> None:
        """Works out the novelty of these rows, which have just come into replay."""
        table = self._replay.table
        links = np.unique(links[table.holds(links)])
        if not len(links):
            return
        pieces = np.split(links, range(_ROWS_AT_A_TIME, len(links), _ROWS_AT_A_TIME))
        for piece in pieces:
            encoded = self._encoder(self._replay.rows(piece).observations)
            table.write(piece, code=encoded.numpy(force=True) @ self._projection)

        some = table.written - table.size + self._replay.rng.integers(table.size, size=1024)
        codes, some = table.columns["code"], some % table.capacity
        variance = codes[some].var(axis=0).mean() + 1e-12
        for piece in pieces:
            paths, steps = table.walk(table.slots(piece), HISTORY, back=True)
            difference = codes[paths[:, 1 : 1 + steps.max()]] - codes[paths[:, :1]]
            distance = np.einsum("btc,btc->bt", difference, difference) / (CODE_SIZE * variance)
            is_real = np.arange(steps.max()) < steps[:, None]
            visits = (np.exp(-distance / WIDTH) * is_real).sum(axis=1)
            table.write(piece, novelty=(1 + visits) ** -0.5)

        novelty = table.columns["novelty"][some]
        if len(known := novelty[novelty > 0]):
            self._mean, self._deviation = float(known.mean()), float(known.std()) + 0.01

    def __call__(self, batch: Transitions) -> Tensor:
        """[B], standardized: with a mean of 0, it is no reason to end or to prolong an episode.
        Rows whose novelty isn't known, such as a demo's, get 0."""
        novelty = batch.columns["novelty"][batch.later]
        bonus = np.where(novelty > 0, (novelty - self._mean) / self._deviation, np.float32(0))
        return as_tensor(bonus, batch.device)
