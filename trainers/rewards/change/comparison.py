"""Whether two samples of steps contradict each other about what the game pays.

More or fewer rewards prove nothing, since policies improve and lessons get harder. Nor does a
reward in a state that was never reached before. A change is another reward for a like step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bridge import Array, Experience
from trainers.rewards.change.forest import find_peers, is_within
from trainers.rewards.change.steps import AGE, PaidSteps, StepSample

FIRST_CHECK = 256  # new steps
_TREES = 24
_EVIDENCE = 8  # separate stretches of play that must each show a contradiction
_CLOSE = 0.05  # of a reward: a smaller difference is none
_MAJORITY = 0.5


class Change(NamedTuple):
    """What a typical step that shows it used to pay, and pays now."""

    before: float
    after: float
    is_reversal: bool = False  # what the policy has learnt to do is now punished


class Comparison:
    """Holds the steps since a resume or a new lesson against those from before.

    It looks whenever the new steps have doubled, and sooner if a rare reward has become frequent
    enough to judge. So it looks a few dozen times at most, however long the run.
    """

    def __init__(self, before: StepSample) -> None:
        self.before = before
        self.since = StepSample(recency=-1)  # the earliest were played most like the old ones
        self._checked_at = 0
        self._frequent = 0  # kinds of reward, at that check

    def add(self, table: Experience, rows: Array | None = None) -> Change | None:
        self.since.add(table, rows)
        seen, frequent = self.since.seen, np.count_nonzero(self.since.counts >= 2 * _EVIDENCE)
        growth = 1.25 if frequent > self._frequent else 2
        if seen < max(FIRST_CHECK, growth * self._checked_at):
            return None
        self._checked_at, self._frequent = seen, int(frequent)
        return find_change(self.before, self.since)


class _Judged(NamedTuple):
    """Some steps, and what a forest makes of each."""

    steps: PaidSteps
    expected: Array  # the median reward of its peers
    expected_kind: Array
    error: Array  # from its reward to the second nearest of its peers': one may be a stray
    familiar: Array  # whether it lies among the steps that the forest was fitted on


class _Contradiction(NamedTuple):
    kind: int
    expected: float
    paid: float


def find_change(before: StepSample, after: StepSample) -> Change | None:
    old, new, rng = before.steps, after.steps, np.random.default_rng(0)
    if old is None or new is None or old.features.shape[1] != new.features.shape[1]:
        return None
    old_by_old, new_by_old = _judge(old, new, rng)
    new_by_new, old_by_new = _judge(new, old, rng)
    if taken_away := list(_contradictions(old_by_old, new_by_old, old_by_new)):
        plainest = max(taken_away, key=lambda each: abs(each.expected - each.paid))
        return Change(plainest.expected, plainest.paid, _is_reversal(before, taken_away))
    for added in _contradictions(new_by_new, old_by_new, new_by_old):
        return Change(added.paid, added.expected)
    return None


def _contradictions(held_out: _Judged, theirs: _Judged, ours: _Judged) -> Iterator[_Contradiction]:
    """The kinds of reward in our sample which their steps should have earned, and didn't.

    `held_out` and `theirs` are judged by our forest, and `ours` by theirs. Both forests must be
    wrong: where chance or something unseen decides, one sample may just lack an outcome.
    """
    for kind in np.unique(ours.steps.kind):
        own = ours.steps.kind == kind
        alike = held_out.familiar & (held_out.expected_kind == kind)
        if not _is_enough(ours.steps, alike):
            continue
        usual_error = np.quantile(held_out.error[alike], 0.9, method="higher")
        tolerance = 2 * usual_error + _CLOSE * np.abs(ours.steps.reward[own]).mean()
        due = theirs.familiar & (theirs.expected_kind == kind)
        missed = due & (theirs.error > tolerance)
        if (
            _is_enough(theirs.steps, missed)
            and missed[due].mean() >= _MAJORITY
            and np.mean(ours.error[own] > tolerance) >= _MAJORITY
        ):
            expected, paid = _median(theirs.expected[missed]), _median(theirs.steps.reward[missed])
            yield _Contradiction(kind, expected, paid)


def _is_reversal(before: StepSample, contradictions: Sequence[_Contradiction]) -> bool:
    """Whether the steps that the policy has earned by of late now clearly cost it, on balance."""
    steps = before.steps
    assert steps
    pays_now = steps.reward.copy()
    for kind, _, paid in contradictions:
        pays_now[steps.kind == kind] = paid
    weight = before.weights(steps) * ((steps.reward > 0) & (steps.number > before.seen / 2))
    return bool(weight @ pays_now < -0.1 * (weight @ steps.reward))


def _judge(known: PaidSteps, other: PaidSteps, rng: np.random.Generator) -> tuple[_Judged, _Judged]:
    """Fits a forest to the known steps. Each stretch is in half of its trees, and is judged by the
    other half, so the known steps are held out just as the others are."""
    steps, count = PaidSteps.concatenate([known, other]), len(known.reward)
    _, stretch = np.unique(steps.stretch, return_inverse=True)
    halves = np.repeat(np.arange(_TREES)[:, None] % 2 == 0, stretch.max() + 1, axis=1)
    members = rng.permuted(halves, axis=0)[:, stretch]
    peers, on_path = find_peers(known, members[:, :count], steps, rng)
    peers, on_path = (each.T[~members.T].reshape(-1, _TREES // 2) for each in (peers, on_path))

    rewards = np.where(peers >= 0, known.reward[peers], np.inf)
    median = np.take_along_axis(peers, rewards.argsort(axis=1), axis=1)[:, _TREES // 4]
    error = np.sort(np.abs(rewards - steps.reward[:, None]), axis=1)[:, 1]
    features = steps.features.astype(np.float32)
    in_range = is_within(features, features[:count].min(axis=0), features[:count].max(axis=0))
    familiar = in_range.all(axis=1) & (on_path.mean(axis=1) >= _MAJORITY) & (median >= 0)
    for ending in np.unique(known.ending):  # an earlier or a later finish may well pay otherwise
        ages, alike = features[:count, AGE][known.ending == ending], steps.ending == ending
        familiar[alike] &= is_within(features[alike, AGE], ages.min(), ages.max())
    columns = known.reward[median], known.kind[median], error, familiar
    return (
        _Judged(known, *(column[:count] for column in columns)),
        _Judged(other, *(column[count:] for column in columns)),
    )


def _is_enough(steps: PaidSteps, which: Array) -> bool:
    return len(np.unique(steps.stretch[which])) >= _EVIDENCE


def _median(values: Array) -> float:
    """One of the values, and never the mean of two."""
    return float(np.quantile(values, 0.5, method="lower"))
