"""How a behavior has scored over its training, and which of its models is the best, in a few
estimates that its checkpoints keep.

A point is taken when enough episodes have ended and play has gone on by a tenth. So the points owe
nothing to `summary_freq`, and a billion steps leave under two hundred of them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from bridge import Ending
from bridge.experience.episodes import Episodes, with_returns
from bridge.specs import OTHER
from trainers.results.estimates import FEW_EPISODES, Estimate, score, success_of

LEAST_GAIN = 0.05  # of the way that the score has come
ROUNDING = 1e-9
_CAUTION = 1.5  # times a 95% interval, which makes three standard errors
_ELO_REACH = 40.0  # how far a rating wanders among equal players, 95 times in 100

# What a behavior is judged by: the first of these that it has.
MEASURES = {"success": "success", "rating": "rating", "elo": "Elo rating", "reward": "mean reward"}


def clearly_above(high: Estimate, low: Estimate, by: float = 0.0) -> bool:
    """A verdict looks at many pairs, so it asks more of each than `beats` does."""
    return high.beats(low, by, _CAUTION)


@dataclass(frozen=True)
class Point:
    step: int
    score: Estimate

    def to_dict(self) -> dict[str, Any]:
        return {**self.score.to_dict(), "step": self.step}


@dataclass
class Curve:
    chance: Point | None = None  # of random play, if the curve began with that
    points: list[Point] = field(default_factory=list)
    latest: Point | None = None

    def note(self, step: int, found: Estimate, keep: bool) -> None:
        """Just after a resume only short episodes have ended, which shows nothing new."""
        is_news = self.latest is None or found.mean > self.latest.score.mean
        if found.is_measured or (is_news and found.episodes >= FEW_EPISODES):
            self.latest = Point(step, found)
            if keep:
                self.points.append(self.latest)

    @property
    def start(self) -> Point | None:
        return self.chance or next(iter(self.points), None)

    @property
    def has_risen(self) -> bool:
        """One lucky prize can blur the start, so the next points stand in for it, unless they show
        that play had got worse."""
        if not (self.start and self.latest):
            return False
        first = self.start.score
        starts = [first, *(it.score for it in self.points[:3] if not first.beats(it.score))]
        return any(clearly_above(self.latest.score, each) for each in starts)


@dataclass
class History:
    """`curves` has any of the `MEASURES`, and the `length` and `prizes` of episodes."""

    warm: bool = False  # it had learnt before these curves began, so they don't begin with chance
    learnt_before: bool = False  # its score rose in an earlier lesson
    rewarded: bool = False
    success: str | None = None  # the stat behind that curve
    lessons: dict[str, int] | None = None  # in which the curves were made
    began_at: int = 0  # the step
    curves: dict[str, Curve] = field(default_factory=dict)
    first_parts: dict[str, float] = field(default_factory=dict)  # what each paid in an episode
    stopped_updates: int = 0

    @property
    def measure(self) -> str:
        return next((name for name in MEASURES if name in self.curves), "reward")

    def curve(self, name: str | None = None) -> Curve:
        return self.curves.get(name or self.measure) or Curve()

    @property
    def has_learnt(self) -> bool:
        return self.learnt_before or self.curve().has_risen

    def restart(self, step: int, same_rewards: bool) -> None:
        """Scores from here on can't be compared with the earlier ones. But random play succeeds as
        often as it did, if it is only the rewards that differ."""
        self.learnt_before, chance = same_rewards and self.has_learnt, self.curve("success").chance
        self.curves = {"success": Curve(chance)} if chance and not same_rewards else {}
        self.warm, self.began_at, self.first_parts = True, step, {}

    def is_due(self, step: int) -> bool:
        points = self.curve("reward").points
        return not points or step - points[-1].step >= (step - self.began_at) / 10

    def note(self, step: int, episodes: Episodes, keep: bool) -> None:
        """Takes the latest episodes. With `keep`, they make a point."""
        for name, found in _scores(episodes).items():
            self.curves.setdefault(name, Curve()).note(step, found, keep)
        if keep and not self.first_parts:
            self.first_parts = mean_parts(with_returns(episodes).reward_parts)

    def note_chance(self, step: int, episodes: Episodes) -> None:
        for name, found in _scores(episodes).items():
            if found.is_measured:
                self.curves.setdefault(name, Curve()).chance = Point(step, found)

    def note_rating(self, name: str, point: Point, chance: float | None, keep: bool) -> None:
        """`chance` is the rating of random play, if that is known."""
        first = None if chance is None else Point(0, elo_estimate(chance))
        self.curves.setdefault(name, Curve(first)).note(point.step, point.score, keep)

    def report(self) -> dict[str, Any]:
        """For summary.json: by each measure, how it has played of late and how random play did."""
        curves = {name: self.curves[name] for name in MEASURES if name in self.curves}
        return {
            "success_stat": self.success,
            "recent": {name: it.latest.to_dict() for name, it in curves.items() if it.latest},
            "random": {name: it.chance.to_dict() for name, it in curves.items() if it.chance},
        }

    def to_data(self) -> dict[str, Any]:
        def by_name(items: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: it._asdict() if isinstance(it, Estimate) else it for key, it in items}

        return asdict(self, dict_factory=by_name)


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


def elo_estimate(elo: float) -> Estimate:
    return Estimate(float(elo), _ELO_REACH, _ELO_REACH, FEW_EPISODES)


def mean_parts(episodes: Iterable[Mapping[str, float] | None]) -> dict[str, float]:
    """What each part of the reward paid on average, from each episode's `reward_parts`."""
    paid = defaultdict(list)
    for parts in filter(None, episodes):
        for name, amount in parts.items():
            paid[name].append(amount)
    return {name: fmean(each) for name, each in paid.items() if name != OTHER or any(each)}


def _scores(episodes: Episodes) -> dict[str, Estimate]:
    prizes = (episodes.ending == Ending.TERMINAL) & (episodes.last_reward > 0)
    found = {
        "reward": score(episodes),
        "success": success_of(episodes),
        "length": score(episodes, episodes.length),
        "prizes": score(episodes, prizes),
    }
    return {name: each for name, each in found.items() if each}
