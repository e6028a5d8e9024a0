"""Fitting replay, and the batches drawn from it, into a number of bytes."""

import logging
import math
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from bridge import BehaviorSpec, InputError
from bridge.text import format_bytes
from trainers.buffers.replay.file import FILE_NAME
from trainers.buffers.replay.sampler import PRIORITY_BYTES
from trainers.buffers.replay.table import BOOKKEEPING_BYTES, Layout, core_layout, row_bytes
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


class Room(NamedTuple):
    capacity: int  # rows
    on_disk: bool  # whether its observations are
    batch_bytes: int  # set aside for the rows in flight


def flight_bytes(spec: BehaviorSpec) -> int:
    """What one row of a batch takes on its way through an update.

    Its observations are there as stored four times (both ends of a transition, arriving and
    sampled), and as floats three times (the input, its first layer and that layer's gradient).
    """
    floats = sum(4 * math.prod(sensor.shape) for sensor in spec.sensors)
    return 4 * sum(sensor.nbytes for sensor in spec.sensors) + 3 * floats + 256


def memory_column(settings: BehaviorSettings) -> Layout:
    """The actor's memory and then the critic's, if the settings ask for an LSTM."""
    lstm = settings.network_settings.lstm
    return {"memory": (np.float32, (2 * lstm.memory_size,))} if lstm else {}


def replay_need(
    spec: BehaviorSpec, settings: BehaviorSettings, columns: Layout | None = None
) -> int:
    """The least budget in which `plan_replay` cuts nothing, if mates are like the agent itself."""
    hyper = cast(ReplaySettings, settings.hyperparameters)
    mates = getattr(hyper, "max_mates", 0)
    declared = {**memory_column(settings), "mates": (np.int64, (mates,)), **(columns or {})}
    stored = hyper.buffer_size * (_step_bytes(spec, declared, hyper) + _SPARE_BYTES)
    batches = _round_bytes(hyper.batch_size * flight_bytes(spec) * (1 + mates))
    whole = stored / (1 - _BATCH_SHARE) if mates else stored + batches
    return math.ceil(max(whole, batches / _BATCH_SHARE)) + 1


def _step_bytes(spec: BehaviorSpec, declared: Layout, settings: ReplaySettings) -> int:
    priority = PRIORITY_BYTES if settings.prioritized_replay else 0
    return row_bytes(core_layout(spec)) + row_bytes(declared) + BOOKKEEPING_BYTES + priority


def _round_bytes(batch: int) -> int:
    return max(batch, min(ROUND_UPDATES * batch, ROUND_BYTES))


def plan_replay(
    spec: BehaviorSpec,
    declared: Layout,
    settings: ReplaySettings,
    context: Context,
    burn_in_share: float = 0,
) -> Room:
    """Says how much of `buffer_size` fits in the behavior's memory budget, and reports it.

    A batch has `burn_in_share` more rows than its `batch_size`.
    """
    budget, folder = context.memory_budget, context.folder
    promised = sum(context.disk.promised.values())
    batch_bytes = int(budget * _BATCH_SHARE)
    if "mates" not in declared:  # groups show their size only later
        rows = math.ceil(settings.batch_size * (1 + burn_in_share))
        batch_bytes = min(batch_bytes, _round_bytes(rows * flight_bytes(spec)))
    room = budget - batch_bytes
    per_step = _step_bytes(spec, declared, settings)
    observed = sum(sensor.nbytes for sensor in spec.sensors)
    # While replay is being saved, the last file and the next lie beside the scratch file.
    disk_per_step = observed + (2 * per_step if settings.save_replay_buffer else 0)

    wanted = settings.buffer_size
    capacity, on_disk = min(wanted, room // per_step, _MOST_ROWS), False
    limit = f"its memory budget is {format_bytes(budget)}"
    cure = "Raise --memory-budget, or set buffer_on_disk: true."
    if capacity < wanted and settings.buffer_on_disk:
        free = _free_disk(folder)
        disk = max(int(free * _DISK_SHARE) - promised, 0)
        fits = min(wanted, room // (per_step - observed), disk // max(disk_per_step, 1))
        capacity, on_disk = max(capacity, min(fits, _MOST_ROWS)), fits > capacity
        limit += f", and the disk has {format_bytes(free)} free"
        limit += f", {format_bytes(promised)} of it for other behaviors" if promised else ""
        cure = "Raise --memory-budget, or free some space."

    needs = f"{format_bytes(wanted * per_step)}, at {format_bytes(per_step)} a step"
    problem = f"{spec.name}: a buffer_size of {wanted:,} takes {needs}, but {limit}."
    if capacity < min(wanted, _LEAST_ROWS):
        raise InputError(f"{problem} Not even {_LEAST_ROWS} steps fit. {cure}")
    if capacity < wanted:
        context.findings.warn("replay-cut", f"{problem} It is cut to {capacity:,} steps.", cure)
    logger.info(
        "%s: replay holds %s steps at %s a step, %s in all%s. Batches take up to %s more.",
        spec.name,
        f"{capacity:,}",
        format_bytes(per_step),
        format_bytes(capacity * per_step),
        f" ({format_bytes(capacity * observed)} of it on disk)" if on_disk else "",
        format_bytes(batch_bytes),
    )
    if on_disk:
        context.disk.promised[spec.name] = capacity * disk_per_step
    return Room(capacity, on_disk, batch_bytes)


def _free_disk(folder: Path | None) -> int:
    """With the room of a saved replay, or each resume would cut the buffer further."""
    if folder is None:
        return shutil.disk_usage(tempfile.gettempdir()).free
    folder.mkdir(parents=True, exist_ok=True)
    saved = folder / FILE_NAME
    return shutil.disk_usage(folder).free + (saved.stat().st_size if saved.exists() else 0)
