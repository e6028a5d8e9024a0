"""The whole of `sweep`: try values, retest the leaders, and keep the files up to date."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bridge import InputError, PlaybridgeError, Players
from bridge.system import available_cores, memory_limit
from bridge.text import argument
from trainers.config.load import ConfigSource
from trainers.jobs.sweep.display import announce, standings, sweep_page, verdict
from trainers.jobs.sweep.plan import Plan
from trainers.jobs.sweep.runners import Runner, in_subprocess, in_turn, on_ray
from trainers.jobs.sweep.space import Value
from trainers.jobs.sweep.study import BEST, TRIALS, Attempt, Study, Trial, files_of_attempt
from trainers.jobs.sweep.trial import Order
from trainers.jobs.train import implied_config
from trainers.play.wrappers import Turns
from trainers.results.folder import REPORT, RunFolder, remove_files
from trainers.run.interrupts import catch_interrupts

logger = logging.getLogger(__name__)

_TRIAL_BYTES = 1_500_000_000  # about what torch and a small game take
_TICK = 0.2  # seconds


@dataclass(frozen=True)
class SweepResult:
    status: str  # finished, or stopped by a signal
    folder: Path
    best_config: Path | None
    best_values: dict[str, Any]  # of the varied keys


def sweep(
    config: ConfigSource = None,
    *,
    vary: Mapping[str, Any] | list[str] | None = None,
    trials: int | None = None,
    retests: int = 2,
    episodes: int = 100,
    jobs: int | None = None,
    players: Players | None = None,
    live_display: bool = False,
    **flags: Any,
) -> SweepResult:
    """Searches as `playbridge sweep` does. `flags` are those of `train`.

    `vary` gives each key a space as the flag does, or a list of choices. Trials take turns on
    `players`, if those are given. `live_display` logs the table of trials whenever one ends.
    """
    if any(each is not None and each < 1 for each in (trials, episodes, jobs)) or retests < 0:
        raise InputError("--trials, --episodes and --jobs should be at least 1, and --retests 0.")
    from trainers.jobs.sweep.search import suggest  # which refuses at once if Optuna is missing

    plan = Plan(config or implied_config(flags), flags, own_players=players is not None)
    with catch_interrupts() as signals, ExitStack() as stack:
        study = plan.open_study(vary, trials, stack)
        logger.info("Results go to %s. The sweep varies %s.", study.folder, ", ".join(study.spaces))
        start, slots = _runners(plan, players, jobs, stack)
        loop = _Loop(plan, study, suggest, start, retests, episodes, not vary, live_display)
        stack.callback(loop.close)
        with suppress(KeyboardInterrupt):
            loop.run(slots, lambda: signals.pending)
    lines = standings(study), *verdict(study), f"The report is {study.folder / REPORT}."
    logger.info("%s", "\n".join(lines))
    if not loop.is_over:
        run_id = plan.config.checkpoint_settings.run_id
        logger.info("To go on, add: --resume --run-id %s", argument(run_id))
    elif not study.best:
        raise PlaybridgeError(f"No trial finished. The first: {study.trials[0].first.trouble}")
    best = (study.folder / BEST, study.best.values) if study.best else (None, {})
    return SweepResult("finished" if loop.is_over else "stopped", study.folder, *best)


def _runners(
    plan: Plan, players: Players | None, jobs: int | None, stack: ExitStack
) -> tuple[Callable[[Order], Runner], int]:
    """How to start an attempt, and how many may run at once."""
    config, ray = plan.config, plan.config.ray_settings
    if plan.shares_players:
        from bridge.link.pool import PlayerPool

        if jobs and jobs > 1:
            logger.warning("--jobs is ignored: without --env, trials take turns on one game.")
        settings = config.player_settings(config.env_settings.draw_seed())
        turns = Turns(players or stack.enter_context(PlayerPool(settings)))
        return lambda order: in_turn(order, turns), 1
    jobs = jobs or (ray.actors if "actors" in ray.model_fields_set else None)
    cores = min(available_cores(), memory_limit() // _TRIAL_BYTES)
    if ray.address:
        from trainers.cluster.on_ray import cluster_cpus, connect

        stack.enter_context(connect(ray.address, jobs or (cores if ray.address == "local" else 1)))
        cores = cluster_cpus()
    slots = jobs or max(cores // config.env_settings.num_envs, 1)
    runner = on_ray if ray.address else in_subprocess
    return lambda order: runner(order, plan.folder / order.name, slots), slots


@dataclass
class _Loop:
    """Keeps the slots busy: first with the trials, and then with the leaders' retests."""

    plan: Plan
    study: Study
    suggest: Callable[[Study], dict[str, Value]]
    start: Callable[[Order], Runner]
    retests: int
    episodes: int
    starts_as_is: bool
    shows_table: bool
    is_over: bool = False
    _running: dict[int, tuple[Trial, Attempt, Runner]] = field(default_factory=dict)  # by slot
    _begun: set[str] = field(default_factory=set)  # attempts whose models this command may remove

    def run(self, slots: int, stop: Callable[[], bool]) -> None:
        while not stop():
            while len(self._running) < slots and (waiting := self._next()):
                self._begin(*waiting, min(set(range(slots)) - self._running.keys()))
            if not self._running:
                self.is_over = True
                return
            for slot, (trial, attempt, runner) in list(self._running.items()):
                if ended := next(runner):
                    self._running.pop(slot)[2].close()
                    self._end(trial, attempt, ended)
            if self._running:
                time.sleep(_TICK)

    def close(self) -> None:
        """What is still running starts again if the sweep resumes."""
        for _, attempt, runner in self._running.values():
            runner.close()
            attempt.reset()
            remove_files(files_of_attempt(self.study.folder / attempt.name))
        self._write_files()

    def _next(self) -> tuple[Trial, Attempt] | None:
        study = self.study
        if all(attempt.state != "waiting" for _, attempt in study.attempts):
            if (number := len(study.trials) + 1) <= study.total:
                values = {} if self.starts_as_is and number == 1 else self.suggest(study)
                study.trials.append(Trial(number, values, self._attempt(f"trial-{number}")))
            elif all(trial.first.is_over for trial in study.trials):
                for trial in study.leaders:
                    for count in range(len(trial.retests) + 1, self.retests + 1):
                        trial.retests.append(self._attempt(f"{trial.first.name}-retest-{count}"))
        return next((each for each in study.attempts if each[1].state == "waiting"), None)

    def _attempt(self, name: str) -> Attempt:
        """Player n plays with the seed plus n, so seeds lie far apart."""
        return Attempt(name, (self.study.seed + 1000 * len(self.study.attempts)) % 2**31)

    def _begin(self, trial: Trial, attempt: Attempt, slot: int) -> None:
        study, parameters = self.study, self.plan.config.environment_parameters.values()
        has_lessons = any(len(each.curriculum) > 1 for each in parameters)
        # Training's rewards can't be compared between lessons, nor between weights.
        is_comparable = not (has_lessons or any("reward_weights" in key for key in study.spaces))
        may_be_pruned = attempt is trial.first and is_comparable
        bar = study.leaders[0].first.curve if may_be_pruned and study.leaders else []
        attempt.state = "running"
        study.save()
        self._begun.add(attempt.name)
        remove_files(files_of_attempt(study.folder / attempt.name))
        try:
            config = self.plan.trial_config(trial, attempt, slot)
            findings = self.plan.findings(trial)
        except InputError as error:  # values that don't go together
            self._end(trial, attempt, attempt.failed(str(error)))
            return
        order = Order(attempt.name, config, findings, bar, self.episodes)
        logger.info("%s begins, in %s.", attempt.name, study.folder / attempt.name)
        self._running[slot] = trial, attempt, self.start(order)

    def _end(self, trial: Trial, attempt: Attempt, ended: Attempt) -> None:
        vars(attempt).update(vars(ended))
        announce(trial, attempt)
        if self.shows_table:
            logger.info("%s", standings(self.study))
        self._write_files()

    def _write_files(self) -> None:
        study, folder = self.study, RunFolder(self.study.folder)
        study.save()
        study.tidy(self._begun)
        files = {TRIALS: study.to_csv(), REPORT: sweep_page(study)}
        if study.best:
            files[BEST] = self.plan.best_yaml(study.best)
        for name, content in files.items():
            try:
                folder.write_text(name, content)
            except PlaybridgeError as error:  # as while a spreadsheet has it open
                logger.warning("%s", error)
