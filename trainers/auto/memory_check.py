"""Whether an agent's past tells something that its present observation doesn't."""

import numpy as np

from bridge.experience.table import Experience
from bridge.steps import Array, scaled

_LEAST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 400, 4000, 64
_MOST_CHOICES = 512  # each is a column, and the regression takes the cube of their number
_LEAST_REWARDS = 40  # that differ from the usual one
_FEATURES = 256
_GAIN = 0.3  # the share of the variance that only the past explains


def past_matters(table: Experience) -> bool:
    """Predicts each reward, and each change in the observations, with and without the past.

    It judges small vector observations alone, and says no where it can't tell.
    """
    sensors, rows = table.spec.sensors, table.transitions[:_MOST_ROWS]
    small = all(len(each.shape) == 1 for each in sensors) and len(rows) >= _LEAST_ROWS
    if not (small and 0 < sum(each.shape[0] for each in sensors) <= _MOST_COLUMNS):
        return False
    if table.spec.mask_size > _MOST_CHOICES:
        return False
    rows = rows[np.lexsort((table.step[rows], table.episode[rows]))]
    seen = np.concatenate([scaled(each) for each in table.observations], axis=1).astype(float)
    here, first = seen[rows], np.append(True, np.diff(table.episode[rows]) != 0)
    start = np.maximum.accumulate(np.where(first, np.arange(len(rows)), 0))
    change = np.where(first[:, None], 0, here - np.roll(here, 1, axis=0))
    before = np.cumsum(here, axis=0) - here
    earlier = (before - before[start]) / np.maximum(np.arange(len(rows)) - start, 1)[:, None]

    choices = [
        np.eye(size)[table.discrete[rows, index]]
        for index, size in enumerate(table.spec.discrete_branches)
    ]
    present = np.concatenate([here, table.continuous[rows], *choices], axis=1)
    reward = (table.reward.astype(float) + table.group_reward)[rows + 1, None]
    targets = [seen[rows + 1] - here]
    reward -= np.median(reward)
    if np.count_nonzero(reward) >= _LEAST_REWARDS:
        # A few huge rewards, as for a crash, would decide it by which of them are held out.
        most = np.sort(np.abs(reward), axis=None)[-_LEAST_REWARDS]
        targets.append(reward.clip(-most, most))
    for target in targets:
        alone = _error(present, target)
        helped = min(_error(np.hstack([present, past]), target) for past in (change, earlier))
        if helped < alone / 2 and min(alone, 1) - helped > _GAIN:
            return True
    return False


def _error(inputs: Array, targets: Array) -> float:
    """The share of the variance that ridge regression on random features (Rahimi and Recht 2007)
    leaves unexplained, on rows that it wasn't fitted to.

    Products are float32. In float64, and so in all of `np.linalg`, they overrun the stack with
    OpenBLAS 0.3.34, which numpy 2.5 brings, on Windows with AMD's Zen 4 and 5.
    """
    x, y, rng = _standardized(inputs), _standardized(targets), np.random.default_rng(0)
    waves = x @ rng.normal(0, x.shape[1] ** -0.5, (x.shape[1], _FEATURES)).astype(np.float32)
    x = np.hstack([x, np.cos(waves + rng.uniform(0, 2 * np.pi, _FEATURES))], dtype=np.float32)
    held = rng.random(len(x)) < 0.25
    weights = _solve(x[~held].T @ x[~held] + np.eye(x.shape[1]), x[~held].T @ y[~held])
    return float(np.square(x[held] @ weights - y[held]).sum() / max(np.square(y[held]).sum(), 1))


def _solve(a: Array, b: Array) -> Array:
    """Gauss-Jordan elimination. `a` is positive definite, so it needs no pivoting."""
    both = np.hstack([a, b])
    for i in range(len(a)):
        row = both[i, i:] / both[i, i]
        both[:, i:] -= np.outer(both[:, i], row)
        both[i, i:] = row
    return both[:, len(a) :].astype(np.float32)


def _standardized(columns: Array) -> Array:
    deviation = columns.std(axis=0)
    result: Array = (columns - columns.mean(axis=0)) / np.where(deviation > 0, deviation, 1)
    return result.astype(np.float32)
