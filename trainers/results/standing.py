"""Which of a behavior's models is the best, and whether its scores still rise."""

import math
from dataclasses import dataclass, field

from trainers.results.estimates import Estimate
from trainers.results.history import Point

LEAST_GAIN = 0.05  # of the way that the score has come
ROUNDING = 1e-9


@dataclass
class Plateau:
    """The one test of whether a curve still rises. A doubtful gain counts, since stopping too
    soon is the worse mistake."""

    first: float = 0.0
    level: float | None = None  # the last score that was a gain
    step: int = 0  # at which it came
    scores_since: int = 0

    def add(self, point: Point, min_delta: float | None = None) -> None:
        score = point.score.mean
        self.first = score if self.level is None else self.first
        least = LEAST_GAIN * abs(score - self.first) if min_delta is None else min_delta
        self.scores_since += 1
        # One lucky prize would set a level that no true gain could pass. It shows in the interval.
        is_luck = min_delta is None and score - point.score.below < self.first
        if self.level is None or (score > self.level + least + ROUNDING and not is_luck):
            self.level, self.step, self.scores_since = score, point.step, 0


@dataclass
class Standing:
    """Since `start`. A new lesson, new rewards or another `measure` begin a new one."""

    start: int = 0
    measure: str = "reward"
    best: Point | None = None
    record: Estimate | None = None  # the score that is surest to be high
    scores: int = 0  # of which it is the record
    fell: bool = False  # the latest score is clearly below the record
    ships_best: bool = False  # the best model has won a last exam, and is <Behavior>.onnx
    training: Plateau = field(default_factory=Plateau)
    exams: Plateau = field(default_factory=Plateau)

    def challenge(self, newer: Point) -> bool:
        """Whether a newer model becomes the best, as it does unless it is clearly worse. A score
        that is too thin to show that changes nothing."""
        new, record = newer.score, self.record
        if not (new.is_measured or (record and new.beats(record))):
            return False
        self.scores += 1
        luck = math.sqrt(math.log(self.scores) / 2)  # of the highest of so many, in intervals
        self.fell = record is not None and record.beats(new, by=luck * record.below)
        if record is None or new.mean - new.below > record.mean - record.below:
            self.record = new
        if not self.fell:
            self.best, self.ships_best = newer, False
        return not self.fell
