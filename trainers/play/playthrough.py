"""The loop of `play`: a collector with no learner."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from bridge import BehaviorSpec, Collector, Experience, Harvest, Players, Policy, QueueLimits
from bridge.collector import MOST_EXCHANGES
from bridge.experience.intake import Intake
from bridge.recordings.recorder import INTAKE
from trainers.play.scores import Score
from trainers.play.wrappers import StepLimit

logger = logging.getLogger(__name__)

_TURN = 0.05  # seconds between looks at the limits, while the game is quiet
_PROGRESS_EVERY = 10.0  # seconds

PolicyFor = Callable[[BehaviorSpec, int], Policy]  # takes a behavior and a team


class Playthrough:
    """`scores` stays true however playing ends. `keep` gets every row, the last at `finish`.

    `watch` gets each harvest, which spans at most `most_exchanges`.
    """

    def __init__(
        self,
        players: Players,
        policy_for: PolicyFor,
        limits: QueueLimits | None = None,
        keep: Callable[[Experience], None] | None = None,
        watch: Callable[[Harvest], None] | None = None,
        most_exchanges: int = MOST_EXCHANGES,
    ) -> None:
        self.scores: defaultdict[str, Score] = defaultdict(Score)
        self._limit = StepLimit(players)
        self.collector = Collector(self._limit, limits, most_exchanges=most_exchanges)
        self._policy_for, self._keep, self._watch = policy_for, keep, watch
        self.intake_for: Callable[[BehaviorSpec], Intake | None]  # which rows `keep` gets
        self.intake_for = lambda spec: INTAKE if keep else None
        self._waiting_for: str | None = None
        self._began: float | None = None
        self._seconds = self._shown = 0.0

    @property
    def steps(self) -> int:
        return sum(score.steps for score in self.scores.values())

    @property
    def episodes(self) -> int:
        return sum(score.ended for score in self.scores.values())

    def play(
        self,
        steps: float = math.inf,
        episodes: float = math.inf,
        stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """Until the exchange in which either total is reached, or until `stop` says so."""
        while self.steps < steps and self.episodes < episodes and not stop():
            self._limit.decisions, self._limit.dones = steps - self.steps, episodes - self.episodes
            harvest = self.collector.collect(timeout=_TURN)
            self._take(harvest)
            for spec, team in harvest.arrivals:
                policy = self._policy_for(spec, team)
                self.collector.assign(spec, team, policy, self.intake_for(spec))
            if harvest.arrivals:  # the limit has counted their exchange, so it is served alone
                self._began = self._began or time.monotonic()
                self._take(self.collector.collect(timeout=0))
            if any(each.cause == "stop" for each in harvest.breaks) and not stop():
                logger.info("The game has stopped. So far:\n%s", "\n".join(self.lines()))
            self._show_progress(harvest.waiting_for)

    def finish(self) -> None:
        self._take(self.collector.finish())

    def to_dict(self) -> dict[str, Any]:
        behaviors = {name: score.to_dict() for name, score in self.scores.items()}
        return {"seconds": self._seconds, "behaviors": behaviors}

    def lines(self) -> Iterator[str]:
        for name, score in self.scores.items():
            yield from score.lines(name)
        if not self.scores:
            yield "No agent asked for a decision."

    def _take(self, harvest: Harvest) -> None:
        for name, tally in harvest.tallies.items():
            self.scores[name].add_up(tally)
        if self._watch:
            self._watch(harvest)
        if self._keep:
            for experience in harvest.experience.values():
                self._keep(experience)
        self._seconds = time.monotonic() - self._began if self._began else 0.0

    def _show_progress(self, waiting_for: str | None) -> None:
        if waiting_for and waiting_for != self._waiting_for:
            logger.info("Waiting for %s.", waiting_for.rstrip("."))
        self._waiting_for = waiting_for
        if not waiting_for and self._seconds - self._shown >= _PROGRESS_EVERY:
            self._shown = self._seconds
            for name, score in self.scores.items():
                reward = f", score {found}" if (found := score.estimate()) else ""
                counts = f"{score.steps:,} decisions, {score.ended:,} episodes"
                logger.info("%r: %s%s.", name, counts, reward)
