"""The one training loop, for every algorithm and every source of experience."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, Protocol

from bridge import BehaviorSpec, Harvest, InputError, Intake, PlaybridgeError, Policy, Sampler
from bridge.experience.intake import Guest
from bridge.findings import Finding, Findings, forwarding
from bridge.recordings import recorder
from trainers.accel.threads import torch_threads
from trainers.config import RunConfig
from trainers.results.folder import RunFolder
from trainers.results.history import Standing
from trainers.run.behavior import Behavior, Stage
from trainers.run.callbacks import Callback, LessonInfo
from trainers.run.devices import repeatable
from trainers.run.earlier import REWARD_FREE, Replaced
from trainers.run.interrupts import Interrupts
from trainers.run.learners import Learners
from trainers.run.saving import Candidate, Saver
from trainers.run.stages import Stages

logger = logging.getLogger(__name__)

_PATIENCE = 0.25  # seconds between looks at the clock and the stop signal, in a slow game


class Source(Protocol):
    """Where experience comes from: a `Collector`, a cluster of them, or recordings."""

    def assign(
        self, spec: BehaviorSpec, team: int, policy: Policy, intake: Intake | None
    ) -> None: ...

    def collect(self, demand: Mapping[str, int], timeout: float) -> Harvest: ...

    def reset(self) -> None: ...

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None: ...

    def finish(self) -> Harvest: ...


class Run:
    """What callbacks see. `status` is `running`, then `finished`, `stopped` or `failed`."""

    def __init__(
        self,
        config: RunConfig,
        folder: RunFolder,
        source: Source,
        callbacks: Sequence[Callback],
        seed: int,
        interrupts: Interrupts,
    ) -> None:
        self.config, self.folder, self.source, self.seed = config, folder, source, seed
        self.status = "running"
        self.inference = config.checkpoint_settings.inference
        self.notes: dict[str, Any] = {}  # more for summary.json
        self.lessons: dict[str, LessonInfo] = {}  # by parameter, of those that have several
        self.findings = Findings(said=config.findings)  # those that concern no one behavior
        self.seconds: defaultdict[str, float] = defaultdict(float)  # by what they went on
        self.played = 0.0  # seconds, less those spent waiting for a game
        self.began = self._saved_at = self._counted_at = time.monotonic()
        self._unsaved = False
        self._callbacks, self._interrupts = callbacks, interrupts
        self._saver = Saver(folder, callbacks)
        with forwarding(self.findings.add):
            self._learners = Learners(config, folder, seed)
        self._stages = Stages(config, folder, self._learners)
        self.behaviors, self.first_lessons = self._stages.behaviors, self._stages.first_lessons

    def play(self) -> None:
        learners = self._learners
        with learners.process_settings, learners.thread, ExitStack() as stack:
            if self.config.checkpoint_settings.resume:
                self._resume()
            stack.enter_context(torch_threads(learners.threads.acting))
            stack.enter_context(repeatable(learners.device))
            for callback in self._callbacks:
                stack.callback(callback.on_end, self)
                callback.on_start(self)
            try:
                while not self._is_over():
                    with forwarding(self._file_finding):
                        harvest = self.source.collect(self._demand(), _PATIENCE)
                    self._advance(harvest)
            except KeyboardInterrupt:
                self.stop()
            except BaseException:
                self.status = "failed"
                with suppress(Exception):  # the first failure is the one to report
                    self._wind_up()
                raise
            self._end_in_order()

    # What a callback may ask for.

    def stop(self) -> None:
        """Ends the run, after a save."""
        self._interrupts.pending = True

    def settle(self, behavior: Behavior, steps: int) -> None:
        """Runs a behavior's schedules down to their end over so many steps, and then finishes."""
        if behavior.stage is Stage.LEARNING:
            self.wait([behavior])
            behavior.progress.settle(behavior.step, steps)
            behavior.stage = Stage.SETTLING

    def end_learning(self, behavior: Behavior, reason: str) -> None:
        """As `finish`, but a behavior with `exams` first sits its last one, if steps are left."""
        settings = behavior.settings
        if settings.exams and not behavior.rivals and behavior.step < settings.max_steps:
            with self._timed("learning"):
                behavior.catch_up()
            behavior.stage, behavior.finished = Stage.EXAMINED, reason
            self.seat(behavior, {})
        else:
            self.finish(behavior, reason)

    def finish(self, behavior: Behavior, reason: str) -> None:
        """Ends one behavior's learning. It plays on until the others have finished too."""
        with self._timed("learning"):
            behavior.catch_up()
        behavior.stage, behavior.finished = Stage.PLAYING, reason
        self.seat(behavior, {})
        if left := [repr(name) for name, each in self.behaviors.items() if each.learning]:
            logger.info("%r has finished. The run goes on for %s.", behavior.name, ", ".join(left))

    def replace_learner(self, behavior: Behavior, changes: Mapping[str, Any]) -> None:
        """Gives a learning behavior a new learner, whose settings have these `changes`, written as
        in a config. It takes the old one's replay, and the weights that fit. Episodes go on."""
        self._replace(behavior, changes)
        self.save()

    def forget_rewards(self, behavior: Behavior, keep_rows: int | None, keep_policy: bool) -> None:
        """For a game that pays differently now. The behavior's critics, schedules and scores start
        afresh, and its replay keeps only the newest `keep_rows`; with None, all."""
        behavior.catch_up()
        behavior.metrics.forget_returns()
        behavior.episodes.restart()
        behavior.progress.restart(behavior.step)
        behavior.standing = Standing(behavior.step)
        for callback in self._callbacks:
            callback.on_rewards_changed(self, behavior)
        self._replace(behavior, {}, kinds=REWARD_FREE if keep_policy else (), most_rows=keep_rows)
        # First, or a kill could leave the old rewards' replay beside a checkpoint that trusts it.
        self._saver.save_files(behavior)
        self.save()

    @property
    def is_stopping(self) -> bool:
        return self._interrupts.pending

    @property
    def lesson_numbers(self) -> dict[str, int]:
        return {name: lesson.number for name, lesson in self.lessons.items()}

    @property
    def may_end(self) -> bool:
        """Whether a score may end learning, as it never does in the middle of a curriculum."""
        return all(lesson.last for lesson in self.lessons.values())

    def seat(self, behavior: Behavior, guests: dict[int, tuple[Guest, ...]]) -> None:
        """Has other policies play some of each team's episodes, in place of any earlier guests."""
        behavior.guests = guests
        self.assign(behavior)

    def assign(self, behavior: Behavior) -> None:
        """Tells the source who plays each of a behavior's teams, and whose rows are needed."""
        intake = self._intake(behavior)
        for team in behavior.teams:
            if opponent := behavior.opponents.get(team):
                only_clipped = replace(intake, keeps_rows=False) if intake else None
                self.source.assign(behavior.spec, team, opponent, only_clipped)
            elif guests := behavior.guests.get(team):
                hosting = replace(intake or Intake(keeps_rows=False), guests=guests)
                self.source.assign(behavior.spec, team, behavior.policy, hosting)
            else:
                self.source.assign(behavior.spec, team, behavior.policy, intake)

    def enter_lesson(self, parameter: str, lesson: LessonInfo) -> None:
        for behavior in self.behaviors.values():
            behavior.episodes.restart()
            if parameter in self.lessons and behavior.stage is not Stage.PLAYING:
                behavior.standing = Standing(behavior.step)
        self.lessons[parameter] = lesson
        self.notes.update(lessons={name: it._asdict() for name, it in self.lessons.items()})

    def save(self, numbered: Sequence[Behavior] = ()) -> None:
        """Saves all behaviors together, so that they resume from the same moment."""
        self._saved_at, self._unsaved = time.monotonic(), False
        behaviors = list(self.behaviors.values())
        self.wait(behaviors)  # all of them first: a learner may write to its mates' replay
        if not self.inference:
            with self._timed("saving"):
                self._saver.save(behaviors, numbered)
        for behavior in numbered:
            behavior.numbered_at = behavior.step

    def freeze(self, behavior: Behavior) -> Candidate | None:
        """Its model as it is now, unless that can't be exported."""
        self.wait(self.behaviors.values())  # all, since they share torch's generator
        with self._timed("saving"):
            return self._saver.freeze(behavior)

    def save_best(self, behavior: Behavior, candidate: Candidate | None = None) -> None:
        """By default, its model as it is now."""
        self.wait([behavior])
        with self._timed("saving"):
            self._saver.save_best(behavior, candidate)

    # One turn of the loop.

    def _is_over(self) -> bool:
        if self._interrupts.pending or self.inference or not self.behaviors:
            return self._interrupts.pending
        behaviors = self.behaviors.values()
        if all(each.settings.policy is not None for each in behaviors):
            return all(each.step >= each.progress.end for each in behaviors)
        return all(each.stage is Stage.PLAYING for each in behaviors)

    def _demand(self) -> dict[str, int]:
        learners = [each for each in self.behaviors.values() if each.stage is not Stage.PLAYING]
        return {each.name: each.demand() for each in learners}

    def _advance(self, harvest: Harvest) -> None:
        if harvest.arrivals:
            self._stages.expect([spec for spec, _ in harvest.arrivals])
        for spec, team in harvest.arrivals:
            behavior = self._stages.admit(spec)
            new_teams = [] if team in behavior.teams else [team]
            behavior.teams += new_teams
            self._introduce(behavior, new_teams)
        self._count(harvest)
        waiting = [each for each in self.behaviors.values() if not each.has_begun]
        for behavior in [each for each in waiting if self._stages.advance(each, harvest)]:
            self._introduce(behavior, behavior.teams)
        if any(each.has_begun for each in waiting):
            self.save()
        numbered = []
        for behavior in self.behaviors.values():
            # The clock ended an early harvest, and nothing that is learnt may depend on the clock.
            if behavior.has_begun and not harvest.early:
                self._train(behavior, harvest)
                if behavior.step >= behavior.next_checkpoint:
                    numbered.append(behavior)
        interval = self.config.checkpoint_settings.checkpoint_seconds
        overdue = self._unsaved and time.monotonic() - self._saved_at > interval
        stopped = any(each.cause == "stop" for each in harvest.breaks)
        if numbered or overdue or stopped or harvest.arrivals:
            self.save(numbered)

    def _count(self, harvest: Harvest, last: bool = False) -> None:
        for name, behavior in self.behaviors.items():
            behavior.count(harvest, self.inference, last)
            if tally := harvest.tallies.get(name):
                self._unsaved |= tally.decisions > 0 or name in harvest.experience
        before, self._counted_at = self._counted_at, time.monotonic()
        if not harvest.idle:
            self.played += self._counted_at - before
            for part, seconds in harvest.seconds.items():
                self.seconds[part] += seconds
        for callback in self._callbacks:
            callback.on_harvest(self, harvest)

    def _train(self, behavior: Behavior, harvest: Harvest) -> None:
        # The summary comes first, so that the best model is the one that earned the reward.
        if behavior.step >= behavior.next_summary:
            self._summarize(behavior, full=True)
        if not behavior.learning:
            return
        if behavior.name in harvest.experience and behavior.step <= behavior.progress.end:
            with self._timed("learning"):
                behavior.learn(harvest.experience[behavior.name])
        if behavior.step >= behavior.progress.end:
            settled = behavior.stage is Stage.SETTLING
            self.end_learning(behavior, "settled" if settled else "max_steps")

    def _summarize(self, behavior: Behavior, full: bool) -> None:
        behavior.summarized_at = behavior.step
        summary = behavior.metrics.summarize(behavior.step, full)
        for callback in self._callbacks:
            callback.on_summary(self, behavior, summary)

    # Behaviors that join the run, or get another learner.

    def _resume(self) -> None:
        for behavior, states in self._stages.resume(self.findings):
            for callback in self._callbacks:
                if (state := states.get(callback.state_key)) is not None:
                    callback.restore(behavior, state)

    def _replace(self, behavior: Behavior, changes: Mapping[str, Any], **kept: Any) -> None:
        if not behavior.learning or behavior.learner is None:
            raise InputError(f"{behavior.name!r} is {behavior.stage.value}, and isn't learning.")
        with self._timed("learning"):
            behavior.catch_up()
            self._stages.replace(behavior, changes, Replaced(behavior.learner, **kept))
        self._introduce(behavior, behavior.teams)

    def _introduce(self, behavior: Behavior, teams: Sequence[int]) -> None:
        """Tells the callbacks and the source of teams that are new, or have a new learner."""
        if behavior.has_begun:
            for team in teams:
                for callback in self._callbacks:
                    callback.on_team(self, behavior, team)
        for each in self.behaviors.values():  # a critic may need the rows of other behaviors
            self.assign(each)

    def _intake(self, behavior: Behavior) -> Intake | None:
        if behavior.stage is not Stage.PLAYING:
            return behavior.intake
        for other in self.behaviors.values():
            if other.learning and other.learner and other.learner.intake.mates:
                return Intake(horizon=1, mates=True, groups=other.learner.intake.groups)
        return recorder.INTAKE if self.config.data_settings.record else None

    # The end.

    def _end_in_order(self) -> None:
        self.status = "stopped" if self._interrupts.pending else "finished"
        try:
            self._wind_up()
        except BaseException as error:
            self.status = "failed"
            if isinstance(error, KeyboardInterrupt):
                raise PlaybridgeError(
                    "A second Ctrl-C cut the last save short. --resume takes the one before."
                ) from None
            raise

    def _wind_up(self) -> None:
        try:
            for behavior in self.behaviors.values():
                if not behavior.has_begun:
                    behavior.accounts.set_aside(behavior.step, "probe")
                behavior.catch_up()
            with forwarding(self._file_finding):
                harvest = self.source.finish()
            self._count(harvest, last=True)
            for behavior in self.behaviors.values():
                behavior.accounts.close(behavior.settings)
                if behavior.step > behavior.summarized_at:
                    self._summarize(behavior, full=False)
        finally:
            self.save(list(self.behaviors.values()))

    def wait(self, behaviors: Iterable[Behavior]) -> None:
        """Until nothing changes their learners."""
        with self._timed("learning"):
            for behavior in behaviors:
                if behavior.trainer:
                    behavior.trainer.wait()

    def _file_finding(self, finding: Finding, about: str) -> None:
        """Files a finding of the source under its behavior."""
        self.behaviors.get(finding.behavior or "", self).findings.add(finding, about)

    @contextmanager
    def _timed(self, part: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[part] += time.perf_counter() - began
