"""Exams in the live game: some agents play whole episodes with a frozen, exported model."""

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np

from bridge import Actions, Harvest, InputError, Steps
from bridge.experience.episodes import with_returns
from bridge.experience.intake import Guest
from trainers.export.runtime import OnnxPolicy
from trainers.results.checkpoints import Checkpoint
from trainers.results.estimates import FEW_EPISODES, RecentEpisodes
from trainers.results.history import Point
from trainers.run.behavior import EXAMINEE, Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.loop import Run
from trainers.run.saving import Candidate

logger = logging.getLogger(__name__)

SHARE = 1 / 8  # of the episodes, while it learns
SHORTEST, LONGEST = 0.1, 0.3  # of such an exam, as shares of the steps before it
LAST_SHARE = 0.08  # of the steps, for the last exam. With a budget, it never takes more
LEAST_GAMES, AMPLE_GAMES = 8, 96  # of the last exam
LONGEST_WAIT = 3000  # decisions of each agent, for the episodes of the last exam to end
GUEST_NUMBERS = count(1)


class ExportedPolicy(OnnxPolicy):
    """As Unity plays a model: it runs it once more as an episode ends, on zeros in package 2, and
    begins the next episode with the memory that results."""

    version = EXAMINEE

    def act(self, steps: Steps) -> Actions:
        if steps.memory is not None and len(first := np.flatnonzero(steps.step == 0)):
            blank = [np.zeros_like(sensor[first]) for sensor in steps.observations]
            steps.memory[first] = super().act(replace(steps[first], observations=blank)).memory
        return super().act(steps)


class Exam:
    """The first of its candidates is the latest model, and plays as much as the others together."""

    def __init__(self, run: Run, behavior: Behavior, candidates: list[Candidate], share: float):
        weights = np.array([max(len(candidates) - 1, 1)] + [1] * (len(candidates) - 1))
        spec, step = behavior.spec, behavior.step
        policies = [ExportedPolicy(each.model, spec, seed=step) for each in candidates]
        guests = tuple(map(Guest, GUEST_NUMBERS, policies, share * weights / weights.sum()))
        run.seat(behavior, dict.fromkeys(behavior.teams, guests))
        self.candidates, self.began = candidates, behavior.step
        self.seats, self.standing = behavior.guests, behavior.standing
        self.episodes = [RecentEpisodes(each.number) for each in guests]


class Exams(Callback):
    """While a behavior learns, exams find its best model and tell whether it still gains. Once it
    has learnt, all its agents sit a last one, whose winner ships. An exam is held only where enough
    episodes fit into it. Against rivals, `Ratings` holds the exams."""

    def __init__(self) -> None:
        self._exams: dict[str, Exam] = {}
        self._due: dict[str, float] = {}

    def on_team(self, run: Run, behavior: Behavior, team: int) -> None:
        """After a resume the game may need other inputs, so the winner is exported again."""
        if behavior.standing.ships_best and not run.inference:
            for winner in _earlier_best(run, behavior):
                run.save_best(behavior, winner)

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for name, behavior in run.behaviors.items():
            exam = self._exams.pop(name, None)
            if exam and not (exam.seats is behavior.guests and exam.standing is behavior.standing):
                exam = None  # learning has ended, or the game has changed
            if exam and name in harvest.tallies:
                for episodes in exam.episodes:
                    episodes.add(harvest.tallies[name], stale=harvest.stale)
            is_time = not harvest.early and run.status == "running"  # the clock decides nothing
            is_examined = behavior.learning and behavior.settings.exams and not behavior.rivals
            if is_time and behavior.stage is Stage.EXAMINED:
                exam = _hold_last(run, behavior, exam)
            elif is_time and is_examined and behavior.step >= self._due.get(name, 0):
                self._due[name] = 1.02 * behavior.step
                _reserve_steps(behavior)
                exam = _hold(run, behavior, exam)
            if exam:
                self._exams[name] = exam

    def state(self, behavior: Behavior) -> dict[str, int]:
        return {"budget": behavior.settings.max_steps, "reserve": behavior.progress.reserve}

    def restore(self, behavior: Behavior, state: dict[str, int]) -> None:
        """Or a run that was stopped near the end of its budget would have no last exam."""
        if behavior.settings.exams and state["budget"] == behavior.settings.max_steps:
            behavior.progress.reserve = state["reserve"]


def _hold(run: Run, behavior: Behavior, exam: Exam | None) -> Exam | None:
    """Gives the exam that is under way from now on."""
    if exam:
        score, took = behavior.score_of(exam.episodes[0].since(0)), behavior.step / exam.began - 1
        if score and score.is_measured and took >= SHORTEST:
            behavior.metrics.note({"Exam/Score": score.mean})
            behavior.standing.exams.add(Point(exam.began, score))
            if behavior.standing.challenge(Point(exam.began, score)):
                run.save_best(behavior, exam.candidates[0])
        elif took < LONGEST:
            return exam
    run.seat(behavior, {})
    # Earlier, a policy changes fast, and an old one would waste the steps that it plays.
    is_mature = behavior.progress.at(behavior.step) >= 1 / 3
    fits = is_mature and _steps_for(behavior, FEW_EPISODES / SHARE) <= LONGEST * behavior.step
    latest = run.freeze(behavior) if fits else None
    return Exam(run, behavior, [latest], SHARE) if latest else None


def _hold_last(run: Run, behavior: Behavior, exam: Exam | None) -> Exam | None:
    has_steps, reason = behavior.step < behavior.settings.max_steps, behavior.finished or ""
    if exam:
        score, took = behavior.score_of(exam.episodes[0].since(0)), behavior.step - exam.began
        ended = score.episodes if score and score.interval else 0
        needed = LEAST_GAMES if took >= LAST_SHARE * exam.began else AMPLE_GAMES
        is_over = ended >= needed or took >= LONGEST_WAIT * behavior.metrics.peak_live_agents
        if has_steps and (reason == "max_steps" or not is_over):  # a budget is spent to its end
            return exam
        if ended >= LEAST_GAMES:
            _ship(run, behavior, exam)
    elif has_steps and (latest := run.freeze(behavior)):
        steps = behavior.progress.reserve or LAST_SHARE * behavior.step
        has_room = _steps_for(behavior, 3 * FEW_EPISODES) <= steps
        others = _other_way(run, latest) + _earlier_best(run, behavior) if has_room else []
        return Exam(run, behavior, [latest, *others], 1.0)
    run.finish(behavior, reason)
    return None


def _steps_for(behavior: Behavior, games: float) -> float:
    """Until the running episodes and so many more games have ended, at their recent length."""
    recent, running = behavior.episodes.latest(), 1.5 * behavior.metrics.live_agents
    if not (found := behavior.score_of(recent)):
        return np.inf
    ended = len(with_returns(recent))
    return float(recent.length.sum() * (games / found.episodes + running / ended))


def _reserve_steps(behavior: Behavior) -> None:
    """Has learning end before the budget does, if the last exam then fits. The schedules hardly
    move, as long as some of the run is left."""
    progress, budget = behavior.progress, behavior.settings.max_steps
    if not progress.settling and 0.75 <= behavior.step / budget <= 0.88:
        most = LAST_SHARE * budget
        fits = _steps_for(behavior, FEW_EPISODES) <= most
        progress.reserve = int(min(_steps_for(behavior, AMPLE_GAMES), most)) if fits else 0


def _other_way(run: Run, latest: Candidate) -> list[Candidate]:
    """The same model, drawing its actions or not, unless the config says which."""
    spec, network = latest.checkpoint.spec, latest.checkpoint.network
    key = "export_greedy" if spec.discrete_branches else "export_noise"
    if key in run.config.for_behavior(spec.name).network_settings.model_fields_set:
        return []
    other = replace(latest.checkpoint, network=network | {key: not network[key]})
    return [Candidate.of(other, spec)]


def _earlier_best(run: Run, behavior: Behavior) -> list[Candidate]:
    with suppress(InputError):  # there may be none
        return [Candidate.of(Checkpoint.read(run.folder.best(behavior.name)), behavior.spec)]
    return []


def _ship(run: Run, behavior: Behavior, exam: Exam) -> None:
    """A challenger has to win clearly, and on episodes that had no part in choosing it. So the
    winner's score owes next to nothing to luck."""
    winner, standing = exam.candidates[0], behavior.standing
    score, *others = (behavior.score_of(each.since(0)) for each in exam.episodes)
    assert score
    for other, candidate in zip(others, exam.candidates[1:], strict=True):
        if other and other.is_measured and other.beats(score):
            score, winner = other, candidate
    logger.info("%s scores %s in its last exam.", behavior.name, score)
    record = None if others else standing.record  # of a best model that had no seat in this exam
    standing.fell = record is not None and record.beats(score, by=record.below)
    if not standing.fell:
        standing.best, standing.record = Point(winner.checkpoint.step, score), score
        standing.ships_best = True
        run.save_best(behavior, winner)
