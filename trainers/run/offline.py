"""`train --data`: recordings in place of a game."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bridge import BehaviorSpec, Experience, Findings, InputError, Intake, Sampler, open_dataset
from bridge.collector import Arrival, Harvest
from bridge.experience.episodes import Tally
from bridge.experience.outliers import OutlierGuard
from bridge.findings import forwarding
from bridge.recordings.dataset import Dataset
from trainers.config import RunConfig


class OfflineSource:
    """Gives each behavior its data, pass after pass, and never more than it demands.

    A transition counts as a step each time that it is given. No episode is counted, since the
    data's rewards say nothing of the policy that is learning.
    """

    def __init__(self, config: RunConfig) -> None:
        self._feeds: dict[str, _Feed] = {}
        findings = Findings()
        with forwarding(findings.add):
            self._open(config)
        config.findings.extend(findings)  # for the run, which is yet to begin

    def _open(self, config: RunConfig) -> None:
        if config.checkpoint_settings.inference or config.data_settings.record:
            raise InputError("--inference and --record need a game, and --data replaces it.")
        dataset = open_dataset(Path(each).expanduser() for each in config.data_settings.data)
        self._dataset = _under_the_configs_name(dataset, config)
        specs = self._dataset.specs
        listed = [name for name in specs if name in config.behaviors or config.default_settings]
        if not listed:
            raise InputError(
                f"The data has {_quoted(specs)}, but the config has {_quoted(config.behaviors)}. "
                "Name the behavior as the data does, or use `default_settings`."
            )
        for name in listed:
            settings = config.for_behavior(name)
            if settings.trainer.traits.offline is False:
                raise InputError(
                    f"{name!r} has `trainer_type: {settings.trainer_type}`, which needs a game. "
                    "To learn from --data, set it to marwil or bc."
                )
        if unlisted := [name for name in specs if name not in listed]:
            what = f"The config doesn't list {_quoted(unlisted)}, whose data is left out."
            Findings().warn("data-left-out", what, "To learn from it, add it to `behaviors`.")
        if config.env_settings.env_path:
            Findings().warn("env-ignored", "--data replaces the game, so --env is ignored.")
        self._arrivals = [Arrival(specs[name], 0) for name in listed]

    def assign(self, spec: BehaviorSpec, team: int, policy: Any, intake: Intake | None) -> None:
        if spec.name not in self._feeds:
            # A policy's generator is in its checkpoints, so a resumed run reads in a new order.
            rng = np.random.default_rng(policy.rng.integers(1 << 63))
            guard = None
            if intake and intake.clip_outliers:
                guard = OutlierGuard(spec, Findings(spec.name), earlier=intake.ranges)
            stream = self._dataset.fitting(spec).stream(spec.name, rng)  # by its reward weights
            self._feeds[spec.name] = _Feed(stream, guard)

    def collect(self, demand: Mapping[str, int], timeout: float) -> Harvest:
        began = time.perf_counter()
        harvest, self._arrivals = Harvest(arrivals=self._arrivals), []
        if harvest.arrivals:  # they have no learner yet
            return harvest
        for name, most in demand.items():
            if name not in self._feeds:
                raise InputError(f"The run has {name!r}, but the data doesn't. Add it to --data.")
            harvest.experience[name] = self._feeds[name].take(max(most, 1), tally := Tally())
            harvest.tallies[name] = tally
        harvest.seconds = {"reading": time.perf_counter() - began}
        return harvest

    def reset(self) -> None:
        pass

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        pass

    def finish(self) -> Harvest:
        for feed in self._feeds.values():
            if feed.guard:
                feed.guard.finish()
        return Harvest()


class _Feed:
    """Cuts a stream's tables to size. The row at a cut is an open tail, then the next head."""

    def __init__(self, stream: Iterator[Experience], guard: OutlierGuard | None) -> None:
        self._stream, self.guard = stream, guard
        self._table: Experience
        self._left = np.zeros(0, np.int64)  # the table's transitions that haven't been given

    def take(self, most: int, tally: Tally) -> Experience:
        while not len(self._left):
            self._table = next(self._stream)
            if self.guard and not self.guard.passes(self._table):
                self._table, tally.clipped = self.guard.clip(self._table)
                tally.ranges = self.guard.usual_ranges()
            self._left = self._table.transitions
        given, self._left = np.split(self._left, [most])
        tally.decisions = len(given)
        return self._table.take(np.arange(given[0], given[-1] + 2))


def _under_the_configs_name(dataset: Dataset, config: RunConfig) -> Dataset:
    """A behavior may have been renamed since it was recorded. With one on each side, it is clear
    which is meant, and the new name lets a run in the game start from this one."""
    if config.default_settings or len(config.behaviors) != 1 or len(dataset.specs) != 1:
        return dataset
    [name], [spec] = config.behaviors, dataset.specs.values()
    if name == spec.name:
        return dataset
    what = f"The data is of {spec.name!r}. It trains {name!r}, the config's only behavior."
    Findings().warn("data-renamed", what)
    return dataset.fitting(replace(spec, name=name))


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
