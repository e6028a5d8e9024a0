"""One behavior in a run: its stage, who plays it, who learns from it, and how far it has come."""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from bridge import Array, BehaviorSpec, Experience, Findings, Harvest, Intake, Policy
from bridge.experience.episodes import Episodes
from bridge.experience.intake import Guest
from bridge.experience.ranges import UsualRanges
from bridge.files import safe_name
from bridge.findings import LEVELS, Finding
from trainers.config import BehaviorSettings
from trainers.learner import Learner, Progress
from trainers.results.estimates import Estimate, RecentEpisodes, score, success_of
from trainers.results.health import NOT_JUDGED
from trainers.results.history import History, Point, Standing
from trainers.results.metrics import Metrics
from trainers.run.accounts import StepAccounts, buffer_size
from trainers.run.success import SuccessStat
from trainers.run.trainer import Results, Trainer

# The versions of guests' policies: of a frozen model in an exam, and of one that is played against.
EXAMINEE, OPPONENT = -2, -3


class Stage(Enum):
    PROBING = "probing"  # it plays to see the scene, and has no learner yet
    LEARNING = "learning"
    SETTLING = "settling"  # it learns on while its schedules run down to their end
    EXAMINED = "examined"  # it learns no more, and its agents sit the last exam
    PLAYING = "playing"  # it has finished, or has a fixed `policy`, or the run is `--inference`


class Behavior:
    """`step` counts as ML-Agents does: transitions as their segments reach the learner. A behavior
    that never learns in this run counts its decisions."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, policy: Policy) -> None:
        self.name, self.spec, self.settings, self.policy = spec.name, spec, settings, policy
        self.stage = Stage.PLAYING
        self.trainer: Trainer | None = None
        self.first_version = 0  # of its present learner's policy; older rows are another's play
        self.chosen: dict[str, Any] | None = None  # the settings that the run gave it
        self.starts_from: str | None = None  # a checkpoint, until a learner has taken its weights
        self.finished: str | None = None  # why it learns no more
        self.ranges: UsualRanges | None = None  # by which its outliers are clipped

        self.step = 0
        self.summarized_at = self.numbered_at = 0  # the steps of its last summary and checkpoint
        self.progress = Progress(settings.max_steps)
        self.findings = Findings(spec.name)
        self.metrics = Metrics(self.findings)
        self.accounts = StepAccounts(spec.name, self.findings)
        self.episodes = RecentEpisodes()  # since the game last changed, less its opponents'
        self.scores = History()  # what the verdict goes by
        self.verdict = [NOT_JUDGED] if settings.policy is None else []
        self.success = SuccessStat(settings.success, self.findings) if settings.success else None
        self.standing = Standing()
        self.history: list[dict[str, Any]] = []  # its numbered checkpoints
        self.notes: dict[str, Any] = {}  # more for summary.json

        self.teams: list[int] = []  # in the order in which they appeared
        self.rivals: tuple[str, ...] = ()  # the behaviors that it plays against; itself may be one
        self.opponents: dict[int, Policy] = {}  # teams that play, but teach nobody
        self.guests: dict[int, tuple[Guest, ...]] = {}  # by team
        self.rating: Estimate | None = None  # against earlier selves, where random play has 0
        self.in_circles = False
        self.elo: float | None = None  # its rating, once it has had an opponent in self-play

    @property
    def learner(self) -> Learner | None:
        return self.trainer.learner if self.trainer else None

    @property
    def learning(self) -> bool:
        return self.stage in (Stage.LEARNING, Stage.SETTLING)

    @property
    def updates(self) -> int:
        return self.learner.updates if self.learner else 0

    @property
    def has_begun(self) -> bool:
        """Whether its settings are known, and with them who plays it and learns from it."""
        return self.stage is not Stage.PROBING

    @property
    def next_summary(self) -> int:
        return _next_multiple(self.summarized_at, self.settings.summary_freq)

    @property
    def next_checkpoint(self) -> int:
        return _next_multiple(self.numbered_at, self.settings.checkpoint_interval)

    @property
    def intake(self) -> Intake:
        """What its learner asks of the queues, with the two guards that every learner gets."""
        asked = self.learner.intake if self.learner else Intake(horizon=1)
        most = asked.most_waiting or (buffer_size(self.settings) if asked.horizon else None)
        clips = self.settings.clip_outliers
        return replace(asked, most_waiting=most, clip_outliers=clips, ranges=self.ranges)

    @property
    def shipped(self) -> Point | None:
        """The score of its model: from the last exam, or without exams from its last episodes, if
        those were played as the model plays."""
        settings, last = self.settings, self.scores.curve().latest
        if settings.exams:
            return self.standing.best if self.standing.ships_best else None
        is_alike = self.learner and self.learner.policy.plays_as_exported and not self.rivals
        return last if is_alike and self.finished and last and last.score.is_measured else None

    def score_of(self, episodes: Episodes) -> Estimate | None:
        """How well these episodes went, by what the behavior is judged by."""
        return success_of(episodes) if self.success else score(episodes)

    def score(self) -> Estimate | None:
        """How well it has played of late."""
        return self.score_of(self.episodes.latest())

    def rate(self, elo: float) -> None:
        self.elo = self.notes["elo"] = elo

    def demand(self) -> int:
        """Transitions until its learner has work to do, or the loop has."""
        if self.trainer is None:
            return 1
        event = min(self.next_summary, self.next_checkpoint)
        if self.stage is Stage.EXAMINED:
            return min(event, self.settings.max_steps) - self.step if self.guests else 1
        return min(self.trainer.demand(), int(min(event, self.progress.end)) - self.step)

    def count(self, harvest: Harvest, inference: bool, last: bool) -> None:
        """The `last` harvest of a run isn't learnt from."""
        self.metrics.note_stats(harvest.stats)
        if tally := harvest.tallies.get(self.name):
            self.metrics.count(tally, self.opponents)
            if self.success:
                self.success.mark(tally.events, harvest)
            self.episodes.add(tally, self.opponents, harvest.stale, harvest.early)
            self.ranges = tally.ranges or self.ranges
            if tally.ranges and self.learner:
                self.learner.policy.actor.ranges = tally.ranges  # for the exported model
            if inference or self.settings.policy is not None:
                self.step += tally.decisions
        for_learner = self.stage is not Stage.PLAYING and not last
        if for_learner and self.name in harvest.experience:
            self.step += len(harvest.experience[self.name].transitions)
        for_learner &= self.stage is not Stage.EXAMINED
        self.accounts.count(harvest, for_learner, self.step <= self.progress.end)

    def learn(self, experience: Experience) -> None:
        assert self.trainer
        if usable := self._usable(experience):
            self._note(self.trainer.learn(usable, self.step))
        if self.trainer.lag is not None:
            self.note_lag(self.trainer.lag)

    def catch_up(self) -> None:
        """Ends whatever learning is under way or waiting, and plays with the result."""
        if self.trainer:
            self._note(self.trainer.catch_up())

    def note_lag(self, updates: float) -> None:
        """The gradient steps by which the policy that played trailed the learner's."""
        self.notes.update(policy_lag=updates)
        self.metrics.note({"Policy/Lag": updates})

    def health(self, of_the_run: Iterable[Finding] = ()) -> list[Finding]:
        """The most urgent first."""
        found = *self.verdict, *self.findings, *of_the_run
        return sorted(found, key=lambda each: LEVELS.index(each.level))

    def report(self, of_the_run: Iterable[Finding] = ()) -> dict[str, Any]:
        """Its entry in summary.json."""
        model, shipped, best = f"{safe_name(self.name)}.onnx", self.shipped, self.standing.best
        return {
            "score": shipped and {"model": model, **shipped.to_dict()},
            **({"best": {"score": best.score.mean, "step": best.step}} if best else {}),
            **self.metrics.totals(),
            **self.scores.report(),
            "updates": self.updates,
            "training_steps": self.step,
            "finished": self.finished,
            "step_accounts": self.accounts.report(self.metrics.steps),
            "clipped_outliers": self.accounts.clipped,
            "rollbacks": self.trainer.guard.rollbacks if self.trainer else 0,
            "health": [
                each._asdict() | {"behavior": self.name, "message": each.message}
                for each in self.health(of_the_run)
            ],
            **self.notes,
        }

    def _usable(self, table: Experience) -> Experience | None:
        """Leaves out the rows that other policies played, unless the learner can use them."""
        assert self.learner
        if table.version.min(initial=self.first_version) >= self.first_version:
            return table
        policy, traits = self.learner.policy, self.settings.trainer.traits
        # They lack its probabilities and its memory, and the earlier ones the rows of group mates.
        on_policy = traits.on_policy or policy.actor.kind == "clipped"
        needs_its_own = on_policy or (policy.memory_size and not traits.traces)
        if needs_its_own or self.learner.intake.mates:
            earlier = (table.version > EXAMINEE) & (table.version < self.first_version)
            table = self._without(table, earlier, "replaced" if self.first_version else "probe")
        last_unusable = EXAMINEE if needs_its_own else OPPONENT
        usable = self._without(table, table.version <= last_unusable, "exams")
        return usable if len(usable.transitions) else None

    def _without(self, table: Experience, rows: Array, heading: str) -> Experience:
        kept = ~rows
        kept[table.next[kept & (table.next >= 0)]] = True  # a last row was answered by no policy
        if kept.all():
            return table
        rest = table.take(np.flatnonzero(kept))
        self.accounts.set_aside(len(table.transitions) - len(rest.transitions), heading)
        return rest

    def _note(self, results: Results) -> None:
        for metrics in results:
            self.metrics.note(metrics)


def _next_multiple(step: int, period: int) -> int:
    return (step // period + 1) * period
