"""Keeping each behavior's history, and telling the verdict on it."""

import logging
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from bridge import Array, Ending, Harvest
from bridge.findings import LEVELS, Finding, Level
from bridge.text import printable
from trainers.results.health import (
    FEW_EPISODES,
    Facts,
    Failures,
    History,
    Period,
    has_not_risen,
    judge,
    pooled,
)
from trainers.results.metrics import GROUP_REWARD, REWARD, Summary
from trainers.run.behavior import Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)

_NEAR_LIMIT = 0.8  # exploration noise keeps even a stuck action this far from 1


@dataclass
class _Notes:
    """What is noted of one behavior, beside its `scores`."""

    lessons: dict[str, int]
    leftover: int = 0  # episodes that may have begun in the last lesson
    unfinished: list[Period] = field(default_factory=list)  # a resumed run completes this period
    failures: Failures = field(default_factory=Failures)
    actions: int = 0  # in this period
    near_limit: Array | int = 0  # of those, by dimension


class Health(Callback):
    """It comes first, so that the reports have its verdict and the console ends with it."""

    def __init__(self, console: bool) -> None:
        self._console = console  # whose start may have scrolled away. A log gets no repeats
        self._notes: dict[str, _Notes] = {}  # of the behaviors that have a learner
        self._verdicts: dict[str, list[Finding]] = {}
        self._said: set[tuple[str, str]] = set()

    def on_start(self, run: Run) -> None:
        for name, notes in self._notes.items():
            behavior = run.behaviors[name]
            # Deleting the best checkpoint is how a user says that the old scores no longer count.
            if behavior.scores.periods and not run.folder.best(name).exists():
                _begin_afresh(notes, behavior)
        self.publish(run)

    def on_team(self, run: Run, behavior: Behavior, team: int) -> None:
        if behavior.learner:
            self._begin_notes(run, behavior)
        self.publish(run)

    def _begin_notes(self, run: Run, behavior: Behavior) -> None:
        if behavior.name not in self._notes and not run.inference:
            given = run.config.checkpoint_settings.initialize_from or behavior.settings.init_path
            warm = bool(given or behavior.updates or run.config.data_settings.data)
            behavior.scores = History(warm, rewarded=behavior.metrics.reward_sum != 0)
            self._notes[behavior.name] = _Notes(run.lesson_numbers)

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        if run.inference:
            return
        for behavior in run.behaviors.values():
            if behavior.stage is Stage.PROBING:  # it shows what an untrained policy scores
                self._begin_notes(run, behavior)
        for name, notes in self._notes.items():
            behavior = run.behaviors[name]
            history = behavior.scores
            if (table := harvest.experience.get(name)) is not None and behavior.learning:
                history.rewarded = history.rewarded or bool(table.group_reward.any())
                history.rewarded = history.rewarded or bool(table.reward.any())
                actions = table.continuous[table.next >= 0]
                notes.actions += len(actions)
                notes.near_limit += (np.abs(actions) > _NEAR_LIMIT).sum(axis=0)
            if tally := harvest.tallies.get(name):
                history.rewarded |= bool(tally.reward_sum)
                episodes, timeouts = tally.episodes, tally.endings[Ending.INTERRUPTED]
                returns = (episodes.reward + episodes.group_reward).astype(float)
                notes.failures.add(behavior.metrics.steps, returns, episodes.length, timeouts)
                if _is_opening(history, behavior):
                    _open_with(history, returns[np.isfinite(returns)])

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        if (notes := self._notes.get(behavior.name)) and not run.inference:
            _note_score(notes, behavior, summary, run.lesson_numbers)
            _note_policy(notes, behavior, summary)
            self.examine(run, behavior)
            for finding in self._verdicts.get(behavior.name, ()):
                new = (behavior.name, finding.kind) not in self._said
                if new and finding.level != "note" and run.status == "running":
                    self._said.add((behavior.name, finding.kind))
                    logger.warning("%s", _line(finding, behavior.name))
        self.publish(run)

    def on_rewards_changed(self, run: Run, behavior: Behavior) -> None:
        if notes := self._notes.get(behavior.name):
            leftover = notes.leftover  # only a new lesson leaves episodes of the old kind running
            _begin_afresh(notes, behavior)
            notes.leftover, notes.unfinished = leftover, []
        self._verdicts.pop(behavior.name, None)
        self.publish(run)

    def on_end(self, run: Run) -> None:
        if run.status == "failed" or not run.behaviors:
            return
        lines = [_line(each, "The run", self._console) for each in run.findings]
        for name, behavior in run.behaviors.items():
            verdict = self._verdicts.get(name, ())
            for each in self._findings(behavior):
                lines.append(_line(each, name, self._console or each in verdict))
        news = any(
            each.level != "note" and (name, each.kind) not in self._said
            for name, verdict in self._verdicts.items()
            for each in verdict
        )
        text = "\n  ".join(["Health:", *lines]) if lines else "Health: nothing looks wrong."
        logger.log(logging.WARNING if news else logging.INFO, "%s", text)

    def examine(self, run: Run, behavior: Behavior) -> None:
        if not (behavior.learner and (notes := self._notes.get(behavior.name))):
            return
        metrics, signals = behavior.metrics, behavior.settings.reward_signals
        models = run.folder.best_files(behavior.name)
        facts = Facts(
            step=behavior.step,
            end=behavior.step if behavior.finished else behavior.progress.end,
            updates=behavior.updates,
            decisions=metrics.steps,
            episodes=metrics.episodes["terminal"] + metrics.episodes["interrupted"],
            agents=metrics.peak_live_agents,
            ended=run.status != "running" or not behavior.learning,
            offline=bool(run.config.data_settings.data),
            wants_reward="extrinsic" in signals and "gail" not in signals,
            best_model=str(models[0]) if models else None,
            failures=notes.failures,
        )
        history = replace(behavior.scores, periods=behavior.scores.periods + notes.unfinished)
        self._verdicts[behavior.name] = judge(history, facts)

    def publish(self, run: Run) -> None:
        for name, behavior in run.behaviors.items():
            found = sorted([*self._findings(behavior), *run.findings], key=_urgency)
            behavior.notes["health"] = [
                each._asdict() | {"behavior": name, "message": each.message} for each in found
            ]

    def _findings(self, behavior: Behavior) -> list[Finding]:
        return sorted([*self._verdicts.get(behavior.name, ()), *behavior.findings], key=_urgency)

    def state(self, behavior: Behavior) -> Any:
        if not (notes := self._notes.get(behavior.name)):
            return None
        return asdict(behavior.scores) | {"lessons": notes.lessons, "leftover": notes.leftover}

    def restore(self, behavior: Behavior, state: Any) -> None:
        self._notes[behavior.name] = _Notes(state["lessons"], state["leftover"])
        behavior.scores = TypeAdapter(History).validate_python(state)


class LastExamination(Callback):
    """It comes after the reports, so that its `on_end` is called before theirs."""

    def __init__(self, health: Health) -> None:
        self._health = health

    def on_end(self, run: Run) -> None:
        for behavior in run.behaviors.values():
            self._health.examine(run, behavior)
        _note_absent(run)
        self._health.publish(run)


def _note_absent(run: Run) -> None:
    """One config may serve several scenes. Beside an unlisted behavior, a name is misspelt."""
    listed, seen = run.config.behaviors, run.behaviors
    if seen and (absent := [name for name in listed if name not in seen]):
        names = ", ".join(map(repr, absent)), ", ".join(map(repr, seen))
        what = f"The config's {names[0]} never appeared. The scene had {names[1]}."
        cure = "To train it, make its name under `behaviors:` equal the agent's Behavior Name."
        level: Level = "warning" if seen.keys() - listed.keys() else "note"
        run.findings.add(Finding(level, "never-appeared", what, cure))


def _is_opening(history: History, behavior: Behavior) -> bool:
    if history.warm or history.periods or behavior.opponents:
        return False
    seen = history.opening.episodes if history.opening else 0
    return seen < 2 * FEW_EPISODES or not behavior.updates


def _open_with(history: History, returns: Array) -> None:
    if len(returns):
        new = Period(0, len(returns), float(returns.mean()), float(returns.var()))
        history.opening = pooled([history.opening, new]) if history.opening else new


def _begin_afresh(notes: _Notes, behavior: Behavior) -> None:
    history, agents = behavior.scores, behavior.metrics.peak_live_agents
    history.warm = not has_not_risen(history, agents)
    history.restart()
    notes.leftover, notes.failures = agents, Failures()


def _note_score(
    notes: _Notes, behavior: Behavior, summary: Summary, lessons: dict[str, int]
) -> None:
    history, elo, notes.unfinished = behavior.scores, behavior.elo, []
    if lessons != notes.lessons:
        _begin_afresh(notes, behavior)
        notes.lessons = lessons
        return
    parts = [summary.series[tag] for tag in (REWARD, GROUP_REWARD) if tag in summary.series]
    if not parts:
        return
    if history.rated != (elo is not None):
        history.rated = elo is not None
        history.restart()
        if elo is not None and (self_play := behavior.settings.self_play):
            history.opening = Period(0, 1, self_play.initial_elo)
    reward, variance = sum(it.value for it in parts), sum(it.moments.variance for it in parts)
    score = reward if elo is None else float(elo)
    period = Period(summary.step, parts[0].moments.count, score, variance)
    if notes.leftover > 0:
        notes.leftover -= period.episodes
    elif summary.full:
        stop = behavior.settings.early_stop
        history.add(period, stop.min_delta if stop else 0.0)
    else:
        notes.unfinished = [period]


def _note_policy(notes: _Notes, behavior: Behavior, summary: Summary) -> None:
    history = behavior.scores
    if stopped := summary.series.get("Policy/Stopped Early"):
        history.stopped_updates += round(stopped.total)
    if entropy := summary.series.get("Policy/Entropy"):
        gone = entropy.value < _entropy_floor(behavior)
        history.entropy_gone_at = (history.entropy_gone_at or summary.step) if gone else None
    if notes.actions >= 100:
        history.stuck_actions = np.flatnonzero(notes.near_limit > 0.9 * notes.actions).tolist()
        notes.actions = notes.near_limit = 0


def _entropy_floor(behavior: Behavior) -> float:
    """A twentieth of the entropy of uniform choices, or a deviation of about a twentieth."""
    if not (size := behavior.spec.continuous_size):
        return sum(map(math.log, behavior.spec.discrete_branches)) / 20
    averaged = behavior.learner and behavior.learner.policy.actor.kind == "clipped"
    return -1.6 * (1 if averaged else size)


def _urgency(finding: Finding) -> int:
    return LEVELS.index(finding.level)


def _line(finding: Finding, owner: str, in_full: bool = True) -> str:
    text = finding.message if in_full else "See above."
    return printable(f"{owner}: {finding.level} ({finding.kind}). {text}", keep="\n")
