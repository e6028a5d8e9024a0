"""Self-play: one team learns at a time, against earlier selves of the others."""

import json
import logging
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from bridge import Array, Harvest
from bridge.experience.episodes import rows_of
from bridge.players import Aggregation
from trainers.config.behavior import SelfPlaySettings
from trainers.play.games import Event, Games
from trainers.policy.actor_policy import ActorPolicy
from trainers.run.behavior import Behavior, Stage
from trainers.run.callbacks import Callback
from trainers.run.callbacks.ratings import note_circles
from trainers.run.loop import Run

logger = logging.getLogger(__name__)

_MOST_IDLE_HARVESTS = 20  # to wait for a learning team that a resumed run remembers


@dataclass(eq=False)
class Snapshot:
    weights: dict[str, Array]
    elo: float
    step: int


class League:
    """One behavior's learner, its earlier selves, and the one of them that is on the field."""

    def __init__(self, behavior: Behavior, settings: SelfPlaySettings, seed: list[int]) -> None:
        assert isinstance(behavior.policy, ActorPolicy)
        self.behavior, self.settings, self.learner = behavior, settings, behavior.policy
        self.elo = settings.initial_elo if behavior.elo is None else behavior.elo
        self.pool: deque[Snapshot] = deque(maxlen=settings.window)
        self.saved_at = self.turn_began_at = behavior.step
        self.since_swap = 0  # the opponent's decisions
        self.opponent: ActorPolicy = self.learner.snapshot()
        self.opponent.rng = np.random.default_rng(seed)
        self.playing: Snapshot | None = None  # None is the latest model, which shares its rating
        self.matches: deque[tuple[int, list[float]]] = deque([(0, [])], 32)  # see `note_circles`
        self.save()

    def save(self) -> None:
        self.pool.append(Snapshot(self.learner.weights(), self.elo, self.behavior.step))
        self.saved_at = self.behavior.step

    def swap(self, rng: np.random.Generator) -> None:
        note_circles(self.behavior, self.matches)
        latest = rng.random() < self.settings.play_against_latest_model_ratio
        self.playing = None if latest else self.pool[rng.integers(len(self.pool))]
        self.opponent.load_weights(self.playing.weights if self.playing else self.learner.weights())
        self.opponent.version += 1
        self.matches.append((self.playing.step if self.playing else 0, []))

    def rate(self, result: float, rivals: "list[League]") -> None:
        """Elo with K = 1, for a `result` of 1, 0.5 or 0."""
        rated: list[Snapshot | League] = [each.playing or each for each in rivals]
        theirs = float(np.mean([each.elo for each in rated]))
        change = result - 1 / (1 + 10 ** ((theirs - self.elo) / 400))
        self.elo += change
        for each in rated:
            each.elo -= change


class SelfPlay(Callback):
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._leagues: dict[str, League] = {}
        self._teams: list[int] = []  # in turn; the first is learning
        self._idle = 0
        self._games = Games()  # in which the learning team is side 0
        self._events: list[Event] = []  # until a harvest that the clock didn't end

    def on_team(self, run: Run, behavior: Behavior, team: int) -> None:
        if run.inference or not self._league(behavior):
            return
        if team not in self._teams:
            self._teams.append(team)
        self._field(run)

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        if not self._teams or run.inference:
            return
        for name, league in self._leagues.items():
            if tally := harvest.tallies.get(name):
                opponents = league.behavior.opponents
                league.since_swap += sum(tally.team_decisions[team] for team in opponents)
                for episode in rows_of(tally.events):
                    self._events.append(Event(int(episode.team in opponents), name, episode))
        if harvest.early:
            return
        self._rate_games(harvest)
        if run.status == "running":
            self._take_turns(run)

    def _rate_games(self, harvest: Harvest) -> None:
        """A game counts once for each member that played it to the end, as in ML-Agents."""
        events, self._events = self._events, []
        games = list(self._games.results(events, harvest.breaks))
        rivals = [league for league in self._leagues.values() if league.behavior.opponents]
        if not rivals or harvest.stale:  # then another team may have been learning
            return
        for result, finishers in games:
            for rival in (each for each in rivals if each.playing):
                rival.matches[-1][1].append(result)
            for league in (self._leagues[member.behavior] for member in finishers):
                if league.behavior.learning:
                    league.rate(result, rivals)
        for league in self._leagues.values():
            league.behavior.rate(league.elo)
            league.behavior.metrics.add("Self-play/ELO", [league.elo], Aggregation.MOST_RECENT)

    def _take_turns(self, run: Run) -> None:
        for league in self._leagues.values():
            if league.behavior.step - league.saved_at >= league.settings.save_steps:
                league.save()
            if league.since_swap >= league.settings.swap_steps:
                league.since_swap %= league.settings.swap_steps  # a harvest overshoots
                league.swap(self._rng)
        playing = [it for it in self._leagues.values() if self._teams[0] in it.behavior.teams]
        learning = [it for it in playing if it.behavior.learning]
        self._idle = 0 if playing else self._idle + 1
        served = any(
            it.behavior.step - it.turn_began_at >= it.settings.team_change for it in learning
        )
        if served or (playing and not learning) or self._idle > _MOST_IDLE_HARVESTS:
            self._change_team(run)

    def _change_team(self, run: Run) -> None:
        leagues = self._leagues.values()
        able = {team for it in leagues if it.behavior.learning for team in it.behavior.teams}
        for league in leagues:
            league.turn_began_at = league.behavior.step
        probing = [it for it in run.behaviors.values() if it.stage is Stage.PROBING]
        to_come = any(it.settings.self_play for it in probing)
        if len(self._teams) == 1 and not to_come:
            run.findings.warn(
                "no-opponent",
                f"`self_play` has no opponent: all its agents are in team {self._teams[0]}.",
                "Give the other side another Team Id in its Behavior Parameters.",
            )
        turn = next((n for n, team in enumerate(self._teams) if n and team in able), None)
        if turn is None:
            return
        self._teams = self._teams[turn:] + self._teams[:turn]
        logger.info("Team %d learns now.", self._teams[0])
        for league in leagues:
            league.swap(self._rng)
            league.since_swap, league.matches = 0, deque([league.matches[-1]], 32)
        self._games = Games()
        self._field(run)
        # ML-Agents resets, which answers open decisions with zeros: that may be a masked move.
        if not all(run.config.for_behavior(name).auto for name in self._leagues):
            run.source.reset()

    def _field(self, run: Run) -> None:
        for league in self._leagues.values():
            others = [team for team in league.behavior.teams if team != self._teams[0]]
            league.behavior.opponents = dict.fromkeys(others, league.opponent)
            run.assign(league.behavior)

    def _league(self, behavior: Behavior) -> League | None:
        """A new learner gets a new league, since its earlier selves may have another network."""
        league = self._leagues.get(behavior.name)
        if behavior.settings.self_play and not (league and league.learner is behavior.policy):
            seed = [self._seed, len(self._leagues)]
            self._leagues[behavior.name] = League(behavior, behavior.settings.self_play, seed)
        return self._leagues.get(behavior.name)

    def state(self, behavior: Behavior) -> Any:
        if not (league := self._leagues.get(behavior.name)):
            return None
        pool = list(league.pool)
        if league.playing and league.playing not in pool:  # it has left the window, and plays on
            pool.insert(0, league.playing)
        return {
            "teams": list(self._teams),
            "random": json.dumps(self._rng.bit_generator.state),
            "elo": league.elo,
            "pool": [{"weights": _tensors(each.weights), "elo": each.elo} for each in pool],
            "opponent": _tensors(league.opponent.weights()),
            "playing": pool.index(league.playing) if league.playing else None,
            "saved_at": league.saved_at,
            "turn_began_at": league.turn_began_at,
            "since_swap": league.since_swap,
        }

    def restore(self, behavior: Behavior, state: Any) -> None:
        if not (league := self._league(behavior)):
            return
        self._teams = list(state["teams"])
        self._rng.bit_generator.state = json.loads(state["random"])
        saved = enumerate(state["pool"])  # only the order of their steps matters
        pool = [Snapshot(_arrays(each["weights"]), each["elo"], order) for order, each in saved]
        league.pool = deque(pool, league.settings.window)
        league.playing = None if state["playing"] is None else pool[state["playing"]]
        league.opponent.load_weights(_arrays(state["opponent"]))
        league.saved_at, league.turn_began_at = state["saved_at"], state["turn_began_at"]
        league.since_swap, league.elo = state["since_swap"], state["elo"]
        if len(self._teams) > 1:
            behavior.rate(league.elo)


def _tensors(weights: dict[str, Array]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in weights.items()}


def _arrays(weights: dict[str, torch.Tensor]) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in weights.items()}
