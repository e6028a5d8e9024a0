"""The loop of `play`: a collector with no learner."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from bridge import BehaviorSpec, Collector, Experience, Harvest, Players, Policy, QueueLimits
from bridge.collector import MOST_EXCHANGES
from bridge.experience.episodes import Tally
from bridge.experience.intake import Intake
from bridge.recordings.recorder import INTAKE
from trainers.play.scores import Score

logger = logging.getLogger(__name__)

_TURN = 0.05  # seconds between looks at `stop`, while the game is quiet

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
        self._collector = Collector(players, limits, most_exchanges=most_exchanges)
        self._policy_for, self._keep, self._watch = policy_for, keep, watch
        self.intake_for: Callable[[BehaviorSpec], Intake | None]  # which rows `keep` gets
        self.intake_for = lambda spec: INTAKE if keep else None
        self._began: float | None = None
        self._seconds = 0.0

    @property
    def steps(self) -> int:
        return sum(score.steps for score in self.scores.values())

    def play(
        self,
        steps: float = math.inf,
        episodes: float = math.inf,
        stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """Until the exchange in which either total is reached, or until `stop` says so."""

        def is_reached(tallies: dict[str, Tally]) -> bool:
            decisions = self.steps + sum(each.decisions for each in tallies.values())
            ended = sum(each.ended for each in self.scores.values())
            ended += sum(each.ended for each in tallies.values())
            return decisions >= steps or ended >= episodes

        waiting_for, until = None, is_reached if min(steps, episodes) < math.inf else None
        while not (is_reached({}) or stop()):
            self._take(harvest := self._collector.collect(timeout=_TURN, until=until))
            for spec, team in harvest.arrivals:
                policy = self._policy_for(spec, team)
                self._collector.assign(spec, team, policy, self.intake_for(spec))
                self._began = self._began or time.monotonic()
            if any(each.cause == "stop" for each in harvest.breaks) and not stop():
                logger.info("The game has stopped. So far:\n%s", "\n".join(self.lines()))
            if harvest.waiting_for and harvest.waiting_for != waiting_for:
                logger.info("Waiting for %s.", harvest.waiting_for.rstrip("."))
            waiting_for = harvest.waiting_for

    def finish(self) -> Harvest:
        self._take(harvest := self._collector.finish())
        return harvest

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
