"""Recordings and demos as one stream of `Experience` per behavior."""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import InputError
from bridge.experience.table import Ending, Experience, chain
from bridge.findings import Finding, Findings
from bridge.recordings.demo import Demo
from bridge.recordings.description import describe
from bridge.recordings.shards import SUFFIX, Columns, DamagedShardError, Recording, Shard, row_bytes
from bridge.reward_parts import weigh, without_parts
from bridge.specs import BehaviorSpec
from bridge.steps import as_dtype

SPANS = 8  # how many places `stream` reads from at a time
MIN_SPAN_BYTES = 16_000_000  # a cut between spans loses a transition for each live agent
MAX_PROBLEMS = 100
_ORIGIN_SHIFT = 40  # a serial is `origin << 40 | n`
_ORIGINS = 1 << 22  # data takes origins from here up to twice this, and games those below

Recorded = Demo | Recording
MAX_HELD_BYTES = 256_000_000  # as much as the queues hold of live agents


def open_dataset(paths: Path | str | Iterable[Path | str]) -> "Dataset":
    """Each path is a `.demo` file, a shard, or a folder with any of them at any depth.

    Damage costs only the rows that it touches: it is logged, and listed in `Dataset.problems`.
    """
    paths = [Path(path) for path in ([paths] if isinstance(paths, Path | str) else paths)]
    files = {file.resolve(): file for path in paths for file in _files(path)}
    sources: list[Recorded] = []
    shards: dict[tuple[str, str, int], Shard] = {}
    problems = []
    for file in files.values():
        if file.suffix.lower() == SUFFIX:
            try:
                shard = Shard.open(file)
                shards[shard.recording, shard.spec.name, shard.number] = shard
            except DamagedShardError as error:
                problems.append(str(error))
        else:
            try:
                sources.append(demo := Demo(file))
                problems += filter(None, [demo.problem])
            except InputError as error:
                problems.append(str(error))
    for _, keys in groupby(sorted(shards), lambda key: key[:2]):
        sources.append(recording := Recording([shards[key] for key in keys]))
        problems += _gaps(recording.shards)
    if not sources:
        raise InputError("\n".join(problems[:5]) or "No recording or .demo file was named.")
    dataset = Dataset(sources)
    for problem in problems:
        dataset.report(problem)
    return dataset


class Dataset:
    """Gives segments as the queues do, but without the memory and extras of the policy that played.

    No two rows share a serial, whichever files they come from, nor does one share it with a game.
    """

    def __init__(self, sources: Sequence[Recorded], spec: BehaviorSpec | None = None) -> None:
        """With `spec`, every source counts as that behavior's."""
        self.specs: dict[str, BehaviorSpec] = {}
        self.problems: list[str] = []  # those in the files' bodies show only once they are read
        self.uses_actions = True  # if not, a discrete action outside its branch reads as 0
        self._findings = Findings(spec.name if spec else None)
        self._sources: dict[str, list[Recorded]] = {}
        for source in sources:
            name = (spec or source.spec).name
            theirs = source.spec.with_parts_split()
            ours = self.specs.setdefault(name, spec or theirs.weighted({}))
            siblings = self._sources.setdefault(name, [])
            if lines := ours.differences(theirs):
                other = "the behavior" if spec else siblings[0].path
                title = f"{source.path} doesn't fit {name!r}. Leave it out, or record it again."
                raise InputError("\n  ".join([f"{title}\nOf {other} vs this file:", *lines]))
            siblings.append(source)
        # Datasets of other files begin far apart, so their rows can meet in one table too.
        paths = b"".join(os.fsencode(source.path) for source in sources)
        self._origins = count(zlib.crc32(paths))

    def fitting(self, spec: BehaviorSpec) -> "Dataset":
        """The data for a behavior, under its name, with its sensors' dtypes and reward weights.

        That is the data of the same name or, failing that, all that has the same shapes.
        Raises `InputError` with the differences if there is none.
        """
        alike = [name for name, theirs in self.specs.items() if not spec.differences(theirs)]
        names = [spec.name] if spec.name in self.specs else alike or list(self.specs)
        return Dataset([source for name in names for source in self._sources[name]], spec)

    def read(self, behavior: str) -> Iterator[Experience]:
        """Every row, file after file."""
        for source in self._sources_of(behavior):
            yield from self._read(source, behavior)

    def stream(self, behavior: str, rng: np.random.Generator) -> Iterator[Experience]:
        """Pass after pass without end, each in a new order, from several places at a time.

        So even a small shuffle buffer sees all kinds of play, however the files are sorted.
        """
        sources = self._sources_of(behavior)
        while True:
            spans = [span for source in sources for span in _spans(source, rng)]
            waiting = (spans[index] for index in rng.permutation(len(spans)))
            left: dict[Iterator[Experience], int] = {}
            transitions = 0
            while True:
                for span in islice(waiting, SPANS - len(left)):
                    left[self._read(span, behavior, readers=SPANS)] = max(1, span.records)
                if not left:
                    break
                weights = np.array(list(left.values()), float)
                reader = list(left)[rng.choice(len(left), p=weights / weights.sum())]
                if (experience := next(reader, None)) is None:
                    del left[reader]
                    continue
                left[reader] = max(1, left[reader] - len(experience))
                transitions += len(experience.transitions)
                yield experience
            if not transitions:
                raise InputError(
                    f"The data of {behavior!r} has no action whose outcome is known. Record more."
                )

    def describe(self) -> dict[str, Any]:
        """Reads everything. One behavior's entries are also at the top level. Fit for JSON."""
        behaviors = {
            name: describe(spec, self._sources[name], partial(self._read, behavior=name))
            for name, spec in self.specs.items()
        }
        only = next(iter(behaviors.values())) if len(behaviors) == 1 else {}
        return {**only, "behaviors": behaviors, "problems": self.problems}

    def report(self, problem: str, behavior: str | None = None) -> None:
        if problem not in self.problems and len(self.problems) < MAX_PROBLEMS:
            self.problems.append(problem)
            self._findings.add(Finding("warning", "bad-data", problem, "", behavior), problem)

    def _sources_of(self, behavior: str) -> list[Recorded]:
        if behavior not in self._sources:
            names = ", ".join(map(repr, self.specs))
            raise InputError(f"The data has no behavior {behavior!r}, only {names}.")
        return self._sources[behavior]

    def _chunks(self, source: Recorded) -> Iterator[Columns]:
        if isinstance(source, Demo):
            yield from source.chunks()
            return
        for shard in source.shards:
            try:
                yield from shard.chunks()
            except DamagedShardError as error:
                self.report(f"{error} The rest of it is left out.")

    def _read(self, source: Recorded, behavior: str, readers: int = 1) -> Iterator[Experience]:
        spec = self.specs[behavior]
        renamed: dict[int, int] = {}
        chunks = (self._usable(chunk, spec) for chunk in self._chunks(source))
        for experience in relink(source.spec, chunks, MAX_HELD_BYTES // readers):
            if not len(experience):
                continue
            found, index = np.unique(experience.serial >> _ORIGIN_SHIFT, return_inverse=True)
            for origin in set(found.tolist()).difference(renamed):
                renamed[origin] = _ORIGINS + next(self._origins) % _ORIGINS
            shift = (np.array([renamed[each] for each in found]) - found)[index] << _ORIGIN_SHIFT
            experience = _paid_as(spec, experience)
            pairs = zip(experience.observations, spec.sensors, strict=True)
            yield replace(
                experience,
                spec=spec,
                observations=[as_dtype(column, sensor.dtype) for column, sensor in pairs],
                serial=experience.serial + shift,
                episode=experience.episode + shift,
            )

    def _usable(self, chunk: Columns, spec: BehaviorSpec) -> Columns:
        """Without the rows that would ruin a network. Their trajectories break there."""
        good = (chunk["ending"] >= min(Ending)) & (chunk["ending"] <= max(Ending))
        for column in chunk.values():
            if column.dtype.kind == "f":
                good &= np.isfinite(column).all(axis=tuple(range(1, column.ndim)))
        if not good.all():
            what = f"Some steps of {spec.name!r} hold a NaN or an infinity. They are left out."
            self.report(what, spec.name)
        choices = chunk["discrete"]
        if (stray := (choices < 0) | (choices >= spec.discrete_branches)).any():
            if self.uses_actions:
                row, branch = np.argwhere(stray)[0]
                self.report(
                    f"The data of {spec.name!r} has action {choices[row, branch]} in branch "
                    f"{branch}, which has actions 0 to {spec.discrete_branches[branch] - 1}. Such "
                    "steps are left out wherever actions are learnt from. Correct the agent's "
                    "Heuristic or its branch sizes, and record again.",
                    spec.name,
                )
                good &= ~stray.any(axis=1)
            else:
                chunk = chunk | {"discrete": np.where(stray, 0, choices)}
        return chunk if good.all() else {name: column[good] for name, column in chunk.items()}


def _paid_as(spec: BehaviorSpec, table: Experience) -> Experience:
    """With the behavior's reward parts and weights, whichever the file has. A recording keeps its
    parts as columns, and a demo as sensors."""
    reward, sensors, own = table.reward, table.observations, table.spec.with_parts_split()
    if paid := {part.name: table.extras[part.key] for part in table.spec.reward_parts}:
        reward = np.sum(list(paid.values()), axis=0)  # the game's own, whatever weights it had
    elif own.reward_parts:
        paid = {part.name: sensors[part.index][:, 0] for part in own.reward_parts[:-1]}
        sensors = without_parts(own, sensors)
    extras = {}
    if spec.reward_parts:
        reward, parts = weigh(spec, reward, paid)
        extras = {part.key: parts[:, at] for at, part in enumerate(spec.reward_parts)}
    return replace(table, observations=sensors, reward=reward, extras=extras)


def relink(
    spec: BehaviorSpec, chunks: Iterable[Columns], max_held_bytes: int
) -> Iterator[Experience]:
    """Segments as the queues give them, from chunks of rows that name their `next_serial`.

    All that is held between chunks is each unfinished trajectory's last row. If its successor never
    comes, because a shard is lost or the recording was killed, the trajectory is `ABANDONED`.
    """
    most = max(1, max_held_bytes // row_bytes(spec))
    parts: list[Columns] = []
    held = fresh = 0
    for chunk in chunks:
        parts.append(chunk)
        fresh += len(chunk["serial"])
        if fresh > held:  # or else copying the held rows would outweigh reading
            experience, tails = _link(spec, parts, most)
            parts, held, fresh = [tails], len(tails["serial"]), 0
            yield experience
    if held or fresh:
        yield _link(spec, parts, 0)[0]


def _link(spec: BehaviorSpec, parts: list[Columns], most: int) -> tuple[Experience, Columns]:
    """The segments, and at most `most` rows to hold."""
    table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(table["episode"], kind="stable")
    serial, successor, episode, ending = (
        table[name][order] for name in ("serial", "next_serial", "episode", "ending")
    )
    goes_on = ending == Ending.OPEN
    last = np.append(episode[1:] != episode[:-1], True)
    linked = goes_on & ~last & (successor == np.roll(serial, -1))
    kept = np.sort(order[goes_on & last])
    kept = kept[max(0, len(kept) - most) :]  # the longest silent go first
    waits = np.isin(order, kept)
    table["ending"][order[goes_on & ~linked & ~waits]] = Ending.ABANDONED

    news = ~waits | np.roll(linked, 1)  # a lone row that waits has nothing to tell yet
    rows = order[news]
    columns = {name: column[rows] for name, column in table.items() if name != "next_serial"}
    tails = {name: column[kept] for name, column in table.items()}
    return Experience.from_columns(spec, columns, chain(linked[news])), tails


def _spans(source: Recorded, rng: np.random.Generator) -> Sequence[Recorded]:
    """A long recording is cut into equal spans, from a random shard on, as a ring."""
    pieces = min(SPANS, source.records * row_bytes(source.spec) // MIN_SPAN_BYTES)
    if isinstance(source, Demo) or (pieces := min(pieces, len(source.shards))) < 2:
        return [source]
    ring = np.roll(np.arange(len(source.shards)), rng.integers(len(source.shards)))
    return [Recording([source.shards[i] for i in run]) for run in np.array_split(ring, pieces)]


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"There is no recording or .demo file at {path}.")
    named = (each for each in path.rglob("[!.]*") if each.suffix.lower() in (SUFFIX, ".demo"))
    found = sorted(each for each in named if each.is_file())
    if not found:
        raise InputError(f"{path} holds no recording or .demo file. Make one with --record.")
    return found


def _gaps(shards: Sequence[Shard]) -> Iterator[str]:
    for previous, shard in zip([-1, *(each.number for each in shards)], shards, strict=False):
        if missing := shard.number - previous - 1:
            yield (
                f"The recording lacks {missing} of its shards before {shard.path}. "
                "Episodes that cross the gap are cut there."
            )
