"""A sweep for people: in the log while it runs, and as its own report."""

import logging

from bridge.text import argument, columns
from trainers.jobs.sweep.study import BEST, Attempt, Study, Trial
from trainers.results.pages.parts import card, page, prose, table

logger = logging.getLogger(__name__)

_MOST_ROWS = 12


def announce(trial: Trial, attempt: Attempt) -> None:
    """A line for an attempt that has ended."""
    if attempt.state == "failed":
        logger.warning("%s failed, with %s: %s", attempt.name, _values(trial), attempt.trouble)
    else:
        how = f"pruned at {attempt.progress:.0%}" if attempt.state == "pruned" else attempt.state
        trouble = f" ({attempt.trouble})" if attempt.trouble else ""
        score = f"score {attempt.score:.4g}{trouble}"
        logger.info("%s: %s, %s, with %s.", attempt.name, how, score, _values(trial))


def standings(study: Study) -> str:
    rows = [row[: 4 + len(study.spaces)] for row in _best_first(study)[: _MOST_ROWS + 1]]
    rows[0] = [name.removeprefix("hyperparameters.") for name in rows[0]]
    return "\n".join(["The trials, best first:", *columns(rows)])


def _best_first(study: Study) -> list[list[str]]:
    (head, *rows), best = study.table(), study.best
    firsts = ((trial is best, trial.first) for trial in study.trials)
    ranks = [(not is_best, it.state != "finished", -(it.score or 0)) for is_best, it in firsts]
    return [head, *(row for _, row in sorted(zip(ranks, rows, strict=True)))]


def verdict(study: Study) -> list[str]:
    """The winner, and what to do with it."""
    if not (best := study.best):
        return ["No trial has finished."]
    again = "It hasn't been retested"
    if best.retest_score is not None:
        again = f"On fresh seeds it scored {best.retest_score:.4g}"
    kept = study.attempt_with_models(best)
    return [
        f"The best is trial {best.number}, with {_values(best)}. {again}.",
        f"To train with its settings: `playbridge train {argument(study.folder / BEST)}`",
        f"Its models are in `{study.folder / kept.name}`." if kept else "It has no models.",
    ]


def _values(trial: Trial) -> str:
    return ", ".join(f"{key}={it}" for key, it in trial.values.items()) or "the config as it is"


def sweep_page(study: Study) -> str:
    head, *trials = _best_first(study)
    best = card("good" if study.best else "note", "The winner", *map(prose, verdict(study)))
    body = [best, "<h2>Trials</h2>", table(head, trials)]
    over = sum(trial.first.is_over for trial in study.trials)
    details = f"{over} of {study.total} trials, seed {study.seed}"
    return page(study.folder.resolve().name, "sweep", details, body)
