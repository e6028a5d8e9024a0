"""Fitting replay, and the batches drawn from it, into a number of bytes."""

import logging
import math
import shutil
import tempfile
from pathlib import Path
from typing import cast

import numpy as np

from bridge import BehaviorSpec, InputError
from bridge.text import format_bytes
from trainers.buffers.replay.file import FILE_NAME
from trainers.buffers.replay.table import Layout, Table, step_bytes
from trainers.config import BehaviorSettings, ReplaySettings
from trainers.learner import Context

logger = logging.getLogger(__name__)

ROUND_UPDATES = 16  # the most updates that share one draw from replay
ROUND_BYTES = 32_000_000  # past this, drawing for several updates at once saves no time
_BATCH_SHARE = 1 / 3  # the most of the budget that batches may take
_DISK_SHARE = 0.8  # of the free space
_SPARE_BYTES = 32  # a row, for the small columns that a learner may declare
_LEAST_ROWS = 16
_MOST_ROWS = 2**32 - 1


class DiskShares(dict[str, int]):
    """Bytes by behavior. A run has one, so that two behaviors don't count on the same space."""


def flight_bytes(spec: BehaviorSpec) -> int:
    """What one row of a batch takes on its way through an update.

    Its observations are there as stored four times (both ends of a transition, arriving and
    sampled), and as floats three times (the input, its first layer and that layer's gradient).
    """
    floats = sum(4 * math.prod(sensor.shape) for sensor in spec.sensors)
    return 4 * sum(sensor.nbytes for sensor in spec.sensors) + 3 * floats + 256


def replay_need(
    spec: BehaviorSpec, settings: BehaviorSettings, columns: Layout | None = None
) -> int:
    """The least budget in which `plan_replay` cuts nothing, if mates are like the agent itself."""
    hyper = cast(ReplaySettings, settings.hyperparameters)
    mates = getattr(hyper, "max_mates", 0)
    declared = _declared(settings, {"mates": (np.int64, (mates,)), **(columns or {})})
    stored = hyper.buffer_size * (step_bytes(spec, declared) + _SPARE_BYTES)
    batches = _round_bytes(hyper.batch_size * flight_bytes(spec) * (1 + mates))
    whole = stored / (1 - _BATCH_SHARE) if mates else stored + batches
    return math.ceil(max(whole, batches / _BATCH_SHARE)) + 1


def plan_replay(
    spec: BehaviorSpec, settings: BehaviorSettings, columns: Layout, context: Context
) -> tuple[Table, int]:
    """A table of as much of `buffer_size` as fits, and the bytes that are left for batches."""
    hyper, declared = cast(ReplaySettings, settings.hyperparameters), _declared(settings, columns)
    budget, wanted = context.memory_budget, min(hyper.buffer_size, _MOST_ROWS)
    batch_bytes = int(budget * _BATCH_SHARE)
    if "mates" not in declared:  # groups show their size only later
        batch_bytes = min(batch_bytes, _round_bytes(hyper.batch_size * flight_bytes(spec)))
    room, per_step = budget - batch_bytes, step_bytes(spec, declared)
    capacity, on_disk = min(wanted, room // per_step), False
    limit = f"its memory budget is {format_bytes(budget)}"
    cure = "Raise --memory-budget, or set buffer_on_disk: true."
    if capacity < wanted and hyper.buffer_on_disk:
        free, shares = _free_disk(context.folder), context.shared(DiskShares)
        observed = sum(sensor.nbytes for sensor in spec.sensors)
        # While replay is being saved, the last file and the next lie beside the scratch file.
        disk_per_step = max(observed + (2 * per_step if hyper.save_replay_buffer else 0), 1)
        disk = int(free * _DISK_SHARE) - sum(shares.values())
        if (fits := min(wanted, room // (per_step - observed), disk // disk_per_step)) > capacity:
            capacity, on_disk, shares[spec.name] = fits, True, fits * disk_per_step
        limit += f", and all behaviors share a disk with {format_bytes(free)} free"
        cure = "Raise --memory-budget, or free some space."

    each = f"at {format_bytes(per_step)} a step"
    needs = f"a buffer_size of {wanted:,} takes {format_bytes(wanted * per_step)}, {each}"
    problem = f"{spec.name}: {needs}, but {limit}."
    if capacity < min(wanted, _LEAST_ROWS):
        raise InputError(f"{problem} Not even {_LEAST_ROWS} steps fit. {cure}")
    if capacity < wanted:
        context.findings.warn("replay-cut", f"{problem} It is cut to {capacity:,} steps.", cure)
    whole = f"{format_bytes(capacity * per_step)} in all{', on disk' if on_disk else ''}"
    logger.info("%s: replay holds %s steps %s, %s.", spec.name, f"{capacity:,}", each, whole)
    return Table(spec, capacity, declared, on_disk, context.folder), batch_bytes


def _declared(settings: BehaviorSettings, columns: Layout) -> Layout:
    """A learner's own columns, and those that its settings call for."""
    declared = dict(columns)
    if lstm := settings.network_settings.lstm:  # the actor's, and then the critic's
        declared["memory"] = np.float32, (2 * lstm.memory_size,)
    if cast(ReplaySettings, settings.hyperparameters).prioritized_replay:
        declared["last_error"] = np.float32, ()  # 0 until the row has been learnt from
    return declared


def _round_bytes(batch: int) -> int:
    return max(batch, min(ROUND_UPDATES * batch, ROUND_BYTES))


def _free_disk(folder: Path | None) -> int:
    """With the room of a saved replay, or each resume would cut the buffer further."""
    if folder is None:
        return shutil.disk_usage(tempfile.gettempdir()).free
    folder.mkdir(parents=True, exist_ok=True)
    saved = folder / FILE_NAME
    return shutil.disk_usage(folder).free + (saved.stat().st_size if saved.exists() else 0)
