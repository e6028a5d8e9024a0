"""`report`: one page on any number of runs."""

import logging
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from bridge.errors import InputError
from trainers.jobs.sweep.page import sweep_page
from trainers.jobs.sweep.study import STUDY, Study
from trainers.results.folder import METRICS, REPORT, RunFolder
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
    home = folders[0] if len(folders) == 1 else Path()
    file = Output(fspath(output or home / REPORT), HTML_START, force)
    file.write(_page(folders))
    if file.path:
        logger.info("The report is %s.", file.path)
    return file.path


def _page(folders: Sequence[Path]) -> str:
    if sweeps := [folder for folder in folders if (folder / STUDY).is_file()]:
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
        if _is_run(place) or (place / STUDY).is_file():
            return [place]
    for place in places:
        if place.is_dir() and (inside := [*filter(_is_run, sorted(place.iterdir()))]):
            for sweep in sorted(place.glob(f"*/{STUDY}")):
                logger.warning("%s is a sweep, and is left out. Name it alone.", sweep.parent)
            return inside
    raise InputError(
        f"There is no run in {' or '.join(map(str, places))}. Name the folder that holds a run's "
        "configuration.yaml, or its --run-id."
    )


def _is_run(path: Path) -> bool:
    return (path / METRICS).is_file() or bool(RunFolder(path).behavior_folders())
