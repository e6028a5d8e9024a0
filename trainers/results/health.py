"""The verdict on a behavior's training, as a pure function of its history.

Every test compares two estimates. A run is sound only if it has clearly beaten its own start. If
that isn't shown, it is `not-learning` when it has had its chance, and `too-short` otherwise.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from bridge.experience.episodes import NO_EPISODES, Episodes, with_returns
from bridge.findings import Finding
from trainers.results.estimates import FEW_EPISODES, Estimate
from trainers.results.history import MEASURES, History, clearly_above, mean_parts

_LONG_EPISODE = 5000  # decisions
_ELO_SPAN = 1200.0  # a tenth of it makes the odds two to one
NOT_JUDGED = Finding("note", "too-short", "It hasn't been judged yet.")


class Facts(NamedTuple):
    """Where the behavior stands now."""

    step: int
    updates: int
    decisions: int
    episodes: int  # that the game ended
    agents: int  # the most at once
    ripe: bool  # it has played half of its steps, or has finished
    ended: bool  # it learns no more, for now
    cut_short: bool = True  # by its budget or by the user, and not by a stop rule
    offline: bool = False
    wants_reward: bool = True  # and doesn't imitate instead
    relative: bool = False  # its score may stay or fall as rivals get better, so only a rise counts
    examined: Estimate | None = None  # the score of its model, if that has won the last exam
    best_model: str | None = None  # if that is known to beat the latest
    keys: Collection[str] = ()  # of its trainer's hyperparameters
    success: str | None = None  # the name of that stat
    recent: Episodes = NO_EPISODES


def judge(history: History, facts: Facts) -> list[Finding]:
    found = list(_silence(history, facts))
    if not facts.offline:
        found += _fall(history, facts)
        found += _wrong_rewards(history, facts)
    if not any(each.level != "note" for each in found):
        found += _learning(history, facts)
    if stopped := history.stopped_updates:
        what = f"{stopped:,} of its updates ended early, as they had moved the policy too far."
        cure = "If that is many, lower learning_rate."
        found.append(Finding("note", "updates-stopped", what, cure))
    return found


def _silence(history: History, facts: Facts) -> Iterator[Finding]:
    if facts.ended and facts.ripe and not facts.updates:
        keys = ("buffer_init_steps", "batch_size", "steps_per_update")
        lower = ", ".join(keys) if keys[0] in facts.keys else "buffer_size and batch_size"
        what = f"It made no update in {facts.step:,} steps, so it has learnt nothing."
        yield Finding("error", "no-updates", what, f"Raise max_steps, or lower {lower}.")
    if facts.offline or not facts.decisions:
        return
    if not facts.episodes and (each := facts.decisions // max(facts.agents, 1)) > _LONG_EPISODE:
        yield Finding(
            "warning",
            "no-episodes",
            f"No episode has ended in about {each:,} decisions of each agent, so it has no score.",
            "If the agent's Max Step is 0, set one, or call EndEpisode() when it wins or fails.",
        )
    if not history.rewarded and facts.wants_reward and facts.ripe:
        yield Finding(
            "warning",
            "no-reward",
            f"Every reward in {facts.decisions:,} decisions was 0, so there is nothing to learn.",
            "See that AddReward() is reached. If the goal is hard to find, reward progress too.",
        )


def _learning(history: History, facts: Facts) -> Iterator[Finding]:
    if facts.updates and history.has_learnt:
        yield from _last_gain(history, facts)
    elif _is_flat(history, facts):
        what = f"It plays no better than at random. {_from_start(history, facts)}"
        cure = "Run `playbridge doctor`, which checks its observations, actions and rewards."
        yield Finding("warning", "not-learning", what, cure)
    else:
        why, cure = _why_unknown(history, facts)
        yield Finding("note", "too-short", f"It isn't known to beat random play. {why}", cure)


def _is_flat(history: History, facts: Facts) -> bool:
    curve = history.curve()
    if not (curve.chance and curve.latest and facts.updates and facts.ripe and facts.wants_reward):
        return False
    tried = sum(each.step > curve.chance.step for each in curve.points) >= 2
    is_level = curve.latest.score.is_measured and not curve.latest.score.beats(curve.chance.score)
    return tried and is_level and not (facts.relative or history.curve("reward").has_risen)


def _why_unknown(history: History, facts: Facts) -> tuple[str, str]:
    longer = "Train for longer."
    compare = "To find out, `playbridge evaluate` it beside `random`."
    if facts.offline:
        return "It played no game.", compare
    if not facts.updates:
        return f"It has made no update in its {facts.step:,} steps.", longer
    if not history.curve().start:
        return f"Too few of its episodes have ended: {facts.episodes:,}.", longer
    if facts.relative:
        return f"Its {_name(history, facts)} depends on its rivals too.", compare
    can_tell = history.curve().chance and facts.wants_reward
    return _from_start(history, facts), longer if can_tell else compare


def _from_start(history: History, facts: Facts) -> str:
    curve = history.curve()
    assert curve.start
    began = "at first" if curve.chance else f"at step {curve.start.step:,}"
    now = f", and is {curve.latest.score} at step {curve.latest.step:,}" if curve.latest else ""
    return f"Its {_name(history, facts)} was {curve.start.score} {began}{now}."


def _last_gain(history: History, facts: Facts) -> Iterator[Finding]:
    curve = history.curve()
    if not (facts.ended and facts.cut_short and curve.latest and curve.latest.score.is_measured):
        return
    if not (earlier := [each for each in curve.points if each.step <= 0.85 * curve.latest.step]):
        return
    before, last = earlier[-1], curve.latest.score
    span, room = _span(history, last.mean), np.inf  # a rating has no ceiling
    if history.measure in ("reward", "success") and len(ended := with_returns(facts.recent)):
        each = ended.success if history.measure == "success" else ended.reward + ended.group_reward
        room = each.max() - each.mean()  # by which its usual episode falls short of its best
    if last.beats(before.score, by=span / 20) and room > span / 5:
        yield Finding(
            "note",
            "still-improving",
            f"Its {_name(history, facts)} was still rising when it stopped, from "
            f"{before.score.mean:.4g} at step {before.step:,} to {last.mean:.4g}.",
            "To go on, add --resume, with a higher max_steps if it has reached them.",
        )


def _fall(history: History, facts: Facts) -> Iterator[Finding]:
    curve = history.curve()
    if not (curve.points and curve.latest) or facts.relative:
        return
    best, last = max(curve.points, key=lambda it: it.score.mean - it.score.below), curve.latest
    span = _span(history, best.score.mean)
    if curve.chance and not clearly_above(best.score, curve.chance.score):
        return
    if not clearly_above(best.score, last.score, by=span / 20):
        return
    lost = [(best.score.mean - it.score.mean) / span for it in (*curve.points[-2:], last)]
    is_kept = facts.examined is not None and not best.score.beats(facts.examined, by=span / 10)
    harms = (min(lost) >= 0.1 or (facts.ended and lost[-1] >= 0.25)) and not is_kept
    if lost[-1] >= 0.1:
        use = f"The best model is {facts.best_model}. " if facts.best_model else ""
        yield Finding(
            "warning" if harms else "note",
            "collapsed",
            f"Its {_name(history, facts)} fell from {best.score.mean:.4g} at step {best.step:,} to "
            f"{last.score.mean:.4g} at step {last.step:,}.",
            "The model that won its last exam is as good as before the fall."
            if is_kept
            else f"{use}To keep it from falling, lower learning_rate.",
        )


def _wrong_rewards(history: History, facts: Facts) -> Iterator[Finding]:
    """It has learnt to earn more, but not by doing its job."""
    reward = history.curve("reward")
    if not (reward.has_risen and reward.start and reward.latest and (facts.ripe or facts.ended)):
        return
    first, last = reward.start.score.mean, reward.latest.score.mean
    rose = f"Its mean reward rose from {first:.4g} to {last:.4g}"
    if "success" in history.curves:
        yield from _mismatch(history, facts, rose)
    elif last < 0:
        yield from _quitting(history, facts, rose)


def _mismatch(history: History, facts: Facts, rose: str) -> Iterator[Finding]:
    curve, ended = history.curve("success"), with_returns(facts.recent)
    if not (curve.start and curve.latest and len(ended) and facts.success):
        return
    # From where the reward's rise began. A stat that was named later may have risen before.
    first = curve.chance if history.curve("reward").chance else next(iter(curve.points), None)
    start, now = first.score if first else None, curve.latest.score
    fails = (ended.success < ended.success.mean()) | (ended.success.max() <= 0)
    returns = ended.reward + ended.group_reward
    usual = np.median(returns[~fails]) if not fails.all() else np.inf
    paid = fails & (returns > usual)  # failures that earn more than the usual success
    if start and now.mean <= start.mean + start.above / 2 and fails.sum() >= FEW_EPISODES:
        what = f"but {facts.success} didn't clearly: {start.mean:.3g}, then {now.mean:.3g}"
    elif paid.sum() >= max(fails.sum() / 5, len(ended) / 20, 4):
        what = (
            f"but {facts.success} is only {now.mean:.3g}, and {paid.sum()} of its last "
            f"{fails.sum()} failures earned more than the {usual:.4g} of a usual success"
        )
        fails = paid
    else:
        return
    cure = _blame(history, ended[fails]) or "See which reward a failing episode earns."
    yield Finding("warning" if facts.ripe else "note", "reward-mismatch", f"{rose}, {what}.", cure)


def _quitting(history: History, facts: Facts, rose: str) -> Iterator[Finding]:
    """Living costs, and episodes grow shorter without winning a prize more often."""
    length, prizes = history.curve("length"), history.curve("prizes")
    if not (length.start and length.latest and prizes.start and prizes.latest):
        return
    was, now = length.start.score, length.latest.score
    wins_more = prizes.latest.score.beats(prizes.start.score) or prizes.latest.score.mean > 0.5
    if clearly_above(was, now, by=was.mean / 4) and not wins_more:
        has_prize = any(each.score.mean for each in prizes.points)
        yield Finding(
            "warning" if has_prize and facts.ripe else "note",
            "reward-mismatch",
            f"{rose}, as its episodes shrank from {was.mean:,.0f} decisions to {now.mean:,.0f} "
            "without a prize at their end: ending one early pays better than living.",
            f"{_blame(history, facts.recent)} Unless ending is its job, charge more for a failure, "
            "or less for each step.".lstrip(),
        )


def _blame(history: History, failures: Episodes) -> str:
    """Names the part of the reward by which failing has come to pay."""
    now, first = mean_parts(with_returns(failures).reward_parts), history.first_parts
    if not now:
        return ""
    part = max(now, key=lambda name: now[name] - first.get(name, 0.0))
    return (
        f"Look at the part {part!r}: it pays {now[part]:+.3g} in a failing episode, and paid "
        f"{first.get(part, 0.0):+.3g} at first."
    )


def _span(history: History, top: float) -> float:
    """What a change is measured against: the way up to `top`, unless that was short."""
    start = history.curve().start
    least = abs(top) / 2 if history.measure in ("reward", "success") else _ELO_SPAN
    return max(top - start.score.mean if start else 0.0, least) or 1.0


def _name(history: History, facts: Facts) -> str:
    return (history.measure == "success" and facts.success) or MEASURES[history.measure]
