import numpy as np

from bridge.players import Report
from bridge.steps import Actions


def random_policy(spec, steps, rng=None):
    rng = rng or np.random.default_rng(0)
    scores = rng.random(steps.action_mask.shape) * steps.action_mask
    branches = np.split(scores, np.cumsum(spec.discrete_branches), axis=1)[:-1]
    discrete = np.array([branch.argmax(axis=1) for branch in branches], np.int32).T
    continuous = rng.uniform(-1, 1, (len(steps), spec.continuous_size)).astype(np.float32)
    return Actions(continuous, discrete.reshape(len(steps), -1))


def play(players, reports, policy=None):
    """Answers that many reports with `policy(spec, deciding)`, and returns them."""
    rng = np.random.default_rng(0)
    policy = policy or (lambda spec, steps: random_policy(spec, steps, rng))
    seen = []
    while len(seen) < reports:
        for event in players.poll(1.0):
            if isinstance(event, Report):
                seen.append(event)
                asking = [(spec, steps[~steps.done]) for spec, _, steps in event.lists]
                answers = [policy(spec, steps) if len(steps) else None for spec, steps in asking]
                players.reply(event.player, answers)
    return seen


def column(reports, name):
    return np.concatenate([getattr(each.steps, name) for r in reports for each in r.lists])


def assert_same(reports, others):
    assert len(reports) == len(others)
    for report, other in zip(reports, others, strict=True):
        assert [each[:2] for each in report.lists] == [each[:2] for each in other.lists]
        for ours, theirs in zip(report.lists, other.lists, strict=True):
            for name in ours.steps.__slots__:
                np.testing.assert_equal(
                    getattr(ours.steps, name), getattr(theirs.steps, name), name
                )
