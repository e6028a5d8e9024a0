"""Exams in the live game: some agents play whole episodes with a frozen, exported model."""

import logging
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from bridge import Actions, Harvest, InputError, Steps
from bridge.experience.guests import Guest
from trainers.export.runtime import OnnxPolicy
from trainers.results.checkpoints import Checkpoint
from trainers.results.estimates import FEW_EPISODES, Estimate, RecentEpisodes
from trainers.results.standing import Measured, Standing
from trainers.run.behavior import EXAMINEE, Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.loop import Run
from trainers.run.saving import Candidate

logger = logging.getLogger(__name__)

SHARE = 1 / 8  # of the episodes, while it learns
SHORTEST, LONGEST = 0.1, 0.3  # of such an exam, as shares of the steps before it
LAST_SHARE = 0.08  # of the steps, for the last exam. With a budget, it never takes more
LEAST_EPISODES, AMPLE_EPISODES = 8, 96  # of the last exam
LONGEST_WAIT = 3000  # decisions of each agent, for the episodes of the last exam to end
GUEST_NUMBERS = count(1)


class ExportedPolicy(OnnxPolicy):
    """As Unity plays a model: it runs it once more as an episode ends, on zeros in package 2, and
    begins the next episode with the memory that results."""

    version = EXAMINEE

    def act(self, steps: Steps) -> Actions:
        if steps.memory is not None and len(first := np.flatnonzero(steps.step == 0)):
            blank = [np.zeros_like(sensor[first]) for sensor in steps.observations]
            memory = steps.memory.copy()
            memory[first] = super().act(replace(steps[first], observations=blank)).memory
            steps = replace(steps, memory=memory)
        return super().act(steps)


@dataclass
class Exam:
    candidates: list[Candidate]  # the latest model is the first
    episodes: list[RecentEpisodes]  # of each
    began: int  # a step
    standing: Standing  # a new one means that the game has changed
    is_last: bool

    def scores(self, behavior: Behavior) -> list[Estimate | None]:
        return [behavior.score_of(each.since(0)) for each in self.episodes]


class Exams(Callback):
    """While a behavior learns, exams find its best model and tell whether it still gains. Once it
    has learnt, all its agents sit a last one, whose winner ships. An exam is held only where enough
    episodes fit into it. Against rivals, `Ratings` holds the exams."""

    def __init__(self) -> None:
        self._exams: dict[str, Exam] = {}
        self._due: dict[str, float] = {}

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for name, exam in list(self._exams.items()):
            if exam.standing is not run.behaviors[name].standing or run.behaviors[name].rivals:
                self._end(run, run.behaviors[name])
            elif tally := harvest.tallies.get(name):
                for episodes in exam.episodes:
                    episodes.add(tally, stale=harvest.stale)
        if harvest.early or run.status != "running":  # nothing learnt may depend on the clock
            return
        for name, behavior in run.behaviors.items():
            if behavior.stage is Stage.EXAMINED:
                self._hold_last(run, behavior)
            elif behavior.learning and behavior.step >= self._due.get(name, 0):
                self._due[name] = 1.02 * behavior.step
                if behavior.settings.exams and not behavior.rivals:
                    _reserve_steps(behavior)
                    self._hold(run, behavior)

    def _hold(self, run: Run, behavior: Behavior) -> None:
        if exam := self._exams.get(behavior.name):
            (score,), took = exam.scores(behavior), behavior.step / exam.began - 1
            if score and score.is_measured and took >= SHORTEST:
                behavior.standing.exams.add(score.mean, exam.began)
                behavior.metrics.note({"Exam/Score": score.mean})
                if behavior.standing.challenge(Measured(score, exam.began)):
                    run.save_best(behavior, exam.candidates[0])
            elif took < LONGEST:
                return
            self._end(run, behavior)
        fits = _steps_for(behavior, FEW_EPISODES / SHARE) <= LONGEST * behavior.step
        # Earlier, a policy changes fast, and an old one would waste the steps that it plays.
        is_mature = behavior.progress.at(behavior.step) >= 1 / 3
        if fits and is_mature and (latest := run.freeze(behavior)):
            self._begin(run, behavior, [latest], [SHARE])

    def _hold_last(self, run: Run, behavior: Behavior) -> None:
        exam, reason = self._exams.get(behavior.name), behavior.finished or ""
        has_steps = behavior.step < behavior.settings.max_steps
        if not (exam and exam.is_last):
            if not (has_steps and (latest := run.freeze(behavior))):
                run.finish(behavior, reason)
                return
            steps = behavior.progress.reserve or LAST_SHARE * behavior.step
            has_room = _steps_for(behavior, 3 * FEW_EPISODES) <= steps
            others = _challengers(run, behavior, latest) if has_room else []
            shares = [0.5, *(0.5 / len(others) for _ in others)] if others else [1.0]
            self._begin(run, behavior, [latest, *others], shares)
            return
        scores, took = exam.scores(behavior), behavior.step - exam.began
        ended = scores[0].episodes if scores[0] and scores[0].interval else 0
        needed = LEAST_EPISODES if took >= LAST_SHARE * exam.began else AMPLE_EPISODES
        is_over = ended >= needed or took >= LONGEST_WAIT * behavior.metrics.peak_live_agents
        if has_steps and (reason == "max_steps" or not is_over):  # a budget is spent to its end
            return
        if ended >= LEAST_EPISODES:
            _ship(run, behavior, exam.candidates, scores)
        self._end(run, behavior)
        run.finish(behavior, reason)

    def _begin(
        self, run: Run, behavior: Behavior, candidates: list[Candidate], shares: list[float]
    ) -> None:
        step, guests = behavior.step, list[Guest]()
        for candidate, share in zip(candidates, shares, strict=True):
            policy = ExportedPolicy(candidate.model, behavior.spec, seed=step)
            guests.append(Guest(next(GUEST_NUMBERS), policy, share))
        run.seat(behavior, dict.fromkeys(behavior.teams, tuple(guests)))
        episodes = [RecentEpisodes(each.number) for each in guests]
        is_last = behavior.stage is Stage.EXAMINED
        self._exams[behavior.name] = Exam(candidates, episodes, step, behavior.standing, is_last)

    def _end(self, run: Run, behavior: Behavior) -> None:
        del self._exams[behavior.name]
        run.seat(behavior, {})


def _steps_for(behavior: Behavior, episodes: float) -> float:
    """Until so many episodes have begun and ended, at their recent length. Those that are running
    now come first."""
    recent = behavior.episodes.latest()
    ended = np.count_nonzero(recent.ending)
    length = recent.length.sum() / ended if ended else np.inf
    return float((episodes + 1.5 * behavior.metrics.live_agents) * length)


def _reserve_steps(behavior: Behavior) -> None:
    """Has learning end before the budget does, if the last exam then fits. The schedules hardly
    move, as long as some of the run is left."""
    progress, budget = behavior.progress, behavior.settings.max_steps
    if not progress.settling and 0.75 <= behavior.step / budget <= 0.88:
        most = LAST_SHARE * budget
        fits = _steps_for(behavior, FEW_EPISODES) <= most
        progress.reserve = int(min(_steps_for(behavior, AMPLE_EPISODES), most)) if fits else 0


def _challengers(run: Run, behavior: Behavior, latest: Candidate) -> list[Candidate]:
    """The latest model with its other way to choose actions, and the best of the earlier ones."""
    spec, found = behavior.spec, []
    key = "export_greedy" if spec.discrete_branches else "export_noise"
    if key not in run.config.for_behavior(spec.name).network_settings.model_fields_set:
        network = latest.checkpoint.network
        other = replace(latest.checkpoint, network=network | {key: not network[key]})
        found.append(Candidate.of(other, spec))
    if behavior.standing.best:
        try:
            found.append(Candidate.of(Checkpoint.read(run.folder.best(spec.name)), spec))
        except InputError as error:
            logger.info("The best model so far sits no exam: %s", error)
    return found


def _ship(
    run: Run, behavior: Behavior, candidates: list[Candidate], scores: list[Estimate | None]
) -> None:
    """A challenger has to win clearly, and on episodes that had no part in choosing it. So the
    winner's score owes next to nothing to luck."""
    latest, standing = scores[0], behavior.standing
    assert latest
    entries = list(zip(scores, candidates, strict=True))
    better = [(score, it) for score, it in entries if score and score.is_measured]
    better = [(score, it) for score, it in better if score.beats(latest)]
    score, winner = max(better, key=lambda each: each[0].mean, default=(latest, candidates[0]))
    standing.best = standing.shipped = Measured(score, winner.checkpoint.step)
    standing.record, standing.fell, standing.ships_best = score, False, True
    run.save_best(behavior, winner)
    how = ", taking its likeliest choices," if winner.checkpoint.network["export_greedy"] else ""
    step = f"{winner.checkpoint.step:,}"
    logger.info(
        "%s's model of step %s%s scores %s in the last exam.", behavior.name, step, how, score
    )
