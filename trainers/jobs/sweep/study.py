"""What a sweep has tried, and its files. `sweep.json` is all that resuming it needs."""

from __future__ import annotations

import json
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from bridge.errors import InputError
from bridge.files import is_link
from trainers.jobs.sweep.space import Space, Value
from trainers.results.curves import cell, to_csv
from trainers.results.folder import METRICS, REPORT, RunFolder

FORMAT = 1
STUDY, TRIALS, BEST, LOG = "sweep.json", "trials.csv", "best.yaml", "trial.log"
_ALWAYS_KEPT = "configuration.yaml", "summary.json", METRICS, LOG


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


@dataclass
class Trial:
    """One choice of values. With none, it is the config as it stands."""

    number: int
    values: dict[str, Value]
    first: Attempt
    retests: list[Attempt] = field(default_factory=list)

    @property
    def retest_score(self) -> float | None:
        scores = [
            it.score for it in self.retests if it.state == "finished" and it.score is not None
        ]
        return fmean(scores) if scores else None


@dataclass
class Study:
    folder: Path
    seed: int
    total: int  # trials
    spaces: dict[str, Space]
    settings: dict[str, Any]  # what has to stay the same for trials to be compared
    trials: list[Trial] = field(default_factory=list)
    importances: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Study:
        """What was running is waiting again."""
        try:
            data = json.loads((folder / STUDY).read_bytes())
            if (version := data.pop("playbridge_sweep")) > FORMAT:
                raise InputError(f"{folder / STUDY} has format {version}. Upgrade playbridge.")
            for key, space in data["spaces"].items():
                data["spaces"][key] = Space(**space | {"choices": tuple(space["choices"])})
            for trial in data["trials"]:
                first, *retests = map(_read_attempt, [trial["first"], *trial["retests"]])
                trial.update(first=first, retests=retests)
            return cls(folder, **data | {"trials": [Trial(**each) for each in data["trials"]]})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"Can't read the sweep in {folder / STUDY}: {error}") from error

    @property
    def attempts(self) -> list[tuple[Trial, Attempt]]:
        return [(trial, each) for trial in self.trials for each in (trial.first, *trial.retests)]

    @property
    def leaders(self) -> list[Trial]:
        """The best two or three that finished with different values, best first."""
        finished = [trial for trial in self.trials if trial.first.state == "finished"]
        distinct: dict[str, Trial] = {}
        for trial in sorted(finished, key=lambda each: -(each.first.score or 0)):
            distinct.setdefault(json.dumps(trial.values), trial)
        return list(distinct.values())[: 3 if self.total >= 8 else 2]

    @property
    def best(self) -> Trial | None:
        """By the retests alone, once they are over, since luck helped a leader to its place."""
        leaders = self.leaders
        if all(it.retests and all(each.is_over for each in it.retests) for it in leaders):
            sound = [it for it in leaders if all(each.state == "finished" for each in it.retests)]
            leaders = sorted(sound, key=lambda each: -(each.retest_score or 0)) or leaders
        return leaders[0] if leaders else None

    def save(self) -> None:
        data = {"playbridge_sweep": FORMAT, **asdict(self)}
        del data["folder"]
        RunFolder(self.folder).write_json(STUDY, data)

    def to_csv(self) -> str:
        """A row for each trial."""
        head = "trial", "state", "score", "retest_score", *map(cell, self.spaces)
        rows: list[list[object]] = [[*head, "steps", "seconds", "seed", "retest_seeds", "trouble"]]
        for trial in self.trials:
            first, values = trial.first, (trial.values.get(key, "") for key in self.spaces)
            trouble = dict.fromkeys(
                each.trouble for each in (first, *trial.retests) if each.trouble
            )
            scores = first.score if first.is_over else None, trial.retest_score
            rows.append(
                [
                    *(trial.number, first.state, *map(_score_cell, scores)),
                    *map(_value_cell, values),
                    *(first.steps, round(first.seconds, 1), first.seed),
                    " ".join(str(each.seed) for each in trial.retests),
                    cell("; ".join(trouble)),
                ]
            )
        return to_csv(rows).decode()

    def tidy(self) -> None:
        """Only the leaders keep their models, so a long sweep doesn't fill the disk."""
        leading = [trial.first for trial in self.leaders]
        for _, attempt in self.attempts:
            if attempt.is_over and attempt not in leading:
                folder = RunFolder(self.folder / attempt.name)
                evidence = [folder.logs.name] * (attempt.state == "failed")  # the players' logs
                for path in folder.path.glob("*"):
                    if path.name not in (*_ALWAYS_KEPT, *evidence):
                        remove(path)


def files_of_sweep(folder: Path) -> list[Path]:
    """And none of what else the user keeps there."""
    names = STUDY, TRIALS, BEST, REPORT
    return [each for each in folder.iterdir() if each.name in names or _is_attempt(each.name)]


def remove(path: Path) -> None:
    """No link is followed. What another program holds open stays."""
    if path.is_dir() and not is_link(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _is_attempt(name: str) -> bool:
    return bool(re.fullmatch(r"trial-\d+(-retest-\d+)?", name))


def _read_attempt(data: dict[str, Any]) -> Attempt:
    attempt = Attempt(**data)
    if not _is_attempt(attempt.name):
        raise ValueError(f"{attempt.name!r} is no trial's folder")
    return attempt if attempt.is_over else Attempt(attempt.name, attempt.seed)


def _score_cell(score: float | None) -> str:
    return "" if score is None else f"{score:.6g}"


def _value_cell(value: Value) -> Value:
    is_number = not isinstance(value, str) or re.fullmatch(r"-?[\d.]+([eE][-+]?\d+)?", value)
    return value if is_number else cell(str(value))
