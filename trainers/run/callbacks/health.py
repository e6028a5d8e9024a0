"""Keeping each behavior's history, and telling the verdict on it."""

import logging
from typing import Any

from pydantic import TypeAdapter

from bridge import Harvest
from bridge.findings import Finding, Level
from bridge.text import printable
from trainers.results.estimates import LEAST_RECENT
from trainers.results.health import NOT_JUDGED, Facts, judge
from trainers.results.history import History, Point, Standing, elo_estimate
from trainers.results.metrics import Summary
from trainers.run.behavior import Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.loop import Run
from trainers.run.success import SuccessStat

logger = logging.getLogger(__name__)


class Health(Callback):
    """It comes first, so that the reports have its verdict and the console ends with it."""

    def __init__(self, console: bool) -> None:
        self._console = console  # whose start may have scrolled away. A log gets no repeats
        self._ended: dict[str, int] = {}  # each behavior's episodes, as of its last point
        self._said: set[tuple[str, str]] = set()

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for name, behavior in run.behaviors.items():
            history, episodes = self._follow(run, behavior), behavior.episodes
            if not history.rewarded and (table := harvest.experience.get(name)) is not None:
                history.rewarded = bool(table.reward.any() or table.group_reward.any())
            if behavior.stage is Stage.PROBING and behavior.settings.teachers:
                episodes.restart()  # they may be its teacher's
            enough = max(LEAST_RECENT, behavior.metrics.live_agents)
            is_due = history.is_due(behavior.step) and not harvest.early  # a seed must repeat it
            if is_due and episodes.ended - self._ended[name] >= enough:
                self._ended[name] = episodes.ended
                _note_scores(behavior, keep=True)
            if run.status != "running":  # this harvest is the last
                self._examine(run, behavior)
                if behavior.success and episodes.ended:
                    behavior.success.check()
        if run.status != "running":
            _note_absent(run)

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        if stopped := summary.series.get("Policy/Stopped Early"):
            behavior.scores.stopped_updates += round(stopped.total)
        self._examine(run, behavior)
        if run.status == "running":
            for finding in self._news(behavior):
                self._said.add((behavior.name, finding.kind))
                logger.warning("%s", _line(finding, behavior.name))

    def on_rewards_changed(self, run: Run, behavior: Behavior) -> None:
        behavior.scores.restart(behavior.step, same_rewards=False)
        behavior.verdict = [NOT_JUDGED]

    def on_end(self, run: Run) -> None:
        if run.status == "failed" or not run.behaviors:
            return
        lines = [_line(each, "The run", self._console) for each in run.findings]
        for name, behavior in run.behaviors.items():
            for each in behavior.health():
                lines.append(_line(each, name, self._console or each in behavior.verdict))
        text = "\n  ".join(["Health:", *lines]) if lines else "Health: nothing looks wrong."
        has_news = any(map(self._news, run.behaviors.values()))
        logger.log(logging.WARNING if has_news else logging.INFO, "%s", text)

    def _news(self, behavior: Behavior) -> list[Finding]:
        """The warnings and errors of its verdict that haven't been said yet."""
        urgent = (each for each in behavior.verdict if each.level != "note")
        return [each for each in urgent if (behavior.name, each.kind) not in self._said]

    def _examine(self, run: Run, behavior: Behavior) -> None:
        self._follow(run, behavior)
        _note_scores(behavior, keep=False)
        if run.inference or behavior.settings.policy is not None:
            behavior.verdict = []
            return
        metrics, settings, success = behavior.metrics, behavior.settings, behavior.success
        signals, best = settings.reward_signals, run.folder.best_files(behavior.name)
        progress, standing = behavior.progress, behavior.standing
        ended = run.status != "running" or not behavior.learning
        ripe_at = progress.planned if ended and progress.planned else progress.end / 2
        facts = Facts(
            step=behavior.step,
            updates=behavior.updates,
            decisions=metrics.steps,
            episodes=metrics.ended,
            agents=metrics.peak_live_agents,
            ripe=bool(behavior.finished) or behavior.step >= ripe_at,
            ended=ended,
            cut_short=behavior.finished in (None, "max_steps"),
            offline=bool(run.config.data_settings.data),
            wants_reward="extrinsic" in signals and "gail" not in signals,
            relative=_is_relative(behavior),
            examined=standing.best.score if standing.best and standing.ships_best else None,
            best_model=str(best[0]) if best and standing.fell else None,
            keys=dict(settings.hyperparameters).keys(),
            success=success.name if success and success.heard else None,
            recent=behavior.episodes.latest(100 if success else LEAST_RECENT),
        )
        behavior.verdict = judge(behavior.scores, facts)

    def _follow(self, run: Run, behavior: Behavior) -> History:
        """Begins its history, and begins it again with each lesson or another `--success`."""
        history, settings = behavior.scores, behavior.settings
        if behavior.name not in self._ended:
            given = run.config.checkpoint_settings.initialize_from or settings.init_path
            is_unmeasured = behavior.updates and not history.curve("reward").chance
            history.warm |= bool(given or settings.teachers or is_unmeasured)
            self._ended[behavior.name] = 0
            stat = behavior.success.name if behavior.success else None
            if history.success != stat:
                history.success, behavior.standing = stat, Standing(behavior.step)
                history.curves.pop("success", None)
        if history.lessons not in (None, run.lesson_numbers):
            history.restart(behavior.step, same_rewards=True)
        history.lessons = run.lesson_numbers
        return history

    def state(self, behavior: Behavior) -> Any:
        return behavior.scores.to_data()

    def restore(self, behavior: Behavior, state: Any) -> None:
        history = behavior.scores = TypeAdapter(History).validate_python(state)
        if history.success and "success" not in behavior.settings.model_fields_set:
            behavior.success = SuccessStat(history.success, behavior.findings)


def _note_absent(run: Run) -> None:
    """One config may serve several scenes. Beside an unlisted behavior, a name is misspelt."""
    listed, seen = run.config.behaviors, run.behaviors
    if seen and (absent := [name for name in listed if name not in seen]):
        names = ", ".join(map(repr, absent)), ", ".join(map(repr, seen))
        what = f"The config's {names[0]} never appeared. The scene had {names[1]}."
        cure = "To train it, make its name under `behaviors:` equal the agent's Behavior Name."
        level: Level = "warning" if seen.keys() - listed.keys() else "note"
        run.findings.add(Finding(level, "never-appeared", what, cure))


def _note_scores(behavior: Behavior, keep: bool) -> None:
    """With `keep`, they make a point."""
    history, step = behavior.scores, behavior.step
    # Where episodes are long, the first of them are the nearest thing to random play.
    if keep and not history.warm and not (behavior.updates and history.curve("reward").chance):
        history.note_chance(step, behavior.episodes.since(0))
    history.note(step, behavior.episodes.latest(), keep)
    if behavior.elo is not None and (self_play := behavior.settings.self_play):
        untrained = None if history.warm else self_play.initial_elo
        history.note_rating("elo", Point(step, elo_estimate(behavior.elo)), untrained, keep)
    if behavior.rating:
        history.note_rating("rating", Point(step, behavior.rating), 0.0, keep)
    else:  # the teams may have turned out not to be rivals
        history.curves.pop("rating", None)


def _is_relative(behavior: Behavior) -> bool:
    """Only a rating against its own earlier selves is sure to rise as it learns."""
    is_rated = behavior.scores.measure in ("rating", "elo") and not behavior.in_circles
    return bool(behavior.rivals) and not (is_rated and behavior.rivals == (behavior.name,))


def _line(finding: Finding, owner: str, in_full: bool = True) -> str:
    text = finding.message if in_full else "See above."
    return printable(f"{owner}: {finding.level} ({finding.kind}). {text}", keep="\n")
