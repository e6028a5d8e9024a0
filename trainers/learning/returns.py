"""Returns and advantages, as scans over an `Experience` table's `next` column."""

import numpy as np

from bridge.steps import Array


def discounted_sum(terms: Array, discount: Array | float, next: Array) -> Array:
    """y[i] = terms[i] + discount · y[next[i]], for `terms` [N, S] and `discount` [S].

    Each pass doubles how far ahead a row has summed, so the longest segment sets their number.
    A segment's rows are neighbours, which makes following a pointer a shift.
    """
    total = terms.copy()
    weight = np.broadcast_to((next >= 0)[:, None] * discount, terms.shape).astype(terms.dtype)
    reach = 1
    while weight.any():
        total[:-reach] += weight[:-reach] * total[reach:]
        weight[:-reach] *= weight[reach:]
        reach *= 2
    return total


def gae(
    reward: Array, value: Array, dead_end: Array, next: Array, gamma: Array, lambd: float
) -> Array:
    """Generalized advantage estimates (Schulman et al. 2016), with 0 in a segment's last row.

        δ[i] = reward[i] + gamma · value[next[i]] - value[i]
        A[i] = δ[i] + gamma · lambd · A[next[i]]

    All are [N, S], for S reward signals. `reward[i]` is what row i's action earned. A row that is
    a `dead_end` is worth 0; a timeout is not one, since its future still counts.
    """
    future = np.where(dead_end, 0, value)[next]
    delta = np.where((next >= 0)[:, None], reward + gamma * future - value, 0)
    return discounted_sum(delta, gamma * lambd, next)
