"""A sweep for people: on the screen while it runs, and as its own report."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.text import Text

from bridge.text import argument, columns
from trainers.jobs.sweep.study import BEST, Attempt, Study, Trial
from trainers.results.folder import REPORT
from trainers.results.pages.charts import Chart, Line, grid
from trainers.results.pages.parts import card, page, prose, table, text

logger = logging.getLogger(__name__)

_MOST_ROWS = 12
_IMPORTANCE = "Its share in setting the best trials apart. With under 20 trials it is only a hint."


class SweepDisplay:
    """A line for each attempt that ends, and on a terminal a live table."""

    def __init__(self, study: Study, live: bool, stack: ExitStack) -> None:
        self._study, self._live = study, None
        if live and sys.stderr.isatty():
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            stack.enter_context(self._live)

    def note(self, news: Attempt) -> None:
        """Enters how an attempt stands in the study, and shows it."""
        study = self._study
        trial, attempt = next(each for each in study.attempts if each[1].name == news.name)
        vars(attempt).update(vars(news))
        if attempt.state == "failed":
            logger.warning("%s failed, with %s: %s", attempt.name, _values(trial), attempt.trouble)
        elif attempt.is_over:
            score = f"{_state(attempt)}, score {_number(attempt.score)}"
            trouble = f" ({attempt.trouble})" if attempt.trouble else ""
            logger.info("%s: %s%s, with %s.", attempt.name, score, trouble, _values(trial))
        if self._live:
            done = sum(each.first.is_over for each in study.trials)
            lines = [*_table(study), f"{done} of {study.total} trials are over."]
            self._live.update(Text("\n".join(lines), no_wrap=True), refresh=True)


def _rows(study: Study) -> list[list[str]]:
    """A heading, and then the trials: those under way, and then the best first."""
    best, keys = study.best, list(study.spaces)

    def rank(trial: Trial) -> tuple[bool, bool, bool, float]:
        first = trial.first
        return first.is_over, trial is not best, first.state != "finished", -(first.score or 0)

    ends = [key.rpartition(".")[2] for key in keys]
    table = [["trial", "state", "score", "retests", *(ends if len({*ends}) == len(keys) else keys)]]
    for trial in sorted(study.trials, key=rank):
        retests = [
            _number(it.score) if it.state == "finished" else _state(it) for it in trial.retests
        ]
        first = trial.first
        facts = str(trial.number), _state(first), _number(first.score), ", ".join(retests)
        table.append([*facts, *(str(trial.values.get(key, "as is")) for key in keys)])
    return table


def outcome(study: Study) -> Iterator[str]:
    yield from _table(study)
    if study.best:
        yield _winner(study.best)
        yield f"To train with its settings: playbridge train {argument(study.folder / BEST)}"
    yield f"The report is {study.folder / REPORT}."


def _winner(trial: Trial) -> str:
    again = "It hasn't been retested"
    if trial.retest_score is not None:
        again = f"On fresh seeds it scored {_number(trial.retest_score)}"
    return f"The best is trial {trial.number}, with {_values(trial)}. {again}."


def _values(trial: Trial) -> str:
    return ", ".join(f"{key}={it}" for key, it in trial.values.items()) or "the config as it is"


def _number(score: float | None) -> str:
    return "" if score is None else f"{score:.4g}"


def _state(attempt: Attempt) -> str:
    if attempt.state in ("running", "pruned"):
        return f"{attempt.state} at {attempt.progress:.0%}"
    return attempt.state


def _table(study: Study) -> list[str]:
    return columns(_rows(study)[: _MOST_ROWS + 1])


def sweep_page(study: Study) -> str:
    head, *trials = _rows(study)
    body = [*_verdict(study), "<h2>Which settings mattered</h2>"]
    if len(study.spaces) > 1 and study.importances:
        shares = [(key, f"{share:.0%}") for key, share in study.importances.items()]
        body += [table(["Setting", "Importance"], shares), f'<p class="dim">{_IMPORTANCE}</p>']
    body.append(grid(chart for key in study.spaces if (chart := _scores_by(study, key)).lines))
    body += ["<h2>Trials</h2>", table(head, trials)]
    if troubles := [(it.name, it.state, it.trouble) for _, it in study.attempts if it.trouble]:
        body.append(table(["run", "state", "trouble"], troubles))
    over = sum(trial.first.is_over for trial in study.trials)
    details = f"{over} of {study.total} trials, seed {study.seed}"
    return page(study.folder.resolve().name, "sweep", details, body, charts=True)


def _verdict(study: Study) -> Iterator[str]:
    if best := study.best:
        command = f"To train with its settings: `playbridge train {argument(study.folder / BEST)}`"
        kept = study.attempt_with_models(best)
        model = f"Its models are in `{study.folder / kept.name}`." if kept else "It has no models."
        paragraphs = text(_winner(best)), prose(command), prose(model)
        yield card("good", f"Trial {best.number}", *paragraphs)
    else:
        yield card("note", "No trial has finished")


def _scores_by(study: Study, key: str) -> Chart:
    space = study.spaces[key]
    points: dict[str, list[tuple[float, float]]] = {"finished": [], "pruned": [], "retest": []}
    for trial, attempt in study.attempts:
        if attempt.is_over and attempt.score is not None and key in trial.values:
            value = trial.values[key]
            x = space.choices.index(value) if isinstance(value, str) else value
            points[attempt.state if attempt is trial.first else "retest"].append((x, attempt.score))
    lines = []
    for color, (name, own) in enumerate(points.items()):
        if own:
            xs, ys = np.array(sorted(own), float).T
            lines.append(Line(name, color, [(xs, ys)]))
    return Chart(f"Score by {key}", lines, "value", True, space.log, space.choices)
