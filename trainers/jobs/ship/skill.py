"""Skill, which is 0 for random play and 1 for the run's model, and the slips that give a skill."""

import logging
import math
from collections.abc import Callable
from statistics import fmean

from bridge import PlaybridgeError
from trainers.export.slips import Slips
from trainers.jobs.ship.game import Candidate, Game
from trainers.results.estimates import Estimate

logger = logging.getLogger(__name__)

TOLERANCE = 0.1
_FIRST_EPISODES = 64
_MOST_TRIES = 10
_NEAR = 0.03  # to the target: only more episodes could tell of a better share
_LONGEST_SLIP = 6  # decisions. It is shorter in a game of few moves
_SLIPS_IN_AN_EPISODE = 5  # at least so many spells fit into one
_FADING = 0.02  # the last stretch of the share, over which slips shorten to be random play


class Scale:
    """Measures skills, with at most `most_episodes` for each model."""

    def __init__(self, game: Game, model: bytes, most_episodes: int) -> None:
        self.run, self.random = Candidate(model), Candidate(None)
        self._game, self._most = game, most_episodes
        ends = self.run, self.random
        for each in ends:
            self._play_more(each)
        while not game.score(self.run).beats(game.score(self.random)):
            played = [self._play_more(each) for each in ends]
            if not any(played):
                raise PlaybridgeError(
                    f"{game.name!r} scores {game.score(self.run)}, which isn't clearly above "
                    f"random play's {game.score(self.random)}. Train it further first."
                )

    def measure(self, candidate: Candidate, is_enough: Callable[[Estimate], bool]) -> Estimate:
        """Plays until its skill `is_enough` to go on with. The ends of the scale are uncertain
        too, so each round goes to whichever of the three leaves the most doubt."""
        self._play_more(candidate)
        while True:
            own, low, high = map(self._game.score, (candidate, self.random, self.run))
            span = high.mean - low.mean
            skill = (own.mean - low.mean) / span
            weighted = (candidate, own, 1), (self.random, low, 1 - skill), (self.run, high, skill)
            doubts = {it: abs(weight) * _reach(score) / span for it, score, weight in weighted}
            reach = math.hypot(*doubts.values())
            found = Estimate(skill, reach, reach, own.episodes)
            by_doubt = sorted(doubts, key=doubts.__getitem__, reverse=True)
            worth_playing = (each for each in by_doubt if doubts[each] > reach / 2)
            if is_enough(found) or not any(map(self._play_more, worth_playing)):
                return found

    def weaken(
        self, export: Callable[[Slips | None], bytes], target: float, best: float
    ) -> tuple[Candidate, Estimate]:
        """The model nearest to that skill. With no slips, it has the skill `best`. The share of
        slips is found by false position."""

        def is_decided(skill: Estimate) -> bool:
            return is_within(skill, target) or abs(skill.mean - target) > skill.above

        lengths = [each.length for each in self.run.record.episodes[self._game.name]]
        usual = min(fmean(lengths) / _SLIPS_IN_AN_EPISODE, _LONGEST_SLIP)
        (few, strong), (many, weak) = (0.0, best), (1.0, 0.0)
        share = 1 - target / best if target < best else 0.0
        tried = []
        for _ in range(_MOST_TRIES):
            length = max(usual * min((1 - share) / _FADING, 1), 1)
            candidate = Candidate(export(Slips(share, length) if share else None))
            skill = self.measure(candidate, is_decided)
            what = f"Slips of about {length:.0f} decisions, {share:.1%} of the time"
            logger.info("%s: skill %s.", what, in_words(skill))
            tried.append((candidate, skill))
            if is_within(skill, target):
                return candidate, skill
            if abs(skill.mean - target) < _NEAR or share in (0, 1):
                break  # another share would do no better
            if skill.mean > target:
                few, strong = share, skill.mean
            else:
                many, weak = share, skill.mean
            # Skill often holds up and then falls steeply, so a guess keeps off the bracket's ends.
            share = few + (many - few) * min(max((strong - target) / (strong - weak), 0.3), 0.7)
        return min(tried, key=lambda each: abs(each[1].mean - target))

    def _play_more(self, candidate: Candidate) -> bool:
        """Doubles its episodes, unless it has had all that it may."""
        played = len(candidate.record.episodes.get(self._game.name, ()))
        episodes = min(max(played, _FIRST_EPISODES), self._most - played)
        if episodes > 0:
            self._game.play(candidate, episodes)
        return episodes > 0


def is_within(skill: Estimate, target: float) -> bool:
    return abs(skill.mean - target) + skill.above <= TOLERANCE


def in_words(skill: Estimate) -> str:
    return f"{skill.mean:.2f} ± {skill.above:.2f}"


def _reach(score: Estimate) -> float:
    return max(score.below, score.above)
