"""The game in which models for one behavior are taught and scored."""

import math
from collections.abc import Callable
from itertools import count

from bridge import BehaviorSpec, Experience, InputError, PlaybridgeError, Policy
from trainers.config import RunConfig
from trainers.export.runtime import OnnxPolicy
from trainers.jobs.evaluate.contestants import Options
from trainers.jobs.evaluate.ranking import Record
from trainers.jobs.evaluate.referee import Referee, Rules
from trainers.play.playthrough import Playthrough
from trainers.play.policies import PolicyMap, RandomPolicy
from trainers.play.wrappers import Turns
from trainers.results.estimates import Estimate
from trainers.run.interrupts import Interrupts


class Candidate:
    """A model, or with None random play, and all that it has played."""

    def __init__(self, model: bytes | None) -> None:
        self.model, self.record = model, Record("")


class Game:
    """The `others` play every other behavior, and the team that a candidate is up against."""

    def __init__(
        self, name: str, players: Turns, others: PolicyMap, config: RunConfig, signals: Interrupts
    ) -> None:
        self.name = name
        self.teams: list[int] = []  # of the behavior, as they have appeared
        self._players, self._others, self._config, self._signals = players, others, config, signals
        self._seeds = count(others.seed)

    def score(self, candidate: Candidate) -> Estimate:
        return candidate.record.reward(self.name)

    def play(self, candidate: Candidate, episodes: int) -> None:
        """Adds so many episodes to its record, for each team in turn."""
        for turn in count():
            self._play_for_team(candidate, turn, math.ceil(episodes / max(len(self.teams), 1)))
            if turn + 1 >= len(self.teams):
                return

    def practice(self, policy: Policy, keep: Callable[[Experience], None]) -> Playthrough:
        """Begins a game in which `policy` plays all the behavior's teams."""
        self._players.next_turn()
        return Playthrough(
            self._players,
            lambda spec, team: (
                policy if spec.name == self.name else self._others.policy(spec, team)
            ),
            self._config.queue_limits(),
            keep,
        )

    def check_signals(self) -> bool:
        """For `Playthrough.play`'s `stop`. A model that is half checked isn't worth keeping."""
        if self._signals.pending:
            raise PlaybridgeError(f"Stopped before the model of {self.name!r} was ready.")
        return False

    def _play_for_team(self, candidate: Candidate, turn: int, episodes: int) -> None:
        def side_of(behavior: str, team: int) -> int | None:
            if behavior == self.name and team not in self.teams:
                self.teams.append(team)
            return 0 if behavior == self.name and team == self.teams[turn] else None

        def policy_for(spec: BehaviorSpec, team: int) -> Policy:
            if side_of(spec.name, team) is None:
                return self._others.policy(spec, team)
            if candidate.model is None:
                return RandomPolicy(spec, next(self._seeds))
            return OnnxPolicy(candidate.model, spec, self._others.deterministic, next(self._seeds))

        config = self._config
        limits = config.env_settings.silence_limit, config.player_settings(0).patience
        referee = Referee(Rules(episodes, Options.max_episode_length, *limits), side_of)
        self._players.next_turn()
        playthrough = Playthrough(
            self._players, policy_for, config.queue_limits(), watch=referee.follow, most_exchanges=1
        )
        playthrough.play(stop=lambda: referee.is_over or self.check_signals())
        if not any(shares.counted() for shares in referee.shares.values()):
            raise InputError(f"No agent of {self.name!r} ended an episode. Is it the run's game?")
        candidate.record.add(referee, 0)
