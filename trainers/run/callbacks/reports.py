"""The files that tell how a run is going: TensorBoard, metrics.csv, summary.json, the page and
ML-Agents' status files."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from bridge import Harvest, InputError, PlaybridgeError
from bridge.players import Aggregation
from bridge.text import printable
from trainers.config.document import write_document
from trainers.config.load import load_quietly
from trainers.results.curves import MetricsFile
from trainers.results.events import EventFile
from trainers.results.folder import EPISODES, REPORT
from trainers.results.metrics import GROUP_REWARD, SCORE, Series, Summary
from trainers.results.pages.runs import runs_page
from trainers.results.showreel import Showreel, showreels_json
from trainers.results.stored_run import StoredRun, flatten
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.loop import Run
from trainers.run.values import critic_values

logger = logging.getLogger(__name__)

SUMMARY_FORMAT = 1
_REELS_SHARE = 0.01  # of the run's time, beyond which the page follows no new episode


class Reports(Callback):
    """A report that can't be written costs a warning, never the run."""

    def __init__(self) -> None:
        self._events: dict[str, EventFile] = {}
        self._seconds: dict[str, dict[str, float]] = {}  # at each behavior's last summary
        self._lessons: dict[str, int] = {}  # in the status file, where `play` finds them
        self._config: dict[str, Any] = {}  # as written. A run that never starts overwrites nothing
        self._metrics: MetricsFile | None = None
        self._resumed_at: dict[str, int] = {}
        self._reels: dict[str, Showreel] = {}
        self._reels_seconds = 0.0

    def on_start(self, run: Run) -> None:
        self._resumed_at = {name: behavior.step for name, behavior in run.behaviors.items()}
        if run.behaviors:
            with _trying(run):
                self._open_metrics(run)

    def on_team(self, run: Run, behavior: Behavior, team: int) -> None:
        with _trying(run):
            self._open_metrics(run)
        data = run.config.to_data()
        for name, each in run.behaviors.items():
            if each.chosen:
                data["behaviors"][name] = each.settings.model_dump(mode="json")
        data["env_settings"]["seed"] = run.seed
        data["checkpoint_settings"] |= {"run_id": run.folder.run_id, "force": False}
        if self._resumed_at and not self._config:
            _say_what_changed(run, data)
        if data != self._config:  # many behaviors may begin together, and YAML is slow
            self._config = data
            with _trying(run):
                run.folder.write_text("configuration.yaml", write_document(data))
        if behavior.name not in self._events:
            with _trying(run):
                self._events[behavior.name] = _open_events(run, behavior)

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        new_lesson, self._lessons = run.lesson_numbers != self._lessons, run.lesson_numbers
        if new_lesson or any(each.cause == "stop" for each in harvest.breaks):
            self._write_status(run)
        began, has_time = time.thread_time(), self._reels_seconds <= _REELS_SHARE * run.played
        for name, table in harvest.experience.items():
            reel = self._reels.setdefault(name, Showreel(at_once=8, keeps_extremes=False))
            if (has_time or reel.running) and not run.config.data_settings.data:
                reel.add(table, may_begin=has_time)
        self._reels_seconds += time.thread_time() - began

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        series = dict(summary.series)
        wants_groups = behavior.learner and behavior.learner.intake.mates
        if GROUP_REWARD in series and series[GROUP_REWARD].is_all_zero and not wants_groups:
            del series[GROUP_REWARD]
        for measure, point in behavior.scores.report()["recent"].items():
            if point["step"] == summary.step:
                series[SCORE + measure] = Series(Aggregation.MOST_RECENT, last=point["mean"])
        before, self._seconds[behavior.name] = self._seconds.get(behavior.name, {}), {**run.seconds}
        spent = {part: seconds - before.get(part, 0) for part, seconds in run.seconds.items()}
        for part, seconds in spent.items():
            share = seconds / (sum(spent.values()) or 1)
            series[f"Time/{part.title()} Share"] = Series(Aggregation.MOST_RECENT, last=share)
        with _trying(run):
            # A failed write may leave half a record, past which TensorBoard reads nothing.
            events = self._events.pop(behavior.name, None) or _open_events(run, behavior)
            events.write(summary.step, series)
            self._events[behavior.name] = events
        with _trying(run):
            values = {tag: each.value for tag, each in series.items()}
            self._open_metrics(run).append(behavior.name, summary.step, run.played, values)
        with _trying(run):
            run.folder.write_json("summary.json", summary_of(run))

    def on_end(self, run: Run) -> None:
        self._write_status(run)
        if not run.behaviors:
            return
        reels = [
            (reel, f"{name}, late in training", partial(critic_values, run.behaviors[name].learner))
            for name, reel in self._reels.items()
        ]
        try:
            if reels:
                run.folder.write_text(EPISODES, showreels_json(reels))
            page = runs_page([StoredRun(run.folder, run.folder.run_id)])
            run.folder.write_text(REPORT, page)
        except Exception as error:  # whatever went wrong, the run is worth more than its page
            run.findings.warn("report-gaps", f"{REPORT} can't be written: {error}", about=REPORT)

    def _open_metrics(self, run: Run) -> MetricsFile:
        if self._metrics is None:
            resume = run.config.checkpoint_settings.resume
            self._metrics = MetricsFile(run.folder, self._resumed_at, resume)
        return self._metrics

    def _write_status(self, run: Run) -> None:
        if not run.behaviors:
            return
        timers = {"name": "root", "total": time.monotonic() - run.began}
        children = {part: {"total": seconds} for part, seconds in run.seconds.items()}
        with _trying(run):
            run.folder.write_json("summary.json", summary_of(run))
            run.folder.write_json("run_logs/timers.json", {**timers, "children": children})
            run.folder.write_json("run_logs/training_status.json", _training_status(run))


@contextmanager
def _trying(run: Run) -> Iterator[None]:
    try:
        yield
    except PlaybridgeError as error:
        run.findings.warn("report-gaps", f"{error}\nThe run's reports may have gaps.")


def _say_what_changed(run: Run, data: dict[str, Any]) -> None:
    """Such as a `--set` that the resume didn't repeat."""
    sections = "behaviors" if data["behaviors"] else "default_settings", "environment_parameters"
    with suppress(InputError):
        then = dict(flatten(load_quietly(run.folder.path / "configuration.yaml").to_data()))
        now = dict(flatten(data))
        for key in then | now:
            was, value = then.get(key, "not set"), now.get(key, "not set")
            if was != value and key.startswith(sections):
                logger.info("%s", printable(f"{key} was {was}, and is now {value}."))


def _open_events(run: Run, behavior: Behavior) -> EventFile:
    settings = write_document(behavior.settings.model_dump(mode="json"))
    return EventFile(run.folder.make(behavior.name), behavior.step, settings)


def summary_of(run: Run) -> dict[str, Any]:
    return {
        "format": SUMMARY_FORMAT,
        "status": run.status,
        "seed": run.seed,
        "seconds": {"total": time.monotonic() - run.began, **run.seconds},
        "behaviors": {name: each.report(run.findings) for name, each in run.behaviors.items()},
        **run.notes,
    }


def _training_status(run: Run) -> dict[str, Any]:
    status: dict[str, Any] = {
        name: {"lesson_num": run.lessons[name].number if name in run.lessons else 0}
        for name in run.config.environment_parameters
    }
    for name, behavior in run.behaviors.items():
        entry = status.setdefault(name, {})
        entry["checkpoints"] = behavior.history
        if behavior.history:
            model = str(run.folder.model(name))
            entry["final_checkpoint"] = behavior.history[-1] | {"file_path": model}
        if behavior.elo is not None:
            entry["elo"] = behavior.elo
    return status | {"metadata": {"stats_format_version": "0.3.0"}}
