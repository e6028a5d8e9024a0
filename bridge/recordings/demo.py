"""Unity's `.demo` files: one agent's records, streamed as rows.

Unity writes a record before the decision is made, so the action that answered a record's
observation is in the *next* record. The oldest files differ; see `DemoLayout`.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from bridge.errors import InputError, ProtocolError
from bridge.experience.table import Ending
from bridge.files import refuse_lfs_pointer, refuse_newer_format
from bridge.recordings.shards import Columns, chunk_rows
from bridge.specs import UNKNOWN_PACKAGE
from bridge.steps import Actions, Steps
from bridge.wire import unity_pb2 as pb
from bridge.wire.actions import decode_actions, read_action_sizes
from bridge.wire.behaviors import BehaviorDecoder
from bridge.wire.sensors import Sender

_META_BYTES = 33  # a length, then the metadata, padded
_MAX_RECORD_BYTES = 1 << 28  # a longer length is damage, not a reason to read that much
_MAX_CHUNK_RECORDS = 1024  # a parsed record is far larger than its row
_DAMAGE = (DecodeError, ProtocolError, ValueError)

Record: TypeAlias = pb.AgentInfoActionPair


class DemoLayout(Enum):
    """What Unity has written over the years, all under one version number."""

    CURRENT = "current"  # a done record shows the final observation
    EARLY = "early"  # a done record shows the next episode's first observation
    EARLIEST = "earliest"  # so too, and an action is in the same record as its observation


class Demo:
    """A file that has been checked from end to end, so that no broken episode is ever begun.

    `records` counts those that can be used: all, or those of the whole episodes before any damage.
    `problem` tells of that damage. A file with no usable record raises `InputError`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.records = self._whole = 0  # the second counts those of whole episodes
        self.problem: str | None = None
        self._sound_bytes = 0  # how far the check has come without finding damage
        refuse_lfs_pointer(path)
        with self._open() as file:
            self._read_header(file)
            self._check_records(file)

    def chunks(self) -> Iterator[Columns]:
        """Rows with a `next_serial`, as a recording's shards give them."""
        rows = _Rows(self.layout, self._decoder.team)
        with self._open() as file:
            file.seek(self._first)
            records = _read_records(file, self.records)
            batch = list(islice(records, 1))
            while batch:
                batch += islice(records, self._chunk)  # one more, for the last one's action
                steps, actions = self._decode(batch)
                count = min(len(batch), self._chunk)
                answers = np.arange(count) + (self.layout is not DemoLayout.EARLIEST)
                batch = batch[count:]
                actions = actions[np.minimum(answers, len(steps) - 1)]
                yield rows.build(steps[:count], actions, ends=not batch)

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") as file:
                yield file
        except OSError as error:
            raise InputError(f"{self.path} can't be read ({error.strerror or error}).") from error
        except _DAMAGE as error:
            if not self._sound_bytes:
                message = f"{self.path} is no .demo file, or is damaged at byte 0."
                raise InputError(message) from error
            raise InputError(f"{self._damage(error)}, before any whole episode.") from error

    def _damage(self, error: Exception) -> str:
        return f"{self.path} is damaged at byte {self._sound_bytes} ({str(error).rstrip('.')})"

    def _read_header(self, file: BinaryIO) -> None:
        self.meta = pb.DemonstrationMeta.FromString(_read_delimited(file, _META_BYTES - 1))
        refuse_newer_format(self.path, self.meta.api_version, 1)
        self._sound_bytes = file.seek(_META_BYTES)
        brain = pb.BrainParameters.FromString(_read_delimited(file))
        self._sound_bytes = self._first = file.tell()
        if _is_end(file):
            raise InputError(f"{self.path} holds no steps. Record it again.")
        first = Record.FromString(_read_delimited(file))
        # Packages after 4.0.0 order a raw image's floats otherwise, and a file doesn't say.
        name, sizes = brain.brain_name, read_action_sizes(brain)
        senders = (Sender(raw_chw, package=UNKNOWN_PACKAGE) for raw_chw in (False, True))
        decoders = (BehaviorDecoder(name, sizes, first.agent_info, each) for each in senders)
        self._decoder = min(decoders, key=lambda each: _roughness(each, first))
        self.spec = self._decoder.spec
        _, acted = self._decode([first])
        self._chunk = min(chunk_rows(self.spec), _MAX_CHUNK_RECORDS)
        # Only the file's end tells the two old layouts apart for certain.
        if "?team=" in name:
            self.layout = DemoLayout.CURRENT
        elif any(each is not None and each.any() for each in (acted.continuous, acted.discrete)):
            self.layout = DemoLayout.EARLIEST
        else:
            self.layout = DemoLayout.EARLY

    def _check_records(self, file: BinaryIO) -> None:
        stated = max(self.meta.number_steps, 0)  # 0 if Unity never closed the file
        try:
            with suppress(*_DAMAGE):
                self._check_batches(file, stated, self._chunk)
            self._check_batches(file, stated, 1)  # the batch that failed, to find the very record
        except _DAMAGE as error:
            if not (whole := self._whole):
                raise
            self.records = whole
            self.problem = f"{self._damage(error)}. Its first {whole:,} steps are whole episodes."
            return
        end = file.tell()
        if not stated:
            self.problem = (
                f"{self.path} was never closed. It ends at byte {end}, after a whole step."
            )
        elif not _is_end(file):
            self.problem = f"{self.path} goes on after its stated last step, at byte {end}."
        elif self.layout is not DemoLayout.CURRENT:
            unanswered = not file.read(1) and not self._last.action_info.ByteSize()
            self.layout = DemoLayout.EARLIEST if unanswered else DemoLayout.EARLY

    def _check_batches(self, file: BinaryIO, stated: int, size: int) -> None:
        """Counts on from `_sound_bytes`, until a batch doesn't parse or decode, which raises."""
        file.seek(self._sound_bytes)
        records = _read_records(file, stated - self.records if stated else None)
        while batch := list(islice(records, size)):
            if len(dones := np.flatnonzero(self._decode(batch)[0].done)):
                self._whole = self.records + int(dones[-1]) + 1
            self.records += len(batch)
            self._last, self._sound_bytes = batch[-1], file.tell()

    def _decode(self, batch: Sequence[Record]) -> tuple[Steps, Actions]:
        steps = self._decoder.decode([record.agent_info for record in batch])
        return steps, decode_actions([record.action_info for record in batch], self.spec)


class _Rows:
    """Numbers one agent's rows and episodes, from chunk to chunk."""

    def __init__(self, layout: DemoLayout, team: int) -> None:
        self._layout, self._team = layout, team
        self._serial = self._episode = 0

    def build(self, steps: Steps, actions: Actions, *, ends: bool) -> Columns:
        """`actions` answer `steps`, but for the last of a file, which `ends` with this chunk."""
        # An old file's done record makes two rows: it ends one episode and begins the next.
        twice = steps.done & (self._layout is not DemoLayout.CURRENT)
        twice[-1] &= not ends
        source = np.repeat(np.arange(len(steps)), 1 + twice)
        again = np.append(False, source[1:] == source[:-1])
        steps, actions = steps[source], actions[source]
        done = steps.done & ~again

        serial = self._serial + np.arange(len(source))
        episodes = np.maximum.accumulate(np.append(self._episode, np.where(done, serial + 1, 0)))
        self._serial, self._episode, episode = serial[-1] + 1, episodes[-1], episodes[:-1]
        ending = np.where(steps.interrupted, Ending.INTERRUPTED, Ending.TERMINAL) * done
        if ends and not done[-1]:
            ending[-1] = Ending.ABANDONED
        goes_on = ending == Ending.OPEN
        columns = {
            **{f"obs_{i}": sensor for i, sensor in enumerate(steps.observations)},
            "action_mask": steps.action_mask,
            "reward": steps.reward * ~again,
            "group_reward": steps.group_reward * ~again,
            "ending": ending.astype(np.int8),
            "step": (serial - episode).astype(np.int32),
            "serial": serial,
            "next_serial": np.where(goes_on, serial + 1, -1),
            "episode": episode,
            "tick": serial,
            "agent_id": steps.agent_id,
            "team": np.full(len(serial), self._team, np.int32),
            "group_id": steps.group_id,
        }
        for name, action in ("continuous", actions.continuous), ("discrete", actions.discrete):
            if action is not None:
                columns[name] = np.where(goes_on[:, None], action, 0)
        rows = ~done | (serial > episode)  # a done with no decision before it is no row
        return {name: column[rows] for name, column in columns.items()}


def _read_records(file: BinaryIO, count: int | None) -> Iterator[Record]:
    """`count` records, or with None all there are."""
    while count != 0 and (count or not _is_end(file)):
        yield Record.FromString(_read_delimited(file))
        count = count and count - 1


def _is_end(file: BinaryIO) -> bool:
    """Whether nothing is left but the bare copy of the metadata that closes most files."""
    rest = file.read(_META_BYTES)
    file.seek(-len(rest), io.SEEK_CUR)
    return len(rest) < _META_BYTES and rest[:1] in (b"", b"\x08")


def _read_delimited(file: BinaryIO, limit: int = _MAX_RECORD_BYTES) -> bytes:
    """A varint length, then that many bytes."""
    length = 0
    for shift in range(0, 35, 7):
        if not (byte := file.read(1)):
            raise ValueError("it is cut short")
        length |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    if length > limit:
        raise ValueError("a length is too large")
    if len(data := file.read(length)) < length:
        raise ValueError("it is cut short")
    return data


def _roughness(decoder: BehaviorDecoder, record: Record) -> float:
    """How much neighbouring pixels differ, which scrambling an image raises."""
    images = [each for each in decoder.decode([record.agent_info]).observations if each.ndim == 4]
    return sum(
        float(np.abs(np.diff(image.astype(np.float32), axis=axis)).sum())
        for image in images
        for axis in (2, 3)
    )
