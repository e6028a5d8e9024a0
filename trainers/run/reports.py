"""The files that tell how a run is going: TensorBoard, summary.json and ML-Agents' status files."""

from __future__ import annotations

import textwrap
import time
from typing import TYPE_CHECKING, Any

from bridge.collector import Harvest
from bridge.players import Aggregation
from trainers.config.document import write_document
from trainers.run.callbacks import Callback
from trainers.run.events import EventFile
from trainers.run.metrics import GROUP_REWARD, Series, Summary

if TYPE_CHECKING:
    from trainers.run.behavior import Behavior
    from trainers.run.loop import Run

SUMMARY_FORMAT = 1


class Reports(Callback):
    def __init__(self) -> None:
        self._events: dict[str, EventFile] = {}
        self._seconds: dict[str, dict[str, float]] = {}  # at each behavior's last summary

    def on_team(self, run: Run, behavior: Behavior, team: int) -> None:
        if not self._events:  # not before: a run that never starts overwrites nothing
            data = run.config.to_data()
            data["env_settings"]["seed"] = run.seed
            data["checkpoint_settings"] |= {"run_id": run.folder.run_id, "force": False}
            run.folder.write_text("configuration.yaml", write_document(data))
        if behavior.name not in self._events:
            events = EventFile(run.folder.make(behavior.name), behavior.step)
            settings = write_document(behavior.settings.model_dump(mode="json"))
            events.write_text(behavior.step, "Hyperparameters", textwrap.indent(settings, "    "))
            self._events[behavior.name] = events

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        if any(each.cause == "stop" for each in harvest.breaks):
            self._write_status(run)

    def on_summary(self, run: Run, behavior: Behavior, summary: Summary) -> None:
        series = dict(summary.series)
        wants_groups = behavior.learner and behavior.learner.intake.mates
        if GROUP_REWARD in series and not (wants_groups or series[GROUP_REWARD].squares):
            del series[GROUP_REWARD]
        before, self._seconds[behavior.name] = self._seconds.get(behavior.name, {}), {**run.seconds}
        spent = {part: seconds - before.get(part, 0) for part, seconds in run.seconds.items()}
        for part, seconds in spent.items():
            share = seconds / (sum(spent.values()) or 1)
            series[f"Time/{part.title()} Share"] = Series(Aggregation.MOST_RECENT, last=share)
        self._events[behavior.name].write(summary.step, series)
        run.folder.write_json("summary.json", summary_of(run))

    def on_end(self, run: Run) -> None:
        self._write_status(run)

    def _write_status(self, run: Run) -> None:
        if not run.behaviors:
            return
        run.folder.write_json("summary.json", summary_of(run))
        timers = {"name": "root", "total": time.monotonic() - run.began}
        children = {part: {"total": seconds} for part, seconds in run.seconds.items()}
        run.folder.write_json("run_logs/timers.json", {**timers, "children": children})
        run.folder.write_json("run_logs/training_status.json", _training_status(run))


def summary_of(run: Run) -> dict[str, Any]:
    return {
        "format": SUMMARY_FORMAT,
        "status": run.status,
        "seed": run.seed,
        "seconds": {"total": time.monotonic() - run.began, **run.seconds},
        "behaviors": {name: behavior.report() for name, behavior in run.behaviors.items()},
        **run.notes,
    }


def _training_status(run: Run) -> dict[str, Any]:
    lessons = run.notes.get("lessons", {})
    status: dict[str, Any] = {name: {"lesson_num": it["number"]} for name, it in lessons.items()}
    for name, behavior in run.behaviors.items():
        entry = status.setdefault(name, {})
        entry["checkpoints"] = behavior.history
        if behavior.history:
            model = str(run.folder.model(name))
            entry["final_checkpoint"] = behavior.history[-1] | {"file_path": model}
        if "elo" in behavior.notes:
            entry["elo"] = behavior.notes["elo"]
    return status | {"metadata": {"stats_format_version": "0.3.0"}}
