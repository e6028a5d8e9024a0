"""The traces of each row in replay, so that a learner with memory can learn from single rows."""

import numpy as np
import torch
from torch import Tensor

from bridge import Array
from trainers.buffers import Rows, observations_in
from trainers.buffers.replay.budget import flight_bytes
from trainers.buffers.replay.table import PIECE_BYTES, Layout, Table
from trainers.networks import Actor, as_tensor

REFRESH = 1.25  # the growth of replay after which all of its traces are worked out again
SETTLED_ROWS = 100_000  # from here on the encoding moves too little for that
SCALE_ROWS = 1024  # on which the usual change of each value is measured
LEAST_CHANGE = 0.02  # a value that changes by less is not scaled up any further


class ReplayTraces:
    """Fills the column `traces` from the rows themselves, whoever played them. For an actor with
    no memory it does nothing.

    Unity begins an episode with a memory of zeros, or else one step on from that: a step that saw
    zeros on package 2, and some earlier observation on 3 and 4. Here each episode begins in one of
    these three ways, at random, so the policy learns to play well after any.
    """

    def __init__(self, actor: Actor, rng: np.random.Generator) -> None:
        self._actor, self._rng, self._traces = actor, rng, actor.body.traces

    @staticmethod
    def columns(size: int) -> Layout:
        """For an actor with that `memory_size`."""
        return {"traces": (np.float16, (size,))} if size else {}

    def encode(self, rows: Rows) -> Tensor:
        """What the hidden layers read: the encoding, and then any traces."""
        encoded: Tensor = self._actor.body.encoder(rows.observations)
        if self._traces is None:
            return encoded
        return torch.cat([encoded, rows.columns["traces"].float()], dim=1)

    @torch.no_grad()
    def add(self, table: Table, links: Array) -> None:
        """Takes the rows that have just come into replay. While that is small the encoding still
        moves, so now and then all rows are done again."""
        if self._traces is None:
            return
        fitted = int(self._traces.fitted_rows)
        if fitted < SETTLED_ROWS and table.size > REFRESH * fitted:
            self._fit_scale(table)
            self.fill(table, np.concatenate([*table.pieces()]))
        else:
            self.fill(table, table.slots(np.unique(links[table.holds(links)])))

    @torch.no_grad()
    def fill(self, table: Table, all_slots: Array) -> None:
        """Works out the traces in these slots, which come oldest first."""
        assert self._traces is not None
        column = table.columns["traces"]
        blank = [self._tensor(np.zeros((2, *it.shape), np.float32)) for it in table.spec.sensors]
        for slots in _pieces(table, all_slots):
            previous = table.previous[slots]
            is_first = ~table.holds(previous)
            any_row = table.written - 1 - self._rng.integers(table.size, size=len(slots))
            before = np.where(is_first, any_row % table.capacity, table.slots(previous))
            start = self._rng.choice(["clean", "zeros", "stale"], len(slots))
            encoded, last = (encode_slots(table, self._actor, each) for each in (slots, before))
            last[self._tensor(is_first & (start == "zeros"))] = self._actor.body.encoder(blank)[0]
            last[self._tensor(is_first & (start == "clean"))] = 0
            first_peaks, _ = self._traces.step(last, 0 * last, last)

            waiting = np.ones(len(slots), bool)
            while waiting.any():  # each turn takes every agent one step further
                ready = waiting & ~np.isin(previous, table.links[slots[waiting]])
                rows = self._tensor(np.flatnonzero(ready))
                peaks, _ = self._tensor(column[before[ready]]).float().chunk(2, dim=1)
                peaks = torch.where(self._tensor(is_first[ready, None]), first_peaks[rows], peaks)
                traces = torch.cat(self._traces.step(encoded[rows], peaks, last[rows]), dim=1)
                column[slots[ready]] = traces.clamp(-6e4, 6e4).numpy(force=True)  # as float16
                waiting &= ~ready

    def _fit_scale(self, table: Table) -> None:
        assert self._traces is not None
        ages = self._rng.integers(table.size, size=SCALE_ROWS)
        paths, steps = table.walk((table.written - 1 - ages) % table.capacity, 1)
        if steps.any():
            here, later = (encode_slots(table, self._actor, slots) for slots in paths[steps > 0].T)
            usual = (later - here).square().mean(dim=0).sqrt()
            self._traces.change_scale.copy_(1 / usual.clamp(min=LEAST_CHANGE))
            self._traces.fitted_rows.fill_(table.size)

    def _tensor(self, values: Array) -> Tensor:
        return as_tensor(values, self._actor.device)


def encode_slots(table: Table, actor: Actor, slots: Array) -> Tensor:
    """The encoding of the observations there."""
    pieces = (observations_in(table.columns, each, actor.device) for each in _pieces(table, slots))
    return torch.cat([actor.body.encoder(observations) for observations in pieces])


def _pieces(table: Table, slots: Array) -> list[Array]:
    most = max(PIECE_BYTES // flight_bytes(table.spec), 64)
    return [slots[start : start + most] for start in range(0, len(slots), most)]
