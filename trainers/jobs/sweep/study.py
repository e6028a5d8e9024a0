"""What a sweep has tried, and its files. `sweep.json` is all that resuming it needs."""

import json
import re
from collections.abc import Container
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter

from bridge.errors import InputError
from bridge.files import is_link, refuse_newer_format
from trainers.jobs.sweep.space import Space, Value
from trainers.results.curves import cell, to_csv
from trainers.results.folder import REPORT, SWEEP, RunFolder, remove_files

FORMAT = 1
TRIALS, BEST = "trials.csv", "best.yaml"
LOG, ORDER, OUTCOME = "trial.log", "order.json", "outcome.json"  # of a trial's own process
_MOST_LEADERS = 3
_NUMBER = re.compile(r"-?[\d.]+([eE][-+]?\d+)?")
_LOGS = re.compile(r"lock|Player-\d+(-prev)?\.(log|out)|timers\.json|training_status\.json")


@dataclass
class Attempt:
    """One training run."""

    name: str  # of its folder
    seed: int
    state: str = "waiting"  # then running, and at last finished, pruned or failed
    steps: int = 0
    progress: float = 0.0  # the share of `max_steps`
    score: float | None = None
    curve: list[float | None] = field(default_factory=list)  # in training, for each tenth
    seconds: float = 0.0
    trouble: str = ""  # why it failed, or the kinds of its health warnings

    @property
    def is_over(self) -> bool:
        return self.state not in ("waiting", "running")

    def reset(self) -> None:
        vars(self).update(vars(Attempt(self.name, self.seed)))

    def failed(self, trouble: str) -> "Attempt":
        return replace(self, state="failed", score=None, trouble=trouble)


@dataclass
class Trial:
    """One choice of values. With none, it is the config as it stands."""

    number: int
    values: dict[str, Value]
    first: Attempt
    retests: list[Attempt] = field(default_factory=list)

    @property
    def retest_score(self) -> float | None:
        scores = [each.score for each in self.retests if each.score is not None]
        return fmean(scores) if scores else None


@dataclass
class Study:
    folder: Path
    seed: int
    total: int  # trials
    spaces: dict[str, Space]
    settings: dict[str, Any]  # what has to stay the same for trials to be compared
    trials: list[Trial] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Study":
        """What was running is waiting again."""
        try:
            data = json.loads((folder / SWEEP).read_bytes())
            refuse_newer_format(folder / SWEEP, data["playbridge_sweep"], FORMAT)
            study = TypeAdapter(cls).validate_python(data | {"folder": folder})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Can't read the sweep in {folder / SWEEP}: {error}") from error
        for _, attempt in study.attempts:
            if not _is_attempt(attempt.name):  # its files will be removed
                raise InputError(f"{folder / SWEEP} names {attempt.name!r}, which is no trial.")
            if not attempt.is_over:
                attempt.reset()
        return study

    @property
    def attempts(self) -> list[tuple[Trial, Attempt]]:
        return [(trial, each) for trial in self.trials for each in (trial.first, *trial.retests)]

    @property
    def ranking(self) -> list[Trial]:
        """Those that finished, best first. Of several with the same values, only the best."""
        finished = [trial for trial in self.trials if trial.first.state == "finished"]
        distinct: dict[str, Trial] = {}
        for trial in sorted(finished, key=lambda each: -(each.first.score or 0)):
            distinct.setdefault(json.dumps(trial.values), trial)
        return list(distinct.values())

    @property
    def leaders(self) -> list[Trial]:
        """Those to retest. A small sweep spends less on that."""
        return self.ranking[: _MOST_LEADERS if self.total >= 8 else 2]

    @property
    def best(self) -> Trial | None:
        """By the retests alone, once they are over, since luck helped a leader to its place.

        A leader from before the sweep was given more trials stays in the contest.
        """
        leaders = self.leaders
        if not leaders:
            return None
        if not all(it.retests and all(each.is_over for each in it.retests) for it in leaders):
            return leaders[0]
        retested = [it for it in (*leaders, *self.trials) if it.retests]
        sound = [it for it in retested if all(each.state == "finished" for each in it.retests)]
        return max(sound, key=lambda each: each.retest_score or 0, default=leaders[0])

    def attempt_with_models(self, trial: Trial) -> Attempt | None:
        """Its first run, or else a retest, if that run's models are gone."""
        for attempt in trial.first, *trial.retests:
            if attempt.state == "finished" and any((self.folder / attempt.name).glob("*.onnx")):
                return attempt
        return None

    def save(self) -> None:
        data = {"playbridge_sweep": FORMAT, **asdict(self)}
        del data["folder"]
        RunFolder(self.folder).write_json(SWEEP, data)

    def table(self) -> list[list[str]]:
        """A heading, and a row for each trial."""
        head = "trial", "state", "score", "retest_score", *self.spaces
        rows = [[*head, "steps", "seconds", "seed", "retest_seeds", "trouble"]]
        for trial in self.trials:
            first, values = trial.first, (trial.values.get(key, "") for key in self.spaces)
            scores = ("" if it is None else f"{it:.6g}" for it in (first.score, trial.retest_score))
            seeds = " ".join(str(each.seed) for each in trial.retests)
            troubles = dict.fromkeys(it.trouble for it in (first, *trial.retests) if it.trouble)
            runs = first.steps, round(first.seconds, 1), first.seed, seeds, "; ".join(troubles)
            rows.append([*map(str, (trial.number, first.state, *scores, *values, *runs))])
        return rows

    def to_csv(self) -> str:
        cells = ([it if _NUMBER.fullmatch(it) else cell(it) for it in row] for row in self.table())
        return to_csv(cells).decode()

    def tidy(self, attempts: Container[str]) -> None:
        """Removes the models of those `attempts` that can't win, so that the disk doesn't fill."""
        kept = [self.attempt_with_models(trial) for trial in self.ranking[:_MOST_LEADERS]]
        for _, attempt in self.attempts:
            if attempt.name in attempts and attempt.is_over and attempt not in kept:
                folder = RunFolder(self.folder / attempt.name)
                if files := folder.trained_files():
                    remove_files([*files, folder.path / REPORT])  # the page names the models
                if attempt.state != "failed":
                    remove_files(_logs_of(folder))


def files_of_sweep(folder: Path) -> list[Path]:
    """And none of what else the user keeps there."""
    files = [folder / name for name in (SWEEP, TRIALS, BEST, REPORT) if (folder / name).exists()]
    for path in folder.iterdir():
        if _is_attempt(path.name):
            files += files_of_attempt(path)
    return files


def files_of_attempt(path: Path) -> list[Path]:
    """No link is followed."""
    if is_link(path):
        return [path]
    folder = RunFolder(path)
    files = [*_logs_of(folder), *folder.own_files(), path / LOG, path / ORDER, path / OUTCOME]
    return [file for file in files if file.exists()]


def _logs_of(folder: RunFolder) -> list[Path]:
    return [file for file in folder.logs.glob("*") if _LOGS.fullmatch(file.name)]


def _is_attempt(name: str) -> bool:
    return bool(re.fullmatch(r"trial-\d+(-retest-\d+)?", name))
