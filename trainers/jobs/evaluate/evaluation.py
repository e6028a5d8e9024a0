"""The whole of `evaluate`: a round for each policy, or two for each pair, on the same players."""

import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from os import PathLike, fspath
from typing import Any

from bridge.errors import InputError
from bridge.findings import Findings, forwarding
from bridge.players import SAME_SEED, Players, Sampler
from trainers.config import RunConfig, load_config
from trainers.jobs.evaluate.contestants import Contestant, Lineup, with_checkpoints
from trainers.jobs.evaluate.matches import Match
from trainers.jobs.evaluate.ranking import Ranking, Record
from trainers.jobs.evaluate.referee import Referee, Rules
from trainers.play.policies import PolicyMap
from trainers.play.session import Session
from trainers.play.wrappers import Turns
from trainers.results.outputs import to_json
from trainers.run.interrupts import catch_interrupts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """The flags of `evaluate` that are no part of a config."""

    episodes: int = 100
    max_episode_length: int = 10_000
    all_checkpoints: bool = False
    tournament: bool = False
    require: float | None = None
    relaunch: bool = False
    policy: Sequence[str] = ()
    best: bool = False
    trust_code: bool = False
    deterministic: bool = False


def evaluate(
    *policies: str | PathLike[str] | Sequence[str | PathLike[str]],
    players: Players | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Scores and ranks as `playbridge evaluate` does, and returns what its `--json` writes.

    `flags` are its flags, such as `env=`, `episodes=` or `tournament=`.
    """
    nested = ([each] if isinstance(each, str | PathLike) else each for each in policies)
    flags = {name: value for name, value in flags.items() if value is not None}
    own = {name: flags.pop(name) for name in vars(Options()) if name in flags}
    if isinstance(own.get("policy"), str):
        own["policy"] = [own["policy"]]
    config = load_config(None, flags)
    evaluation = Evaluation([fspath(it) for each in nested for it in each], config, Options(**own))
    evaluation.run(players)
    return dict(json.loads(to_json(evaluation.to_dict())))


class Evaluation:
    """Refuses a bad policy as it is built. However `run` ends, `to_dict` has the whole rounds."""

    def __init__(self, policies: Sequence[str], config: RunConfig, options: Options) -> None:
        self._config, self._options = config, options
        self._seed = config.env_settings.draw_seed()
        results, contestants = config.checkpoint_settings.results_dir, []
        for policy in policies:
            contestants.append(Contestant(policy, (policy,)))
            contestants += with_checkpoints(policy, results) if options.all_checkpoints else ()
        _check(options, config, contestants, len(policies))
        read = partial(
            PolicyMap,
            seed=self._seed,
            deterministic=options.deterministic,
            results_dir=results,
            best=options.best,
            trust_code=options.trust_code,
        )
        self._lineup = Lineup(contestants, options.policy, read)
        self._records = [Record(each.name) for each in contestants]
        self._matches: list[Match] = []
        self._findings = Findings()
        self._complete = False

    def run(self, players: Players | None = None) -> None:
        """`players` replaces the config's, and stays the caller's to close."""
        with catch_interrupts() as signals, ExitStack() as stack, suppress(KeyboardInterrupt):
            play = partial(self._round, self._turns(players, stack), lambda: signals.pending)
            if self._options.tournament:
                for a, b in combinations(range(len(self._records)), 2):
                    self._match(play, a, b)
            else:
                for n, record in enumerate(self._records):
                    record.add(play([n], self._options.episodes), 0)
            self._complete = True
            self._lineup.warn_of_unused()
            self._warn_of_unshared()
        if players:
            players.set_parameters({SAME_SEED: 0.0})
        if not self._complete:
            logger.warning("Stopped. The round that was under way is left out.")

    def to_dict(self) -> dict[str, Any]:
        ranking, require = Ranking(self._records, self._matches), self._options.require
        data = {"seed": self._seed, "complete": self._complete, **ranking.to_dict()}
        if require is not None:
            best = max((each.mean for each in ranking.scores.values()), default=-math.inf)
            data["passed"] = best >= require or math.isclose(best, require, rel_tol=1e-6)
        return data | {"findings": [each._asdict() for each in self._findings]}

    def _turns(self, players: Players | None, stack: ExitStack) -> Iterator[Turns]:
        """The players for each round."""
        from bridge.link.pool import PlayerPool

        settings = replace(self._config.player_settings(self._seed), lock_step=True)
        while True:
            stack.close()
            turns = Turns(players or stack.enter_context(PlayerPool(settings)))
            yield turns
            while players or not self._options.relaunch:
                turns.next_turn()
                yield turns

    def _match(self, play: Callable[[Sequence[int], int], Referee], a: int, b: int) -> None:
        games = self._options.episodes
        home, away = play([a, b], games - games // 2), play([b, a], games // 2)
        assert home.games and away.games
        results = home.games.seats.counted() + [-each for each in away.games.seats.counted()]
        self._matches.append(Match(a, b, *(results.count(each) for each in (1, 0, -1))))
        for n, side in ((a, 0), (b, 1)):
            self._records[n].add(home, side)
            self._records[n].add(away, 1 - side)

    def _round(
        self, turns: Iterator[Turns], stop: Callable[[], bool], sides: Sequence[int], episodes: int
    ) -> Referee:
        """Raises KeyboardInterrupt if it is stopped."""
        names = " against ".join(self._records[each].name for each in sides)
        logger.info("Playing %s.", names)
        config, players = self._config, next(turns)
        # Sent for each round, since that starts a sampler afresh.
        parameters: Mapping[str, float | Sampler] = {
            name: lessons[-1] for name, lessons in config.lesson_values(self._seed).items()
        }
        players.set_parameters({**parameters, SAME_SEED: 1.0})
        self._lineup.field(sides)
        rules = Rules(episodes, self._options.max_episode_length, config.env_settings.silence_limit)
        referee = Referee(players, rules, self._lineup.side_of, match=len(sides) > 1)
        session = Session(referee, self._lineup, config.queue_limits())
        with forwarding(self._findings.add):  # or each round would repeat the policies' warnings
            session.play(stop=lambda: referee.is_over or stop())
        if not referee.is_over:
            raise KeyboardInterrupt
        self._review(referee, names, len(sides))
        return referee

    def _warn_of_unshared(self) -> None:
        played = [set(each.episodes) for each in self._records if each.episodes] or [set()]
        if names := ", ".join(map(repr, sorted(set.union(*played) - set.intersection(*played)))):
            what = f"Only some policies played {names}, so the ranking leaves that out."
            if not set.intersection(*played):
                what = "The policies have no behavior in common, so their ranks say little."
            cure = "If a behavior appears late in the game, raise --episodes."
            self._findings.warn("not-compared", what, cure)

    def _review(self, referee: Referee, names: str, sides: int) -> None:
        if not referee.seats:
            raise InputError(f"No agent played {names}. Check the behaviors' names, and --policy.")
        if len({side for _, side in referee.seats}) < sides:
            raise InputError(
                "--tournament needs two teams, and the policies played only one. Give the other "
                "side another Team Id in its Behavior Parameters."
            )
        for (behavior, _), seats in referee.seats.items():
            episodes, warn = seats.counted(), partial(self._findings.warn, about=behavior)
            if any(each.cut for each in episodes):
                what = f"Episodes of {behavior!r} reached {self._options.max_episode_length:,}"
                cure = "To let them go on, raise --max-episode-length."
                warn("episodes-cut", f"{what} decisions, and count as they stood then.", cure)
            if seats.lost:
                what = f"Some episodes of {behavior!r} have no return, so later ones count instead."
                cure = (
                    "Their agents went silent or switched, the game stopped, or a reward was NaN."
                )
                warn("episodes-lost", what, cure)
            if len(episodes) < seats.total:
                what = f"With {names}, the agents of {behavior!r} gave only {len(episodes):,}"
                warn("few-episodes", f"{what} of {seats.total:,} episodes.")


def _check(
    options: Options, config: RunConfig, contestants: Sequence[Contestant], given: int
) -> None:
    least = 2 if options.tournament else 1
    if len(contestants) < least:
        raise InputError("Name a policy to evaluate, or for --tournament two or more.")
    if options.episodes < least or options.max_episode_length < 1:
        raise InputError(f"--episodes should be at least {least}, and --max-episode-length 1.")
    if options.all_checkpoints and len(contestants) == given:
        raise InputError("--all-checkpoints needs a run that has checkpoints: its folder or id.")
    if options.relaunch and config.env_settings.env_path is None:
        raise InputError("--relaunch needs --env: only you can start the editor again.")
