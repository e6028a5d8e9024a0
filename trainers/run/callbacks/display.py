"""Progress on the screen: a line per summary, and on a terminal a live table below them."""

import logging
import math
import sys
import time
from collections.abc import Iterable, Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from bridge import BehaviorSpec, Harvest
from bridge.findings import Finding
from bridge.text import argument, printable
from trainers.play.scores import counted
from trainers.results.estimates import score, success_of
from trainers.results.folder import REPORT
from trainers.results.metrics import GROUP_REWARD, Summary
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)

_REFRESH = 0.25  # seconds
_MOST_STATS = 4  # of the game's, in a line


class Display(Callback):
    """Lines go to the log, so a program that calls `train` decides whether they show."""

    def __init__(self, live: bool) -> None:
        self._wants_live = live
        self._live: Live | None = None
        self._drawn_at = 0.0
        self._waiting_for: str | None = None
        self._first: dict[str, tuple[int, float]] = {}  # step and playing time at arrival

    def on_start(self, run: Run) -> None:
        logger.info("Results go to %s.", run.folder.path)
        if self._wants_live and sys.stderr.isatty():
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()

    def on_team(self, run: Run, behavior: Behavior, team: int) -> None:
        if behavior.name in self._first:
            return
        self._first[behavior.name] = behavior.step, run.played
        spec, settings = behavior.spec, behavior.settings
        player = settings.policy or settings.trainer_type
        logger.info("%s", printable(f"{behavior.name}: {player} on {_layout(spec)}."))
        if behavior.name not in run.config.behaviors and run.config.behaviors:
            listed = ", ".join(map(repr, run.config.behaviors))
            what = f"{behavior.name!r} takes default_settings: the config lists {listed}."
            cure = "List its Behavior Name under `behaviors:` to give it settings of its own."
            behavior.findings.add(Finding("note", "unlisted", what, cure))

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        now = time.monotonic()
        waiting_for = harvest.waiting_for if harvest.idle else None
        if waiting_for and waiting_for != self._waiting_for and not self._live:
            logger.info("Waiting for %s.", waiting_for)
        self._waiting_for = waiting_for
        if self._live and now - self._drawn_at > _REFRESH:
            self._drawn_at = now
            self._live.update(self._table(run), refresh=True)

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        stats = [key for key in summary.stats if key != behavior.scores.success][:_MOST_STATS]
        shown = [f"{key} {summary.series[key].value:.4g}" for key in stats]
        logger.info("%s", self._line(run, behavior, [*_scores(behavior, summary), *shown]))
        if paid := summary.reward_parts:
            first = paid | behavior.scores.first_parts
            words = (f"{part} {paid[part]:+.3g} (at first {first[part]:+.3g})" for part in paid)
            logger.info("%s", printable(f"  reward parts: {', '.join(words)}"))

    def on_end(self, run: Run) -> None:
        if self._live:
            self._live.stop()
        if not self._first:
            if run.status == "finished":
                logger.info("The run has already reached its max_steps. Raise them to go on.")
            return
        if run.status != "failed":
            logger.info("Time went to %s.", _shares(run))
        if run.inference:
            return
        for name in run.behaviors:
            if run.folder.model(name).exists():
                logger.info("The model is %s.", run.folder.model(name))
        if (run.folder.path / REPORT).exists():
            logger.info("The report is %s.", run.folder.path / REPORT)
        if run.status != "finished":
            logger.info("To go on, add: --resume --run-id %s", argument(run.folder.run_id))

    def _pace(self, run: Run, behavior: Behavior) -> str:
        step, since = self._first.get(behavior.name, (behavior.step, 0.0))
        rate = (behavior.step - step) / max(run.played - since, 1e-3)
        left = max(_end(behavior) - behavior.step, 0)
        if not (rate and behavior.learning and math.isfinite(left)):
            return f"{rate:,.0f} steps/s" if rate else ""
        minutes, seconds = divmod(int(left / rate), 60)
        return f"{rate:,.0f} steps/s, {minutes // 60}:{minutes % 60:02}:{seconds:02} left"

    def _line(self, run: Run, behavior: Behavior, scores: Iterable[str]) -> str:
        parts = [f"step {behavior.step:,}", *scores, behavior.finished or self._pace(run, behavior)]
        if not run.config.data_settings.data:
            parts.append(behavior.metrics.describe_agents())
        return printable(f"{behavior.name}: {' | '.join(filter(None, parts))}")

    def _table(self, run: Run) -> Group:
        lines: list[RenderableType] = []
        for behavior in run.behaviors.values():
            total = end if math.isfinite(end := _end(behavior)) else None
            lines += [Text(self._line(run, behavior, _scores(behavior)), style="cyan")]
            lines += [ProgressBar(total, behavior.step, width=40), Text()]
        for name, lesson in run.lessons.items():
            lines.append(Text(printable(f"{name}: lesson {lesson.number}, {lesson.name}")))
        if self._waiting_for:
            lines.append(Text(printable(f"Waiting for {self._waiting_for}."), style="yellow"))
        elif run.behaviors:
            lines.append(Text(f"Time: {_shares(run)}", style="dim"))
        return Group(*lines)


def _end(behavior: Behavior) -> float:
    """Under the stop rule it isn't known until the behavior settles."""
    progress = behavior.progress
    return math.inf if progress.planned and not progress.settling else progress.end


def _layout(spec: BehaviorSpec) -> str:
    sizes = " + ".join("x".join(map(str, sensor.shape)) for sensor in spec.sensors)
    actions = [counted(spec.continuous_size, "continuous action")] if spec.continuous_size else []
    if spec.discrete_branches:
        actions.append(f"discrete branches of {', '.join(map(str, spec.discrete_branches))}")
    return f"{sizes or 'no'} observations, with {' and '.join(actions) or 'no actions'}"


def _scores(behavior: Behavior, summary: Summary | None = None) -> Iterator[str]:
    """What it is judged by comes first. Running episodes stand in where ended ones say little."""
    episodes = behavior.episodes.latest()
    if behavior.success and (success := success_of(episodes)):
        yield f"{behavior.success.name} {success}"
    if behavior.rating:
        yield f"rating {behavior.rating}"
    if reward := score(episodes):
        yield f"reward {reward}"
    is_stale = summary is not None and summary.mean_reward is None
    if (is_stale or not (reward and reward.interval)) and len(running := behavior.episodes.running):
        earned = (running.reward + running.group_reward).mean()
        yield f"running episodes have {earned:.4g} after {running.length.mean():,.0f} decisions"
    if summary and (group := summary.series.get(GROUP_REWARD)) and not group.is_all_zero:
        yield f"the group's part {group.value:.4g}"
    if behavior.elo is not None:
        yield f"ELO {behavior.elo:.0f}"


def _shares(run: Run) -> str:
    total = sum(run.seconds.values()) or 1
    parts = sorted(part for part, seconds in run.seconds.items() if seconds >= total / 200)
    return ", ".join(f"{part} {run.seconds[part] / total:.0%}" for part in parts)
