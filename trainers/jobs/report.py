"""`report`: one page on any number of runs."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from os import PathLike, fspath
from pathlib import Path

from bridge.errors import InputError
from trainers.jobs.sweep.display import sweep_page
from trainers.jobs.sweep.study import Study
from trainers.results.folder import METRICS, REPORT, SWEEP, RunFolder
from trainers.results.outputs import Output
from trainers.results.pages.parts import HTML_START
from trainers.results.pages.runs import runs_page
from trainers.results.stored_run import StoredRun

logger = logging.getLogger(__name__)


def report(
    *runs: str | PathLike[str] | Sequence[str | PathLike[str]],
    output: str | PathLike[str] | None = None,
    results_dir: str | PathLike[str] = "results",
    force: bool = False,
) -> Path | None:
    """Writes the page as `playbridge report` does, and returns its path.

    Each of `runs` is a run's folder or id, or a folder of runs.
    """
    nested = ([each] if isinstance(each, str | PathLike) else each for each in runs)
    found = [it for each in nested for run in each for it in _find(fspath(run), Path(results_dir))]
    folders = list({folder.resolve(): folder for folder in found}.values())
    if not folders:
        raise InputError("Name a run to report on: its folder, or its id.")
    page = _page(folders)
    if not output and len(folders) == 1:
        output = folders[0] / REPORT
    elif not output:
        output = REPORT if force else _comparison_path(page)
    file = Output(fspath(output), HTML_START, force)
    file.write(page)
    if file.path:
        logger.info("The report is %s.", file.path)
    return file.path


def _comparison_path(page: str) -> Path:
    """report.html, or report-2.html and so on: the first that is free or compares the same runs.

    In the folder of a run or a sweep, report.html is that one's own page.
    """
    here, [heading] = RunFolder(Path()), re.findall("^<h1>.*$", page, re.MULTILINE)
    for number in count(2 if here.holds_sweep() or here.logs.is_dir() else 1):
        path = Path(REPORT if number == 1 else f"report-{number}.html")
        if not path.exists():
            break
        with suppress(OSError):
            if heading in path.read_text("utf-8", errors="replace"):
                break
    return path


def _page(folders: Sequence[Path]) -> str:
    if sweeps := [folder for folder in folders if RunFolder(folder).holds_sweep()]:
        if len(folders) > 1:
            raise InputError(f"{sweeps[0]} is a sweep. Name it alone, or name some of its trials.")
        return sweep_page(Study.read(sweeps[0]))
    names = [folder.resolve().name for folder in folders]
    stored = [
        StoredRun(RunFolder(folder), name if names.count(name) == 1 else str(folder))
        for folder, name in zip(folders, names, strict=True)
    ]
    for run in stored:
        if not run.curves:
            logger.warning("%s has no summaries, so there are no curves of it.", run.folder.path)
    return runs_page(stored)


def _find(run: str, results_dir: Path) -> list[Path]:
    places = dict.fromkeys([Path(run).expanduser(), (results_dir / run).expanduser()])
    for place in places:
        if _is_run(place) or RunFolder(place).holds_sweep():
            return [place]
    for place in places:
        if place.is_dir() and (inside := [*filter(_is_run, sorted(place.iterdir()))]):
            for sweep in sorted(place.glob(f"*/{SWEEP}")):
                logger.warning("%s is a sweep, and is left out. Name it alone.", sweep.parent)
            return inside
    for place in places:
        if (logs := RunFolder(place).logs).is_dir():
            raise InputError(
                f"No game has joined the run in {place}, so there is nothing to report. The editor "
                f"joins when you press Play, and a build's log is in {logs}."
            )
    raise InputError(
        f"There is no run in {' or '.join(map(str, places))}. Name the folder that holds a run's "
        "configuration.yaml, or its --run-id."
    )


def _is_run(path: Path) -> bool:
    return (path / METRICS).is_file() or bool(RunFolder(path).behavior_folders())
