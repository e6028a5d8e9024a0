"""Which of a behavior's models is the best, and whether its scores still rise."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trainers.results.estimates import Estimate

LEAST_GAIN = 0.05  # of the way that the score has come
ROUNDING = 1e-9


class Measured(NamedTuple):
    """The score of the model of that step."""

    estimate: Estimate
    step: int


@dataclass
class Plateau:
    """The one test of whether a curve still rises. A doubtful gain counts, since stopping too
    soon is the worse mistake."""

    first: float = 0.0
    level: float | None = None  # the last score that was a gain
    step: int = 0  # at which it came
    scores_since: int = 0

    def add(self, score: float, step: int, min_delta: float | None = None) -> None:
        if self.level is None:
            self.first = score
        least = LEAST_GAIN * abs(score - self.first) if min_delta is None else min_delta
        if self.level is None or score > self.level + least + ROUNDING:
            self.level, self.step, self.scores_since = score, step, 0
        else:
            self.scores_since += 1


@dataclass
class Standing:
    """Since `start`. New lessons or rewards begin a new one, and so does a change to ratings."""

    start: int = 0
    rated: bool = False
    best: Measured | None = None
    record: Estimate | None = None  # the score that is surest to be high
    scores: int = 0  # of which it is the record
    fell: bool = False  # the latest score is clearly below the record
    shipped: Measured | None = None  # of <Behavior>.onnx
    ships_best: bool = False  # that is the winner of an exam, and not simply the latest model
    training: Plateau = field(default_factory=Plateau)
    exams: Plateau = field(default_factory=Plateau)

    def challenge(self, newer: Measured) -> bool:
        """Whether a newer model becomes the best, as it does unless it is clearly worse. A score
        that is too thin to show that changes nothing."""
        new, record = newer.estimate, self.record
        if not (new.is_measured or (record and new.beats(record))):
            return False
        self.scores += 1
        luck = math.sqrt(math.log(self.scores) / 2)  # of the highest of so many, in intervals
        self.fell = record is not None and record.beats(new, by=luck * record.below)
        if self.fell:
            return False
        if record is None or new.mean - new.below > record.mean - record.below:
            self.record = new
        self.best, self.shipped, self.ships_best = newer, None, False
        return True

    def report(self, model: str) -> dict[str, Any]:
        """For summary.json. `model` is the file that ships."""
        entries: dict[str, Any] = {"score": None}
        if shipped := self.shipped:
            entries["score"] = {"model": model, **shipped.estimate.to_dict(), "step": shipped.step}
        if self.best:
            entries["best"] = {"score": self.best.estimate.mean, "step": self.best.step}
        return entries
