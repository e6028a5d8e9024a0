"""The whole of `doctor`: watch, watch again at another time scale, and judge."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from textwrap import fill
from typing import Any

from bridge import EngineConfigurationChannel, InputError, Players
from bridge.catalog import default_config
from bridge.findings import LEVELS, Finding
from bridge.specs import spec_facts
from bridge.text import printable
from trainers.config import RunConfig
from trainers.config.load import ConfigSource, load_config
from trainers.jobs.doctor.checks import TwoScales, can_compare, compare, diagnose
from trainers.jobs.doctor.playtest import Length, Playtest
from trainers.play.parameters import parameters_for
from trainers.play.policies import PolicyMap
from trainers.play.scores import counted
from trainers.results.outputs import to_json
from trainers.run.interrupts import catch_interrupts

logger = logging.getLogger(__name__)


class Examination:
    """It watches at the time scale of training, and then perhaps at another."""

    def __init__(self, players: Players, policies: PolicyMap, config: RunConfig) -> None:
        self.seed, self._config = policies.seed, config
        self.playtest = Playtest(players, policies.policy, config.queue_limits())
        self.comparisons: dict[str, TwoScales] = {}

    @cached_property
    def findings(self) -> list[Finding]:
        return diagnose(self.playtest, self._config, self.comparisons)

    @property
    def verdict(self) -> str:
        counts = Counter(finding.level for finding in self.findings)
        found = ", ".join(counted(counts[level], level) for level in LEVELS if counts[level])
        decisions = sum(score.steps for score in self.playtest.scores.values())
        return f"Found {found or 'nothing wrong'} in {counted(decisions, 'decision')}."

    def behavior_lines(self, name: str) -> Iterator[str]:
        notes = self.playtest.notes[name]
        yield from self.playtest.scores[name].lines(name)
        for index, each in enumerate(notes.sensors):
            low, high = each.bounds
            yield f"  sensor {index:<6} {each.sensor}, from {low:.3g} to {high:.3g}"
        continuous, branches = notes.spec.continuous_size, list(notes.spec.discrete_branches)
        yield f"  actions       {continuous} continuous, discrete branches {branches or 'none'}"
        yield f"  time scales   {self.comparisons.get(name, 'not compared')}"

    def lines(self) -> Iterator[str]:
        for name in self.playtest.notes:
            yield from map(printable, self.behavior_lines(name))
            yield ""
        for level, kind, what, cure, behavior in self.findings:
            heading = f"{level.capitalize()} ({kind})"
            yield printable(f"{heading} in {behavior}" if behavior else heading)
            for line in (*what.split("\n"), f"To mend it: {cure}"):
                yield fill(printable(line), 100, initial_indent="  ", subsequent_indent="  ")
            yield ""
        yield self.verdict

    def to_dict(self) -> dict[str, Any]:
        behaviors = {}
        for name, notes in self.playtest.notes.items():
            comparison = self.comparisons.get(name)
            behaviors[name] = {
                **self.playtest.scores[name].to_dict(),
                **spec_facts(notes.spec),
                "observation_ranges": [each.bounds for each in notes.sensors],
                "time_scale": comparison._asdict() if comparison else None,
                "spec": notes.spec.to_dict(),
            }
        findings = [each._asdict() for each in self.findings]
        return {"seed": self.seed, "findings": findings, "behaviors": behaviors}


def doctor(
    config: ConfigSource = None,
    *,
    policy: str | Sequence[str] = "random",
    seconds: float = 20.0,
    steps: int | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Watches a game as `playbridge doctor` does, and returns what its `--json` writes.

    `flags` are those that `train` takes for the game, such as `env=` or `seed=`.
    """
    settings = load_config(config or default_config(str(flags.get("env", ""))), flags)
    choices = [policy] if isinstance(policy, str) else policy or ["random"]
    seed, results = settings.env_settings.draw_seed(), settings.checkpoint_settings.results_dir
    policies = PolicyMap(choices, seed, bool(flags.get("deterministic")), results)
    length = Length(seconds, math.inf if steps is None else steps)
    examination = examine_game(settings, policies, length)
    return dict(json.loads(to_json(examination.to_dict())))


def examine_game(
    config: RunConfig, policies: PolicyMap, length: Length, other_scale: float | None = None
) -> Examination:
    """Opens the config's game at its first lessons, and else at the last ones of a policy's run.

    An `other_scale` of 0 is none.
    """
    from bridge.link.pool import PlayerPool

    if not (length.seconds > 0 and length.steps > 0):
        raise InputError("--seconds and --steps should be above 0.")
    if other_scale and not 0 < other_scale < 3e38:  # the wire has 32 bits for it
        raise InputError(f"--compare-time-scale should be a number from 0, not {other_scale:g}.")
    scale = config.engine_settings.time_scale
    if other_scale is None:
        other_scale = 20.0 if scale <= 1 else 1.0
    engine, seed = EngineConfigurationChannel(), policies.seed
    first_lessons = {name: values[0] for name, values in config.lesson_values(seed).items()}
    settings = replace(config.player_settings(seed), start_together=True)
    with catch_interrupts() as signals, PlayerPool(settings, [engine]) as pool:
        pool.set_parameters(parameters_for(policies.paths, config, seed) | first_lessons)
        examination = Examination(pool, policies, config)
        first = examination.playtest
        first.play(length, lambda: signals.pending)
        undisturbed = not (first.failure or first.monitor.breaks or signals.pending)
        if other_scale not in (0, scale) and undisturbed and can_compare(first):
            logger.info("Playing again at time scale %g.", other_scale)
            engine.set_configuration_parameters(time_scale=other_scale)  # sent with the reset
            pool.reset()
            again = Playtest(pool, policies.policy, config.queue_limits())
            as_long = Length(length.seconds, exchanges=first.monitor.exchanges)
            # A crash ends it, since the restarted player would be back at the first time scale.
            again.play(as_long, lambda: signals.pending or again.monitor.count("crash") > 0)
            if again.failure or again.monitor.count("crash"):
                cause = again.failure or "a player crashed."
                first.failure = f"At time scale {other_scale:g}: {cause}"
            examination.comparisons = compare(first, again, (scale, other_scale))
    policies.warn_of_unused()
    return examination
