"""The whole of `doctor`: watch, watch again at another time scale, and judge."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from textwrap import fill
from typing import Any

from bridge.findings import LEVELS, Finding
from bridge.players import Players
from bridge.text import printable
from trainers.config import RunConfig
from trainers.jobs.doctor.checks import diagnose
from trainers.jobs.doctor.time_scale import Comparison, can_compare, compare
from trainers.jobs.doctor.watch import Length, Watch
from trainers.jobs.inspect.inspection import actions_in_words, row, spec_facts
from trainers.play.policies import PolicyMap
from trainers.play.scores import counted

logger = logging.getLogger(__name__)


@dataclass
class Examination:
    watch: Watch  # at the time scale of training
    comparisons: dict[str, Comparison]
    findings: list[Finding]

    @property
    def verdict(self) -> str:
        counts = Counter(finding.level for finding in self.findings)
        found = ", ".join(counted(counts[level], level) for level in LEVELS if counts[level])
        decisions = sum(score.steps for score in self.watch.scores.values())
        return f"Found {found or 'nothing wrong'} in {counted(decisions, 'decision')}."

    def behavior_lines(self, name: str) -> Iterator[str]:
        notes = self.watch.notes[name]
        yield from self.watch.scores[name].lines(name)
        for index, each in enumerate(notes.sensors):
            yield row(
                f"sensor {index}", "{}, from {:.3g} to {:.3g}".format(each.sensor, *each.bounds)
            )
        yield row("actions", actions_in_words(notes.spec))
        yield row("time scales", self.comparisons.get(name, "not compared"))

    def lines(self) -> Iterator[str]:
        for name in self.watch.notes:
            yield from map(printable, self.behavior_lines(name))
            yield ""
        for level, kind, what, cure, behavior in self.findings:
            yield printable(f"{level.capitalize()} ({kind})" + f" in {behavior}" * bool(behavior))
            for line in (*what.split("\n"), f"To mend it: {cure}"):
                yield fill(printable(line), 100, initial_indent="  ", subsequent_indent="  ")
            yield ""
        yield self.verdict

    def to_dict(self) -> dict[str, Any]:
        behaviors = {}
        for name, notes in self.watch.notes.items():
            comparison = self.comparisons.get(name)
            behaviors[name] = {
                **self.watch.scores[name].to_dict(),
                **spec_facts(notes.spec),
                "observation_ranges": [each.bounds for each in notes.sensors],
                "time_scale": comparison._asdict() if comparison else None,
                "spec": notes.spec.to_dict(),
            }
        return {"findings": [each._asdict() for each in self.findings], "behaviors": behaviors}


def examine(
    players: Players,
    policies: PolicyMap,
    config: RunConfig,
    length: Length,
    other_scale: float = 0.0,
    set_time_scale: Callable[[float], None] | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> Examination:
    """`set_time_scale` reaches the players with their next reply. An `other_scale` of 0 is none."""
    watch = Watch(players, policies, config.queue_limits())
    watch.play(length, stop)
    scale, comparisons = config.engine_settings.time_scale, {}
    undisturbed = not (watch.failure or watch.watcher.breaks or stop())
    if set_time_scale and other_scale not in (0, scale) and undisturbed and can_compare(watch):
        logger.info("Playing again at time scale %g.", other_scale)
        set_time_scale(other_scale)
        players.reset()
        again = Watch(players, policies, config.queue_limits())
        # A player that restarts is back at the first scale.
        again.play(
            Length(length.seconds, exchanges=watch.watcher.exchanges),
            lambda: stop() or again.watcher.count("crash") > 0,
        )
        if again.failure or again.watcher.count("crash"):
            watch.failure = f"At time scale {other_scale:g}: {again.failure or 'a player crashed.'}"
        comparisons = compare(watch, again, (scale, other_scale))
    return Examination(watch, comparisons, diagnose(watch, config, comparisons))
