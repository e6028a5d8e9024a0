"""Noticing that the game pays differently than before, and leaving the old rewards behind."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bridge import Harvest, PlaybridgeError
from bridge.files import write_file
from bridge.findings import Finding
from trainers.buffers import replay_of
from trainers.rewards.change import Change, PaidSteps, StepSample, find_change
from trainers.run.behavior import Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)

_PROGRESS_EVERY = 10.0  # seconds
_FIRST_CHECK = 256  # new steps. It looks again whenever they have doubled


@dataclass
class _Question:
    """Whether a behavior's rewards have changed since some moment."""

    before: PaidSteps
    moment: str  # in the user's words
    old_best: dict[Path, bytes]  # a higher score under new rewards may soon overwrite these files
    # After a new lesson, episodes run on by the old one. By player, the last serial of those.
    last_old_serials: dict[int, int] | None = None
    after_break: bool = False  # the next delivery holds the episodes that it cut off
    # The earliest new steps were played most like the old ones.
    since: StepSample = field(default_factory=lambda: StepSample(recency=-1))
    next_check: int = _FIRST_CHECK

    def add(self, harvest: Harvest, name: str) -> None:
        for each in harvest.breaks:
            self.after_break = True
            if self.last_old_serials is not None:
                self.last_old_serials[each.player] = -1
        if harvest.early:
            return
        is_mixed, self.after_break = self.after_break or harvest.stale, False
        if is_mixed or (table := harvest.experience.get(name)) is None:
            return
        is_new = table.next >= 0
        if self.last_old_serials is not None:
            for player in np.unique(table.player).tolist():
                own = table.player == player
                last_old = self.last_old_serials.setdefault(player, table.serial[own].max())
                is_new[own] &= table.episode[own] > last_old
        self.since.add(table, np.flatnonzero(is_new))

    def check(self) -> Change | None:
        if self.since.seen < self.next_check or not (steps := self.since.thin()):
            return None
        self.next_check = 2 * self.since.seen
        return find_change(self.before, steps)


class RewardChanges(Callback):
    """Keeps a sample of each behavior's steps, in its checkpoints too. After a resume, a new
    lesson, or Stop and Play in the editor, it holds the new steps against those.

    After a change of `reward_weights`, replay has been paid anew, and is learnt from again.

    It comes after `Curriculum`, to see a new lesson before any of its steps.
    """

    def __init__(self) -> None:
        self._samples: dict[str, StepSample] = {}
        self._questions: dict[str, _Question] = {}
        self._lessons: dict[str, int] = {}
        self._learnt_weights: dict[str, dict[str, float]] = {}  # by which its critics have learnt

    def on_start(self, run: Run) -> None:
        self._lessons = run.lesson_numbers
        for behavior in run.behaviors.values():
            self._ask(run, behavior, "the run was resumed")

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        if run.config.data_settings.data or run.status != "running":
            return
        new_lesson, self._lessons = run.lesson_numbers != self._lessons, run.lesson_numbers
        for name, behavior in run.behaviors.items():
            if behavior.stage is Stage.PLAYING:
                continue
            if name not in self._samples:
                self._samples[name] = StepSample()
                self._learnt_weights[name] = behavior.spec.reward_weights
            if behavior.learning and behavior.teams and not harvest.early:
                self._follow_weights(run, behavior)
            if (table := harvest.experience.get(name)) is not None:
                self._samples[name].add(table, table.transitions)
            if question := self._questions.get(name):
                question.add(harvest, name)
                if behavior.learning and not harvest.early and (change := question.check()):
                    self._follow_game(run, behavior, change, harvest)
            if new_lesson:
                self._ask(run, behavior, "the new lesson began", last_old_serials={})
            elif any(each.cause == "stop" for each in harvest.breaks):
                self._ask(run, behavior, "Play was pressed again", after_break=harvest.early)

    def state(self, behavior: Behavior) -> Any:
        if (sample := self._samples.get(behavior.name)) is None:
            return None
        steps, weights = sample.thin(), self._learnt_weights.get(behavior.name, {})
        columns = steps and {name: torch.from_numpy(it) for name, it in steps._asdict().items()}
        return {"seen": sample.seen, "steps": columns, "weights": weights}

    def restore(self, behavior: Behavior, state: Any) -> None:
        columns = {name: it.numpy() for name, it in (state["steps"] or {}).items()}
        steps = PaidSteps(**columns) if columns else None
        self._samples[behavior.name] = StepSample(steps, state["seen"])
        self._learnt_weights[behavior.name] = state.get("weights", {})

    def _ask(self, run: Run, behavior: Behavior, moment: str, **how: Any) -> None:
        sample = self._samples.get(behavior.name)
        if sample and (steps := sample.thin()) and not run.inference:
            self._questions[behavior.name] = _Question(
                steps, moment, _best_of(run, behavior), **how
            )

    def _follow_weights(self, run: Run, behavior: Behavior) -> None:
        name, new = behavior.name, behavior.spec.reward_weights
        old = self._learnt_weights.get(name, {})
        pairs = {part: (old.get(part, 1), new.get(part, 1)) for part in old | new}
        changes = [f"{part} from {a:g} to {b:g}" for part, (a, b) in pairs.items() if a != b]
        if not changes:
            return
        self._questions.pop(name, None)  # the old sample was paid by other weights
        self._samples[name] = StepSample()
        earned = {part: paid for part, paid in behavior.metrics.reward_parts.items() if paid > 0}
        is_reversal = (
            sum(it * new.get(part, 1) / (old.get(part) or 1) for part, it in earned.items()) < 0
        )
        what = f"The reward weights of {name!r} change: {', '.join(changes)}."
        _start_afresh(run, behavior, "new-weights", what, _best_of(run, behavior), is_reversal)
        if _relearn(run, behavior):  # or else the next resume begins it again
            self._learnt_weights[name] = new

    def _follow_game(self, run: Run, behavior: Behavior, change: Change, harvest: Harvest) -> None:
        name, question = behavior.name, self._questions.pop(behavior.name)
        since = question.since
        self._samples[name] = StepSample(since.thin(), since.seen)
        what = (
            f"The rewards of {name!r} have changed since {question.moment}: a step that paid "
            f"{change.before:.3g} now pays {change.after:.3g}."
        )
        # Replay has yet to get this harvest. Episodes that ran on lie among its newest rows.
        arriving = len(harvest.experience[name]) if name in harvest.experience else 0
        keep = max(since.seen - arriving, 0) if question.last_old_serials is None else 0
        _start_afresh(
            run, behavior, "rewards-changed", what, question.old_best, change.is_reversal, keep
        )


def _start_afresh(
    run: Run,
    behavior: Behavior,
    kind: str,
    cause: str,
    old_best: dict[Path, bytes],
    is_reversal: bool,
    keep_rows: int | None = None,
) -> None:
    policy = "keeps its policy"
    if is_reversal:
        run.save([behavior])  # after Stop and Play, the old policy may be in no other file
        policy = "starts a new policy, since what the old one did is now punished"
    kept = _set_best_aside(run, behavior, old_best)
    what = (
        f"{cause} From step {behavior.step:,} it forgets the old rewards, and {policy}. Its score "
        "and its best model start afresh."
    )
    cure = f"The best model under the old rewards is now {kept[0]}." if kept else ""
    behavior.findings.add(Finding("note", kind, what, cure), about=str(behavior.step))
    run.forget_rewards(behavior, keep_rows, keep_policy=not is_reversal)


def _best_of(run: Run, behavior: Behavior) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in run.folder.best_files(behavior.name)}


def _relearn(run: Run, behavior: Behavior) -> bool:
    """Gives a new learner its whole replay, while the game waits. False if the run is stopped."""
    if not (behavior.trainer and (replay := replay_of(behavior.learner))):
        return True
    shown = 0.0
    for experience in replay.rewind():
        if time.monotonic() > shown + _PROGRESS_EVERY:
            shown, counts = time.monotonic(), f"{replay.transitions:,} of {replay.table.size:,}"
            logger.info("%s learns from its replay again: %s steps.", behavior.name, counts)
        if run.is_stopping:
            return False
        behavior.trainer.learn(experience, behavior.step)
        behavior.catch_up()
    return True


def _set_best_aside(run: Run, behavior: Behavior, old_best: dict[Path, bytes]) -> list[Path]:
    """Gives the old best's files other names, and returns those."""
    kept = []
    try:
        for path, data in old_best.items():
            kept.append(path.with_stem(f"{path.stem}-{behavior.step}-old-rewards"))
            if not kept[-1].exists():  # as after a change that was stopped before any new step
                write_file(kept[-1], data)
        for path in run.folder.best_files(behavior.name):
            path.unlink()
    except (PlaybridgeError, OSError) as error:
        what = f"{behavior.name}'s best model under the old rewards can't be set aside: {error}"
        behavior.findings.warn("file-in-use", what, "Copy it now: the next best replaces it.")
        return []
    return kept
