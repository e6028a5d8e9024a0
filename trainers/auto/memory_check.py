"""Whether an agent's past tells something of its rewards that its present observation doesn't.

Two regressions predict the rewards that follow a row of replay: one from its observation and
action, and one from those and its traces. Each is a short sum of products of two inputs, so it can
find "this door, after that sign" in a hundred rows. Both are scored on episodes they haven't seen.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridge import Array, BehaviorSpec
from trainers.algorithms.xqc import XQC
from trainers.auto.pace import update_seconds
from trainers.buffers import Table
from trainers.config import BehaviorSettings
from trainers.config.network import MemorySettings
from trainers.learning.replay_traces import encode_slots
from trainers.networks import Actor
from trainers.networks.traces import peaks_after

HORIZONS = 1, 8  # rewards that are summed: one for what a cue decides, several for a velocity
HISTORY, FADE = 128, 0.98  # it looks further back than the policy will, as early play is slow
UNUSUAL = 0.02  # of the greatest distance from the usual sum
LEAST_ROWS, MOST_ROWS = 40, 1500  # with an unusual sum
MOST_PRODUCTS = 30_000_000  # rows times inputs squared, which bounds the time that it takes
MOST_BYTES = 50_000_000  # of the newest observations
TERMS, FOLDS = 12, 3
# The past must explain this much of the variance, and this much of what the present leaves.
LEAST_GAIN, LEAST_SHARE = 0.08, 0.2
LEAST_T = 4.0  # standard errors, over episodes; it is high since a run asks a dozen times


@torch.no_grad()
def past_matters(table: Table, actor: Actor) -> bool:
    """It says no where it can't tell. The same replay always gets the same answer."""
    rng, spec = np.random.default_rng(0), table.spec
    inputs = actor.body.encoder.output_size + spec.continuous_size + spec.mask_size
    most_rows = min(MOST_ROWS, MOST_PRODUCTS // inputs**2)
    for horizon in HORIZONS:
        slots, returns = _unusual_returns(table, horizon)
        kept = rng.permutation(len(slots))[:most_rows]
        if len(kept) < LEAST_ROWS:
            continue
        # Or a few huge rewards, as for a crash, would decide it.
        returns = returns[kept].clip(*np.quantile(returns, [0.05, 0.95]))
        if returns.std() <= UNUSUAL * np.abs(returns).max():
            continue  # such as one reward at the goal
        paths, _ = table.walk(slots[kept], HISTORY, back=True)
        present, past = _inputs(table, actor, paths)
        target = _standardized(torch.from_numpy(returns.astype(np.float32)))

        # A long episode counts as several, each known by its first row.
        firsts = paths[np.arange(len(paths)), table.columns["step"][paths[:, 0]] % HISTORY]
        episodes, episode = np.unique(firsts, return_inverse=True)
        if len(episodes) < 4 * FOLDS:
            continue
        fold = torch.from_numpy(rng.permutation(len(episodes))[episode] % FOLDS)
        alone = _errors(present, present, target, fold)
        gain = alone - _errors(present, torch.cat([present, past], dim=1), target, fold)
        by_episode = np.bincount(episode, gain)
        is_sure = by_episode.mean() > LEAST_T * by_episode.std() / len(episodes) ** 0.5
        if is_sure and gain.mean() > max(LEAST_GAIN, LEAST_SHARE * alone.mean()):
            return True
    return False


def memory_changes(
    spec: BehaviorSpec, settings: BehaviorSettings, written: BehaviorSettings
) -> dict[str, Any]:
    """What gives a running XQC memory. Its updates get fewer, as they take longer."""
    hyper, before = dict(settings.hyperparameters), settings.network_settings
    changes = {"random_steps": hyper["random_steps"]}  # which a new learner would go without
    if "steps_per_update" not in written.hyperparameters.model_fields_set:
        after = before.model_copy(update={"memory": MemorySettings(traces=True)})
        costs = (hyper["batch_size"] * XQC.update_cost(spec, each) for each in (before, after))
        old, new = map(update_seconds, costs)
        changes["steps_per_update"] = round(hyper["steps_per_update"] * new / old, 2)
    return {"network_settings": {"memory": {}}, "hyperparameters": changes}


def _unusual_returns(table: Table, horizon: int) -> tuple[Array, Array]:
    """The slots whose next rewards don't add up to the usual sum, and their sums. Those before an
    ending count too, as a wrong choice may pay nothing."""
    count = min(table.size, MOST_BYTES // sum(each.nbytes for each in table.spec.sensors))
    slots = np.arange(table.written - count, table.written) % table.capacity
    paths, steps = table.walk(slots, horizon)
    is_real = np.arange(horizon) < steps[:, None]
    returns = (table.columns["reward"][paths[:, :-1]] * is_real).sum(axis=1)
    ends = table.columns["terminal"][paths[:, -1]] & (steps > 0)
    is_whole = ends | (steps == horizon)
    if not is_whole.any():
        return slots[:0], returns[:0]
    distance = np.abs(returns - np.median(returns[is_whole])) * is_whole
    is_unusual = ends | (distance > UNUSUAL * distance.max())
    return slots[is_unusual], returns[is_unusual]


def _inputs(table: Table, actor: Actor, paths: Array) -> tuple[Tensor, Tensor]:
    """For the first row of each path back: a 1, its encoding, action and age; and its traces. The
    age is there since traces also tell the time, which is no reason to remember."""
    slots, places = np.unique(paths, return_inverse=True)
    encoded = encode_slots(table, actor, slots).cpu()
    by_age = torch.from_numpy(places.reshape(paths.shape)).unbind(dim=1)
    now, peaks = encoded[by_age[0]], encoded[by_age[-1]]
    for rows in reversed(by_age):
        peaks = peaks_after(peaks, encoded[rows], FADE)
    present = [now, torch.from_numpy(table.columns["continuous"][paths[:, 0]])]
    choices = torch.from_numpy(table.columns["discrete"][paths[:, 0]]).long()
    present += map(F.one_hot, choices.unbind(dim=1), table.spec.discrete_branches)
    present.append(torch.from_numpy(table.columns["step"][paths[:, :1]]))
    past = torch.cat([peaks, now - encoded[by_age[1]]], dim=1)
    return F.pad(_standardized(torch.cat(present, dim=1)), (1, 0), value=1.0), _standardized(past)


def _errors(left: Tensor, right: Tensor, target: Tensor, fold: Tensor) -> Array:
    """Each row's squared error, by a fit to the other folds, at the best number of terms. Each term
    is the product of a `left` and a `right` column that best explains what the earlier ones leave
    (orthogonal matching pursuit, Pati et al. 1993).

    The algebra is torch's: numpy's overruns the stack in float64 with OpenBLAS 0.3.34, on Windows
    with AMD's Zen 4 and 5.
    """
    errors = torch.zeros(TERMS + 1, len(target))
    for held_out in (fold == each for each in range(FOLDS)):
        a, b, y = left[~held_out], right[~held_out], target[~held_out]
        sizes, terms = a.square().T @ b.square() + 1, left[:, :1]
        for count in range(TERMS + 1):
            x = terms[~held_out]
            weights = torch.linalg.solve(x.T @ x + torch.eye(count + 1), x.T @ y)
            predicted = (terms[held_out] @ weights).clamp(y.min(), y.max())
            errors[count, held_out] = (predicted - target[held_out]).square()
            explained = ((a * (y - x @ weights)[:, None]).T @ b).square() / sizes
            i, j = divmod(int(explained.argmax()), right.shape[1])
            terms = torch.cat([terms, left[:, i, None] * right[:, j, None]], dim=1)
    return errors[errors.mean(dim=1).argmin()].numpy()


def _standardized(columns: Tensor) -> Tensor:
    return ((columns - columns.mean(dim=0)) / (columns.std(dim=0) + 1e-6)).clamp(-3, 3)
